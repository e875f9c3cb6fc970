"""A stored file, as the reader of a format receives it."""

import bz2
import codecs
import io
import lzma
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, BinaryIO, TextIO, cast

import filetype  # type: ignore[import-untyped]
import pyarrow as pa
from isal import igzip, isal_zlib

from rayprep.sources.shard import Chunk, ReadOptions, Unreadable
from rayprep.storage import SMALL_FILE_BYTES, WHOLE, Entry, Location, RunningHash

# MERGED sources/streams
# Decompresses and decodes the stream of a stored file.

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

INFLATE_BYTES = 120 << 10  # small enough to stay in the cache, and for malloc to reuse
PEEK_BYTES = 4096
ZSTD_WINDOW_LOG = 31  # the most that `zstd --long` writes

DAMAGE: tuple[Any, ...] = (
    OSError,
    lzma.LZMAError,
    zstd.ZstdError,
    isal_zlib.error,
    pa.ArrowException,
)
"""The exceptions that corrupt data causes. Data that is cut short causes EOFError instead."""


def decompressed(file: io.BufferedReader, compression: str | None) -> io.BufferedReader:
    if compression is None:
        return file
    if not file.peek(1):
        raise EOFError  # even empty data has a header once it is compressed
    raw: Any = (
        _Gzip(fileobj=file, mode="rb")  # type: ignore[no-untyped-call]
        if compression == "gzip"
        else _Frames(file, _DECOMPRESSORS[compression])
    )
    return io.BufferedReader(raw, INFLATE_BYTES)


def peek(stream: io.BufferedReader) -> bytes:
    """Return the next few thousand bytes without consuming them."""
    return stream.peek(1)[:PEEK_BYTES]


def decoded(stream: BinaryIO, options: ReadOptions, *, newline: str | None) -> TextIO:
    """Decode the stream and drop its BOM. Undecodable bytes become surrogates, which spoil one record."""
    encoding = "utf-8-sig" if options.is_utf8 else options.encoding
    return cast(TextIO, _Text(stream, encoding, errors="surrogateescape", newline=newline))


class _Text(io.TextIOWrapper):
    def close(self) -> None:
        """Leave the stream open for its owner, who still asks for its position."""


class _Gzip(igzip.IGzipFile):
    # readline checks this for every line. The inherited property would turn a Ctrl-C into another error.
    closed = False


class _Frames(io.RawIOBase):
    """Decompresses every frame of a file. BZ2File and LZMAFile would stop silently at a corrupt frame."""

    def __init__(self, file: BinaryIO, new_decompressor: Callable[[], Any]) -> None:
        self._file = file
        self._new_decompressor = new_decompressor
        self._decompressor = new_decompressor()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            data = b""
            if self._decompressor.eof:
                if not (data := self._next_frame()):
                    return 0
                self._decompressor = self._new_decompressor()
            elif self._decompressor.needs_input and not (data := self._file.read(INFLATE_BYTES)):
                raise EOFError
            if output := self._decompressor.decompress(data, len(buffer)):
                buffer[: len(output)] = output
                return len(output)

    def _next_frame(self) -> bytes:
        """Return the first bytes of the next frame, skipping the zeros that xz allows between frames."""
        data: bytes = self._decompressor.unused_data.lstrip(b"\0")
        while not data and (buffer := self._file.read(INFLATE_BYTES)):
            data = buffer.lstrip(b"\0")
        return data


_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "bzip2": bz2.BZ2Decompressor,
    "xz": lzma.LZMADecompressor,
    "zstd": lambda: zstd.ZstdDecompressor(
        options={zstd.DecompressionParameter.window_log_max: ZSTD_WINDOW_LOG}
    ),
}


# MERGED sources/signatures
# Judging a file by its first bytes: whether it is text, and what an unreadable file really is.

