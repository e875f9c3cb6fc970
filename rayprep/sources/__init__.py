"""Finds the inputs of a job and reads their records.

    paths, datasets, functions  --discover()-->  shards  --read()-->  chunks of records

A *record* is one line, row or object of the input, and becomes one document.
A *field* is a named value in a record.
A *shard* is one input file, one piece of a dataset, or one function; it becomes one shard of the output.
A *part* is a piece of a large shard, which a worker can read on its own.
A *chunk* holds consecutive records of one shard, by column.
A *revision* identifies a shard's contents, so that a resumed job can tell whether the shard has changed.
A *table* is a folder whose own metadata says which of its files are current, as in Delta Lake.
A *split* is a share of a dataset with a purpose, such as "train". One such as "test" is *held out*.
A *side file* lies beside the data and is not data, such as a list of checksums.
A *pair* is Megatron's `.bin` and `.idx`, which are one shard. Their *prefix* is their path without a suffix.

shard.py defines the interface, and discover.py is the entry point. The three kinds of shard are in
files.py, huggingface.py and rows.py. formats/ reads each file format, and tables/ recognizes each kind
of table. layout.py judges the files of an input as a whole.
"""
