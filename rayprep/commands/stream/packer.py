"""Packing a stream: tokens come in from many workers, and go out in order, as whole batches for each rank."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from rayprep.commands.stream.row_packer import RowPacker
from rayprep.documents import Documents, TokenizerInfo
from rayprep.errors import whole_number
from rayprep.packing.options import PackingOptions
from rayprep.packing.rows import Rows
from rayprep.packing.stats import PackingStats
from rayprep.training.schedule import Schedule

INBOX_BYTES = 128 << 20
OUTBOX_BYTES = 64 << 20
DELIVERY_BYTES = 8 << 20


@dataclass(frozen=True)
class BatchingOptions:
    packing: PackingOptions
    tokenizer: TokenizerInfo
    has_masks: bool
    schedule: Schedule
    """Rank 0's. It has no rows, since their number is not known."""
    start_batch: int

    def __post_init__(self) -> None:
        self.packing.resolved(has_masks=self.has_masks)
        object.__setattr__(self, "start_batch", whole_number("start_batch", self.start_batch, minimum=0))


class RankBatcher:
    """Gives every rank the same number of whole batches, as a `Loader` with no shuffle does."""

    def __init__(self, batching: BatchingOptions) -> None:
        info = batching.tokenizer
        self.packer = RowPacker(
            batching.packing, dtype=info.dtype, pad_id=info.pad_id, has_masks=batching.has_masks
        )
        self._schedule, self._steps_to_skip = batching.schedule, batching.start_batch
        self._held: list[Rows] = []

    def add(self, documents: Documents) -> list[Rows]:
        """Return each rank's rows for the steps that are now complete, or an empty list if there are none."""
        return self._distribute(self._hold(self.packer.add(documents)).num_settled())

    def finish(self) -> list[Rows]:
        """Return each rank's rows for the last steps, which are padded."""
        return self._distribute(self._hold(self.packer.finish()).num_rows)

    def _hold(self, new: Rows) -> Schedule:
        """Return the schedule of all the rows that are held."""
        if len(new):
            self._held.append(new)
        return replace(self._schedule, num_rows=sum(map(len, self._held)))

    def _distribute(self, num_rows: int) -> list[Rows]:
        if not num_rows:
            return []
        rows, size = Rows.join(self._held), self._schedule.batch_size
        self._held = [rows[num_rows:]] if num_rows < len(rows) else []
        ranks = range(self._schedule.world_size)
        schedules = [replace(self._schedule, num_rows=num_rows, rank=rank) for rank in ranks]
        steps = range(schedules[0].num_steps(0))
        steps, self._steps_to_skip = steps[self._steps_to_skip :], max(self._steps_to_skip - len(steps), 0)

        def batch(places: Sequence[int]) -> Rows:
            if len(places) == size and places[-1] - places[0] < size:
                return rows[places[0] : places[-1] + 1]
            return Rows.join([rows[:0], *(rows[place : place + 1] for place in places)]).padded(size)

        return [Rows.join([batch(it.places(0, step)) for step in steps]) for it in schedules] if steps else []


@dataclass
class _Inbox:
    chunks: deque[Documents] = field(default_factory=deque)
    num_received: int = 0
    ended: bool = False


class Packer:
    """The actor. Only the earliest unfinished task's tokens can be packed; later ones wait in the inboxes.

    A worker waits while the inboxes are full. The earliest task waits only for the ranks, never for other
    workers, so this back-pressure cannot deadlock.
    """

    def __init__(self, batching: BatchingOptions, num_tasks: int) -> None:
        self._batcher = RankBatcher(batching)
        self._num_tasks = num_tasks
        self._current = 0
        self._inboxes: defaultdict[int, _Inbox] = defaultdict(_Inbox)
        self._outboxes: dict[int, deque[Rows]] = {
            rank: deque() for rank in range(batching.schedule.world_size)
        }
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
