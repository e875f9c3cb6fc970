"""Reads CSV and TSV as programs and spreadsheets write them. Every cell is text."""

import csv
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import BinaryIO, Literal, NamedTuple

from rayprep.sources.fields import column_index, no_field
from rayprep.sources.formats.text import numbered_lines
from rayprep.sources.input_file import InputFile
from rayprep.sources.rows import Row, Values, checked, gather, is_unicode, undecodable
from rayprep.sources.shard import Chunk, ReadOptions, Unreadable
from rayprep.sources.streams import decoded
from rayprep.sources.suggestions import shapes_of
from rayprep.terminal import plural

DELIMITERS = ",;\t|"
HEADER_LINES = 30  # how far down the header may be
QUOTING = (
    'a cell that holds a quote must be in quotes, with each inner quote doubled: "say ""hi"""; '
    "if quotes are ordinary characters in this file, give `no_quoting=True`"
)
SWALLOWED_ROWS = (
    "A quoted cell spans lines that look like whole rows, and they were read as one record. "
    "If quotes are ordinary characters in the file, give `no_quoting=True`."
)


class Header(NamedTuple):
    line: int
    text: str
    delimiter: str
    names: list[str]

    @property
    def width(self) -> int:
        """The number of its cells that are not blank."""
        return sum(bool(name.strip()) for name in self.names)

    @property
    def is_spaced(self) -> bool:
        """Whether it is written like `id, text`. Then spaces after a delimiter are dropped in every row."""
        return len(self.names) > 1 and self.text.count(f"{self.delimiter} ") >= len(self.names) - 1


def read_csv(file: InputFile, options: ReadOptions) -> Iterator[Chunk]:
    return file.stream_text(lambda stream: _chunks(stream, ",", options))


def read_tsv(file: InputFile, options: ReadOptions) -> Iterator[Chunk]:
    return file.stream_text(lambda stream: _chunks(stream, "\t", options))


def _chunks(stream: BinaryIO, usual: str, options: ReadOptions) -> Iterator[Chunk]:
    """`usual` is the delimiter that the format implies. The header may show another one."""
    suspects: set[int] = set()
    for chunk in gather(_rows(stream, usual, options, suspects), options):
        chunk.has_only_text = True
        if suspects:
            chunk.warnings[SWALLOWED_ROWS] = [
                index for index, line in enumerate(chunk.lines) if line in suspects
            ]
            suspects.clear()
        yield chunk


def _rows(stream: BinaryIO, usual: str, options: ReadOptions, suspects: set[int]) -> Iterator[Row]:
    """Read the rows, and add to `suspects` the line of each one that seems to have swallowed others."""
    csv.field_size_limit(2**31 - 1)  # this limit is global, so _records applies the real one
    lines = numbered_lines(decoded(stream, options, newline=""), options)
    top = list(islice((line for line in lines if not line[1].isspace()), 1))
    top += islice(lines, HEADER_LINES)
    header = _find_header(top, usual, options)
    if header is None:
        return
    columns = [
        (column_index(header.names, field), options.defaults.get(field)) for field in options.all_fields
    ]
    body = chain((line for line in top if line[0] > header.line), lines)
    width, cause = len(header.names), undecodable(options)
    least = max(index for index, name in enumerate(header.names) if name.strip()) + 1
    for number, lines_of_row, cells in _records(body, header, options):
        text = "".join(lines_of_row)
        values: Values
        if cells is None:
            values = QUOTING
        elif not any(map(str.strip, cells)) and not (width == 1 and text.startswith('"')):
            continue  # ignore an empty row; in a file of one column, "" is an empty text
        elif len(cells) < least and not text.endswith(("\n", "\r")):
            raise Unreadable.cut_short(number)
        elif len(cells) < least or any(cells[width:]):
            values = (
                f"the row has {plural(len(cells), 'cell')} and the header {width}; "
                f"a cell that holds {header.delimiter!r} or a line break must be in quotes"
                + ", which `no_quoting` turns off"
                * options.no_quoting
            )
        else:
            values = checked(
                tuple(default if index is None else cells[index] for index, default in columns), cause
            )
            if len(lines_of_row) > 1 and _look_like_rows(lines_of_row, header):
                suspects.add(number)
        yield number, len(text), values


