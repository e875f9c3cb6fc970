"""A stored file, as the reader of a format receives it."""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from rayprep.sources import streams
from rayprep.sources.shard import Chunk
from rayprep.sources.signatures import require_text
from rayprep.storage import Location

Parts = list[tuple[range, int]]
"""The span and the stored bytes of each part of a file."""

StreamReader = Callable[[io.BufferedReader], Iterator[Chunk]]


@dataclass(frozen=True, slots=True)
class InputFile:
    """A file or a part of one, with the options that decide how it can be split."""

    location: Location
    size: int
    compression: str | None
    encoding: str
    records_field: str | None
    span: range | None = None
    """Which part this is, in the format's own terms: bytes of JSON Lines, or row groups of Parquet."""

    def start(self) -> bytes:
        """Return the first few thousand bytes of the file, decompressed."""
        with streams.open_buffered(self.location, 0) as stored:
            return streams.peek(streams.decompressed(stored, self.compression))

    def stream(self, reader: StreamReader) -> Iterator[Chunk]:
        """Run `reader` on the decompressed bytes, and note in each chunk how many stored bytes it took."""
        with streams.open_buffered(self.location, self.size) as stored:
            start, done = self.span.start if self.span else 0, 0
            for chunk in reader(streams.decompressed(stored, self.compression)):
                chunk.input_bytes = min(stored.tell() - start, self.size) - done
                done += chunk.input_bytes
                yield chunk

    def stream_text(self, reader: StreamReader) -> Iterator[Chunk]:
        """Do as `stream` does, but first refuse a file that is not text."""

        def checked(stream: io.BufferedReader) -> Iterator[Chunk]:
            require_text(streams.peek(stream), self.encoding)
            return reader(stream)

        return self.stream(checked)
