"""A file as a shard: choosing its reader, cutting it into parts, and naming it in errors."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import pairwise

from rayprep.errors import RayprepError
from rayprep.sources import arrow, delimited, ipc, json_array, jsonl, parquet, streams, text
from rayprep.sources.rows import gather, undecodable
from rayprep.sources.shard import Chunk, ReadOptions, Unreadable
from rayprep.storage import Location
from rayprep.terminal import printable


@dataclass(frozen=True, slots=True)
class FileShard:
    name: str
    location: Location
    format: str
    compression: str | None
    size: int
    revision: str | None
    encoding: str
    advice: str | None = None
    span: range | None = None
    """A part's bytes of JSONL, or its row groups of Parquet."""

    @property
    def label(self) -> str:
        return printable(str(self.location), keep="")

    @property
    def local_path(self) -> str | None:
        return self.location.path if self.location.is_local else None

    @property
    def unit(self) -> str:
        if self.format in ("parquet", "arrow"):
            return "row"
        return "record" if self.format == "json" and not self._holds_json_lines() else "line"

    def split(self, part_bytes: int) -> Sequence["FileShard"]:
        count = -(-self.size // part_bytes)
        if count < 2 or self.span is not None:
            return [self]
        with self._named_errors():
            if self.format == "parquet":
                parts = _runs([size for _, size in parquet.row_groups(self.location)], part_bytes)
            elif self._newline_bytes_end_records():
                cuts = [self.size * index // count for index in range(count + 1)]
                parts = [(range(start, stop), stop - start) for start, stop in pairwise(cuts)]
            else:
                parts = []
        return [self._part(span, size) for span, size in parts] if len(parts) > 1 else [self]

    def lines_before(self) -> int:
        if self.span is None or not self.span.start:
            return 0
        if self.format == "parquet":
            return sum(rows for rows, _ in parquet.row_groups(self.location)[: self.span.start])
        with streams.open_buffered(self.location, self.span.start) as file:
            return jsonl.lines_before(file, self.span.start)

    def read(self, options: ReadOptions) -> Iterator[Chunk]:
        with self._named_errors():
            if self.format == "parquet":
                yield from parquet.chunks(self.location, self.span, self.size, options)
                return
            with streams.open_buffered(self.location, self.size) as file:
                start, done = self.span.start if self.span else 0, 0
                try:
                    for chunk in self._chunks(file, options):
                        chunk.input_bytes = min(file.tell() - start, self.size) - done
                        done += chunk.input_bytes
                        yield chunk
                except UnicodeError:
                    raise Unreadable(undecodable(options)) from None

    def _chunks(self, file: io.BufferedReader, options: ReadOptions) -> Iterator[Chunk]:
        if self.span is not None:
            return gather(jsonl.part_rows(file, self.span, options), options)
        stream = streams.decompressed(file, self.compression)
        match self.format:
            case "arrow":
                return arrow.chunks(ipc.batches(stream), options)
            case "csv":
                rows = delimited.rows(stream, options, delimiter=",")
            case "tsv":
                rows = delimited.rows(stream, options, delimiter="\t")
            case "text":
                rows = text.rows(stream, options)
            case "json" if not json_array.holds_lines(stream, options.encoding):
                rows = json_array.rows(stream, options)
            case _:
                rows = jsonl.rows(stream, options)
        return gather(rows, options)

    def _newline_bytes_end_records(self) -> bool:
        if self.compression or not ReadOptions(encoding=self.encoding).is_utf8:
            return False
        return self.format == "jsonl" or (self.format == "json" and self._holds_json_lines())

    def _holds_json_lines(self) -> bool:
        """Only its contents tell what a `.json` file is. If they cannot be read, `read` will say so."""
        with (
            suppress(EOFError, UnicodeError, *streams.DAMAGE),
            streams.open_buffered(self.location, 0) as file,
        ):
            return json_array.holds_lines(streams.decompressed(file, self.compression), self.encoding)
        return False

    def _part(self, span: range, size: int) -> "FileShard":
        revision = self.revision and f"{self.revision}[{span.start}:{span.stop}]"
        return replace(self, span=span, size=size, revision=revision)

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        except Unreadable as error:
            place = "" if error.line is None else f" {self.unit} {self.lines_before() + error.line}"
            raise RayprepError(f"{self.label}{place}: {error}") from None
        except EOFError:
            raise RayprepError(f"{self.label}: {Unreadable.cut_short()}") from None
        except streams.DAMAGE as error:
            kind = self.format if self.format == "parquet" else self.compression or self.format
            reason = printable(getattr(error, "strerror", None) or str(error).strip(), keep="")
            raise RayprepError(f"{self.label}: cannot be read as {kind}: {reason}") from error


def _runs(sizes: list[int], least: int) -> list[tuple[range, int]]:
    """Consecutive items that add up to `least`: [3, 3, 9, 1] and 5 give 0:2 (6), 2:3 (9) and 3:4 (1)."""
    runs, start, total = [], 0, 0
    for stop, size in enumerate(sizes, 1):
        total += size
        if total >= least or stop == len(sizes):
            runs.append((range(start, stop), total))
            start, total = stop, 0
    return runs
