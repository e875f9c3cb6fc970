"""Reading ahead of training: in a DataLoader's workers, in a thread, or by requesting remote rows early.

torch is used only if the caller has imported it.
"""

import ctypes
import multiprocessing.context
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import count, islice
from multiprocessing.sharedctypes import RawValue
from typing import Any

from rayprep.storage.concurrency import Item, Result

MAX_WORKERS = 256


def dataloader_worker() -> Any:
    """Return an object with `id` and `num_workers` inside a DataLoader's worker, and None elsewhere."""
    data = sys.modules.get("torch.utils.data")
    return data and data.get_worker_info()


class IterableForTorch:
    """Instances count as torch's `IterableDataset`, even if torch is imported after they are made."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # A DataLoader's isinstance() check reads this property, and by then torch has been imported.
        if base := getattr(sys.modules.get("torch.utils.data"), "IterableDataset", None):
            base.register(type(self))
        return type(self)


class _Cells(ctypes.Structure):
    _fields_ = (
        ("serial", ctypes.c_int64),  # Each post increases this by 1.
        ("epoch", ctypes.c_int64),
        ("start", ctypes.c_int64),
        ("has_workers", ctypes.c_bool),
        ("finished", ctypes.c_int64 * MAX_WORKERS),  # Each worker writes the serial of the pass it finished.
    )


class SharedLoaderState:
    """A loader shares this memory with its copies in a DataLoader's workers, which may outlive an epoch.

    The loader posts the epoch and the place where the next pass starts. The workers record that they are
    reading, and that they have finished.
    """

    def __init__(self) -> None:
        self._cells = RawValue(_Cells)
        self._owner = os.getpid()
        self._serial_seen = 0

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Share the memory with a process that is being spawned. Any other pickled copy gets its own."""
        if multiprocessing.context.get_spawning_popen() is None:
            return SharedLoaderState, ()
        return super().__reduce_ex__(protocol)

    @property
    def has_workers(self) -> bool:
        return bool(self._cells.has_workers)

    @property
    def epoch(self) -> int:
        return int(self._cells.epoch)

    @property
    def start(self) -> int:
        """The place where the workers' latest pass began."""
        return int(self._cells.start)

    def note_finished(self, worker_id: int) -> None:
        self._cells.finished[worker_id % MAX_WORKERS] = self._serial_seen

    def starts_over(self, num_workers: int) -> bool:
        """Tell a worker whether all have finished the posted pass. If so, the next one starts at place 0."""
        cells = self._cells
        if finished := all(serial == cells.serial for serial in cells.finished[:num_workers]):
            cells.start = 0
        return finished

    def post(self, epoch: int, start: int) -> None:
        """Announce the epoch and the place where the next pass starts."""
        if worker := dataloader_worker():
            # A worker's own seek overrides what the loader posted, until the loader posts again.
            self._cells.finished[worker.id % MAX_WORKERS] = 0
            self._serial_seen = self._cells.serial
            return
        if self._owner != os.getpid():  # A forked rank must not redirect its parent's workers.
            self._cells, self._owner = RawValue(_Cells), os.getpid()
        cells = self._cells
        cells.epoch, cells.start, cells.has_workers = epoch, start, False
        self._serial_seen = cells.serial = cells.serial + 1

    def read(self) -> tuple[int, int] | None:
        """Give a worker the posted epoch and start, or None if it has seen this post already."""
        cells = self._cells
        cells.has_workers = True
        is_new, self._serial_seen = cells.serial != self._serial_seen, cells.serial
        return (cells.epoch, cells.start) if is_new else None


def drawn_early(items: Iterator[Item], depth: int) -> Iterator[Item]:
    """Yield the items, and draw up to `depth` more than have been yielded.

    The lead grows by one with each item, so a reader that stops early wastes no more than it used.
    """
    drawn: deque[Item] = deque()
    for lead in count(1):
        drawn.extend(islice(items, min(lead, depth) + 1 - len(drawn)))
        if not drawn:
            return
        yield drawn.popleft()


def in_thread(function: Callable[[Item], Result], items: Iterable[Item], depth: int) -> Iterator[Result]:
    """Do as `map` does, with a thread that works `depth` items ahead. A depth of 0 needs no thread."""
    if not depth:
        yield from map(function, items)
        return
    pending: deque[Future[Result]] = deque()
    thread = ThreadPoolExecutor(1, "rayprep-prefetch")
    try:
        for item in items:
            pending.append(thread.submit(function, item))
            if len(pending) > depth:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        thread.shutdown(wait=False, cancel_futures=True)
