"""JSON Lines: one object a line.

msgspec decodes only the wanted fields. A line that it refuses goes to the standard library, which takes
what Python itself writes (NaN, a lone surrogate in another field) and explains the rest.
"""

import functools
import io
import json
import sys
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, BinaryIO

import msgspec

from rayprep.sources.input_file import InputFile, Parts
from rayprep.sources.rows import LONE_SURROGATE, Row, Values, checked, gather, is_unicode, pick, undecodable
from rayprep.sources.shard import Chunk, ReadOptions, Unreadable
from rayprep.sources.streams import LOCAL_BUFFER_BYTES, decoded, open_buffered


def read(file: InputFile, options: ReadOptions) -> Iterator[Chunk]:
    if span := file.span:
        return file.stream(lambda stream: gather(_part_rows(stream, span, options), options))
    return file.stream(lambda stream: gather(rows(stream, options), options))


def parts(file: InputFile, part_bytes: int) -> Parts:
    """Cut the file into equal spans of bytes, provided that every newline byte in it ends a record."""
    if file.compression or not ReadOptions(encoding=file.encoding).is_utf8:
        return []
    count = -(-file.size // part_bytes)
    cuts = [file.size * index // count for index in range(count + 1)]
    return [(range(start, stop), stop - start) for start, stop in pairwise(cuts)]


def rows(stream: BinaryIO, options: ReadOptions, *, within: int = sys.maxsize) -> Iterator[Row]:
    """The lines that start `within` so many bytes."""
    source = stream if options.is_utf8 else decoded(stream, options, newline="\n")
    readline, decode, limit = source.readline, _decoder(options), options.max_record_bytes
    number = 0
    while within > 0 and (line := readline(limit + 1)):
        number += 1
        size = len(line)
        within -= size
        if size > limit:
            raise Unreadable.too_large(number, options)
        values: Values | None
        try:
            values = decode(line)
        except (msgspec.DecodeError, ValueError, RecursionError):
            values = _decode_slowly(line, number, options)
        yield number, size, values


def _part_rows(file: BinaryIO, span: range, options: ReadOptions) -> Iterator[Row]:
    """The lines that start in this span of bytes. Parts that adjoin thus share no line and miss none."""
    if file.seek(0, io.SEEK_END) < span.stop:
        raise Unreadable.cut_short()
    file.seek(max(span.start - 1, 0))
    if span.start:
        while file.tell() < span.stop and file.readline(LOCAL_BUFFER_BYTES)[-1:] not in (b"\n", b""):
            pass
    return rows(file, options, within=span.stop - file.tell())


def lines_before(file: InputFile, offset: int) -> int:
    """How many lines start before this byte, which is not the first."""
    sizes = (
        min(LOCAL_BUFFER_BYTES, offset - 1 - start) for start in range(0, offset - 1, LOCAL_BUFFER_BYTES)
    )
    with open_buffered(file.location, offset) as stream:
        return 1 + sum(stream.read(size).count(b"\n") for size in sizes)


@functools.lru_cache(maxsize=8)  # building a decoder takes longer than reading a tiny file
def _decoder(options: ReadOptions) -> Callable[[bytes | str], Values]:
    if not all(field.replace("-", "_").isidentifier() for field in options.all_fields):
        # Nested fields, and keys that a Struct cannot have.
        return lambda line: pick(msgspec.json.decode(line), options)
    names = {f"field{index}": field for index, field in enumerate(options.all_fields)}
    specs: list[Any] = [(name, Any) if names[name] in options.fields else (name, Any, None) for name in names]
    decode = msgspec.json.Decoder(msgspec.defstruct("Record", specs, rename=names, gc=False)).decode
    astuple = msgspec.structs.astuple
    return lambda line: astuple(decode(line))


def _decode_slowly(line: bytes | str, number: int, options: ReadOptions) -> Values | None:
    text = line if isinstance(line, str) else line.decode(errors="surrogateescape")
    text = text.removeprefix("\ufeff")  # on any line: files get concatenated
    if not text or text.isspace():
        return None
    try:
        values = pick(json.loads(text.rstrip("\r\n")), options)
        values = checked(values, LONE_SURROGATE if is_unicode(text) else undecodable(options))
    except json.JSONDecodeError as error:
        values = _explain(error, options)
        if error.msg != "Extra data" and not text.endswith("\n"):
            raise Unreadable(f"the file is cut short inside this record ({values})", number) from None
    except (ValueError, RecursionError):
        values = "the JSON is nested too deeply, or holds too long a number"
    if number == 1 and text.startswith(("[", "{\n", "{\r")):
        return f'{values}; if the file is one JSON array, or indented, give `format="json"`'
    return values


def _explain(error: json.JSONDecodeError, options: ReadOptions) -> str:
    if not is_unicode(error.doc):
        return undecodable(options)
    if error.msg == "Extra data" and error.doc[error.pos - 1] == "\r":
        return "lines end in a carriage return alone; save the file with LF or CRLF"
    return f"broken JSON: {error.msg.removesuffix(' at')} at column {error.pos + 1}"
