"""Megatron's `.idx` file: a header, then each document's length, byte offset and number."""

import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rayprep.documents import Ids, offsets_of
from rayprep.errors import require

HEADER = struct.Struct("<9sQBQQ")
MAGIC = b"MMIDIDX\0\0"
DTYPE_CODES = {np.dtype("<u2"): 8, np.dtype("<i4"): 4}
MAX_DOCUMENT_TOKENS = 2**31 - 1
MAX_FILES = 32_766
"""The most files that Megatron blends."""


def index_sections(lengths: Ids, dtype: np.dtype[Any]) -> Iterator[Any]:
    """Yield the file's contents, one section at a time."""
    count = len(lengths)
    require(
        lengths.max(initial=0) <= MAX_DOCUMENT_TOKENS,
        f"a document has more than {MAX_DOCUMENT_TOKENS:,} tokens, which the format cannot hold",
    )
    yield HEADER.pack(MAGIC, 1, DTYPE_CODES[dtype], count, count + 1)
    yield np.ascontiguousarray(lengths, "<i4")
    yield offsets_of(lengths)[:-1] * dtype.itemsize
    yield np.arange(count + 1, dtype="<i8")


def lengths_at(document: int) -> int:
    """Return where in the file this document's length is."""
    return HEADER.size + 4 * document


def offsets_at(document: int, count: int) -> int:
    """Return where in the index of `count` documents this document's byte offset is."""
    return lengths_at(count) + 8 * document


def read_lengths(index: Any) -> NDArray[np.int32]:
    count = HEADER.unpack_from(index)[3]
    return np.frombuffer(index, "<i4", count, lengths_at(0))
