"""A `TokenView` presents a corpus's tokens as one sequence, across its shards."""

import functools
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rayprep.corpus.cache import ThrashingError
from rayprep.corpus.files import ShardFiles
from rayprep.corpus.manifest import BIN, IDX, MASK, ShardEntry
from rayprep.corpus.pages import Slicer
from rayprep.corpus.stored import StoredCorpus
from rayprep.documents import Ids, batches_of, offsets_of
from rayprep.packing.rows import Rows
from rayprep.packing.stats import Supervision
from rayprep.storage import WHOLE, Checksum, RequestPool, digest

READ_TOKENS = 1 << 22

Span = tuple[int, int]
RowSpans = Sequence[Sequence[Span]]
"""The spans of each of several rows."""
Slicers = tuple[Slicer, Slicer | None]
"""These give a range of a shard's ids, and of its mask."""

OPEN_EXTENTS = 4096


class Extent(NamedTuple):
    """An extent is a run of whole documents in one shard. `start` and `stop` count that shard's tokens."""

    shard: ShardEntry
    first_document: int
    """The number in the corpus of the shard's first document."""
    start: int
    stop: int


class TokenView:
    """A view lays extents end to end. A position in it counts tokens from the start of the first extent.

    Only reading rows opens `.bin` files, and only those that hold the requested tokens. A pickled view
    contains no tokens.
    """

    def __init__(self, files: ShardFiles, extents: list[Extent]) -> None:
        self.files = files
        self.extents = extents
        self._origins = list(accumulate((extent.stop - extent.start for extent in extents), initial=0))
        self.num_tokens = self._origins[-1]
        self._shifts = [extent.start - origin for extent, origin in zip(extents, self._origins, strict=False)]
        """What to add to a position in each extent, to get the position in its shard."""
        # An open extent keeps its file on the disk, which would defeat the limit of a remote corpus's cache.
        cached = functools.lru_cache(OPEN_EXTENTS if files.root.is_local else 0)
        self._slicers = cached(lambda number: _slicers(files.slicer, extents[number].shard))
        self._offsets = cached(lambda number: files.offsets(extents[number].shard))

    def __reduce__(self) -> tuple[Any, ...]:
        return TokenView, (self.files, self.extents)

    @classmethod
    def of(cls, corpus: StoredCorpus) -> Self:
        shards = zip(corpus.shards, corpus.first_documents.tolist(), strict=False)
        extents = [Extent(shard, first, 0, shard.num_tokens) for shard, first in shards if shard.num_tokens]
        return cls(corpus.files, extents)

    @property
    def shards(self) -> list[ShardEntry]:
        return list({extent.shard.name: extent.shard for extent in self.extents}.values())

    @property
    def checksums(self) -> set[Checksum]:
        """The checksums of the files that rows are read from."""
        return {shard.files[name] for shard in self.shards for name in shard.files.keys() & {BIN, IDX, MASK}}

    @property
    def layout(self) -> str:
        """A digest of where the view's documents start and end. Saved loader states depend on it."""
        return digest([[shard.files[IDX].xxh3, start, stop] for shard, _, start, stop in self.extents])

    def select(self, spans: Iterable[Span]) -> "TokenView":
        """Return a view of only these spans, which must hold whole documents."""
        found = (each for span in spans for each in self._locate(*span))
        return TokenView(self.files, [self.extents[n]._replace(start=a, stop=b) for n, a, b in found])

    def load_indexes(self) -> None:
        """Fetch remote indexes, many at once, before all are read."""
        list(self.files.root.each(self.files.offsets, self.shards))

    def count_documents(self) -> int:
        return sum(len(self._starting(number)[1]) for number in range(len(self.extents)))

    def document_edges(self) -> Iterator[tuple[str, int, NDArray[np.int64]]]:
        """Yield each extent's shard, its first document there, and the positions of its documents' edges."""
        for number, extent in enumerate(self.extents):
            first, offsets = self._starting(number)
            starts = np.asarray(offsets) // self.files.dtype.itemsize - self._shifts[number]
            yield extent.shard.name, first, np.append(starts, self._origins[number + 1])

    def offsets(self, every: int = 1) -> NDArray[np.int64]:
        """Return the position of each document, or of one in `every`, followed by the position of the end."""
        positions, skip = [], 0
        for _, _, edges in self.document_edges():
            positions.append(edges[skip:-1:every].copy())
            skip = (skip - len(edges) + 1) % every
        return np.concatenate([*positions, [self.num_tokens]], dtype=np.int64)

    def supervision(self, seq_len: int) -> Supervision:
        """Read the loss masks, and describe each document that `offsets` gives."""
        width, firsts = self.files.dtype.itemsize, {e.shard.name: e.first_document for e in self.extents}

        def read(shard: ShardEntry) -> Supervision:
            _, offsets = self.files.offsets(shard).between(0, shard.num_tokens * width + 1)
            lengths = np.diff(np.asarray(offsets) // width, append=shard.num_tokens)
            return read_supervision(self.files, shard, firsts[shard.name], lengths, [seq_len])[0]

        whole = dict(zip(firsts, self.files.root.each(read, self.shards), strict=True))
        parts = []
        for number, extent in enumerate(self.extents):
            first, offsets = self._starting(number)
            parts.append(whole[extent.shard.name][first : first + len(offsets)])
        return Supervision.join(parts)

    def documents(self, span: Span) -> Iterator[int]:
        """Yield the number in the corpus of each document that has tokens in the span."""
        width = self.files.dtype.itemsize
        for number, first, end in self._locate(*span):
            following, offsets = self._offsets(number).between(first * width + 1, end * width)
            for document, (start, stop) in enumerate(
                pairwise([first * width, *offsets, None]), following - 1
            ):
                if start != stop:
                    yield self.extents[number].first_document + document

    def request(
        self, rows: RowSpans, blank: Rows, pool: RequestPool, *, are_pieces: bool
    ) -> Callable[[], Rows]:
        """Return a function that does as `read` does. Any ranges that it will need are requested now."""
        if self.files.root.is_local or self.files.copies.of_shards:
            return lambda: self.read(rows, blank, are_pieces=are_pieces)
        return self._fetch(rows, blank, pool, are_pieces)

    def read(self, rows: RowSpans, blank: Rows, *, are_pieces: bool) -> Rows:
        """Fill each blank row with the tokens of its spans, from whole shards if the cache can hold them.

        If the spans `are_pieces`, no document starts inside one, so no index is needed.
        """
        try:
            return self._fill(rows, blank, self._slicers, are_pieces)
        except ThrashingError:
            with RequestPool() as pool:
                return self._fetch(rows, blank, pool, are_pieces)()

    def _fetch(self, rows: RowSpans, blank: Rows, pool: RequestPool, are_pieces: bool) -> Callable[[], Rows]:
        wanted = defaultdict(list)
        for spans in rows:
            for span in spans:
                for number, first, end in self._locate(*span):
                    wanted[number].append(range(first, end))
        slicers, indexes = {}, []
        for number, tokens in wanted.items():
            shard = self.extents[number].shard
            slicers[number] = _slicers(functools.partial(self.files.fetch, tokens=tokens, pool=pool), shard)
            if not are_pieces:
                indexes.append(pool.submit(self.files.offsets, shard))

        def finish() -> Rows:
            for index in indexes:
                index.result()
            return self._fill(rows, blank, slicers.__getitem__, are_pieces)

        return finish

    def _fill(self, rows: RowSpans, blank: Rows, slicers: Callable[[int], Slicers], are_pieces: bool) -> Rows:
        """This runs for every piece of training, so it uses memoryviews, and does not call `_locate`."""
        seq_len, width, origins = blank.seq_len, blank.ids.itemsize, self._origins
        row_ids, row_mask = (
            blank.ids.ravel().data,
            memoryview(b"") if blank.mask is None else blank.mask.ravel().data,
        )
        starts, filled = [], []
        for row, spans in enumerate(rows):
            target = row * seq_len
            for start, stop in spans:
                while start < stop:
                    number = bisect_right(origins, start) - 1
                    length = (stop if stop <= origins[number + 1] else origins[number + 1]) - start
                    end = (first := start + self._shifts[number]) + length
                    ids, mask = slicers(number)
                    row_ids[target : target + length] = ids(first, end)
                    if mask:
                        row_mask[target : target + length] = mask(first, end)
                    starts.append(target)
                    if not are_pieces:
                        _, offsets = self._offsets(number).between(first * width + 1, end * width)
                        for offset in offsets:
                            # Empty documents repeat an offset.
                            if (place := offset // width + target - first) != starts[-1]:
                                starts.append(place)
                    start, target = start + length, target + length
            filled.append(target - row * seq_len)
        return Rows(
            blank.ids, np.array(starts, np.int64), np.array(filled, np.int64), blank.mask, blank.pad_id
        )

    def _locate(self, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
        """Yield the number of each extent that the span overlaps, and the overlap's range in its shard."""
        number = bisect_right(self._origins, start) - 1
        while start < stop:
            shift, end = self._shifts[number], min(stop, self._origins[number + 1])
            yield number, start + shift, end + shift
            start, number = end, number + 1

    def _starting(self, number: int) -> tuple[int, memoryview]:
        """Return the first of its shard's documents that start in an extent, and the byte offsets of all."""
        extent, width = self.extents[number], self.files.dtype.itemsize
        return self._offsets(number).between(extent.start * width, extent.stop * width)


def read_supervision(
    files: ShardFiles, shard: ShardEntry, first_document: int, lengths: Ids, seq_lens: Sequence[int]
) -> list[Supervision]:
    """Read a shard's mask, and count in it for each of these lengths of a row."""
    offsets = offsets_of(lengths)
    parts: list[list[Supervision]] = [[] for _ in seq_lens]
    with files.open(shard, MASK, WHOLE) as file:
        for batch in batches_of(lengths, READ_TOKENS):
            start, bounds = int(offsets[batch.start]), offsets_of(lengths[batch])
            mask = np.frombuffer(file.view(start, int(bounds[-1])), np.uint8)
            for found, seq_len in zip(parts, seq_lens, strict=True):
                found.append(Supervision.of(mask, bounds, seq_len, first_document + batch.start))
    return list(map(Supervision.join, parts))


def _slicers(slicer: Callable[[ShardEntry, str], Slicer], shard: ShardEntry) -> Slicers:
    return slicer(shard, BIN), slicer(shard, MASK) if MASK in shard.files else None
