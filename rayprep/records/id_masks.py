"""The loss mask of ready-made ids, from the columns in which TRL and axolotl find it.

A column holds either flags, which are 0 where there is no loss, or labels, which are the ids with -100
where there is no loss. Several columns of flags all apply, as in TRL. Labels must agree with them.
"""

import struct
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import filterfalse, islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rayprep.documents import Documents
from rayprep.records.neighbours import last_name
from rayprep.sources.shard import Chunk
from rayprep.tokenizer.audit import DocumentError

Marks = NDArray[np.bool_]

LABELS_FIELD = "labels"
MASK_FIELD = "assistant_masks"
FLAG_FIELDS = ("completion_mask", MASK_FIELD)
USUAL_FIELDS = (LABELS_FIELD, *FLAG_FIELDS)
IGNORED = -100
SAMPLED_RECORDS = 100


class _Column(NamedTuple):
    present: Marks
    """Whether each record has a mask here."""
    is_labels: Marks
    """Whether each record's mask is in the form of labels."""
    supervised: Marks
    """Whether the loss may apply to each token. It may wherever the record has no mask here."""


def find_mask_fields(
    records: Iterable[Mapping[str, Any]], ids_field: str, usual: tuple[str, ...]
) -> tuple[str, ...]:
    """Return the usual fields in which the first good record has a mask.

    Pretraining data often has labels that copy its ids, or all but the first. If the labels of all sampled
    records do, they are no mask.
    """
    good = (record for record in records if as_row(record.get(ids_field)) is not None)
    for record in islice(good, SAMPLED_RECORDS):
        name = next((name for name in usual if name in record and _is_labels(name)), "")
        labels = as_row(record.get(name))
        flags = tuple(name for name in usual if name in record and not _is_labels(name))
        if labels is None and _is_class(record.get(name)):
            return flags
        if flags or labels is None or (labels[1:] == IGNORED).any():
            return name, *flags
    return ()


