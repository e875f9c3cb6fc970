"""A corpus, rewritten in the formats of other trainers.

Each format is a subclass of `Export` in a file of its own, and `formats.py` has the table of their names.
"""
