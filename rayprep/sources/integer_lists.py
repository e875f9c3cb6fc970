"""Turns JSON lists of whole numbers, such as token ids, into flat arrays without making Python integers."""

from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rayprep.documents import offsets_of

_WORD = 8  # A number is read as the 64-bit word that starts at its first digit.


def integer_lists(values: list[Any]) -> Any:
    """Parse `msgspec.Raw` values into an Arrow column, or return them as they are if all are absent.

    Return None unless each value is a flat list of numbers of up to seven digits.
    """
    if (types := set(map(type, values))) - {msgspec.Raw}:
        return None if msgspec.Raw in types else values
    text = b"".join([*values, b" " * _WORD])
    # Each value is valid JSON, so these characters and brackets can only be flat lists.
    if text.translate(None, b"0123456789, -") != b"[]" * len(values):
        return None
    data = np.frombuffer(text, np.uint8)
    edges = offsets_of(np.fromiter(map(len, values), np.int64, len(values)))
    if (data[edges[:-1]] != ord("[")).any():
        return None
    is_digit = data - ord("0") < 10
    starts = np.flatnonzero(is_digit[1:] > is_digit[:-1]) + 1
    numbers = _parse(np.ndarray(len(text) - _WORD, "<u8", text, strides=(1,))[starts])
    if numbers is None:
        return None
    numbers = numbers.view(np.int64)
    if b"-" in text:  # Labels hold -100.
        numbers[data[starts - 1] == ord("-")] *= -1
    return list_column(numbers, starts.searchsorted(edges))


def list_column(numbers: NDArray[Any], offsets: NDArray[np.int64]) -> Any:
    """Make an Arrow column whose row i is `numbers[offsets[i]:offsets[i + 1]]`, without a copy."""
    # pa.array() would import pandas, which takes half a second.
    kind = pa.from_numpy_dtype(numbers.dtype)
    flat = pa.Array.from_buffers(kind, len(numbers), [None, pa.py_buffer(numbers)])
    buffers = [None, pa.py_buffer(offsets)]
    return pa.Array.from_buffers(pa.large_list(kind), len(offsets) - 1, buffers, children=[flat])


def _parse(words: NDArray[np.uint64]) -> Any:
    """Return the number that each word starts with, or None if a word is all digits."""
    # Bit 4 is set in a digit, and not in a comma or a space. Bit 6 is set only in a bracket.
    is_end = (~words | words >> 2) & 0x1010101010101010
    if not is_end.all():
        return None
    num_bits = np.bitwise_count((is_end - 1) & ~is_end) - 4
    words = (words << (64 - num_bits)) & 0x0F0F0F0F0F0F0F0F  # This leaves eight digits, with leading zeros.
    words = (words * 10 + (words >> 8)) & 0x00FF00FF00FF00FF  # Each step joins neighbours: 1, 2 becomes 12.
    words = (words * 100 + (words >> 16)) & 0x0000FFFF0000FFFF
    return (words * 10000 + (words >> 32)) & 0xFFFFFFFF
