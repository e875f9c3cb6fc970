"""The packer actor: tokens come in from many workers, and go out in order, as rows for each rank."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from rayprep.commands.stream.row_packer import RowPacker
from rayprep.documents import Documents, TokenizerInfo
from rayprep.errors import whole_number
from rayprep.packing.options import PackingOptions, check_batch
from rayprep.packing.rows import Rows
from rayprep.packing.stats import PackingStats
from rayprep.training.schedule import Schedule

# MERGED streaming/batching
# Packing a stream's documents into rows, and sharing the rows out among the ranks.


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
        check_batch(self.batch_size, self.packing.seq_len, self.world_size)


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
        """Return each rank's rows for the steps that are now complete, or an empty list if there are none."""
        rows = self._hold(self.packer.add(documents))
        # The last step may need some rows of the one before it, until each rank is sure to have one.
        spare = self._world_size if self._world_size > 1 else 0
        num_rows = max(rows - spare, 0) // self._step_rows * self._step_rows
        return self._distribute(num_rows) if num_rows else []

    def finish(self) -> list[Rows]:
        """Return each rank's rows for the last steps, which are padded."""
        num_rows = self._hold(self.packer.finish())
        return self._distribute(num_rows) if num_rows else []

    def _hold(self, new: Rows) -> int:
        if len(new):
            self._held.append(new)
        return sum(map(len, self._held))

    def _distribute(self, num_rows: int) -> list[Rows]:
        rows, size = Rows.join(self._held), self._batch_size
        self._held = [rows[num_rows:]] if num_rows < len(rows) else []
        schedules = [
            Schedule(num_rows=num_rows, batch_size=size, rank=rank, world_size=self._world_size, tail="pad")
            for rank in range(self._world_size)
        ]
        steps = range(schedules[0].num_steps(0))
        steps, self._steps_to_skip = steps[self._steps_to_skip :], max(self._steps_to_skip - len(steps), 0)

        def batch(places: Sequence[int]) -> Rows:
            if len(places) == size and places[-1] - places[0] < size:
                return rows[places[0] : places[-1] + 1]
            return Rows.join([rows[:0], *(rows[place : place + 1] for place in places)]).padded(size)

        return [Rows.join([batch(it.places(0, step)) for step in steps]) for it in schedules] if steps else []


# MERGED streaming/packer

INBOX_BYTES = 128 << 20
OUTBOX_BYTES = 64 << 20
DELIVERY_BYTES = 8 << 20


@dataclass
class Inbox:
    chunks: deque[Documents] = field(default_factory=deque)
    num_received: int = 0
    ended: bool = False


class Packer:
    """Only the earliest unfinished task's tokens can be packed; later ones wait in the inboxes.

    A worker waits while the inboxes are full. The earliest task waits only for the ranks, never for other
    workers, so this back-pressure cannot deadlock.
    """

    def __init__(self, batching: BatchingOptions, num_tasks: int) -> None:
        self._batcher = RankBatcher(batching)
        self._num_tasks = num_tasks
        self._current = 0
        self._inboxes: defaultdict[int, Inbox] = defaultdict(Inbox)
        self._outboxes: dict[int, deque[Rows]] = {rank: deque() for rank in range(batching.world_size)}
        self._inbox_bytes = self._outbox_bytes = 0
        self._joined: set[int] = set()
        self._failure: Exception | None = None
        self._changed = asyncio.Condition()

    async def put(self, task: int, number: int, documents: Documents | None) -> bool:
        """Take a task's next chunk, or None at its end. Return False if no rank is reading any more."""
        async with self._changed:
            await self._changed.wait_for(lambda: self._abandoned or self._has_room(task))
            # A retried task sends its chunks again.
            if task >= self._current and number == self._inboxes[task].num_received and not self._abandoned:
                inbox = self._inboxes[task]
                inbox.num_received += 1
                inbox.ended = documents is None
                if documents is not None:
                    inbox.chunks.append(documents)
                    self._inbox_bytes += _size(documents)
                self._pack()
            return not self._abandoned

    async def join(self, rank: int) -> bool:
        """Return False if this rank's batches have been taken before."""
        is_first = rank not in self._joined
        self._joined.add(rank)
        return is_first

    async def take(self, rank: int) -> list[Rows] | Exception:
        """Return some whole batches, or none once the stream has ended."""
        async with self._changed:
            outbox = self._outboxes.get(rank, deque())
            await self._changed.wait_for(lambda: outbox or self._ended or rank not in self._outboxes)
            if self._failure:
                return self._failure
            taken, size = [], 0
            while outbox and size < DELIVERY_BYTES:
                taken.append(outbox.popleft())
                size += taken[-1].ids.nbytes
            self._outbox_bytes -= size
            self._pack()
            return taken

    async def leave(self, rank: int) -> None:
        async with self._changed:
            self._outbox_bytes -= sum(rows.ids.nbytes for rows in self._outboxes.pop(rank, ()))
            self._pack()

    async def fail(self, failure: Exception) -> None:
        async with self._changed:
            self._failure = failure
            self._changed.notify_all()

    async def stats(self) -> PackingStats | None:
        """Wait until every rank has left, and return the stats, or None if they left before the end."""
        async with self._changed:
            await self._changed.wait_for(lambda: not self._outboxes)
            return self._batcher.packer.stats if self._current == self._num_tasks else None

    @property
    def _abandoned(self) -> bool:
        return not self._outboxes or self._failure is not None

    @property
    def _ended(self) -> bool:
        return self._current == self._num_tasks or self._failure is not None

    def _has_room(self, task: int) -> bool:
        if task == self._current:
            return not self._inboxes[task].chunks
        return task < self._current or self._inbox_bytes < INBOX_BYTES

    def _pack(self) -> None:
        while not self._ended and self._outboxes and self._outbox_bytes < OUTBOX_BYTES:
            inbox = self._inboxes[self._current]
            if inbox.chunks:
                documents = inbox.chunks.popleft()
                self._inbox_bytes -= _size(documents)
                self._send(self._batcher.add(documents))
            elif inbox.ended:
                del self._inboxes[self._current]
                self._current += 1
                if self._current == self._num_tasks:
                    self._send(self._batcher.finish())
            else:
                break
        self._changed.notify_all()

    def _send(self, shares: list[Rows]) -> None:
        for rank, rows in enumerate(shares):
            if rank in self._outboxes:
                self._outboxes[rank].append(rows)
                self._outbox_bytes += rows.ids.nbytes


def _size(documents: Documents) -> int:
    return documents.ids.nbytes + documents.lengths.nbytes
