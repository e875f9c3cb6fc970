"""Reading the files of a finished corpus's shards: through maps, by ranges, or from start to end."""

import functools
import io
import os
import threading
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from rayprep.corpus.cache import Cache, Copies, map_file
from rayprep.corpus.manifest import IDX, MASK, PAGES, ShardEntry
from rayprep.corpus.pages import (
    PAGE_BYTES,
    UNPAGED_BYTES,
    CheckedOffsets,
    CheckedReader,
    PageChecker,
    Slicer,
    cached_section,
    find_section,
    section_of,
    whole_pages,
)
from rayprep.corpus.snapshot import Snapshot
from rayprep.storage import DamagedFileError, RequestPool
from rayprep.storage.remote import joined

MAX_MAPS = 16_384  # Linux allows a process 65,530 by default.


class ShardFiles:
    """Whatever is read is checked against the manifest. A remote file is copied only to be mapped.

    The object pickles without its maps.
    """

    def __init__(self, snapshot: Snapshot, dtype: np.dtype[Any], cache: Cache) -> None:
        self.snapshot, self.root = snapshot, snapshot.root
        self.dtype = dtype
        self.cache = cache
        self.copies = Copies(self.root, cache)
        self._maps: dict[str, Any] = {}
        self._mapped_bytes = 0
        self._in_memory: dict[str, bytes] = {}
        self._checkers: dict[str, PageChecker] = {}
        self._locks: dict[tuple[int, str], threading.Lock] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return ShardFiles, (self.snapshot, self.dtype, self.cache), {"copies": self.copies}

    def slicer(self, shard: ShardEntry, suffix: str) -> Slicer:
        """Map the shard's ids or its mask."""
        file, checker = self._checked_map(shard, suffix)
        return functools.partial(checker.slice, np.frombuffer(file, self._dtype_of(suffix)).data)

    def offsets(self, shard: ShardEntry) -> CheckedOffsets:
        return CheckedOffsets(*self._checked_map(shard, IDX), shard.num_documents)

    def fetch(self, shard: ShardEntry, suffix: str, tokens: Sequence[range], pool: RequestPool) -> Slicer:
        """Begin to fetch the ids or the mask of these ranges of the shard's tokens."""
        read = functools.partial(self.read, shard, suffix)
        return _FetchedRanges(read, self._dtype_of(suffix), tokens, pool).slice

    def read(self, shard: ShardEntry, suffix: str, start: int, size: int) -> memoryview:
        """Read a range of a file's bytes, without fetching the rest of a remote one."""

        def fetch(span: range) -> Any:
            if self.root.is_local:
                return memoryview(self._mapped(shard, suffix)).cast("B")[span.start : span.stop]
            return (self.root / (shard.name + suffix)).read(span.start, len(span))

        with self.snapshot.reading(shard.name):
            return self._checker(shard, suffix).read(fetch, start, size)

    def read_whole(self, shard: ShardEntry, suffix: str) -> bytes:
        with self.snapshot.reading(shard.name):
            return b"".join(shard.files[suffix].checked(self.root / (shard.name + suffix)))

    @contextmanager
    def open(self, shard: ShardEntry, suffix: str, plan: Sequence[range] = ()) -> Iterator[CheckedReader]:
        """Open a file. `plan` has the spans of bytes that are worth fetching ahead."""
        checksum, location = shard.files[suffix], self.root / (shard.name + suffix)
        with self.snapshot.reading(shard.name):
            if checksum.size <= UNPAGED_BYTES:
                data = self.read_whole(shard, suffix)
                yield CheckedReader(io.BytesIO(data), self._new_checker(shard, suffix, section_of([data])))
                return
            with location.open([whole_pages(span, checksum.size) for span in plan]) as file:
                checksum.confirm_size(file.seek(0, io.SEEK_END), location)
                yield CheckedReader(file, self._checker(shard, suffix))

    def _checked_map(self, shard: ShardEntry, suffix: str) -> tuple[memoryview, PageChecker]:
        with self.snapshot.reading(shard.name):
            file = memoryview(self._mapped(shard, suffix)).cast("B")
            return file, self._checker(shard, suffix, file)

    def _checker(self, shard: ShardEntry, suffix: str, mapped: Any = None) -> PageChecker:
        name = shard.name + suffix
        if (checker := self._checkers.get(name)) is None:
            with self._lock(name + PAGES):
                if (checker := self._checkers.get(name)) is None:  # Another thread may have been first.
                    checker = self._new_checker(shard, suffix, self._section(shard, suffix, mapped))
                    with self._lock():
                        if len(self._checkers) >= MAX_MAPS:
                            del self._checkers[next(iter(self._checkers))]
                        self._checkers[name] = checker
        return checker

    def _new_checker(self, shard: ShardEntry, suffix: str, section: Any) -> PageChecker:
        return PageChecker(section, shard.files[suffix].size, functools.partial(self._fail, shard, suffix))

    def _section(self, shard: ShardEntry, suffix: str, mapped: Any) -> Any:
        """If the shard stores no checksums of the file's pages, check the whole file and work them out."""
        checksum, location = shard.files[suffix], self.root / (shard.name + suffix)
        if PAGES in shard.files and (stored := find_section(self._mapped(shard, PAGES), shard.files, suffix)):
            return stored

        def work_out() -> bytes:
            if mapped is None:
                return section_of(checksum.checked(location))
            if not checksum.fits(mapped):
                self._fail(shard, suffix)
            return section_of([mapped])

        if checksum.size <= UNPAGED_BYTES and (self.root.is_local or mapped is not None):
            return work_out()
        return cached_section(self.cache, checksum, work_out)

    def _fail(self, shard: ShardEntry, suffix: str) -> NoReturn:
        name = shard.name + suffix
        cause = f"{self.root / name} differs from its checksum"
        with self._lock():
            self._checkers.pop(name, None)
            self._unmap(name)
            self._unmap(shard.name + PAGES)
        if not self.root.is_local and self.copies.discard_damaged(shard.files.values()):
            cause = f"a cached copy of {self.root / name} was damaged, and is now deleted; try again"
        with self.snapshot.reading(shard.name):
            raise DamagedFileError(cause)

    def _dtype_of(self, suffix: str) -> np.dtype[Any]:
        return np.dtype(np.uint8) if suffix == MASK else self.dtype

    def _mapped(self, shard: ShardEntry, suffix: str) -> Any:
        name = shard.name + suffix
        if (buffer := self._maps.get(name)) is None:
            with self._lock(name):
                if (buffer := self._maps.get(name, self._in_memory.get(name))) is None:
                    buffer = self._map(name, shard, suffix)
        return buffer

    def _map(self, name: str, shard: ShardEntry, suffix: str) -> Any:
        checksum, location = shard.files[suffix], self.root / name
        if checksum.size == 0:
            return b""
        self._make_room(checksum.size)
        if location.is_local:
            buffer = map_file(location.path)
        else:
            buffer = (self.copies.index if suffix in (IDX, PAGES) else self.copies.shard)(location, checksum)
        checksum.confirm_size(len(buffer), location)
        if isinstance(buffer, bytes):
            self._in_memory[name] = buffer
        else:
            with self._lock():
                self._maps[name] = buffer
                self._mapped_bytes += checksum.size
        return buffer

    def _make_room(self, size: int) -> None:
        """A map keeps an evicted file on the disk, so the cache's limit binds the maps too."""
        with self._lock():
            while self._maps and (
                len(self._maps) >= MAX_MAPS
                or not (self.root.is_local or self.cache.has_room_for(self._mapped_bytes + size))
            ):
                self._unmap(next(iter(self._maps)))

    def _unmap(self, name: str) -> None:
        self._mapped_bytes -= len(self._maps.pop(name, b""))

    def _lock(self, name: str = "") -> threading.Lock:
        """Return a file's lock, or else that of the maps. A forked process must not inherit a held one."""
        return self._locks.setdefault((os.getpid(), name), threading.Lock())


class _FetchedRanges:
    """Some ranges of a remote array, fetched in the background. A slice waits for the request that holds it.

    Whole pages are fetched, so ranges that are no more than a page apart share a request.
    """

    def __init__(
        self,
        read: Callable[[int, int], Any],
        dtype: np.dtype[Any],
        ranges: Sequence[range],
        pool: RequestPool,
    ) -> None:
        def fetch(span: range) -> memoryview:
            return np.frombuffer(read(span.start * dtype.itemsize, len(span) * dtype.itemsize), dtype).data

        spans = joined(ranges, max(span.stop for span in ranges), gap=PAGE_BYTES // dtype.itemsize)
        self._starts = [span.start for span in spans]
        self._answers = [pool.submit(fetch, span) for span in spans]

    def slice(self, start: int, stop: int) -> memoryview:
        number = bisect_right(self._starts, start) - 1
        first = self._starts[number]
        return self._answers[number].result()[start - first : stop - first]
