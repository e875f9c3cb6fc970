"""Megatron reads a corpus as it is, within limits. The export evens out the shards to stay inside them."""

import functools
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from rayprep.corpus.manifest import BIN, IDX, KEPT
from rayprep.corpus.scanner import CorpusScanner
from rayprep.corpus.stored import StoredCorpus
from rayprep.corpus.writer import Layout, ShardDrafts, ShardWriter
from rayprep.documents import Tally, offsets_of
from rayprep.errors import require
from rayprep.exports.export import Export, OutputShard
from rayprep.exports.pretraining import documents_with_tokens, masks_refusal
from rayprep.terminal import plural, some

SHARD_TOKENS = 1_000_000_000
MAX_FILES = 32_766
# Megatron splits each file by documents, and every split of every blended file must hold a sequence.
# These fit a split as fine as 969,30,1 with sequences of 4,096 tokens.
MIN_DOCUMENTS = 1_000
MIN_TOKENS = MIN_DOCUMENTS * 4_097
NO_TOKENS = "the corpus has no tokens, and Megatron cannot open an empty file"


def data_path(corpus: StoredCorpus) -> tuple[list[str], str | None]:
    """Return the prefixes for `--data-path`, or none and the reason why Megatron cannot use the shards."""
    shards = [shard for shard in corpus.shards if shard.num_tokens]
    small = [s.name for s in shards if s.num_documents < MIN_DOCUMENTS or s.num_tokens < MIN_TOKENS]
    remedy = "merge them with rayprep export --to megatron"
    if corpus.manifest.has_masks:
        return [], masks_refusal("Megatron")
    if not shards:
        return [], NO_TOKENS
    if len(shards) > MAX_FILES:
        return [], f"Megatron blends at most {MAX_FILES:,} files, and there are {len(shards):,}; {remedy}"
    if small and len(shards) > 1:
        return [], (
            "Megatron needs a sequence for each split from every file that it blends, and "
            f"{plural(len(small), 'shard')} may be too short for that ({some(small, 3)}); {remedy}"
        )
    return [str(corpus.root / shard.name) for shard in shards], None


class MegatronExport(Export):
    suffixes = (BIN, IDX, KEPT)

    def __init__(self, corpus: StoredCorpus, shard_tokens: int = SHARD_TOKENS) -> None:
        require(not corpus.manifest.has_masks, masks_refusal("Megatron"))
        require(corpus.manifest.total.num_tokens, NO_TOKENS)
        self.settings = {"to": "megatron", "shard_tokens": shard_tokens}
        super().__init__(corpus)
        self._bounds = _file_bounds(self.scanner, shard_tokens)

    def output_shards(self) -> list[OutputShard]:
        spans = [range(first, end) for first, end in pairwise(self._bounds)]
        return [self.output_shard(f"part-{number:05}", span) for number, span in enumerate(spans)]

    def write(self, output: OutputShard, drafts: ShardDrafts) -> Tally:
        writer, tally = ShardWriter(drafts, Layout(self.corpus.files.dtype)), Tally()
        for documents in documents_with_tokens(self.scanner, output.span, drafts):
            writer.write(documents)
            tally += Tally(num_documents=len(documents), num_tokens=len(documents.ids))
        writer.finish()
        return tally


def _file_bounds(scanner: CorpusScanner, shard_tokens: int) -> list[int]:
    """Return each file's first document, and then the end. Only the indexes of shards that are cut are read.

    Each file takes an even share of what is left, so that the last is not tiny: 11 documents of one token,
    at most 5 to a file, give files of 4, 4 and 3. Only a single document can exceed `shard_tokens`.
    """
    shards = scanner.corpus.manifest.shards
    first_tokens = offsets_of(np.array([shard.num_tokens for shard in shards], np.int64))

    @functools.lru_cache(1)
    def offsets_in(number: int) -> NDArray[np.int64]:
        return offsets_of(scanner.lengths(shards[number])) + int(first_tokens[number])

    bounds, start, total = [0], 0, int(first_tokens[-1])
    while start < total:
        num_files = -(-(total - start) // shard_tokens)
        require(
            len(bounds) - 1 + num_files <= MAX_FILES,
            f"Megatron blends at most {MAX_FILES:,} files, and this would make more; raise `shard_tokens`",
        )
        goal = start - (start - total) // num_files
        number = int(first_tokens.searchsorted(goal)) - 1
        offsets = offsets_in(number)
        end = int(offsets.searchsorted(goal))
        if offsets[end] - start > shard_tokens and offsets[end - 1] > start:
            end -= 1
        bounds.append(int(scanner.corpus.first_documents[number]) + end)
        start = int(offsets[end])
    return bounds
