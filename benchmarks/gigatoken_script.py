"""This is the fastest peer: a short script around gigatoken, which uses every core by itself.

python -m benchmarks.gigatoken_script INPUT OUTPUT TOKENIZER_JSON PREFIX SUFFIX

The prefix and the suffix are JSON lists of the ids that go around each document.
"""

import json
import sys
from pathlib import Path

import gigatoken
import numpy as np


def tokenize(
    tokenizer: gigatoken.Tokenizer, source: Path, output: Path, prefix: list[int], suffix: list[int]
) -> None:
    output.mkdir()
    dtype = np.uint16 if tokenizer.vocab_size <= 1 << 16 else np.uint32
    for file in sorted(source.iterdir()):
        rows = tokenizer.encode_files(gigatoken.JsonlFileSource([file])).layout
        ids, offsets = rows.content.data.astype(dtype, copy=False), rows.offsets.data
        write_framed(output / f"{file.stem}.ds", ids, offsets, prefix, suffix)


def write_framed(
    path: Path, ids: np.ndarray, offsets: np.ndarray, prefix: list[int], suffix: list[int]
) -> None:
    """Write the documents with the prefix and the suffix around each, and an index of where they end."""
    places = np.column_stack([offsets[:-1]] * len(prefix) + [offsets[1:]] * len(suffix))
    np.insert(ids, places.ravel(), np.tile(prefix + suffix, len(places))).tofile(path)
    np.cumsum(np.diff(offsets) + places.shape[1]).tofile(f"{path}.index")


if __name__ == "__main__":
    source, output, path = map(Path, sys.argv[1:4])
    tokenize(gigatoken.Tokenizer(path), source, output, *map(json.loads, sys.argv[4:]))
