"""What the stores that are reached by requests have in common: listing, reading ahead and retrying."""

import bisect
import errno
import io
import math
import random
import time
from abc import abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from typing import Any, Protocol

from rayprep.storage.concurrency import Result, concurrently
from rayprep.storage.store import ChangedError, Entry, Guard, Store, StoreError, unguarded
from rayprep.terminal import printable

RETRY_SECONDS = 120
BINARY = "application/octet-stream"
TRY_LATER = "The store kept failing. Check its address, or run the same command again later."
_JITTER = random.SystemRandom()  # The caller may have seeded the global generator.

ChooseFolders = Callable[[str, list[Entry]], Iterable[str]]
"""Given a folder's relative path and its entries, this names the subfolders to list too."""


def all_folders(folder: str, entries: list[Entry]) -> Iterable[str]:
    return (entry.name for entry in entries if entry.is_folder)


class RemoteStore(Store):
    range_bytes = 8 << 20
    """How much of a large file one request reads."""
    first_range_bytes = 1 << 20
    """Ranges grow from this size, so that the reader has something to work on early."""
    ranges_ahead = 4
    access_remedy: str

    def walk(self, uri: str, choose: ChooseFolders = all_folders) -> Iterator[tuple[str, list[Entry]]]:
        """Yield each folder's relative path, such as "" or "a/b/", and its entries, a level at a time."""
        level = [""]
        while folders := level:
            level = []
            listings = concurrently(lambda folder: self.children(f"{uri}/{folder}".rstrip("/")), folders)
            for folder, entries in zip(folders, listings, strict=True):
                yield folder, entries
                level += [f"{folder}{name}/" for name in choose(folder, entries)]

    def files(self, uri: str) -> list[Entry]:
        return [
            entry._replace(name=folder + entry.name)
            for folder, entries in self.walk(uri)
            for entry in entries
            if not entry.is_folder
        ]

    def open(
        self, uri: str, plan: Sequence[range], entry: Entry | None, buffer_bytes: int
    ) -> io.BufferedReader:
        if not (found := entry or self.stat(uri)):
            raise self.error(uri, 404, "")

        def read(span: range) -> bytes:
            try:
                data = self.read(uri, span.start, len(span), found.version)
            except FileNotFoundError:
                data = b""
            if len(data) != len(span):
                raise ChangedError.at(uri)
            return data

        sizes = range(self.first_range_bytes, self.range_bytes)
        return io.BufferedReader(RemoteFile(read, found.size, plan, sizes, self.ranges_ahead), buffer_bytes)

    def error(self, uri: str, status: int | None, cause: str) -> OSError:
        """Return the exception for a request that failed for good. It has no status if nothing answered."""
        if status == 404:
            return FileNotFoundError(errno.ENOENT, cause or "No such file", uri)
        if status == 412:
            return ChangedError.at(uri)
        remedy = self.access_remedy if status in (401, 403) else TRY_LATER if is_temporary(status) else ""
        return StoreError(f"{printable(f'{uri}: {cause}', keep='')}\n{remedy}".rstrip())


class Upload(Protocol):
    """A large object on its way to the store. Nobody sees it before `finish`."""

    def write(self, number: int, data: bytes) -> None:
        """Send one part. They are numbered from 0."""

    def finish(self) -> bool:
        """Make the object appear. Return False if another writer was first, and its object stays."""

    def abandon(self) -> None: ...


class ObjectStore(RemoteStore):
    """A bucket that can be written to. An object appears whole or not at all."""

    part_bytes: int
    """A larger object is uploaded in parts of this size."""
    parts_at_once = 1

    @abstractmethod
    def put(self, uri: str, data: bytes, guard: Guard = unguarded) -> None: ...

    @abstractmethod
    def create(self, uri: str, data: bytes) -> bool:
        """Write an object only if there is none. Return False if that is not known to have happened."""

    @abstractmethod
    def upload(self, uri: str) -> Upload: ...

    @abstractmethod
    def copy(self, source: str, entry: Entry, target: str, guard: Guard) -> None:
        """Have the store copy an object, so that no byte passes through this machine."""

    def move(self, source: str, target: str, guard: Guard = unguarded) -> None:
        if not (entry := self.stat(source)):
            raise self.error(source, 404, "")
        self.copy(source, entry, target, guard)
        guard()  # A long copy may have outlasted the right to delete.
        list(self.delete([source], guard))

    def abort_uploads(self, folder: str, is_ours: Callable[[str], bool]) -> None:
        """End the unfinished uploads below `folder` to these relative names, if they could do harm."""

    def folders(self, uri: str, prefixes: Iterable[str]) -> list[Entry]:
        """Return the entries for the prefixes in a folder's listing."""
        names = [prefix[:-1].rpartition("/")[2] for prefix in prefixes]
        if "" in names:
            raise self.error(uri, 400, 'an object in it has "//" in its name; rename it')
        return [Entry(name, is_folder=True) for name in names]


