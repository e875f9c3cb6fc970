"""Records that already hold ids, and perhaps a loss mask and an attention mask."""

import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rayprep.documents import Documents, Kind
from rayprep.records.encoder import EncodedRecords
from rayprep.sources.shard import Chunk
from rayprep.tokenizer.audit import AuditedEngine, DocumentError

# transformers and TRL use these names.
IDS_FIELD = "input_ids"
MASK_FIELD = "assistant_masks"
PADDING_FIELD = "attention_mask"


@dataclass(frozen=True)
class IdsEncoder:
    """Every record is checked for a mask and for padding, so neither can be lost unnoticed."""

    field: str
    vocab_size: int
    mask_field: str | None
    """The field that holds each record's loss mask. If it is None, no record may have one."""
    only_counts: bool = False
    """A count trains no model, so it only warns of masks that do not fit."""
    expected_end: int | None = None
    """The id that each document should end with, if it is worth a warning that one does not."""

    @property
    def kind(self) -> Kind:
        return Kind.CHAT if self.mask_field else Kind.TEXT

    @property
    def settings(self) -> dict[str, Any]:
        return {"ids_field": self.field} | ({"mask_field": self.mask_field} if self.mask_field else {})

    def encode(self, chunk: Chunk, engine: Callable[[], AuditedEngine]) -> EncodedRecords:
        bad, mask_field = dict(chunk.bad), self.mask_field or MASK_FIELD
        ids = _flattened(chunk, self.field, "iu", bad)
        _refuse_padding(_flattened(chunk, PADDING_FIELD, "iubf", bad).only(_good(chunk, bad)))
        masks = _flattened(chunk, mask_field, "iub", {} if self.only_counts else bad)

        misfits = masks.lengths != (ids.lengths if self.mask_field else 0)
        warnings: dict[str, list[int]] = {}
        for position in np.flatnonzero(misfits & _good(chunk, bad)).tolist():
            if self.only_counts:
                warnings.setdefault(self._misfit_warning(), []).append(position)
            elif self.mask_field and masks.lengths[position]:
                bad[position] = f"{mask_field} is not as long as {self.field}"
            else:
                raise DocumentError(position, self._mixed_masks())

        good = _good(chunk, bad)
        ids = ids.only(good)
        self._refuse_foreign_ids(ids)
        if self.expected_end is not None:
            warnings |= _unended(ids, self.expected_end)
        if self.mask_field:
            mask = np.zeros(len(ids.ids), np.uint8)
            mask[(~misfits).repeat(ids.lengths)] = masks.only(good & ~misfits).ids != 0
            ids = Documents(ids.ids, ids.lengths, mask)
        return EncodedRecords(ids, bad, 0, warnings=warnings)

    def _refuse_foreign_ids(self, documents: Documents) -> None:
        ids = documents.ids
        if len(ids) and not 0 <= ids.min() <= ids.max() < self.vocab_size:
            outside = (ids < 0) | (ids >= self.vocab_size)
            raise DocumentError(
                _holder(documents, outside),
                f"id {ids[outside][0]} is outside this tokenizer's {self.vocab_size:,} ids; "
                "name the tokenizer that made the data",
            )

    def _mixed_masks(self) -> str:
        if self.mask_field:
            return f"this record has no loss mask in {self.mask_field}; either all records have one, or none"
        return (
            f"this record has a loss mask in {MASK_FIELD}, which would be lost. "
            "Either all records have a mask, or none. "
            f'If all do, pass `ids_field="{self.field}"` and `mask_field="{MASK_FIELD}"`.'
        )

    def _misfit_warning(self) -> str:
        if self.mask_field:
            return f"A loss mask in {self.mask_field} is missing or of the wrong length; it counts as zeros."
        return f"A loss mask in {MASK_FIELD} was not counted. To count masks, pass `mask_field`."


def _unended(documents: Documents, eos: int) -> dict[str, list[int]]:
    filled = np.flatnonzero(documents.lengths)
    found = filled[documents.ids[documents.offsets[filled + 1] - 1] != eos].tolist()
    message = (
        f"A document does not end with this tokenizer's EOS (id {eos}), and none is added. "
        "The ids may be another tokenizer's, or were written without Megatron's --append-eod."
    )
    return {message: found} if found else {}


def _refuse_padding(attended: Documents) -> None:
    if not attended.ids.all():
        cause = f"{PADDING_FIELD} shows padding, which would be trained on; tokenize without padding"
        raise DocumentError(_holder(attended, attended.ids == 0), cause)


def _good(chunk: Chunk, bad: dict[int, str]) -> NDArray[np.bool_]:
    return np.isin(np.arange(len(chunk)), list(bad), invert=True)


def _holder(documents: Documents, marked: Any) -> int:
    """Return the position of the document that holds the first marked token."""
    return int(np.searchsorted(documents.offsets, np.argmax(marked), side="right")) - 1


def _flattened(chunk: Chunk, field: str, dtype_kinds: str, bad: dict[int, str]) -> Documents:
    """Return a column of lists as flat arrays. A value that is not of NumPy's `dtype_kinds` goes to `bad`."""
    column = chunk.columns[field]
    if _holds_lists_of_integers(column):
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
            rows.append(row.astype(np.int64, copy=False))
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


def _holds_lists_of_integers(column: Any) -> bool:
    return (
        isinstance(column, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray)
        and pa.types.is_integer(column.type.value_type)
        and not column.flatten().null_count
    )
