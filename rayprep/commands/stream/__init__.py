"""Tokenizing and packing while training runs, with no files in between.

    input.py             ->  packer.py               ->  stream.py
    reads and tokenizes      restores the order, and     gives each rank its batches
    tasks in parallel        batches (batching.py)

A *pass* is one reading of the input from its start. `runtime/streaming.py` runs a pass on Ray, where the
packer is an actor. With `workers=0`, `stream.py` runs the same steps in the calling process.
"""
