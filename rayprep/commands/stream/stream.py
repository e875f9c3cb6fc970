"""`Stream`: the object that a training loop iterates over."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from rayprep.commands.stream.input import StreamInput
from rayprep.commands.stream.packer import BatchingOptions, RankBatcher
from rayprep.documents import Tally
from rayprep.errors import RayprepError, require, warn
from rayprep.options import RunOptions
from rayprep.packing.options import BatchFormat
from rayprep.packing.rows import Batch, Rows, to_batch
from rayprep.packing.stats import PackingStats
from rayprep.training.ranks import launched_as

if TYPE_CHECKING:
    from rayprep.commands.stream.session import StreamSession


@dataclass(frozen=True)
class RankBatches:
    """One rank's batches. Pickle it to that rank's process, and iterate over it there."""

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
    """Batches that are tokenized and packed while training runs. `rayprep.stream` returns one.

    With one rank, iterate over it. Each iteration starts again from the beginning of the input. With
    several ranks, give `shard(rank)` to each trainer, and close the stream when they are done.
    """

    def __init__(
        self,
        input: StreamInput,
        batching: BatchingOptions,
        batch_format: BatchFormat,
        run: RunOptions,
        *,
        knows_ranks: bool,
    ) -> None:
        self._input = input
        self._batching = batching
        self._format = batch_format
        self._start_session: Callable[[], StreamSession] | None = None
        if run.workers != 0:
            from rayprep.commands.stream import session  # Ray takes seconds to import.

            self._start_session = partial(session.StreamSession, input, batching, run)
        self._shared: StreamSession | None = None
        self._result: tuple[list[Tally], PackingStats] | None = None
        self._knows_ranks = knows_ranks
        self._warned: set[str] = set()
        self._warn(input.warnings)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Batch]:
        require(
            self._batching.schedule.world_size == 1, "a stream for several ranks is read through .shard(rank)"
        )
        self._require_known_ranks()
        if self._start_session is None:
            yield from self.shard(0)
            return
        with closing(self._start_session()) as session:
            yield from self._batches(partial(session.handle.rows, 0))
            session.wait(None)
            self._end(session.result)

    def shard(self, rank: int) -> RankBatches:
        """Return this rank's batches. The first call starts a pass over the input that all ranks share."""
        rank = replace(self._batching.schedule, rank=rank).rank  # The schedule checks it.
        self._require_known_ranks()
        if self._start_session is None:
            return self._batches(partial(self._rows_in_process, rank))
        self._shared = self._shared or self._start_session()
        return self._batches(partial(self._shared.handle.rows, rank))

    @property
    def summary(self) -> dict[str, Any]:
        """What became of every record and token. It exists once a pass has been read to its end."""
        if self._shared:
            self._shared.wait()
            self._end(self._shared.result)
        if self._result is None:
            raise RayprepError("a stream has a summary once it has been read to its end")
        tallies, stats = self._result
        return self._input.summary(tallies, self._batching.packing, stats)

    def close(self) -> None:
        """End the shared pass and free its actors. The next call of `shard` starts a new pass."""
        if self._shared:
            self._shared.close()
            result, self._shared = self._shared.result, None
            self._end(result)

    def _end(self, result: tuple[list[Tally], PackingStats] | None) -> None:
        self._result = result
        if result:
            self._warn(self._input.summary(result[0], self._batching.packing, result[1])["warnings"])

    def _warn(self, messages: list[str]) -> None:
        warn(*(message for message in messages if message not in self._warned))
        self._warned.update(messages)

    def _require_known_ranks(self) -> None:
        size = 1 if self._knows_ranks else launched_as()[1]
        require(
            size == 1,
            f"each of these {size} processes would get the same batches. Pass `world_size` and read "
            ".shard(rank), or pass `world_size=1` if each process has inputs of its own.",
        )

    def _batches(self, rows: Callable[[], Generator[Rows]]) -> RankBatches:
        return RankBatches(rows, self._batching.schedule.batch_size, self._format)

    def _rows_in_process(self, rank: int) -> Generator[Rows]:
        batcher, tallies = RankBatcher(self._batching), [Tally()] * len(self._input.tasks)
        for task in self._input.tasks:
            for documents, tally in self._input.read(task):
                tallies[task.number] += tally
                yield from batcher.add(documents)[rank : rank + 1]
        self._input.check(tallies)
        yield from batcher.finish()[rank : rank + 1]
        self._end((tallies, batcher.packer.stats))
