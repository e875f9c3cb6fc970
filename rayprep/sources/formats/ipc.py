"""Reads Arrow IPC one record batch at a time, in its file format (Feather) or its stream format."""

import io
from collections.abc import Iterator

import pyarrow as pa

from rayprep.sources import arrow
from rayprep.sources.input_file import InputFile
from rayprep.sources.shard import Chunk, ReadOptions
from rayprep.sources.signatures import WrongContents

FILE_MAGIC = b"ARROW1"
STREAM_MAGIC = b"\xff\xff\xff\xff"


def read(file: InputFile, options: ReadOptions) -> Iterator[Chunk]:
    return file.stream(lambda stream: arrow.chunks(_batches(stream), options))


def _batches(stream: io.BufferedReader) -> Iterator[pa.RecordBatch]:
    # The file format is the stream format between a padded magic word and an index.
    is_file = stream.peek(len(FILE_MAGIC)).startswith(FILE_MAGIC)
    if is_file:
        stream.read(8)
        while stream.peek(8).startswith(bytes(8)):
            stream.read(8)
    elif not stream.peek(len(STREAM_MAGIC)).startswith(STREAM_MAGIC):
        raise WrongContents("it is not Arrow IPC; name its format with `format`")
    for batch in pa.ipc.open_stream(_Exact(stream), options=pa.ipc.IpcReadOptions(use_threads=False)):
        batch.validate()
        yield batch
    if is_file and not stream.read().endswith(FILE_MAGIC):
        raise EOFError


class _Exact(io.RawIOBase):
    """Refuses a short read. Otherwise pyarrow would accept a stream that was cut between two batches."""

    def __init__(self, stream: io.BufferedReader) -> None:
        self._stream = stream

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        data = self._stream.read(size)
        if len(data) < size:
            raise EOFError
        return data
