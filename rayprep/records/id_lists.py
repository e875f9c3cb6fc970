"""Columns that hold a list of numbers for each record, as flat arrays."""

import struct
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rayprep.documents import Documents
from rayprep.sources.shard import Chunk

Marks = NDArray[np.bool_]


def good_records(chunk: Chunk, bad: dict[int, str]) -> Marks:
    is_good = np.ones(len(chunk), bool)
    is_good[list(bad)] = False
    return is_good


def holder(documents: Documents, marked: Any) -> int:
    """Return the position of the document that holds the first marked token."""
    return int(np.searchsorted(documents.offsets, np.argmax(marked), side="right")) - 1


def after_the_first(documents: Documents) -> Marks:
    """Mark the tokens that can get a loss. Nothing predicts a document's first one."""
    marks = np.ones(len(documents.ids), bool)
    marks[documents.offsets[:-1][documents.lengths > 0]] = False
    return marks


def flattened(chunk: Chunk, field: str, dtype_kinds: str, bad: dict[int, str]) -> Documents:
    """Return a column of lists as flat arrays. A value that is not of NumPy's `dtype_kinds` goes to `bad`."""
    column = chunk.columns[field]
    if _holds_lists_of_numbers(column, dtype_kinds):
        if column.null_count or isinstance(column, pa.FixedSizeListArray):
            lengths = column.value_lengths().fill_null(0).to_numpy()
        else:
            lengths = np.diff(np.from_dlpack(column.offsets))  # Unlike to_numpy, this does not import pandas.
        ids: Any = np.from_dlpack(column.flatten())
        return Documents(ids, lengths.astype(np.int64))
    rows, lengths = [np.empty(0, np.int64)], np.zeros(len(chunk), np.int64)
    for position, value in enumerate(chunk.values(field) if chunk.has_values(field) else ()):
        if value is None:
            continue
        if (row := as_row(value, dtype_kinds)) is not None:
            rows.append(row if row.dtype.kind == "f" and len(row) else row.astype(np.int64, copy=False))
            lengths[position] = len(row)
        else:
            bad.setdefault(position, f'field "{field}" is not a list of integers: {repr(value)[:40]}')
    return Documents(np.concatenate(rows), lengths)


def as_row(value: Any, dtype_kinds: str = "iu") -> NDArray[Any] | None:
    """Return the value as an array, or None if it is not a flat list of these kinds of number."""
    if type(value) is list and value and type(value[0]) is int:
        with suppress(struct.error):  # This is several times faster than NumPy's conversion.
            return np.frombuffer(struct.pack(f"={len(value)}q", *value), np.int64)
    try:
        row = np.asarray(value)
    except ValueError:  # These are nested lists of unequal lengths.
        return None
    return row if row.ndim == 1 and (not len(row) or row.dtype.kind in dtype_kinds) else None


def _holds_lists_of_numbers(column: Any, dtype_kinds: str) -> bool:
    return (
        isinstance(column, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray)
        and (
            pa.types.is_integer(item := column.type.value_type)
            or ("f" in dtype_kinds and pa.types.is_floating(item))
        )
        and not column.flatten().null_count
    )
