"""`stream`: batches for training, straight from the inputs."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import msgspec

from rayprep.api.running import RecordOptions, RunOptions
from rayprep.documents import Tally
from rayprep.errors import RayprepError, require, whole_number
from rayprep.packing.batch import Batch, to_batch
from rayprep.packing.options import BatchFormat, LongDocuments, PackingOptions, Strategy, Tensors
from rayprep.packing.rows import Rows
from rayprep.packing.stats import PackingStats
from rayprep.storage import storage_errors
from rayprep.streaming.batching import BatchingOptions, RankBatcher
from rayprep.streaming.input import StreamInput, supply_of

if TYPE_CHECKING:
    from rayprep.runtime.streaming import StreamSession


@dataclass(frozen=True)
class RankBatches:
    """One rank's batches. Pickle it to that rank's process, and iterate there."""

    _rows: Callable[[], Generator[Rows]]
    _batch_size: int
    _format: BatchFormat

    def __iter__(self) -> Iterator[Batch]:
        size = self._batch_size
        with closing(self._rows()) as runs:
            for rows in runs:
                for first in range(0, len(rows), size):
                    yield to_batch(rows[first : first + size], size, self._format)


class Stream:
    """Iterate over it, each time from its start; or hand `shard(rank)` to each trainer."""

    def __init__(
        self, supply: StreamInput, batching: BatchingOptions, form: BatchFormat, run: RunOptions
    ) -> None:
        self._supply = supply
        self._batching = batching
        self._format = form
        self._run = run
        self._shared: StreamSession | None = None
        self._result: tuple[Tally, PackingStats] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Batch]:
        require(self._batching.world_size == 1, "a stream for several ranks is read through .shard(rank)")
        if self._run.workers == 0:
            yield from self.shard(0)
            return
        with closing(self._start()) as session:
            yield from self._shard(partial(session.handle.rows, 0))
            session.wait(None)
            self._result = session.result

    def shard(self, rank: int) -> RankBatches:
        """The first call starts the pass that all ranks share. After `close`, the next starts another."""
        rank, world_size = whole_number("rank", rank, minimum=0), self._batching.world_size
        require(rank < world_size, f"rank {rank} is not below world_size {world_size}")
        if self._run.workers == 0:
            return self._shard(partial(self._rows_in_process, rank))
        self._shared = self._shared or self._start()
        return self._shard(partial(self._shared.handle.rows, rank))

    @property
    def summary(self) -> dict[str, int]:
        """Where every record and token went, once a pass has been read to its end."""
        if self._shared:
            self._shared.wait()
            self._result = self._shared.result
        if self._result is None:
            raise RayprepError("a stream has a summary once it has been read to its end")
        tally, stats = self._result
        return msgspec.structs.asdict(self._supply.known + tally) | msgspec.structs.asdict(stats)

    def close(self) -> None:
        """End the shared pass, and free its actors."""
        if self._shared:
            self._shared.close()
            self._result, self._shared = self._shared.result, None

    def _shard(self, rows: Callable[[], Generator[Rows]]) -> RankBatches:
        return RankBatches(rows, self._batching.batch_size, self._format)

    def _start(self) -> "StreamSession":
        from rayprep.runtime.streaming import StreamSession

        supply = self._supply
        return StreamSession(
            supply.source, supply.tasks, self._batching, parallel=supply.parallel, **vars(self._run)
        )

    def _rows_in_process(self, rank: int) -> Generator[Rows]:
        batcher, total = RankBatcher(self._batching), Tally()
        for task in self._supply.tasks:
            for documents, tally in self._supply.source.read(task):
                total += tally
                yield from batcher.add(documents)[rank : rank + 1]
        for shares in batcher.finish():
            yield from shares[rank : rank + 1]
        self._result = total, batcher.packer.stats


@storage_errors()
def stream(
    source: Any,
    *,
    seq_len: int,
    batch_size: int,
    tokenizer: Any = None,
    world_size: int = 1,
    start_batch: int = 0,
    strategy: Strategy | None = None,
    long_documents: LongDocuments | None = None,
    return_tensors: Tensors = "np",
    reset_positions: bool = True,
    segment_ids: bool = False,
    flatten: bool = False,
    workers: int | None = None,
    address: str | None = None,
    verbose: bool = False,
    **options: Any,
) -> Stream:
    """Tokenize and pack while training runs, with no files in between.

    `source` is any input of `tokenize`, a stored corpus, or a dataset with `input_ids`; the last two need
    no `tokenizer`. `start_batch` leaves out so many batches of each rank. The other options are those of
    `tokenize`, `PackedDataset` and `Loader`.
    """
    packing = PackingOptions(seq_len=seq_len, strategy=strategy, long_documents=long_documents)
    form = BatchFormat(
        return_tensors=return_tensors,
        reset_positions=reset_positions,
        segment_ids=segment_ids,
        flatten=flatten,
    )
    run = RunOptions(workers, address, verbose)
    supply = supply_of(source, tokenizer, RecordOptions(**options), workers)
    batching = BatchingOptions(
        packing, supply.tokenizer, supply.has_masks, batch_size, world_size, start_batch
    )
    return Stream(supply, batching, form, run)
