"""A folder for each command, none of which imports another.

A folder's `__init__.py` introduces the command and declares its own options, and imports nothing heavy.
Its `api.py` has the public functions, which check, run and summarize.
"""

# A message of one command may name the options of another, so all must be known.
from rayprep.commands import blend, clean, export, tokenize, untrained  # noqa: F401
