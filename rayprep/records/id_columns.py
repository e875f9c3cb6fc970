"""What the other columns of ready-made ids show: padding, packing, or a loss mask that is not read."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from rayprep.documents import Documents
from rayprep.records.id_lists import Marks, after_the_first, as_row, flattened, holder
from rayprep.records.id_masks import IGNORED, USUAL_FIELDS
from rayprep.records.neighbours import last_name
from rayprep.sources.fields import NUMBER_LISTS
from rayprep.sources.shard import Chunk
from rayprep.tokenizer.audit import DocumentError

PADDING_FIELD = "attention_mask"


def _steps(column: Documents) -> Any:
    return np.diff(column.ids.astype(np.int64, copy=False), prepend=0)


def _changes(column: Documents) -> Marks:
    return np.asarray(_steps(column) != 0)


PACKING: dict[str, Callable[[Documents], Marks]] = {
    **dict.fromkeys(["seq_lengths", "seq_lens", "doc_lens", "seq_start_id"], lambda column: column.ids > 0),
    **dict.fromkeys([PADDING_FIELD, "segment_ids", "document_ids", "seq_idx"], _changes),
    "position_ids": lambda column: _steps(column) <= 0,
    "cu_seqlens": lambda column: (column.lengths > 2).repeat(column.lengths),
}
"""For each column that can show packing, the items that do so unless they come first in their record."""

ALWAYS_READ = (PADDING_FIELD, "seq_lengths", "position_ids", "loss_mask")
LIKELY_MASKS = (
    "loss_masks",
    "loss_weights",
    "mask",
    "label_mask",
    "target_mask",
    "response_mask",
    "action_mask",
)
FROM_TOKENIZERS = ("token_type_ids", "mm_token_type_ids", "special_tokens_mask", "word_ids")
_MASK_NAME = re.compile("mask|loss_(weight|scale)", re.IGNORECASE)


def telling_fields(records: Iterable[Mapping[str, Any]], ids_field: str) -> list[str]:
    """Return the fields of a sample that may show packing, or that hold labels or a weight for each token."""
    fitting, unfitting = set[str](), set[str]()
    for record in records:
        ids = record.get(ids_field, ())
        for name, numbers in record.get(NUMBER_LISTS, {}).items():
            if last_name(name) in PACKING or _MASK_NAME.search(name):
                fitting.add(name)
            elif len(ids) and (row := as_row(numbers, "iubf")) is not None and len(row):
                is_labels = IGNORED in row or np.array_equal(row, ids)
                fits = len(row) == len(ids) and (is_labels or 0 <= row.min() <= row.max() <= 1)
                (fitting if fits else unfitting).add(name)
    return sorted(fitting - unfitting)


def may_be_mask(field: str) -> bool:
    return last_name(field) not in (*PACKING, *FROM_TOKENIZERS, *USUAL_FIELDS)


def refuse_padding_and_packing(chunk: Chunk, field: str, ids: Documents, bad: dict[int, str]) -> None:
    is_attention = last_name(field) == PADDING_FIELD
    column = flattened(chunk, field, "iubf", bad if is_attention else {}).only(ids.lengths > 0)
    if is_attention and (column.ids == 1).all():
        return
    if is_attention and not column.ids.all():
        cause = f"{field} shows padding, which would be trained on; tokenize without padding"
        raise DocumentError(holder(column, column.ids == 0), cause)
    if (restarts := PACKING[last_name(field)](column) & after_the_first(column)).any():
        raise DocumentError(
            holder(column, restarts),
            f"{field} shows several sequences in one record, which would attend to each other. Use the data "
            f'from before packing. To take each record as one document, pass `ignore="{field}"`.',
        )


def refuse_unread_mask(chunk: Chunk, field: str, ids: Documents, ids_field: str) -> None:
    """Refuse labels, or weights from 0 to 1, that would take the loss from a token that gets it."""
    column = flattened(chunk, field, "iubf", {})
    fits = column.lengths == ids.lengths
    unfitting = np.flatnonzero(~fits & (column.lengths > 0) & (ids.lengths > 0))
    if len(unfitting) and ids.mask is None and last_name(field) in ("loss_mask", *LIKELY_MASKS):
        raise DocumentError(
            int(unfitting[0]),
            f'the field "{field}" looks like a loss mask, but is not as long as "{ids_field}". Store one '
            f'value for each id, or pass `ignore="{field}"` to train on every token.',
        )
    column, ids = column.only(fits), ids.only(fits)
    values = column.ids
    is_no_flag = values < 0 if _MASK_NAME.search(field) else (values < 0) | (values > 1)
    holds_flags = column.with_tokens(is_no_flag).lengths == 0
    is_off = (values == IGNORED) | (values == 0) & holds_flags.repeat(column.lengths)
    is_off &= after_the_first(ids) & (True if ids.mask is None else ids.mask > 0)
    if is_off.any():
        raise DocumentError(
            holder(ids, is_off),
            f'the field "{field}" looks like a loss mask, which would be lost. If it is one, pass '
            f'`ids_field="{ids_field}"` `mask_field="{field}"`. If not, pass `ignore="{field}"`.',
        )
