"""`stream`: tokenizing and packing while training runs, with no files in between.

    input.py             ->  packer.py               ->  stream.py
    reads and tokenizes      restores the order,         gives each rank its batches
    tasks in parallel        packs and batches

A *pass* is one reading of the input from its start. `session.py` runs a pass on Ray, where the packer is an
actor. With `workers=0`, `stream.py` runs the same steps in the calling process.
"""
