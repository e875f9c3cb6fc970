"""Reads a `.json` file, which may hold an array of records, indented records, or JSON Lines."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress

from rayprep.sources.formats import json_scanner, jsonl
from rayprep.sources.input_file import DAMAGE, InputFile, Parts, peek
from rayprep.sources.rows import gather
from rayprep.sources.shard import Chunk, ReadOptions


def read(file: InputFile, options: ReadOptions) -> Iterator[Chunk]:
    def chunks(stream: io.BufferedReader) -> Iterator[Chunk]:
        if _holds_lines(peek(stream), file):
            return jsonl.chunks(stream, options)
        return gather(json_scanner.rows(stream, options), options)

    return jsonl.read(file, options) if file.span else file.stream_text(chunks)


def parts(file: InputFile, part_bytes: int) -> Parts:
    return jsonl.parts(file, part_bytes) if not file.compression and _holds_lines(file.start(), file) else []


def unit(file: InputFile) -> str:
    with suppress(EOFError, UnicodeError, *DAMAGE):  # reading the file reports these
        if _holds_lines(file.start(), file):
            return "line"
    return "record"


def _holds_lines(first_bytes: bytes, file: InputFile) -> bool:
    """Tell whether the file is JSON Lines under the name `.json`, as C4's files are."""
    start = first_bytes.decode(file.encoding, "ignore").lstrip("\ufeff \t\r\n")
    # Look past lines that open no value, such as a comment. Otherwise an array would be read as bad lines.
    return not file.records_field and not re.match(r"(?:(?![\[{]).*\n)*(?:\[|\{[ \t\r]*\n)", start)
