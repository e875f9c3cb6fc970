"""`RowPacker` packs a stream's documents as they arrive."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rayprep.documents import Documents
from rayprep.packing.options import PackingOptions
from rayprep.packing.plan import Plan, plan_rows, window_bounds
from rayprep.packing.rows import Rows
from rayprep.packing.stats import PackingStats, Supervision

# Best-fit collects this much before it packs. More would pack a little tighter, but delay the first row.
WINDOW_ROWS = 4096
MAX_WINDOW_TOKENS = 1 << 25


class RowPacker:
    """A packer takes chunks of documents, returns the rows that are complete, and holds back the rest.

    With concat and rows of 4, the documents `[1, 2, 3]` and `[4, 5]` give the row `[1, 2, 3, 4]`, and `[5]`
    is held back. The rows depend only on the documents, never on how they were divided among calls of `add`.
    """

    def __init__(
        self, packing: PackingOptions, *, dtype: np.dtype[Any], pad_id: int, has_masks: bool
    ) -> None:
        self.stats = PackingStats()
        """The totals for the rows that have been returned so far."""
        self._packing = packing.resolved(has_masks=has_masks)
        self._is_concat = self._packing.strategy == "concat"
        seq_len = packing.seq_len
        self._window = seq_len if self._is_concat else min(WINDOW_ROWS * seq_len, MAX_WINDOW_TOKENS)
        self._no_rows = Rows.blank(0, seq_len, dtype, pad_id, has_masks=has_masks)
        mask = np.empty(0, np.uint8) if has_masks else None
        self._held = [Documents(np.empty(0, dtype), np.empty(0, np.int64), mask)]
        self._num_held = self._num_documents = 0
        self._supervision: list[Supervision] = []

    def add(self, documents: Documents) -> Rows:
        """Add documents, and return the rows that they complete. Often there are none."""
        lengths = documents.lengths
        self._held.append(replace(documents, lengths=lengths[lengths > 0]))
        if (mask := documents.mask) is not None:
            found = Supervision.of(mask, documents.offsets, self._packing.seq_len, self._num_documents)
            self._supervision.append(found[lengths > 0])
        self._num_held += len(documents.ids)
        self._num_documents += len(documents)
        return self._pack(last=False) if self._num_held >= self._window else self._no_rows

    def finish(self) -> Rows:
        """Pack the tokens that are still held back, and return those last rows."""
        return self._pack(last=True)

    def _pack(self, *, last: bool) -> Rows:
        held = _join(self._held, self._no_rows.ids.dtype)
        offsets = held.offsets
        if last:
            cut = self._num_held
        elif self._is_concat:
            cut = self._num_held - self._num_held % self._window
        else:
            cut = int(offsets[window_bounds(offsets, self._window)[-1]])
        mask = None if held.mask is None else held.mask[cut:].copy()
        self._held = [Documents(held.ids[cut:].copy(), np.diff(offsets[offsets > cut], prepend=cut), mask)]
        self._num_held -= cut
        offsets = np.append(offsets[offsets < cut], cut)
        return self._concat(held, offsets) if self._is_concat else self._best_fit(held, offsets)

    def _concat(self, held: Documents, offsets: NDArray[np.int64]) -> Rows:
        seq_len, size, pad_id = self._packing.seq_len, int(offsets[-1]), self._no_rows.pad_id
        stats = PackingStats.of_concat(size, seq_len)
        self.stats += stats
        ids = held.ids[:size]
        if stats.padding_tokens:
            ids = np.pad(ids, (0, stats.padding_tokens), constant_values=pad_id)
        row_starts, inner = np.arange(0, size, seq_len), offsets[:-1]
        starts = np.sort(np.concatenate([row_starts, inner[inner % seq_len != 0]]))
        return Rows(ids.reshape(-1, seq_len), starts, np.minimum(size - row_starts, seq_len), None, pad_id)

    def _best_fit(self, held: Documents, offsets: NDArray[np.int64]) -> Rows:
        supervision = None if held.mask is None else Supervision.join(self._supervision)
        self._supervision = [supervision[len(offsets) - 1 :]] if supervision else []
        plan, pad_id = plan_rows(offsets, self._packing, self._window, supervision), self._no_rows.pad_id
        self.stats += plan.stats
        starts, filled = plan.layout()
        mask = None if held.mask is None else _arrange(held.mask, plan, starts, 0)
        return Rows(_arrange(held.ids, plan, starts, pad_id), starts, filled, mask, pad_id)


def _join(chunks: list[Documents], dtype: np.dtype[Any]) -> Documents:
    masks = [chunk.mask for chunk in chunks if chunk.mask is not None]
    assert len(masks) in (0, len(chunks)), "some documents have a mask and some do not"
    return Documents(
        np.concatenate([chunk.ids for chunk in chunks], dtype=dtype, casting="unsafe"),
        np.concatenate([chunk.lengths for chunk in chunks]),
        np.concatenate(masks, dtype=np.uint8) if masks else None,
    )


def _arrange(values: NDArray[Any], plan: Plan, starts: NDArray[np.int64], padding: int) -> NDArray[Any]:
    rows = np.full((plan.stats.num_rows, plan.seq_len), padding, values.dtype)
    target, tokens = rows.ravel().data, values.data  # A memoryview slices faster than an array.
    for origin, length, start in zip(plan.origins.data, plan.lengths.data, starts.data, strict=True):
        target[start : start + length] = tokens[origin : origin + length]
    return rows
