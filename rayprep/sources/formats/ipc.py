"""Reads Arrow IPC one record batch at a time, in its file format (Feather) or its stream format."""

import io
import struct
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from rayprep.sources import arrow
from rayprep.sources.input_file import InputFile
from rayprep.sources.shard import Chunk, ReadOptions, Unreadable
from rayprep.sources.signatures import WrongContents

FILE_MAGIC = b"ARROW1"
STREAM_MAGIC = b"\xff\xff\xff\xff"
# A compressed batch is decoded whole. It may hold this many of the largest records, or grow by this factor.
BATCH_RECORDS = 4
GROWTH = 100
DICTIONARY_BATCH, RECORD_BATCH = 2, 3


def read(file: InputFile, options: ReadOptions) -> Iterator[Chunk]:
    return file.stream(lambda stream: arrow.chunks(_batches(stream, options), options))


def _batches(stream: io.BufferedReader, options: ReadOptions) -> Iterator[pa.RecordBatch]:
    # The file format is the stream format between a padded magic word and an index.
    is_file = stream.peek(len(FILE_MAGIC)).startswith(FILE_MAGIC)
    if is_file:
        stream.read(8)
        while stream.peek(8).startswith(bytes(8)):
            stream.read(8)
    elif not stream.peek(len(STREAM_MAGIC)).startswith(STREAM_MAGIC):
        raise WrongContents("it is not Arrow IPC; name its format with `format`")
    for batch in pa.ipc.open_stream(
        _Checked(stream, options), options=pa.ipc.IpcReadOptions(use_threads=False)
    ):
        batch.validate()
        yield batch
    if is_file and not stream.read().endswith(FILE_MAGIC):
        raise EOFError


class _Checked(io.RawIOBase):
    """Gives pyarrow whole messages, none of which decompresses to a size out of all proportion.

    pyarrow itself would accept a stream that was cut between two batches.
    """

    def __init__(self, stream: io.BufferedReader, options: ReadOptions) -> None:
        self._stream, self._options = stream, options
        self._parts = self._message_parts()
        self._part = memoryview(b"")

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> Any:
        while size and not self._part:
            self._part = memoryview(next(self._parts))
        data, self._part = self._part[:size], self._part[size:]
        return data

    def _message_parts(self) -> Iterator[bytes]:
        while True:
            yield (marker := self._exactly(4))
            if marker == STREAM_MAGIC:  # Before Arrow 0.15, a message began with its length.
                yield (marker := self._exactly(4))
            yield (metadata := self._exactly(int.from_bytes(marker, "little")))
            try:
                message = _Table(metadata, 0)
                body = self._exactly(message.number(3, "q"))
                size = _decompressed_size(message, body)
            except struct.error:
                raise pa.ArrowInvalid("a message is damaged") from None
            if size > max(BATCH_RECORDS * self._options.max_record_bytes, GROWTH * len(body)):
                raise Unreadable(
                    f"a compressed batch holds {size >> 20:,} MB, which would all be decoded at once; "
                    "write the file in smaller batches, or raise `max_record_mb` to a quarter of that"
                )
            yield body

    def _exactly(self, size: int) -> bytes:
        if size < 0 or len(data := self._stream.read(size)) < size:
            raise EOFError
        return data


class _Table:
    """A table of FlatBuffers, in which Arrow describes a message. pyarrow does not show these fields."""

    def __init__(self, data: bytes, pointer: int) -> None:
        self._data = data
        self._start = pointer + self._read("I", pointer)
        self._slots = self._start - self._read("i", self._start)

    def place(self, field: int) -> int:
        """Return where the field is, or 0 if it is left out."""
        slot = 4 + 2 * field
        offset = self._read("H", self._slots + slot) if slot < self._read("H", self._slots) else 0
        return offset and self._start + offset

    def number(self, field: int, code: str) -> int:
        return self.place(field) and self._read(code, self.place(field))

    def table(self, field: int) -> "_Table":
        return _Table(self._data, self.place(field))

    def pairs(self, field: int) -> Iterator[tuple[int, int]]:
        start = self.place(field) + self.number(field, "I")
        return struct.iter_unpack("<qq", self._data[start + 4 :][: 16 * self._read("I", start)])

    def _read(self, code: str, position: int) -> int:
        return int(struct.unpack_from(f"<{code}", self._data, position)[0])


def _decompressed_size(message: _Table, body: bytes) -> int:
    """Each compressed buffer starts with its size. The fields are numbered as in Arrow's Message.fbs."""
    kind = message.number(1, "B")
    if kind not in (DICTIONARY_BATCH, RECORD_BATCH):
        return 0
    batch = message.table(2) if kind == RECORD_BATCH else message.table(2).table(1)
    buffers = batch.pairs(2) if batch.place(3) else ()  # The last of these is the compression.
    return sum(max(struct.unpack_from("<q", body, start)[0], 0) for start, length in buffers if length)