_POINTERS = {
    rb"version https://(git-lfs|hawser)\.github\.com/spec/v1\s+(ext-.*\s+)*oid \w+:\w+\s+size \d+\s*": (
        "a Git LFS pointer",
        "git lfs pull",
    ),
    rb"(/|(\.\./)*\.git/)annex/objects/\S+\s*": ("a git-annex pointer", "git annex get"),
    rb"#\$# git-fat \w{40} +\d+\s*": ("a git-fat pointer", "git fat pull"),
}
# UTF-32 comes first, because its little-endian mark starts with that of UTF-16.
_BYTE_ORDER_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}
# Text in a Latin script has a NUL beside nearly every character, and other scripts have one beside spaces.
_WITHOUT_MARK = {"utf-16-le": rb"([^\0][\0-\x06]){3}", "utf-16-be": rb"([\0-\x06][^\0]){3}"}
_FORMAT_MAGIC = {"parquet": b"PAR1", "arrow": b"ARROW1"}  # filetype knows neither
_COMPRESSION_OF_TYPE = {"gz": "gzip", "zst": "zstd", "bz2": "bzip2", "xz": "xz"}
_ARCHIVES = ("tar", "zip", "7z", "rar", "lz4", "lz", "Z")
_CONTROL = re.compile("[\0-\x07\x0e-\x1a\x1c-\x1f]")  # all but white space, backspace and escape


class WrongContents(Unreadable):
    """A file is not of the format that it is read as. The shard then tries to say what it is instead."""


def require_text(start: bytes, encoding: str) -> None:
    """Refuse a file whose first bytes show that it is a pointer or binary data."""
    if pointer(start) or _is_binary(start, encoding):
        raise WrongContents("it holds binary data; leave it out, or name its `format` or `encoding`")


def diagnose(start: bytes, format: str, encoding: str, *, is_decompressed: bool) -> str | None:
    """Say what an unreadable file looks like and what to do, if its first bytes reveal anything."""
    if cause := pointer(start):
        return cause
    for name, magic in _FORMAT_MAGIC.items():
        if start.startswith(magic) and name != format:
            return f'it looks like {name.title()}; give `format="{name}"`'
        if start.startswith(magic):
            return "decompress it first" if is_decompressed and name == "parquet" else None
    likely = _wide_encoding(start)
    if likely and likely != encoding and not _is_binary(start, likely):
        return f'it looks like {likely.upper()} text; give `encoding="{likely}"`'
    kind = filetype.guess_extension(start)
    if compression := _COMPRESSION_OF_TYPE.get(kind):
        can_name = not is_decompressed and format != "parquet"  # Parquet is not read from front to back
        remedy = f'give `compression="{compression}"`' if can_name else "decompress it first"
        return f"it looks like {compression} data; {remedy}"
    if kind in _ARCHIVES:
        return f"it looks like a {kind} archive; unpack it, and give the unpacked files as the input"
    return kind and f"it looks like a file of type {kind}; convert it, or leave it out"


def diagnose_compression(start: bytes, compression: str | None) -> str | None:
    """Say what a file that could not be decompressed looks like, and what to do."""
    if not start or _COMPRESSION_OF_TYPE.get(filetype.guess_extension(start)) == compression:
        return None
    if pointer(start) or _is_binary(start, "utf-8"):
        return diagnose(start, "", "utf-8", is_decompressed=False)
    return (
        'it does not look compressed; give `compression="none"`'
        if start[:8].isascii() and len(start) >= 8
        else None
    )


def pointer(start: bytes) -> str | None:
    for pattern, (name, command) in _POINTERS.items():
        if re.fullmatch(pattern, start.removeprefix(codecs.BOM_UTF8)):
            return f"it is {name}, not the data; run `{command}` in its repository"
    return None


def _wide_encoding(start: bytes) -> str | None:
    marked = (name for name, marks in _BYTE_ORDER_MARKS.items() if start.startswith(marks))
    unmarked = (name for name, pattern in _WITHOUT_MARK.items() if re.match(pattern, start))
    return next(marked, None) or next(unmarked, None)


def _is_binary(start: bytes, encoding: str) -> bool:
    """Tell binary data from text, which may hold a few stray NULs or be in a wrongly named encoding."""
    has_mark = any(map(start.startswith, _BYTE_ORDER_MARKS.values()))
    is_wide = codecs.lookup(encoding).name.startswith(tuple(_BYTE_ORDER_MARKS))
    if re.match(rb"%PDF-\d\.\d[\r\n]", start) or (has_mark and not is_wide):
        return True
    # In JSON, NULs spoil only their own record. A crash can also leave a run of them at the start.
    if b"\0" not in start or re.match(rb'(\0+.*\n)?[\s\[]*\{\s*"', start):
        return False
    text = start.decode(encoding, "replace")
    # Text has few control characters. Valid UTF-8 is rarely binary, so it must have more of them to count.
    is_utf8 = "\ufffd" not in start.decode(errors="replace")[:-1]
    share = 0.25 if is_utf8 else 0.04
    windows = (text[:32], text[:512], text)
    return any(len(_CONTROL.findall(window)) >= max(3, share * len(window)) for window in windows)


