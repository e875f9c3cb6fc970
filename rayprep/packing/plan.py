"""A plan says which pieces go in each best-fit row. It is computed without reading any id."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from rayprep.documents import offsets_of
from rayprep.packing.best_fit import best_fit, ranges
from rayprep.packing.labels import Supervision
from rayprep.packing.options import PackingOptions
from rayprep.packing.stats import PackingStats


@dataclass(frozen=True)
class Plan:
    """Row r holds the pieces from `first_pieces[r]` to `first_pieces[r + 1]`, in the documents' order."""

    seq_len: int
    origins: NDArray[np.int64]
    """The position where each piece starts, when the tokens of all documents are laid end to end."""
    lengths: NDArray[np.int32]
    first_pieces: NDArray[np.int64]
    stats: PackingStats

    def spans(self, row: int) -> list[tuple[int, int]]:
        """Return where each of the row's pieces starts and ends among the documents' tokens."""
        pieces = slice(*self.first_pieces.data[row : row + 2])
        origins, lengths = self.origins.data[pieces], self.lengths.data[pieces]
        return [(origin, origin + length) for origin, length in zip(origins, lengths, strict=True)]

    def layout(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return the `starts` and `filled` arrays that `Rows` needs for the planned rows."""
        offsets = offsets_of(self.lengths)
        row_offsets = offsets[self.first_pieces]
        padding_before = np.arange(self.stats.num_rows) * self.seq_len - row_offsets[:-1]
        return offsets[:-1] + padding_before.repeat(np.diff(self.first_pieces)), np.diff(row_offsets)


def window_bounds(offsets: NDArray[np.int64], window: int) -> list[int]:
    """Return 0, followed by the number of the document that comes after each full window.

    A window is full as soon as its documents hold `window` tokens or more.
    """
    bounds = [0]
    while offsets[-1] - offsets[bounds[-1]] >= window:
        bounds.append(int(offsets.searchsorted(offsets[bounds[-1]] + window)))
    return bounds


def plan_rows(
    offsets: NDArray[np.int64], packing: PackingOptions, window: int, supervision: Supervision | None = None
) -> Plan:
    """Plan the rows of the documents that have these offsets. Each window is packed separately.

    `supervision` changes the rows only if documents are dropped for having no label.
    """
    origins, lengths, counts, stats = [], [], [], PackingStats()
    for first, end in pairwise([*window_bounds(offsets, window), len(offsets) - 1]):
        bounds, labels = offsets[first : end + 1], supervision and supervision[first:end]
        sizes = np.diff(bounds)
        is_dropped = (sizes > packing.seq_len) & (packing.long_documents == "drop")
        piece_origins, piece_lengths, lost = _pieces(bounds, is_dropped, packing)
        rows = best_fit(piece_lengths, packing.seq_len)
        if labels:  # Fine-tuning data is never split, so each piece is a document.
            is_kept = (sizes > 0) & ~is_dropped
            is_unlabeled, drops = is_kept & ~labels.has_label, packing.drop_unlabeled
            if is_unlabeled.any() and (
                drops or (drops is None and labels[is_kept].unlabeled(rows).unlabeled_rows)
            ):
                is_dropped |= is_unlabeled
                piece_origins, piece_lengths, lost = _pieces(bounds, is_dropped, packing)
                lost += PackingStats(unlabeled_documents=int(is_unlabeled.sum()))
                rows = best_fit(piece_lengths, packing.seq_len)
            lost += labels.losses(is_dropped) + labels[is_kept & ~is_dropped].unlabeled(rows)
        by_row = rows.argsort(kind="stable")
        origins.append(piece_origins[by_row])
        lengths.append(piece_lengths[by_row].astype(np.int32))
        counts.append(np.bincount(rows))
        num_rows, kept = len(counts[-1]), int(piece_lengths.sum())
        padding = num_rows * packing.seq_len - kept
        stats += lost + PackingStats(num_rows=num_rows, kept_tokens=kept, padding_tokens=padding)
    first_pieces = offsets_of(np.concatenate(counts))
    return Plan(packing.seq_len, np.concatenate(origins), np.concatenate(lengths), first_pieces, stats)


def _pieces(
    offsets: NDArray[np.int64], is_dropped: NDArray[np.bool_], packing: PackingOptions
) -> tuple[NDArray[np.int64], NDArray[np.int64], PackingStats]:
    """Cut the documents into pieces that fit in a row. Return their starts, their lengths and the losses."""
    seq_len, lengths = packing.seq_len, np.diff(offsets)
    lost = PackingStats(
        dropped_documents=int(is_dropped.sum()), dropped_tokens=int(lengths[is_dropped].sum())
    )
    lengths[is_dropped] = 0
    if packing.long_documents == "split":
        counts = -(-lengths // seq_len)
    else:
        counts, long = np.minimum(lengths, 1), lengths[lengths > seq_len]
        lost += PackingStats(truncated_documents=len(long), truncated_tokens=int((long - seq_len).sum()))
    origins = offsets[:-1].repeat(counts) + seq_len * ranges(np.zeros_like(counts), counts)
    return origins, np.minimum(offsets[1:].repeat(counts) - origins, seq_len), lost
