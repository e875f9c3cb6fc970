"""Local copies of a remote corpus's files, shared by the processes of one machine."""

import os
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from filelock import FileLock

from rayprep.storage import Checksum, Draft, Location

SUFFIX = ".cached"


def map_file(path: str) -> Any:
    """Map a whole file. Unlike Python's mmap, this keeps no file descriptor open."""
    with pa.memory_map(path) as file:
        return file.read_buffer()


@dataclass(frozen=True)
class Cache:
    """A copy is named by its checksum, so it is never stale. The least recently opened is evicted first."""

    folder: Location
    limit: float | None
    holds_shards: bool = True
    """Whether the user asked for copies of whole shards."""

    def map(self, origin: Location, checksum: Checksum) -> Any:
        copy = self.folder / f"{checksum.xxh3}-{checksum.size}{SUFFIX}"
        with FileLock(f"{copy}.lock"):
            while True:  # Another process may evict the copy before it is mapped.
                with suppress(FileNotFoundError):
                    os.utime(copy.path)
                    if len(buffer := map_file(copy.path)) == checksum.size:
                        return buffer
                self._make_room(checksum.size)
                self._download(origin, checksum, copy)

    def _download(self, origin: Location, checksum: Checksum, copy: Location) -> None:
        scratch = Location(f"{copy}.scratch")
        scratch.delete_folder()  # A killed process may have left it. The lock makes it ours.
        with Draft(copy, scratch) as draft:
            for buffer in checksum.checked(origin):
                draft.write(buffer)
            draft.publish()
        scratch.delete_folder()

    def _make_room(self, size: int) -> None:
        if self.limit is None:
            return
        copies = [entry for entry in self.folder.children() if entry.name.endswith(SUFFIX)]
        excess = sum(entry.size for entry in copies) + size - self.limit
        for entry in sorted(copies, key=lambda entry: entry.mtime_ns or 0):
            if excess > 0:
                (self.folder / entry.name).delete()
                excess -= entry.size