# MERGED sources/input_file

LOCAL_BUFFER_BYTES = 64 << 10  # A larger read goes straight to its destination, with no copy from here.
REMOTE_BUFFER_BYTES = 256 << 10  # Unless it was fetched ahead, filling a buffer takes a request.

Parts = list[tuple[range, int]]
"""The span and the stored bytes of each part of a file."""

StreamReader = Callable[[io.BufferedReader], Iterator[Chunk]]


@dataclass(frozen=True, slots=True)
class InputFile:
    """A file or a part of one, with the options that decide how it can be split."""

    location: Location
    entry: Entry
    """The whole file, as it was listed."""
    size: int
    compression: str | None
    encoding: str
    records_field: str | None
    span: range | None = None
    """Which part this is, in the format's own terms: bytes of JSON Lines, row groups or documents."""
    reads_ahead: bool = True
    contents: bytes | None = field(default=None, repr=False)
    """All of the file's bytes, if they have been fetched."""
    index: "InputFile | None" = None
    """A second file without which this one cannot be read, as Megatron's `.idx`."""
    running_hash: RunningHash | None = field(default=None, repr=False, compare=False)
    """If this is given, it sees the bytes of a local file as they are read."""

    @property
    def revision(self) -> str:
        return self.entry.revision + (f"+{self.index.revision}" if self.index else "")

    @property
    def with_index(self) -> list["InputFile"]:
        return [self, self.index] if self.index else [self]

    def hashed(self) -> "InputFile":
        """Return this file with a running hash, if it is local."""
        if self.running_hash or not self.location.is_local:
            return self
        running_hash = RunningHash(self.location.path, self.entry.size)
        return replace(self, running_hash=running_hash, index=self.index and self.index.hashed())

    def fetched(self) -> "InputFile":
        if self.location.is_local or self.entry.size > SMALL_FILE_BYTES:
            return self
        with self.open(WHOLE) as file:
            return replace(
                self, contents=file.read(self.entry.size), index=self.index and self.index.fetched()
            )

    def read(self, start: int, size: int) -> bytes:
        """Read exactly these bytes, and fetch no others."""
        if self.contents is not None or not size:
            data = (self.contents or b"")[start : start + size]
        else:
            data = self.location.store.read(self.location.uri, start, size, self.entry.version)
        if len(data) < size:
            raise EOFError
        return data

    def open(self, plan: Sequence[range] = ()) -> io.BufferedReader:
        """Open the whole file. `plan` has the spans of bytes that will be read, as far as they are known."""
        # A tiny file gets a tiny buffer.
        buffer_bytes = min(self.buffer_bytes, self.entry.size + io.DEFAULT_BUFFER_SIZE)
        if self.contents is not None:
            return io.BufferedReader(io.BytesIO(self.contents), buffer_bytes)
        if self.running_hash and self.span is None:
            return io.BufferedReader(self.running_hash.open(), buffer_bytes)
        return self.location.open(plan if self.reads_ahead else (), self.entry, buffer_bytes)

    @property
    def buffer_bytes(self) -> int:
        return LOCAL_BUFFER_BYTES if self.location.is_local else REMOTE_BUFFER_BYTES

    def start(self) -> bytes:
        """Return the first few thousand bytes of the file, decompressed."""
        with self.open() as stored:
            return peek(decompressed(stored, self.compression))

    def stream(self, reader: StreamReader) -> Iterator[Chunk]:
        """Run `reader` on the decompressed bytes, and note in each chunk how many stored bytes it took."""
        # A part also reads the byte before it, and the rest of its last line.
        plan = (
            [range(max(self.span.start - 1, 0), self.span.stop + REMOTE_BUFFER_BYTES)] if self.span else WHOLE
        )
        with self.open(plan) as stored:
            start, done = self.span.start if self.span else 0, 0
            for chunk in reader(decompressed(stored, self.compression)):
                chunk.input_bytes = min(stored.tell() - start, self.size) - done
                done += chunk.input_bytes
                yield chunk

    def stream_text(self, reader: StreamReader) -> Iterator[Chunk]:
        """Do as `stream` does, but first refuse a file that is not text."""

        def checked(stream: io.BufferedReader) -> Iterator[Chunk]:
            require_text(peek(stream), self.encoding)
            return reader(stream)

        return self.stream(checked)
