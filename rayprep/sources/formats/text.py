"""Reads plain text, in which a record is a file, a line or a paragraph. Line endings become "\\n"."""

import io
from collections.abc import Iterator
from typing import TextIO

from rayprep.sources.input_file import INFLATE_BYTES, InputFile, decoded, peek
from rayprep.sources.rows import Row, checked, gather, is_unicode, pick_text, undecodable
from rayprep.sources.shard import Chunk, ReadOptions, Unreadable
from rayprep.sources.signatures import WrongContents, diagnose, require_text


def read(file: InputFile, options: ReadOptions) -> Iterator[Chunk]:
    return file.stream(lambda stream: gather(_rows(stream, options, bool(file.compression)), options))


def _rows(stream: io.BufferedReader, options: ReadOptions, is_decompressed: bool) -> Iterator[Row]:
    start, cause = peek(stream), undecodable(options)
    try:
        require_text(start, options.encoding)
    except WrongContents as error:
        # A whole file that is not UTF-8 is one bad record, so it can be skipped. `start` may end in the
        # middle of a character.
        is_invalid = options.is_utf8 and not is_unicode(start.decode(errors="surrogateescape")[:-3])
        if options.text_unit != "file" or not is_invalid:
            raise
        cause = diagnose(start, "text", options.encoding, is_decompressed=is_decompressed) or str(error)
    file = decoded(stream, options, newline=None)
    documents = {"file": _whole, "line": _lines, "paragraph": _paragraphs}[options.text_unit]
    for line, text in documents(file, options):
        yield line, len(text), checked(pick_text(text, options), cause)


def _whole(file: TextIO, options: ReadOptions) -> Iterator[tuple[int, str]]:
    buffers, size = [], 0
    while buffer := file.read(INFLATE_BYTES):
        buffers.append(buffer)
        size += len(buffer)
        if size > options.max_record_bytes:
            remedy = ', or cut the file up with `text_unit="line"` or `text_unit="paragraph"`'
            raise Unreadable.too_large(1, options, remedy)
    yield 1, "".join(buffers)


def _lines(file: TextIO, options: ReadOptions) -> Iterator[tuple[int, str]]:
    for number, line in numbered_lines(file, options):
        if not line.isspace():
            yield number, line.removesuffix("\n")


def _paragraphs(file: TextIO, options: ReadOptions) -> Iterator[tuple[int, str]]:
    held: list[str] = []
    first = size = 0
    for number, line in _lines(file, options):
        if number != first + len(held):  # a blank line came between
            if held:
                yield first, "\n".join(held)
            held, first, size = [], number, 0
        held.append(line)
        size += len(line) + 1
        if size > options.max_record_bytes:
            raise Unreadable.too_large(first, options)
    if held:
        yield first, "\n".join(held)


def numbered_lines(file: TextIO, options: ReadOptions) -> Iterator[tuple[int, str]]:
    """Yield each line with its number and its ending. Refuse an overlong line before reading all of it."""
    number = 0
    while line := file.readline(options.max_record_bytes + 1):
        number += 1
        if len(line) > options.max_record_bytes:
            raise Unreadable.too_large(number, options)
        yield number, line