class RemoteFile(io.RawIOBase):
    """A remote file whose next ranges are fetched while its reader works.

    Reads may come in any order. The plan only says which spans of bytes are worth fetching early.
    """

    def __init__(
        self, read: Callable[[range], bytes], size: int, plan: Sequence[range], sizes: range, ahead: int
    ) -> None:
        self._read, self._size, self._ahead = read, size, ahead
        self._position = 0
        self._ranges = list(_cut(joined(plan, size, sizes.stop // 16), sizes))
        self._unrequested = set(self._ranges)
        self._fetches: OrderedDict[range, Future[bytes]] = OrderedDict()
        """The most recently used are last."""
        self._threads = ThreadPoolExecutor(ahead + 1, "rayprep-read")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        start = self._position
        if start >= self._size or not len(buffer):
            return 0
        number = bisect.bisect_right(self._ranges, start, key=lambda span: span.start) - 1
        if number >= 0 and start in (span := self._ranges[number]):
            data = memoryview(self._fetched(number))[start - span.start :][: len(buffer)]
        else:
            data = memoryview(self._read(range(start, min(start + len(buffer), self._size))))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._fetches.clear()
        super().close()

    def _fetched(self, number: int) -> bytes:
        wanted, *later = self._ranges[number : number + 1 + self._ahead]
        for span in wanted, *later:
            if span in self._fetches:
                self._fetches.move_to_end(span)
            elif span is wanted or span in self._unrequested:
                self._unrequested.discard(span)
                self._fetches[span] = self._threads.submit(self._read, span)
        # There is room for two places in the file at once, since a Parquet file's columns are read in turns.
        while len(self._fetches) > 2 * (self._ahead + 1):
            self._fetches.popitem(last=False)
        return self._fetches[wanted].result()


def joined(plan: Sequence[range], size: int, gap: int) -> list[range]:
    """Sort the spans, and end them where the file does. Join those whose gap is not worth a request."""
    spans: list[range] = []
    for span in sorted(plan, key=lambda span: span.start):
        start, stop = span.start, min(span.stop, size)
        if spans and start <= spans[-1].stop + gap:
            start, stop = spans[-1].start, max(spans.pop().stop, stop)
        spans.append(range(start, stop))
    return spans


def _cut(spans: list[range], sizes: range) -> Iterator[range]:
    """Cut the spans into requests that double from the least size to the most. A short plan is not cut."""
    size = sizes.start if sum(map(len, spans)) > sizes.stop else sizes.stop
    for span in spans:
        while span:
            yield span[:size]
            span, size = span[size:], min(2 * size, sizes.stop)


def is_temporary(status: int | None) -> bool:
    return status is None or status in (408, 429) or (status >= 500 and status != 501)


def patiently(
    call: Callable[[], Result],
    may_pass: Callable[[Exception], bool],
    *,
    attempts: float = math.inf,
    seconds: float = math.inf,
    waits: tuple[float, float] = (0.1, 10),
    guard: Guard = unguarded,
) -> Result:
    """Repeat a call until it succeeds or a limit is reached. The waits double from the first to the last."""
    deadline, wait = time.monotonic() + seconds, waits[0]
    while True:
        attempts -= 1
        try:
            return call()
        except Exception as error:
            if not attempts or time.monotonic() > deadline or not may_pass(error):
                raise
        time.sleep(wait * _JITTER.uniform(0.75, 1.25))  # Workers that failed together come back apart.
        wait = min(2 * wait, waits[1])
        guard()


def key_of(uri: str) -> str:
    """Return an object's name in its bucket."""
    return uri.partition("://")[2].partition("/")[2]


def nanoseconds(time: datetime) -> int:
    return (time - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1) * 1000
