"""Fitting in with torch without importing it: if the caller has not, none of this applies."""

import ctypes
import multiprocessing.context
import os
import sys
from multiprocessing.sharedctypes import RawValue
from typing import Any

from rayprep.errors import RayprepError

MAX_WORKERS = 256


def find_rank(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """What is not given comes from torch.distributed, else from RANK and WORLD_SIZE."""
    if world_size is not None and (rank is not None or world_size == 1):
        return rank or 0, world_size
    found_rank, found_size = _rank_of_process()
    if rank is not None:
        return rank, found_size
    if found_rank is None or world_size not in (None, found_size):
        # A guess would have several processes train on the same rows, unnoticed.
        size = world_size or found_size
        raise RayprepError(f"cannot tell which of {size} ranks this process is; pass rank and world_size")
    return found_rank, found_size


def _rank_of_process() -> tuple[int | None, int]:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    rank, world_size = _variable("RANK"), _variable("WORLD_SIZE") or 1
    return 0 if rank is None and world_size == 1 else rank, world_size


def _variable(name: str) -> int | None:
    text = os.environ.get(name)
    try:
        return int(text) if text else None
    except ValueError as error:
        raise RayprepError(f"the variable {name} must be a whole number, not {text!r}") from error


def dataloader_worker() -> Any:
    """In a DataLoader's worker, an object with `id` and `num_workers`; elsewhere None."""
    data = sys.modules.get("torch.utils.data")
    return data and data.get_worker_info()


class IterableForTorch:
    """An instance of torch's IterableDataset, whether torch is imported before it is made or after."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # isinstance() asks for this first, which is the one moment when torch is sure to be there.
        if base := getattr(sys.modules.get("torch.utils.data"), "IterableDataset", None):
            base.register(type(self))
        return type(self)


class _Cells(ctypes.Structure):
    _fields_ = (
        ("serial", ctypes.c_int64),
        ("epoch", ctypes.c_int64),
        ("start", ctypes.c_int64),
        ("has_workers", ctypes.c_bool),
        ("finished", ctypes.c_int64 * MAX_WORKERS),  # for each worker, the serial whose pass it has ended
    )


class SharedLoaderState:
    """Memory that a loader shares with its copies in DataLoader workers, which may outlive an epoch.

    The loader posts where the next pass starts. The workers note that they are reading, and when they
    have finished.
    """

    def __init__(self) -> None:
        self._cells = RawValue(_Cells)
        self._owner = os.getpid()
        self._serial_seen = 0

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A process that is being spawned shares the memory; any other copy gets its own."""
        if multiprocessing.context.get_spawning_popen() is None:
            return SharedLoaderState, ()
        return super().__reduce_ex__(protocol)

    @property
    def has_workers(self) -> bool:
        return bool(self._cells.has_workers)

    @property
    def start(self) -> int:
        """Where the workers' latest pass began."""
        return int(self._cells.start)

    def note_finished(self, worker_id: int) -> None:
        self._cells.finished[worker_id % MAX_WORKERS] = self._serial_seen

    def starts_over(self, num_workers: int) -> bool:
        """For a worker: whether all have finished the posted pass, so that this one is whole."""
        cells = self._cells
        if finished := all(serial == cells.serial for serial in cells.finished[:num_workers]):
            cells.start = 0
        return finished

    def post(self, epoch: int, start: int) -> None:
        if worker := dataloader_worker():  # its own seek overrides what is posted, until the next post
            self._cells.finished[worker.id % MAX_WORKERS] = 0
            self._serial_seen = self._cells.serial
            return
        if self._owner != os.getpid():  # a forked rank must not steer its parent's workers
            self._cells, self._owner = RawValue(_Cells), os.getpid()
        cells = self._cells
        cells.epoch, cells.start, cells.has_workers = epoch, start, False
        self._serial_seen = cells.serial = cells.serial + 1

    def read(self) -> tuple[int, int] | None:
        """For a worker: the epoch and the start, if they were posted since this copy last looked."""
        cells = self._cells
        cells.has_workers = True
        is_new, self._serial_seen = cells.serial != self._serial_seen, cells.serial
        return (cells.epoch, cells.start) if is_new else None