@dataclass(frozen=True)
class MaskFields:
    ids_field: str
    names: tuple[str, ...]
    """The fields that the user named, or else that the first record has. With none, no mask is stored."""
    usual: tuple[str, ...]
    """Unless the user named the fields, every record is searched for all of these."""
    only_counts: bool = False
    """A count trains no model, so it only warns of masks that are missing or do not fit."""

    def apply(
        self, chunk: Chunk, ids: Documents, bad: dict[int, str]
    ) -> tuple[Documents, dict[str, list[int]]]:
        """Return the documents with their masks, and any warnings. A record whose mask is wrong is bad."""
        fields = list(filter(chunk.has_values, self.usual or self.names))
        if not fields and not self.names:
            return ids, {}
        columns = {name: self._read(chunk, name, ids, bad) for name in fields}
        mask, has_mask = np.ones(len(ids.ids), bool), np.zeros(len(ids), bool)
        for column in columns.values():
            mask &= column.supervised
            has_mask |= column.present
        if len(columns) > 1:
            self._compare(columns, ids, mask, bad)

        def names_at(position: int) -> list[str]:
            return [name for name, column in columns.items() if column.present[position]]

        if self.names:
            odd = ~has_mask & (ids.lengths > 0) | self._narrowed(columns)
        else:  # Labels that leave nothing out are no mask.
            odd = has_mask & _any(ids, ~mask & after_the_first(ids))
            for name in filterfalse(_is_labels, columns):
                odd |= columns[name].present
        positions = np.flatnonzero(odd & good_records(chunk, bad)).tolist()
        if positions and not self.only_counts:
            raise DocumentError(positions[0], self._unlike_the_first(names_at(positions[0])))
        warnings = {self._count_warning(): positions} if positions else {}
        if not self.names:
            return ids, warnings
        return replace(ids, mask=(mask & has_mask.repeat(ids.lengths)).view(np.uint8)), warnings

    def _read(self, chunk: Chunk, name: str, ids: Documents, bad: dict[int, str]) -> _Column:
        is_usual_labels = _is_labels(name) and bool(self.usual)
        unread: dict[int, str] = {}
        stored = flattened(chunk, name, "iub" if _is_labels(name) else "iubf", unread)
        if unread and is_usual_labels:
            given = chunk.values(name)
            unread = {at: cause for at, cause in unread.items() if not _is_class(given[at])}
        misfits = {at: cause + self._or_none(name) for at, cause in unread.items()}
        has_both = (stored.lengths > 0) & (ids.lengths > 0)
        present = has_both & (stored.lengths == ids.lengths)
        for position in np.flatnonzero(has_both & ~present).tolist():
            misfits[position] = f"{name} is not as long as {self.ids_field}{self._or_none(name)}"
        if _is_labels(name) or not self.only_counts:
            bad |= misfits | bad

        values, own = stored.only(present).ids, ids.only(present)
        if values.dtype.kind == "f":
            for position in np.flatnonzero(_any(own, values != values.round())).tolist():
                bad.setdefault(position, f"{name} holds a fraction, but a loss mask can hold only 0 or 1")
        differs, is_wide = values != own.ids, _any(own, values > 1)
        is_copy, is_labels = present & ~_any(own, differs), _any(own, values < 0)
        is_labels |= (is_copy | is_wide | is_usual_labels) if _is_labels(name) else is_copy & is_wide
        as_labels = is_labels.repeat(own.lengths)
        offsets = own.offsets
        for position in np.flatnonzero(_any(own, as_labels & differs & (values != IGNORED))).tolist():
            span = slice(offsets[position], offsets[position + 1])
            bad.setdefault(position, self._not_the_ids(name, values[span], own.ids[span]))
        supervised = np.ones(len(ids.ids), bool)
        supervised[present.repeat(ids.lengths)] = np.where(as_labels, values != IGNORED, values != 0)
        return _Column(present, present & is_labels, supervised)

    def _compare(self, columns: dict[str, _Column], ids: Documents, mask: Marks, bad: dict[int, str]) -> None:
        """Find the records whose labels differ from their other masks, or whose flags share no token."""
        is_later = after_the_first(ids)
        wrong, all_mark = np.zeros(len(ids), bool), np.ones(len(ids), bool)
        for name, column in columns.items():
            others = [other for other_name, other in columns.items() if other_name != name]
            theirs = np.logical_and.reduce([other.supervised for other in others])
            has_others = np.logical_or.reduce([other.present for other in others])
            wrong |= column.is_labels & has_others & _any(ids, (column.supervised != theirs) & is_later)
            all_mark &= _any(ids, column.supervised & is_later)
        for position in np.flatnonzero(wrong | all_mark & ~_any(ids, mask)).tolist():
            names = [name for name, column in columns.items() if column.present[position]]
            bad.setdefault(
                position,
                f"{' and '.join(names)} contradict each other about which tokens get the loss; "
                f"name the one to follow, as in {self._naming(names[0])}",
            )

    def _narrowed(self, columns: dict[str, _Column]) -> Marks | bool:
        """The settings record only `names`, so other flags may stand in for those, but not add to them."""
        flags = [columns[name].present for name in filterfalse(_is_labels, columns)]
        num_recorded = len(list(filterfalse(_is_labels, self.names)))
        return not self.only_counts and num_recorded > 0 and np.sum(flags, axis=0) > num_recorded

    def _not_the_ids(self, name: str, labels: NDArray[Any], ids: NDArray[Any]) -> str:
        at = int(np.argmax((labels != ids) & (labels != IGNORED)))
        if at < len(ids) - 1 and ((labels[:-1] == ids[1:]) | (labels[:-1] == IGNORED)).all():
            cause = f"{name} is shifted by one token. The model shifts labels itself, so store them unshifted"
        else:
            cause = f"{name} has {labels[at]} at token {at}, where it must have the id {ids[at]} or {IGNORED}"
        return cause + self._or_none(name)

    def _or_none(self, name: str) -> str:
        return f"; to train on every token instead, pass {self._naming('none')}" * _is_labels(name)

    def _naming(self, mask_field: str) -> str:
        return f'`ids_field="{self.ids_field}"` `mask_field="{mask_field}"`'

    def _unlike_the_first(self, found: list[str]) -> str:
        if not found:
            names = " or ".join(self.names)
            return f"this record has no loss mask in {names}; either all records have one, or none"
        cause = f"this record has a loss mask in {' and '.join(found)}"
        if self.names:
            both = self._naming(",".join(dict.fromkeys([*found, *self.names])))
            return f"{cause}, and the first record has only one of those. To apply each, pass {both}."
        return (
            f"{cause}, which would be lost. Either all records have a mask, or none. "
            f"If all do, pass {self._naming(','.join(found))}."
        )

    def _count_warning(self) -> str:
        if self.names:
            names = " or ".join(self.names)
            return f"A loss mask in {names} is missing or of the wrong length; it counts as zeros."
        return "A loss mask was not counted, since the first record has none. To count it, pass `mask_field`."


def _is_labels(field: str) -> bool:
    return last_name(field) == LABELS_FIELD


def _is_class(value: Any) -> bool:
    """A classification dataset has numbers or names in "labels". A mask of the wrong type must not pass."""
    if isinstance(value, str):
        return str(IGNORED) not in value
    if isinstance(value, list | tuple) or np.ndim(value):
        return all(np.isscalar(item) and item != IGNORED for item in value)
    return True


def _any(documents: Documents, marked: Marks) -> Marks:
    """Return whether each document has a marked token."""
    found, filled = np.zeros(len(documents), bool), documents.lengths > 0
    found[filled] = np.logical_or.reduceat(marked, documents.offsets[:-1][filled])
    return found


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
