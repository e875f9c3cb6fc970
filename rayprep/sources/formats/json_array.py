"""A `.json` file: an array of records, or indented records one after another. It is never read whole."""

import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO, TextIO

from rayprep.sources.formats import jsonl
from rayprep.sources.input_file import InputFile, Parts
from rayprep.sources.rows import LONE_SURROGATE, Row, checked, gather, is_unicode, pick, undecodable
from rayprep.sources.shard import Chunk, ReadOptions, Unreadable
from rayprep.sources.streams import DAMAGE, INFLATE_BYTES, decoded, peek

LOOKAHEAD = 16  # more characters than any token has that could be mistaken when cut, like "-Infinity"
_SPACE = re.compile(r"[ \t\r\n]*")
_DECODER = json.JSONDecoder()


def read(file: InputFile, options: ReadOptions) -> Iterator[Chunk]:
    def chunks(stream: io.BufferedReader) -> Iterator[Chunk]:
        rows = jsonl.rows if _holds_lines(peek(stream), file) else _rows
        return gather(rows(stream, options), options)

    return jsonl.read(file, options) if file.span else file.stream(chunks)


def parts(file: InputFile, part_bytes: int) -> Parts:
    spans = jsonl.parts(file, part_bytes)
    return spans if spans and _holds_lines(file.start(), file) else []


def unit(file: InputFile) -> str:
    with suppress(EOFError, UnicodeError, *DAMAGE):  # reading the file reports these
        if _holds_lines(file.start(), file):
            return "line"
    return "record"


def _holds_lines(first_bytes: bytes, file: InputFile) -> bool:
    """Tell whether the file is JSON Lines under the name `.json`, as C4's files are."""
    start = first_bytes.decode(file.encoding, "ignore").lstrip("\ufeff \t\r\n")
    # Past any lines that open no value, such as a comment: they must not make an array read as bad lines.
    return not re.match(r"(?:(?![\[{]).*\n)*(?:\[|\{[ \t\r]*\n)", start)


def _rows(stream: BinaryIO, options: ReadOptions) -> Iterator[Row]:
    scanner = _Scanner(decoded(stream, options, newline=None), options)
    while scanner.peek():
        if not scanner.take("["):
            yield scanner.row()
        elif not scanner.take("]"):
            yield scanner.row()
            while not scanner.take("]"):
                if not scanner.take(","):
                    raise scanner.broken("Expecting ',' or ']'", scanner.position)
                yield scanner.row()


class _Scanner:
    """A window on the text, which slides as records are taken and grows to hold a large one."""

    def __init__(self, file: TextIO, options: ReadOptions) -> None:
        self._file, self._options = file, options
        self._window = ""
        self._lines_passed = 0
        self._records = 0
        self.position = 0

    def peek(self) -> str:
        """The next character that is not white space; empty at the end."""
        while True:
            self.position = _SPACE.match(self._window, self.position).end()  # type: ignore[union-attr]
            if self.position < len(self._window) or not self._read_more():
                return self._window[self.position : self.position + 1]

    def take(self, character: str) -> bool:
        found = self.peek() == character
        self.position += found
        return found

    def row(self) -> Row:
        self.peek()
        self._records += 1
        record, end = self._decode()
        text, self.position = self._window[self.position : end], end
        if len(text) > self._options.max_record_bytes:
            raise Unreadable.too_large(self._records, self._options)
        values = checked(pick(record, self._options), LONE_SURROGATE)
        if values is LONE_SURROGATE and not is_unicode(text):
            values = undecodable(self._options)
        return self._records, len(text), values

    def broken(self, cause: str, position: int) -> Unreadable:
        """Past broken JSON there is no telling where the next record starts."""
        if position >= len(self._window) or cause.startswith("Unterminated"):
            return Unreadable.cut_short()
        line = self._lines_passed + self._window.count("\n", 0, position) + 1
        return Unreadable(f"broken JSON on line {line}: {cause.removesuffix(' at')}")

    def _decode(self) -> tuple[Any, int]:
        while True:
            # An outcome near the window's edge may change once more is read.
            edge = len(self._window) - LOOKAHEAD
            try:
                record, end = _DECODER.raw_decode(self._window, self.position)
                if end < edge or not self._read_more():
                    return record, end
            except json.JSONDecodeError as error:
                if (error.pos < edge and not error.msg.startswith("Unterminated")) or not self._read_more():
                    raise self.broken(error.msg, error.pos) from None
            except (ValueError, RecursionError):
                raise self.broken("nested too deeply, or too long a number", self.position) from None

    def _read_more(self) -> bool:
        held = len(self._window) - self.position
        room = self._options.max_record_bytes + 2 * LOOKAHEAD - held
        if room <= 0:
            raise Unreadable.too_large(self._records, self._options)
        more = self._file.read(min(max(held, INFLATE_BYTES), room))
        if more:
            self._lines_passed += self._window.count("\n", 0, self.position)
            self._window, self.position = self._window[self.position :] + more, 0
        return bool(more)
