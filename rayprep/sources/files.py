"""A file as a shard. Its format does the reading and splitting, and this module names it in errors."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from rayprep.errors import RayprepError
from rayprep.sources import streams
from rayprep.sources.formats import FORMATS
from rayprep.sources.input_file import InputFile
from rayprep.sources.rows import undecodable
from rayprep.sources.shard import Chunk, ReadOptions, Unreadable
from rayprep.terminal import printable


@dataclass(frozen=True, slots=True)
class FileShard:
    name: str
    file: InputFile
    format: str
    revision: str | None
    advice: str | None = None

    @property
    def label(self) -> str:
        return printable(str(self.file.location), keep="")

    @property
    def local_path(self) -> str | None:
        return self.file.location.path if self.file.location.is_local else None

    @property
    def size(self) -> int:
        return self.file.size

    @property
    def unit(self) -> str:
        unit = FORMATS[self.format].unit
        return unit if isinstance(unit, str) else unit(self.file)

    def split(self, part_bytes: int) -> Sequence["FileShard"]:
        splitter = FORMATS[self.format].splitter
        if splitter is None or self.size <= part_bytes or self.file.span is not None:
            return [self]
        with self._named_errors():
            parts = splitter.parts(self.file, part_bytes)
        return [self._part(span, size) for span, size in parts] if len(parts) > 1 else [self]

    def lines_before(self) -> int:
        splitter, span = FORMATS[self.format].splitter, self.file.span
        return splitter.lines_before(self.file, span.start) if splitter and span and span.start else 0

    def read(self, options: ReadOptions) -> Iterator[Chunk]:
        with self._named_errors():
            try:
                yield from FORMATS[self.format].read(self.file, options)
            except UnicodeError:
                raise Unreadable(undecodable(options)) from None

    def _part(self, span: range, size: int) -> "FileShard":
        revision = self.revision and f"{self.revision}[{span.start}:{span.stop}]"
        return replace(self, file=replace(self.file, span=span, size=size), revision=revision)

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
            kind = " ".join(filter(None, [self.file.compression, self.format]))
            reason = printable(getattr(error, "strerror", None) or str(error).strip(), keep="")
            raise RayprepError(f"{self.label}: cannot be read as {kind}: {reason}") from error
