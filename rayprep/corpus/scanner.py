"""A corpus as exports read it: any span of documents, a block at a time."""

from collections.abc import Iterator
from itertools import pairwise, repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rayprep.corpus import index
from rayprep.corpus.kept_reader import kept_schema, read_kept
from rayprep.corpus.manifest import BIN, IDX, KEPT, MASK, ShardEntry
from rayprep.corpus.reader import Corpus
from rayprep.documents import Documents, offsets_of
from rayprep.errors import require
from rayprep.exports.export import OutputShard
from rayprep.storage import digest, storage_errors

BLOCK_TOKENS = 1 << 21
BLOCK_DOCUMENTS = 1 << 16


class Block(NamedTuple):
    documents: Documents
    kept: Any
    """An Arrow table with a row for each document, or None if no kept columns are read."""


class CorpusScanner:
    """A span is a range of document numbers, counting through the shards.

    An export reads each byte once, so this reads plainly, where the corpus would map and cache.
    """

    def __init__(self, corpus: Corpus, *, with_kept: bool = True) -> None:
        self.root = corpus._root
        self.manifest = corpus._manifest
        self.kept_schema = kept_schema(self.root, corpus.shards) if with_kept else None
        self.first_documents = offsets_of(np.array([s.num_documents for s in corpus.shards], np.int64))

    def piece(self, name: str, span: range) -> OutputShard:
        parts = list(self._parts(span))
        size = sum(
            checksum.size * len(part) // shard.num_documents
            for shard, part in parts
            for checksum in shard.files.values()
        )
        contents = [(shard.files, part.start, part.stop) for shard, part in parts]
        return OutputShard(name, size, digest([contents, str(self.kept_schema)]), span)

    def shard_pieces(self) -> list[OutputShard]:
        """One for each shard, under its name."""
        spans = [range(first, end) for first, end in pairwise(self.first_documents.tolist())]
        return [self.piece(shard.name, span) for shard, span in zip(self.manifest.shards, spans, strict=True)]

    def lengths(self, shard: ShardEntry) -> NDArray[np.int32]:
        return np.frombuffer(self._read(shard, IDX, index.lengths_at(0), 4 * shard.num_documents), "<i4")

    def blocks(self, span: range) -> Iterator[Block]:
        for shard, part in self._parts(span):
            offsets = offsets_of(self.lengths(shard))
            bounds = _block_bounds(offsets, part)
            tables: Iterator[Any] = repeat(None)
            if self.kept_schema is not None:
                tables = read_kept(self.root / (shard.name + KEPT), self.kept_schema, bounds)
            for first, end in pairwise(bounds):
                yield Block(self._documents(shard, offsets[first : end + 1]), next(tables))

    def _parts(self, span: range) -> Iterator[tuple[ShardEntry, range]]:
        """The shards that hold the span's documents, and which of their own documents those are."""
        first = int(self.first_documents.searchsorted(span.start, side="right")) - 1
        for number in range(first, int(self.first_documents.searchsorted(span.stop))):
            shard, base = self.manifest.shards[number], int(self.first_documents[number])
            if part := range(max(span.start - base, 0), min(span.stop - base, shard.num_documents)):
                yield shard, part

    def _documents(self, shard: ShardEntry, offsets: NDArray[np.int64]) -> Documents:
        start, size, dtype = int(offsets[0]), int(offsets[-1] - offsets[0]), self.manifest.tokenizer.dtype
        ids = np.frombuffer(self._read(shard, BIN, start * dtype.itemsize, size * dtype.itemsize), dtype)
        if not self.manifest.has_masks:
            return Documents(ids, np.diff(offsets))
        return Documents(ids, np.diff(offsets), np.frombuffer(self._read(shard, MASK, start, size), np.uint8))

    def _read(self, shard: ShardEntry, suffix: str, start: int, size: int) -> bytes:
        location = self.root / (shard.name + suffix)
        with storage_errors():
            data = location.read(start, size) if size > 0 else b""
        require(len(data) == size, f"{location} is damaged; run rayprep verify")
        return data


def _block_bounds(offsets: NDArray[np.int64], part: range) -> list[int]:
    """The first document of each block, then the end. A document too long for a block gets its own."""
    bounds = [part.start]
    while (first := bounds[-1]) < part.stop:
        fitting = int(offsets.searchsorted(offsets[first] + BLOCK_TOKENS, side="right")) - 1
        bounds.append(min(max(fitting, first + 1), first + BLOCK_DOCUMENTS, part.stop))
    return bounds