def _look_like_rows(lines: list[str], header: Header) -> bool:
    """Tell whether the lines of one record are really rows of their own, joined by a literal quote.

    Every line must have as many cells as the header. Lines of prose can have that by chance, so on most
    lines the cells outside the quote's column must also resemble those of the first line.
    """
    first, *others = (line.rstrip("\r\n").split(header.delimiter) for line in lines if not line.isspace())
    if len(header.names) < 2 or any(len(cells) != len(header.names) for cells in (first, *others)):
        return False
    outside = [index for index, cell in enumerate(first) if cell.count('"') % 2 == 0]
    alike = sum(all(_shape(cells[index]) == _shape(first[index]) for index in outside) for cells in others)
    return 2 * alike >= len(others)


def _shape(cell: str) -> tuple[bool, ...]:
    return not cell, cell.isdigit(), cell.startswith(" "), cell.startswith('"'), " " in cell


def _quoting(options: ReadOptions) -> Literal[0, 3]:
    return csv.QUOTE_NONE if options.no_quoting else csv.QUOTE_MINIMAL


def _records(
    lines: Iterable[tuple[int, str]], header: Header, options: ReadOptions
) -> Iterator[tuple[int, list[str], list[str] | None]]:
    """Yield each record's line number, its lines, and its cells, which are None if it is wrongly quoted."""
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

    reader = csv.reader(
        feed(),
        delimiter=header.delimiter,
        skipinitialspace=header.is_spaced,
        quoting=_quoting(options),
        strict=True,
    )
    while True:
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            if len(held) > 1 or held[0].count('"') % 2:  # the start of the next record cannot be found
                raise Unreadable(QUOTING, first) from None
            cells = None
        yield first, held, cells
        held = []


def _find_header(top: list[tuple[int, str]], usual: str, options: ReadOptions) -> Header | None:
    """Find the first line that names the required fields, below any titles. An empty file gives None."""
    lines = [line for number, text in top if (line := _best_reading(number, text, usual, options)).width]
    if not lines:
        return None
    for index, header in enumerate(lines):
        if not _missing(header, options) and _are_titles(lines[:index], header, options):
            if header.width == 1 and (below := lines[index + 1 :][:1]):
                return _header_or_title(header, below[0], usual, options)
            return header
    header, *below = sorted(lines[:3], key=lambda line: line.width < 2)
    if not options.required:
        return header
    if not is_unicode(header.text):
        raise Unreadable(undecodable(options), header.line)
    names = [name.strip() for name in header.names]
    first = _reading(below[0].line, below[0].text, header.delimiter, options) if below else header
    cells = dict(zip(names, first.names, strict=False))
    shapes = shapes_of({name: cells.get(name, "") for name in names if name})
    field = (_missing(header, options) or options.required)[0]
    cause: str = no_field(field, filter(None, names), shapes, options)
    for line in [line for line in lines if not _missing(line, options)][:1]:
        cause += f". If line {line.line} is the header, remove the lines above it"
    raise Unreadable(cause)


def _header_or_title(lone: Header, below: Header, usual: str, options: ReadOptions) -> Header:
    """Choose between a line of one cell, which may be a title such as "Text", and the line below it."""
    if below.width == 1 or _missing(below, options):
        return lone
    if len(lone.names) > 1 and lone.delimiter == below.delimiter:
        return below if len(below.names) >= len(lone.names) and not lone.names[-1] else lone
    if below.delimiter == usual:  # in a file of one column, this line would be in quotes
        return below
    message = "this may be a header below a title, or a text; remove the title, or put the text in quotes"
    raise Unreadable(message, below.line)


def _are_titles(above: list[Header], header: Header, options: ReadOptions) -> bool:
    """Tell whether the lines above a possible header are titles, which have fewer cells than the table."""
    if header.width == 1:
        return not above or (len(above) == 1 and above[0].line < header.line - 1)
    return all(
        _reading(line.line, line.text, header.delimiter, options).width < header.width for line in above
    )


def _best_reading(number: int, text: str, usual: str, options: ReadOptions) -> Header:
    """Split a line at the delimiter that reveals the required fields, or else gives the most cells."""
    readings = [_reading(number, text, delimiter, options) for delimiter in dict.fromkeys(usual + DELIMITERS)]
    return max(readings, key=lambda header: (not _missing(header, options), len(header.names)))


def _reading(number: int, text: str, delimiter: str, options: ReadOptions) -> Header:
    reader = csv.reader([text], delimiter=delimiter, skipinitialspace=True, quoting=_quoting(options))
    return Header(number, text, delimiter, next(reader))


def _missing(header: Header, options: ReadOptions) -> list[str]:
    names = {name.strip().casefold() for name in header.names}
    wanted = options.required or [name for name in options.all_fields if name not in dict(options.partitions)]
    return [field for field in wanted if field.casefold() not in names]
