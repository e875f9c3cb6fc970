"""A `TokenView` presents a corpus's tokens as one sequence, across its shards."""

import functools
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rayprep.corpus.files import ShardFiles
from rayprep.corpus.manifest import MASK, ShardEntry
from rayprep.corpus.stored import StoredCorpus
from rayprep.packing.rows import Rows

Span = tuple[int, int]

OPEN_EXTENTS = 4096


class Extent(NamedTuple):
    """An extent is a run of whole documents in one shard. `start` and `stop` count that shard's tokens."""

    shard: ShardEntry
    start: int
    stop: int


class TokenView:
    """A view lays extents end to end. A position in it counts tokens from the start of the first extent.

    Only `read` opens `.bin` files, and only those that hold the requested tokens. A pickled view contains
    no tokens.
    """

    def __init__(self, files: ShardFiles, extents: list[Extent]) -> None:
        self._files = files
        self._extents = extents
        self._origins = list(accumulate((stop - start for _, start, stop in extents), initial=0))
        self.num_tokens = self._origins[-1]
        # An open extent keeps its file on the disk, which would defeat the limit of a remote corpus's cache.
        cached = functools.lru_cache(OPEN_EXTENTS if files.root.is_local else 0)
        self._open = cached(lambda number: _open(files, extents[number]))

    def __reduce__(self) -> tuple[Any, ...]:
        return TokenView, (self._files, self._extents)

    @classmethod
    def of(cls, corpus: StoredCorpus) -> Self:
        extents = [Extent(shard, 0, shard.num_tokens) for shard in corpus.shards if shard.num_tokens]
        return cls(corpus.files, extents)

    def select(self, spans: Iterable[Span]) -> "TokenView":
        """Return a view of only these spans, which must hold whole documents."""
        found = (each for span in spans for each in self._locate(*span))
        return TokenView(self._files, [Extent(self._extents[n].shard, first, end) for n, first, end in found])

    def count_documents(self) -> int:
        return sum(len(_byte_offsets(self._files, extent)) for extent in self._extents)

    def offsets(self, every: int = 1) -> NDArray[np.int64]:
        """Return the position of each document, or of one in `every`, followed by the position of the end."""
        for shard in {extent.shard.name: extent.shard for extent in self._extents}.values():
            self._files.check_index(shard)  # The check is cheap, since the index is about to be read.
        positions, skip = [], 0
        for extent, origin in zip(self._extents, self._origins, strict=False):
            offsets = np.asarray(_byte_offsets(self._files, extent))
            positions.append(offsets[skip::every] // self._files.dtype.itemsize + (origin - extent.start))
            skip = (skip - len(offsets)) % every
        return np.concatenate([*positions, [self.num_tokens]], dtype=np.int64)

    def read(self, rows: Iterable[Iterable[Span]], blank: Rows) -> Rows:
        """Fill each blank row with the tokens of its spans.

        This loop runs for every row of training, so it uses memoryviews, which slice faster than arrays.
        """
        seq_len, width = blank.seq_len, blank.ids.itemsize
        row_ids, row_mask = blank.ids.ravel().data, None if blank.mask is None else blank.mask.ravel().data
        starts, filled = [], []
        for row, spans in enumerate(rows):
            target = row * seq_len
            for start, stop in spans:
                for number, first, end in self._locate(start, stop):
                    ids, mask, offsets = self._open(number)
                    shift = target - first
                    row_ids[target : end + shift] = ids[first:end]
                    if row_mask is not None:
                        row_mask[target : end + shift] = mask[first:end]
                    starts.append(target)
                    document = bisect_right(offsets, first * width)
                    while document < len(offsets) and (offset := offsets[document] // width) < end:
                        if offset + shift != starts[-1]:  # Empty documents repeat an offset.
                            starts.append(offset + shift)
                        document += 1
                    target = end + shift
            filled.append(target - row * seq_len)
        return Rows(
            blank.ids, np.array(starts, np.int64), np.array(filled, np.int64), blank.mask, blank.pad_id
        )

    def _locate(self, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
        """Yield the number of each extent that the span overlaps, and the overlap's range in its shard."""
        number = bisect_right(self._origins, start) - 1
        while start < stop:
            shift = self._extents[number].start - self._origins[number]
            end = min(stop, self._origins[number + 1])
            yield number, start + shift, end + shift
            start, number = end, number + 1


def _open(files: ShardFiles, extent: Extent) -> tuple[memoryview, memoryview, memoryview]:
    mask = files.mask(extent.shard).data if MASK in extent.shard.files else memoryview(b"")
    return files.ids(extent.shard).data, mask, _byte_offsets(files, extent)


def _byte_offsets(files: ShardFiles, extent: Extent) -> memoryview:
    """Return the byte offsets of the documents that start in the extent."""
    # The index is not aligned, so np.searchsorted would copy all of it on every call.
    offsets, width = files.byte_offsets(extent.shard).view(np.uint8).data.cast("q"), files.dtype.itemsize
    return offsets[bisect_left(offsets, extent.start * width) : bisect_left(offsets, extent.stop * width)]
