"""Tokenized documents in flat arrays, with no Python object per token."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ids = NDArray[np.integer[Any]]


@dataclass(frozen=True)
class Documents:
    """`[1, 2, 3], [], [4]` is `ids=[1, 2, 3, 4], lengths=[3, 0, 1]`."""

    ids: Ids
    lengths: NDArray[np.int64]
    mask: NDArray[np.uint8] | None = None
    """For fine-tuning data: 1 for each token that the loss applies to."""

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def offsets(self) -> NDArray[np.int64]:
        """Document i is `ids[offsets[i]:offsets[i + 1]]`."""
        return offsets_of(self.lengths)


def offsets_of(lengths: Ids) -> NDArray[np.int64]:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def concatenate(parts: list[Documents]) -> Documents:
    masks = [part.mask for part in parts if part.mask is not None]
    return Documents(
        np.concatenate([part.ids for part in parts]),
        np.concatenate([part.lengths for part in parts]),
        np.concatenate(masks) if masks else None,
    )
