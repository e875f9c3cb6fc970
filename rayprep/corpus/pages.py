"""A checksum for each page of a shard's files, and readers that hand on no byte before its page is checked.

`NAME.pages` has a section for each of the shard's files that may be read in part. A section is the file's own
hash, and then the hash of each page, XORed with it. So it fits no other version of the file.
"""

import io
from array import array
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping
from typing import IO, Any, NoReturn

import numpy as np
from xxhash import xxh3_64_intdigest

from rayprep.corpus import index
from rayprep.corpus.cache import Cache, CachedFile
from rayprep.corpus.manifest import BIN, IDX, KEPT, MASK, ORIGINS
from rayprep.storage import Checksum, Hasher, StoreError

PAGED = (BIN, IDX, MASK, ORIGINS, KEPT)
"""The suffixes of those files, in the order of their sections."""
PAGE_BYTES = 4096
HASH_BYTES = 8
FOLDER = "pages"
UNPAGED_BYTES = 1 << 20
"""A shard of up to this size stores no pages. Its readers work them out, which costs less than a file."""

NEAR_DOCUMENTS = 15

Slicer = Callable[[int, int], memoryview]
"""Gives the items of an array from a start to a stop."""


class PageHasher(Hasher):
    """Works out a file's checksum and its section from its bytes as they pass."""

    def __init__(self) -> None:
        super().__init__()
        self._hashes, self._rest = array("Q", [0]), b""

    def update(self, data: Any) -> None:
        super().update(data)
        view = np.frombuffer(data, np.uint8).data
        if self._rest:
            missing = PAGE_BYTES - len(self._rest)
            self._rest, view = self._rest + view[:missing], view[missing:]
            if len(self._rest) < PAGE_BYTES:
                return
            self._hashes.append(xxh3_64_intdigest(self._rest))
        end = len(view) - len(view) % PAGE_BYTES
        self._hashes.extend(
            [xxh3_64_intdigest(view[at : at + PAGE_BYTES]) for at in range(0, end, PAGE_BYTES)]
        )
        self._rest = bytes(view[end:])

    @property
    def section(self) -> bytes:
        hashes = self._hashes + array("Q", [xxh3_64_intdigest(self._rest)] if self._rest else [])
        return bytes((np.array(hashes, "<u8") ^ np.uint64(int(self.checksum.xxh3, 16))).data)


def section_of(buffers: Iterable[Any]) -> bytes:
    hasher = PageHasher()
    for buffer in buffers:
        hasher.update(buffer)
    return hasher.section


def _section_bytes(checksum: Checksum) -> int:
    return HASH_BYTES * (1 - (-checksum.size // PAGE_BYTES))


def find_section(pages: Any, files: Mapping[str, Checksum], suffix: str) -> Any:
    """Return the section for one of these files, or None if it is for another version of that file."""
    start = sum(_section_bytes(files[other]) for other in PAGED[: PAGED.index(suffix)] if other in files)
    section, size = memoryview(pages).cast("B")[start:], _section_bytes(files[suffix])
    fits = int.from_bytes(section[:HASH_BYTES], "little") == int(files[suffix].xxh3, 16)
    return section[:size] if fits and len(section) >= size else None


def cached_section(cache: Cache, checksum: Checksum, work_out: Callable[[], bytes]) -> Any:
    """Working out a section takes a read of its whole file, so a machine does that only once if it can."""
    size = _section_bytes(checksum)
    file = CachedFile.sealed(f"{checksum.xxh3}-{checksum.size}", size, lambda: [work_out()])
    try:
        return Cache(cache.folder / FOLDER, None).map(file)[:size]
    except StoreError:
        raise
    except OSError:
        return work_out()


def whole_pages(span: range, size: int) -> range:
    """Widen a range of the bytes of a file of this size to the pages that hold them."""
    return range(span.start - span.start % PAGE_BYTES, min(span.stop + -span.stop % PAGE_BYTES, size))


class PageChecker:
    """Knows what each page of one file should hold, and calls `fail` if one does not."""

    def __init__(self, section: Any, size: int, fail: Callable[[], NoReturn]) -> None:
        hashes = memoryview(section).cast("B").cast("Q")
        self._key, self._hashes = hashes[0], hashes[1:]
        self.size, self._fail = size, fail

    def slice(self, items: memoryview, start: int, stop: int, origin: int = 0) -> memoryview:
        """Check the pages of some of the file's items, and return those. `items` begins at item `origin`.

        A map shows later changes to its file, so a page is checked anew each time.
        """
        step = PAGE_BYTES // items.itemsize
        page = start // step
        at, stop = page * step - origin, stop - origin
        while at < stop:
            if xxh3_64_intdigest(items[at : (at := at + step)]) ^ self._key != self._hashes[page]:
                self._fail()
            page += 1
        return items[start - origin : stop]

    def read(self, fetch: Callable[[range], Any], start: int, size: int) -> memoryview:
        """Fetch the pages that hold these bytes, check them, and return the bytes."""
        if not size:
            return memoryview(b"")
        span = whole_pages(range(start, start + size), self.size)
        return self.slice(memoryview(fetch(span)), start, start + size, span.start)


class CheckedOffsets:
    """The byte offsets of a shard's documents, in its mapped index."""

    def __init__(self, file: memoryview, checker: PageChecker, count: int) -> None:
        self._file, self._checker, self._origin = file, checker, index.offsets_at(0, count)
        # They are not aligned, so np.searchsorted would copy all of them on every call.
        self._offsets = file[self._origin : index.offsets_at(count, count)].cast("q")

    def between(self, low: int, high: int) -> tuple[int, memoryview]:
        """Return the offsets from `low` up to `high`, after the number of the first one's document."""
        offsets = self._offsets
        start = stop = bisect_left(offsets, low)
        # Most ranges hold no document's start or only a few, so they need no second search or a short one.
        if start < len(offsets) and offsets[start] < high:
            is_near = start + NEAR_DOCUMENTS < len(offsets) and offsets[start + NEAR_DOCUMENTS] >= high
            stop = bisect_left(offsets, high, start, start + NEAR_DOCUMENTS if is_near else len(offsets))
        # Damage may mislead a search. But if the two neighbours of its result are whole, the result is right.
        self._checker.slice(self._file, self._origin + 8 * (start - 1), self._origin + 8 * (stop + 1))
        return start, offsets[start:stop]


class CheckedReader(io.RawIOBase):
    """An open file. `view` makes no copy, and the other methods serve a reader such as Parquet's."""

    def __init__(self, file: IO[bytes], checker: PageChecker) -> None:
        self._file, self._checker, self._position = file, checker, 0

    def view(self, start: int, size: int) -> memoryview:
        return self._checker.read(self._fetch, start, size)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._checker.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self.view(self._position, max(min(len(buffer), self._checker.size - self._position), 0))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _fetch(self, span: range) -> bytes:
        self._file.seek(span.start)
        return self._file.read(len(span))
