"""The table of file formats, and what a file's name says about its format.

To add a format, write a module here with a `read` function, add a row to `FORMATS`, and add the
format's name to `Format` in rayprep/options.py.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from rayprep.sources.formats import delimited, ipc, json_array, jsonl, megatron, parquet, text
from rayprep.sources.input_file import InputFile, Parts
from rayprep.sources.shard import Chunk, ReadOptions


class Splitter(NamedTuple):
    """How one large file is shared among workers."""

    parts: Callable[[InputFile, int], Parts]
    """Cuts a file into parts of about N bytes. It returns none if this file must stay whole."""
    lines_before: Callable[[InputFile, int], int]
    """Counts the lines or rows before the part whose span starts at N."""


class FileFormat(NamedTuple):
    name: str
    suffixes: tuple[str, ...]
    read: Callable[[InputFile, ReadOptions], Iterator[Chunk]]
    unit: str | Callable[[InputFile], str]
    """What messages call a place in the file, or a function that looks at the file to decide."""
    splitter: Splitter | None = None


_BY_LINES = Splitter(jsonl.parts, jsonl.lines_before)
_BY_LINES_IF_ANY = Splitter(json_array.parts, jsonl.lines_before)
_BY_ROW_GROUPS = Splitter(parquet.parts, parquet.rows_before)
_BY_DOCUMENTS = Splitter(megatron.parts, megatron.documents_before)

FORMATS = {
    format.name: format
    for format in (
        FileFormat("jsonl", ("jsonl", "ndjson"), jsonl.read, jsonl.unit, _BY_LINES),
        FileFormat("json", ("json",), json_array.read, json_array.unit, _BY_LINES_IF_ANY),
        FileFormat("parquet", ("parquet", "pq"), parquet.read, "row", _BY_ROW_GROUPS),
        FileFormat("arrow", ("arrow", "arrows", "feather", "ipc"), ipc.read, "row"),
        FileFormat("csv", ("csv",), delimited.read_csv, "line"),
        FileFormat("tsv", ("tsv",), delimited.read_tsv, "line"),
        FileFormat("text", ("txt", "text"), text.read, "line"),
        # Many other files end in .bin, so this format is found by its pairs, and not by a suffix.
        FileFormat(megatron.NAME, (), megatron.read, "record", _BY_DOCUMENTS),
    )
}
FORMAT_OF_SUFFIX = {suffix: format.name for format in FORMATS.values() for suffix in format.suffixes}
COMPRESSION_OF_SUFFIX = {
    "gz": "gzip",
    "gzip": "gzip",
    "zst": "zstd",
    "zstd": "zstd",
    "bz2": "bzip2",
    "xz": "xz",
}


class FileName(NamedTuple):
    stem: str
    format: str | None
    compression: str | None


def parse_name(name: str) -> FileName:
    """Split `a/b.v2.JSONL.gz` into ("a/b.v2", "jsonl", "gzip"). An unknown suffix stays in the stem."""
    name, compression = _strip(name, COMPRESSION_OF_SUFFIX)
    return FileName(*_strip(name, FORMAT_OF_SUFFIX), compression)


def _strip(name: str, known: dict[str, str]) -> tuple[str, str | None]:
    stem, dot, suffix = name.rpartition(".")
    return (stem, known[suffix.lower()]) if dot and suffix.lower() in known else (name, None)
