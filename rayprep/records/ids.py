"""Records that already hold ids, taken straight from the Arrow buffers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from rayprep.documents import Documents
from rayprep.records.encoder import EncodedRecords
from rayprep.sources.shard import Chunk
from rayprep.tokenizer.audit import AuditedEngine, DocumentError

IDS_FIELD = "input_ids"
MASK_FIELD = "assistant_masks"  # as transformers and TRL name it
PADDING_FIELD = "attention_mask"


@dataclass(frozen=True)
class IdsEncoder:
    field: str
    vocab_size: int
    optional_fields: tuple[str, ...] = ()
    """Those of `MASK_FIELD` and `PADDING_FIELD` that the records have."""

    @property
    def has_masks(self) -> bool:
        return MASK_FIELD in self.optional_fields

    @property
    def kind(self) -> str:
        return "chat" if self.has_masks else "text"

    @property
    def fields(self) -> tuple[str, ...]:
        return (self.field,)

    @property
    def settings(self) -> dict[str, Any]:
        return {"ids_field": self.field} | ({"mask_field": MASK_FIELD} if self.has_masks else {})

    def encode(self, chunk: Chunk, engine: Callable[[], AuditedEngine]) -> EncodedRecords:
        bad = dict(chunk.bad)
        documents = _flattened(chunk, self.field, bad)
        ids = documents.ids
        if len(ids) and not 0 <= ids.min() <= ids.max() < self.vocab_size:
            outside = (ids < 0) | (ids >= self.vocab_size)
            raise DocumentError(
                _holder(documents, outside),
                f"id {ids[outside][0]} is outside this tokenizer's {self.vocab_size:,} ids; "
                "name the tokenizer that made the data",
            )
        if PADDING_FIELD in self.optional_fields:
            attended = _flattened(chunk, PADDING_FIELD, {})
            if not attended.ids.all():
                cause = f"{PADDING_FIELD} shows padding, which would be trained on; tokenize without padding"
                raise DocumentError(_holder(attended, attended.ids == 0), cause)
        if self.has_masks:
            masks = _flattened(chunk, MASK_FIELD, {})
            for position in np.flatnonzero(masks.lengths != documents.lengths)[:1].tolist():
                raise DocumentError(position, f"{MASK_FIELD} is not as long as {self.field}")
            documents = Documents(ids, documents.lengths, (masks.ids != 0).view(np.uint8))
        return EncodedRecords(documents, bad, 0)


def _holder(documents: Documents, marked: Any) -> int:
    """The position of the document with the first marked token."""
    return int(np.searchsorted(documents.offsets, np.argmax(marked), side="right")) - 1


def _flattened(chunk: Chunk, field: str, bad: dict[int, str]) -> Documents:
    column = chunk.columns[field]
    if _holds_lists_of_ids(column):
        lengths = column.value_lengths().fill_null(0).to_numpy().astype(np.int64)
        return Documents(column.flatten().to_numpy(), lengths)
    rows = [np.empty(0, np.int64)] * len(chunk)
    for position, value in enumerate(chunk.values(field)):
        try:
            row = np.asarray([] if value is None else value)
        except ValueError:  # nested lists of unequal lengths
            row = np.asarray(None)
        if row.ndim == 1 and (not len(row) or row.dtype.kind in "iu"):
            rows[position] = row.astype(np.int64)
        else:
            bad[position] = f'field "{field}" is not a list of ids: {repr(value)[:40]}'
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    return Documents(np.concatenate([np.empty(0, np.int64), *rows]), lengths)


def _holds_lists_of_ids(column: Any) -> bool:
    return (
        isinstance(column, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray)
        and pa.types.is_integer(column.type.value_type)
        and not column.flatten().null_count
    )
