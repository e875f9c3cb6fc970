"""A stream's two ends, with no Ray: documents in order, and their rows dealt out to the ranks."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Protocol

from rayprep.corpus.reader import Corpus
from rayprep.corpus.scanner import CorpusScanner
from rayprep.documents import Documents, Tally, TokenizerInfo
from rayprep.errors import whole_number
from rayprep.packing.options import PackingOptions
from rayprep.packing.row_packer import RowPacker
from rayprep.packing.rows import Rows
from rayprep.records.processor import ChunkProcessor
from rayprep.sources.shard import InputShard
from rayprep.work.planning import MAX_BLOCKS, split, total_size

# Workers can run only so far ahead of the consumers, so all are busy only if tasks are short.
PART_BYTES = 16 << 20


@dataclass(frozen=True)
class StreamTask:
    number: int
    name: str
    size: int | None
    shard: InputShard | None = None
    """None where the source has only one thing to read."""


Chunks = Generator[tuple[Documents, Tally]]


class DocumentSource(Protocol):
    def read(self, task: StreamTask) -> Chunks: ...


@dataclass(frozen=True)
class TokenizingSource:
    processor: ChunkProcessor

    def read(self, task: StreamTask) -> Chunks:
        assert task.shard
        return ((chunk.documents, chunk.tally) for chunk in self.processor.chunks(task.shard))


@dataclass(frozen=True)
class StoredSource:
    corpus: Corpus

    def read(self, task: StreamTask) -> Chunks:
        for block in CorpusScanner(self.corpus, with_kept=False).blocks(range(len(self.corpus))):
            yield block.documents, Tally()


def stream_tasks(shards: Sequence[InputShard]) -> list[StreamTask]:
    part_bytes = max(PART_BYTES, (total_size(shards) or 0) // MAX_BLOCKS)
    parts = [task.shard for shard in shards for task in split(shard, part_bytes)]
    return [StreamTask(number, part.name, part.size, part) for number, part in enumerate(parts)]


@dataclass(frozen=True)
class BatchingOptions:
    packing: PackingOptions
    tokenizer: TokenizerInfo
    has_masks: bool
    batch_size: int
    world_size: int
    start_batch: int

    def __post_init__(self) -> None:
        self.packing.resolved(has_masks=self.has_masks)
        for name, minimum in ("batch_size", 1), ("world_size", 1), ("start_batch", 0):
            object.__setattr__(self, name, whole_number(name, getattr(self, name), minimum=minimum))


class RankBatcher:
    """Gives every rank the same number of whole batches, as a `Loader` with no shuffle does."""

    def __init__(self, batching: BatchingOptions) -> None:
        info = batching.tokenizer
        self.packer = RowPacker(
            batching.packing, dtype=info.dtype, pad_id=info.pad_id, has_masks=batching.has_masks
        )
        self._batch_size, self._world_size = batching.batch_size, batching.world_size
        self._step_rows = batching.batch_size * batching.world_size
        self._steps_to_skip = batching.start_batch
        self._held: list[Rows] = []

    def add(self, documents: Documents) -> list[Rows]:
        """Each rank's rows of the steps that are now complete; an empty list if there are none."""
        return self._distribute(self.packer.add(documents))

    def finish(self) -> list[list[Rows]]:
        """The last whole steps, and then the one that is padded."""
        whole = self._distribute(self.packer.finish())
        if not self._held or self._steps_to_skip:
            return [whole]
        rows = Rows.join(self._held)
        shares = [range(rank, len(rows), self._world_size) for rank in range(self._world_size)]
        tails = [Rows.join([rows[:0], *(rows[row : row + 1] for row in share)]) for share in shares]
        return [whole, [tail.padded(self._batch_size) for tail in tails]]

    def _distribute(self, new: Rows) -> list[Rows]:
        if len(new):
            self._held.append(new)
        num_steps = sum(map(len, self._held)) // self._step_rows
        if not num_steps:
            return []
        rows, end = Rows.join(self._held), num_steps * self._step_rows
        self._held = [rows[end:]] if end < len(rows) else []
        skipped = min(self._steps_to_skip, num_steps)
        self._steps_to_skip -= skipped
        if skipped == num_steps:
            return []
        first, size = skipped * self._step_rows, self._batch_size
        return [
            Rows.join([rows[row : row + size] for row in range(first + rank * size, end, self._step_rows)])
            for rank in range(self._world_size)
        ]
