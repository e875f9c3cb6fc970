"""CSV and TSV, as programs and spreadsheets write them. Every cell is text."""

import csv
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import BinaryIO, NamedTuple

from rayprep.sources.fields import column_index, no_field
from rayprep.sources.records import Row, Values, checked, is_unicode, undecodable
from rayprep.sources.shard import ReadOptions, Unreadable
from rayprep.sources.streams import decoded
from rayprep.sources.text import numbered_lines
from rayprep.terminal import plural

DELIMITERS = ",;\t|"
HEADER_LINES = 30  # how far down the header may be
QUOTING = 'a cell that holds a quote must be in quotes, with its own doubled: "say ""hi"""'


class Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]

    @property
    def width(self) -> int:
        """How many of its cells are filled."""
        return sum(bool(name.strip()) for name in self.names)


def rows(stream: BinaryIO, options: ReadOptions, *, delimiter: str) -> Iterator[Row]:
    """`delimiter` is the one that the suffix implies; the header's own overrules it."""
    csv.field_size_limit(2**31 - 1)  # it has no setting per reader; _records applies the limit
    lines = numbered_lines(decoded(stream, options, newline=""), options)
    top = list(islice((line for line in lines if not line[1].isspace()), 1))
    top += islice(lines, HEADER_LINES)
    header = _find_header(top, delimiter, options)
    if header is None:
        return
    columns = [column_index(header.names, field) for field in options.all_fields]
    body = chain((line for line in top if line[0] > header.line), lines)
    width, cause = len(header.names), undecodable(options)
    least = max(index for index, name in enumerate(header.names) if name.strip()) + 1
    for number, text, cells in _records(body, header.delimiter, options):
        values: Values
        if cells is None:
            values = QUOTING
        elif not any(map(str.strip, cells)) and '"' not in text[: width == 1]:
            continue  # an empty row; but "" is how a lone column spells an empty text
        elif len(cells) < least and not text.endswith(("\n", "\r")):
            raise Unreadable.cut_short(number)
        elif len(cells) < least or any(cells[width:]):
            values = (
                f"the row has {plural(len(cells), 'cell')} and the header {width}; "
                f"a cell that holds {header.delimiter!r} or a line break must be in quotes"
            )
        else:
            values = checked(tuple(None if index is None else cells[index] for index in columns), cause)
        yield number, len(text), values


def _records(
    lines: Iterable[tuple[int, str]], delimiter: str, options: ReadOptions
) -> Iterator[tuple[int, str, list[str] | None]]:
    """Each record's first line, its text as written, and its cells; None if it is wrongly quoted."""
    held: list[str] = []
    first = size = 0

    def feed() -> Iterator[str]:
        nonlocal first, size
        for number, line in lines:
            if not held:
                first, size = number, 0
            held.append(line)
            size += len(line)
            if size > options.max_record_bytes:
                raise Unreadable.too_large(first, options)
            yield line
        if held:
            raise Unreadable("a quote is never closed: the file is cut short, or " + QUOTING, first)

    reader = csv.reader(feed(), delimiter=delimiter, strict=True)
    while True:
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            if len(held) > 1 or held[0].count('"') % 2:  # no telling where the next record starts
                raise Unreadable(QUOTING, first) from None
            cells = None
        yield first, "".join(held), cells
        held.clear()


def _find_header(top: list[tuple[int, str]], usual: str, options: ReadOptions) -> Header | None:
    """The first line that names the required fields and has only titles above it; None in an empty file."""
    candidates = [
        header for number, line in top if (header := _as_header(number, line, usual, options)).width
    ]
    if not candidates:
        return None
    for index, header in enumerate(candidates):
        # A title is narrower than the table. Any other line is a header, and what follows it is data.
        titles_above = all(above.width < header.width for above in candidates[:index])
        set_apart = index and candidates[index - 1].line < header.line - 1
        is_title = any(
            below.width > header.width and not _missing(below, options)
            for below in candidates[index + 1 : index + 2]
        )
        if not _missing(header, options) and (titles_above or set_apart) and not is_title:
            return header
    header = max(candidates[:3], key=lambda header: header.width)
    if not is_unicode(header.names):
        raise Unreadable(undecodable(options), header.line)
    names = [name.strip() for name in header.names if name.strip()]
    field = (_missing(header, options) or options.fields)[0]
    raise Unreadable(no_field(field, names, names[::-1], options))


def _as_header(number: int, line: str, usual: str, options: ReadOptions) -> Header:
    """A line cut at the delimiter that brings out the required fields, or else the most cells."""
    readings = [
        Header(number, delimiter, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))
        for delimiter in dict.fromkeys(usual + DELIMITERS)
    ]
    return max(readings, key=lambda header: (not _missing(header, options), len(header.names)))


def _missing(header: Header, options: ReadOptions) -> list[str]:
    names = {name.strip().casefold() for name in header.names}
    return [field for field in options.fields if field.casefold() not in names]
