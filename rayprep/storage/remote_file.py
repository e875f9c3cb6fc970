"""A remote file whose next ranges are fetched while its reader works."""

import bisect
import io
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any


class RemoteFile(io.RawIOBase):
    """Reads may come in any order. The plan only says which spans of bytes are worth fetching early."""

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
