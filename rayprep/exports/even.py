"""Exports that merge small shards and cut large ones, into files of about equal size."""

import functools
import sys
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from rayprep.corpus.stored import StoredCorpus
from rayprep.documents import offsets_of
from rayprep.errors import require
from rayprep.exports.export import Export, OutputShard


class EvenExport(Export):
    """Documents stay whole and in order. Only a single document can exceed `shard_tokens`."""

    trainer: str
    """What messages call the program that reads the files."""
    most_tokens = sys.maxsize
    """The most tokens in a file that the trainer can read."""
    most_files = sys.maxsize

    def __init__(self, corpus: StoredCorpus, shard_tokens: int, *, added_tokens: int = 0) -> None:
        """`added_tokens` is the most that the export adds to a document."""
        require(corpus.manifest.total.num_tokens, no_tokens(self.trainer))
        require(
            shard_tokens <= self.most_tokens,
            f"{self.trainer} reads at most {self.most_tokens:,} tokens from a file; lower `shard_tokens`",
        )
        super().__init__(corpus)
        ends, sizes = zip(*self._files(shard_tokens, added_tokens), strict=True)
        self._bounds = [0, *ends]
        self.fewest_tokens: int = min(sizes)

    def output_shards(self) -> list[OutputShard]:
        spans = [range(first, end) for first, end in pairwise(self._bounds)]
        return [self.output_shard(f"part-{number:05}", span) for number, span in enumerate(spans)]

    def _files(self, shard_tokens: int, added_tokens: int) -> Iterator[tuple[int, int]]:
        """Yield the document at which each file ends, and its tokens. Only indexes that are cut are read.

        Each file takes an even share of what is left, so that the last is not tiny: 11 documents of one
        token, at most 5 to a file, give files of 4, 4 and 3.
        """
        shards = self.corpus.shards
        sizes = [shard.num_tokens + added_tokens * shard.tally.num_tokenized for shard in shards]
        first_tokens = offsets_of(np.array(sizes, np.int64))

        @functools.lru_cache(1)
        def offsets_in(number: int) -> NDArray[np.int64]:
            lengths = self.scanner.lengths(shards[number])
            return offsets_of(lengths + added_tokens * (lengths > 0)) + int(first_tokens[number])

        num_done, start, total = 0, 0, int(first_tokens[-1])
        while start < total:
            num_left = -(-(total - start) // shard_tokens)
            require(
                num_done + num_left <= self.most_files,
                f"{self.trainer} blends at most {self.most_files:,} files, and this would make more; "
                "raise `shard_tokens`",
            )
            goal = start - (start - total) // num_left
            number = int(first_tokens.searchsorted(goal)) - 1
            offsets = offsets_in(number)
            end = int(offsets.searchsorted(goal))
            if offsets[end] - start > shard_tokens and offsets[end - 1] > start:
                end -= 1
            yield int(self.corpus.first_documents[number]) + end, int(offsets[end]) - start
            num_done, start = num_done + 1, int(offsets[end])


def no_tokens(trainer: str) -> str:
    return f"the corpus has no tokens, and {trainer} cannot open an empty file"
