"""A corpus's tokens end to end, across its shards."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rayprep.corpus.files import ShardFiles
from rayprep.corpus.manifest import ShardEntry
from rayprep.corpus.reader import Corpus
from rayprep.packing.rows import Rows


class Extent(NamedTuple):
    """A run of one shard's tokens."""

    shard: ShardEntry
    start: int
    stop: int


class Tape:
    """Extents of whole documents, laid end to end. A position counts tokens from the start of the first.

    Only `copy` touches a `.bin`, and only those that hold the tokens asked for.
    """

    def __init__(self, files: ShardFiles, extents: list[Extent]) -> None:
        self._files = files
        self._extents = extents
        self._origins = list(accumulate((stop - start for _, start, stop in extents), initial=0))
        self.num_tokens = self._origins[-1]

    @classmethod
    def of(cls, corpus: Corpus) -> Self:
        extents = [Extent(shard, 0, shard.num_tokens) for shard in corpus.shards if shard.num_tokens]
        return cls(corpus._files, extents)

    def select(self, spans: Iterable[tuple[int, int]]) -> "Tape":
        """A tape of these spans of whole documents."""
        return Tape(self._files, [extent for span in spans for extent in self._extents_of(*span)])

    def copy(self, start: int, stop: int, rows: Rows, target: int) -> None:
        """Write a span's ids and mask into the rows, from the flat index `target` on."""
        for shard, first, end in self._extents_of(start, stop):
            place = slice(target, target + end - first)
            rows.ids.ravel()[place] = self._files.ids(shard)[first:end]
            if rows.mask is not None:
                rows.mask.ravel()[place] = self._files.mask(shard)[first:end]
            target = place.stop

    def piece_starts(self, start: int, stop: int, target: int) -> list[int]:
        """Where the documents of a span start, were it copied to `target`. The first may be a part of one."""
        width, starts = self._files.dtype.itemsize, []
        for extent in self._extents_of(start, stop):
            shift = target - extent.start
            starts.append(target)
            starts += [offset // width + shift for offset in self._byte_offsets(extent).tolist()]
            target = extent.stop + shift
        return list(dict.fromkeys(starts))  # empty documents repeat an offset

    def count_documents(self) -> int:
        return sum(len(self._byte_offsets(extent)) for extent in self._extents)

    def offsets(self, every: int = 1) -> NDArray[np.int64]:
        """The position of each document, or of every nth, and then of the end."""
        parts, skip = [], 0
        for extent, origin in zip(self._extents, self._origins, strict=False):
            offsets = np.asarray(self._byte_offsets(extent))
            parts.append(offsets[skip::every] // self._files.dtype.itemsize + (origin - extent.start))
            skip = (skip - len(offsets)) % every
        return np.concatenate([*parts, [self.num_tokens]], dtype=np.int64)

    def _extents_of(self, start: int, stop: int) -> Iterator[Extent]:
        number = bisect_right(self._origins, start) - 1
        while start < stop:
            shard, first, end = self._extents[number]
            first += start - self._origins[number]
            end = min(end, first + stop - start)
            yield Extent(shard, first, end)
            start += end - first
            number += 1

    def _byte_offsets(self, extent: Extent) -> memoryview:
        """Of the documents that start in the extent."""
        # The index is not aligned, so np.searchsorted would copy all of it on every call.
        offsets = self._files.byte_offsets(extent.shard).view(np.uint8).data.cast("q")
        width = self._files.dtype.itemsize
        first = bisect_left(offsets, extent.start * width)
        return offsets[first : bisect_left(offsets, extent.stop * width, first)]
