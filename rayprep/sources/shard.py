"""What every source gives: shards that are read as chunks of records."""

import codecs
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

from rayprep.errors import RayprepError, require

FORMATS = ("jsonl", "json", "parquet", "arrow", "csv", "tsv", "text")
TEXT_UNITS = ("file", "line", "paragraph")


@dataclass(frozen=True)
class ReadOptions:
    """Which fields to read, and how to read the files."""

    fields: tuple[str, ...] = ("text",)
    """Fields that every record must have. `a.b` is a nested field."""
    optional_fields: tuple[str, ...] = ()
    """Fields that read as null where a record lacks them."""
    format: str | None = None
    encoding: str = "utf-8"
    text_unit: str = "file"
    """What one document of a plain text file is: "file", "line" or "paragraph"."""
    max_record_bytes: int = 64 << 20
    chunk_bytes: int = 2 << 20
    field_flag: str = "--text-field"
    """The flag that named the required field, if there is just one. Errors suggest another value for it."""

    def __post_init__(self) -> None:
        require(self.all_fields and all(self.all_fields), "a field's name is empty")
        require(self.format in (None, *FORMATS), f"--format must be one of {', '.join(FORMATS)}")
        require(self.text_unit in TEXT_UNITS, f"--text-unit must be one of {', '.join(TEXT_UNITS)}")
        require(self.max_record_bytes > 0, "--max-record-mb must be above 0")
        require(self.chunk_bytes > 0, "chunk_bytes must be above 0")
        try:
            "".encode(self.encoding)
        except (LookupError, ValueError):
            message = f'"{self.encoding}" is not a text encoding; try --encoding utf-8, utf-16 or cp1252'
            raise RayprepError(message) from None

    @cached_property
    def all_fields(self) -> tuple[str, ...]:
        """The required fields, then the optional ones, each once."""
        return tuple(dict.fromkeys((*self.fields, *self.optional_fields)))

    @cached_property
    def is_utf8(self) -> bool:
        return codecs.lookup(self.encoding).name in ("utf-8", "utf-8-sig")


@dataclass
class Chunk:
    """Consecutive records, by column. A bad record keeps its place, as nulls.

    A stretch of blank lines can give a chunk of no records.
    """

    columns: dict[str, Any]
    """For each field, a list of Python values or, from Arrow sources, a `pyarrow.Array`."""
    lines: Sequence[int]
    """Each record's line or row, counted from 1 at the start of this shard or part."""
    last_line: int
    """The lines or rows read so far, blank ones included."""
    input_bytes: int
    """This chunk's share of the shard's `size`, for the progress bar."""
    bad: dict[int, str] = field(default_factory=dict)
    """The cause for each record that could not be read, by its position in the chunk."""

    def __len__(self) -> int:
        return len(self.lines)

    def values(self, name: str) -> list[Any]:
        column = self.columns[name]
        return column if isinstance(column, list) else column.to_pylist()


class InputShard(Protocol):
    """One input shard, or a part of one. It is pickled to the actor that reads it."""

    @property
    def name(self) -> str:
        """The output's relative path, without a suffix."""

    @property
    def label(self) -> str:
        """What messages call it: the file's path."""

    @property
    def unit(self) -> str:
        """What messages call a place in it: "line", "row" or "record"."""

    @property
    def size(self) -> int | None:
        """Its stored bytes, if known."""

    @property
    def revision(self) -> str | None:
        """Changes when the contents do, and differs between parts. Without one it is never resumed."""

    def split(self, part_bytes: int) -> Sequence["InputShard"]:
        """Parts of about this size whose records, in order, are this shard's; or itself alone."""

    def lines_before(self) -> int:
        """The lines or rows that precede this part. It may read them, so it is for error messages."""

    def read(self, options: ReadOptions) -> Iterator[Chunk]:
        """Raises `RayprepError` if the shard cannot be read to its end."""


class Unreadable(Exception):
    """Why a reader cannot go on. The shard adds its own name and makes it a `RayprepError`."""

    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause)
        self.line = line

    @classmethod
    def too_large(cls, line: int, options: ReadOptions) -> "Unreadable":
        limit = f"{options.max_record_bytes / (1 << 20):g} MB"
        return cls(f"a record is larger than {limit}; raise --max-record-mb if that is intended", line)

    @classmethod
    def cut_short(cls, line: int | None = None) -> "Unreadable":
        return cls("the file is cut short; copy or download it again", line)
