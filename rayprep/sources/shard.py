"""What every source gives: shards that are read as chunks of records."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol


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


@dataclass
class Chunk:
    """Consecutive records, by column. A bad record keeps its place, as nulls."""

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


class Shard(Protocol):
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
    def stamp(self) -> str | None:
        """Changes when the contents do, and differs between parts. Without one it is never resumed."""

    def split(self, part_bytes: int) -> Sequence["Shard"]:
        """Parts of about this size whose records, in order, are this shard's; or itself alone."""

    def lines_before(self) -> int:
        """The lines or rows that precede this part. It may read them, so it is for error messages."""

    def read(self, options: ReadOptions) -> Iterator[Chunk]:
        """Raises `RayprepError` if the shard cannot be read to its end."""
