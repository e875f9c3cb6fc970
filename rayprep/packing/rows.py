"""Packed rows in their compact form, which is what travels between processes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rayprep.documents import Ids, offsets_of


@dataclass(frozen=True)
class Rows:
    """A row holds pieces, each a document or a part of one, and then padding.

    `[1, 2, 3], [4, 5]` at length 4 is `ids=[[1, 2, 3, 4], [5, 0, 0, 0]], starts=[0, 3, 4], filled=[4, 1]`.
    """

    ids: Ids
    """`[rows, seq_len]`, as narrow as the corpus stores them."""
    starts: NDArray[np.int64]
    """Where each piece starts, counting through all the rows."""
    filled: NDArray[np.int64]
    """How many tokens of each row are not padding."""
    mask: NDArray[np.uint8] | None
    """For fine-tuning data: like `ids`, 1 where the loss applies."""
    pad_id: int

    @classmethod
    def blank(cls, count: int, seq_len: int, dtype: np.dtype[Any], pad_id: int, *, has_masks: bool) -> Self:
        """Rows of nothing but padding."""
        mask = np.zeros((count, seq_len), np.uint8) if has_masks else None
        ids = np.full((count, seq_len), pad_id, dtype)
        return cls(ids, np.empty(0, np.int64), np.zeros(count, np.int64), mask, pad_id)

    @classmethod
    def join(cls, runs: Sequence["Rows"]) -> "Rows":
        """One or more runs of rows, end to end."""
        if len(runs) == 1:
            return runs[0]
        origins = offsets_of(np.array([run.ids.size for run in runs]))
        has_masks = any(run.mask is not None for run in runs)
        return cls(
            np.concatenate([run.ids for run in runs]),
            np.concatenate([run.starts + origin for run, origin in zip(runs, origins, strict=False)]),
            np.concatenate([run.filled for run in runs]),
            np.concatenate([run._full_mask() for run in runs]) if has_masks else None,
            runs[0].pad_id,
        )

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: slice) -> "Rows":
        """A run of these rows, with no copy of their tokens."""
        first, end, step = rows.indices(len(self))
        assert step == 1
        low, high = self.starts.searchsorted([first * self.seq_len, end * self.seq_len])
        starts = self.starts[low:high] - first * self.seq_len
        mask = None if self.mask is None else self.mask[rows]
        return Rows(self.ids[rows], starts, self.filled[rows], mask, self.pad_id)

    @property
    def seq_len(self) -> int:
        return int(self.ids.shape[1])

    def padded(self, count: int) -> "Rows":
        """These rows, then blank ones up to `count`."""
        if count == len(self):
            return self
        blank = Rows.blank(
            count - len(self), self.seq_len, self.ids.dtype, self.pad_id, has_masks=self.mask is not None
        )
        return Rows.join([self, blank])

    def _full_mask(self) -> NDArray[np.uint8]:
        if self.mask is None:
            return (np.arange(self.seq_len) < self.filled[:, None]).view(np.uint8)
        return self.mask
