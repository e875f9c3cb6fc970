"""CSV and TSV, as programs and spreadsheets write them. Every cell is text."""

import csv
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import BinaryIO, NamedTuple

from rayprep.sources.fields import column_index, no_field
from rayprep.sources.formats.text import numbered_lines
from rayprep.sources.input_file import InputFile
from rayprep.sources.rows import Row, Values, checked, gather, is_unicode, undecodable
from rayprep.sources.shard import Chunk, ReadOptions, Unreadable
from rayprep.sources.streams import decoded
from rayprep.terminal import plural

DELIMITERS = ",;\t|"
HEADER_LINES = 30  # how far down the header may be
QUOTING = 'a cell that holds a quote must be in quotes, with its own doubled: "say ""hi"""'


class Header(NamedTuple):
    line: int
    text: str
    delimiter: str
    names: list[str]

    @property
    def width(self) -> int:
        """How many of its cells are filled."""
        return sum(bool(name.strip()) for name in self.names)

    @property
    def is_spaced(self) -> bool:
        """Whether it is typed as `id, text`, so that a space after a delimiter is no part of a cell."""
        return len(self.names) > 1 and self.text.count(f"{self.delimiter} ") >= len(self.names) - 1


def read_csv(file: InputFile, options: ReadOptions) -> Iterator[Chunk]:
    return file.stream(lambda stream: gather(_rows(stream, options, delimiter=","), options))


def read_tsv(file: InputFile, options: ReadOptions) -> Iterator[Chunk]:
    return file.stream(lambda stream: gather(_rows(stream, options, delimiter="\t"), options))


def _rows(stream: BinaryIO, options: ReadOptions, *, delimiter: str) -> Iterator[Row]:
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
    for number, text, cells in _records(body, header, options):
        values: Values
        if cells is None:
            values = QUOTING
        elif not any(map(str.strip, cells)) and not (width == 1 and text.startswith('"')):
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
    lines: Iterable[tuple[int, str]], header: Header, options: ReadOptions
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

    reader = csv.reader(feed(), delimiter=header.delimiter, skipinitialspace=header.is_spaced, strict=True)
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
    lines = [line for number, text in top if (line := _best_reading(number, text, usual, options)).width]
    if not lines:
        return None
    for index, header in enumerate(lines):
        if not _missing(header, options) and _are_titles(lines[:index], header):
            if header.width == 1 and (below := lines[index + 1 :][:1]):
                return _header_or_title(header, below[0], usual, options)
            return header
    header, *below = sorted(lines[:3], key=lambda line: line.width < 2)
    if not options.fields:
        return header
    if not is_unicode(header.text):
        raise Unreadable(undecodable(options), header.line)
    names = [name.strip() for name in header.names]
    cells = dict(zip(names, below[0].names if below else names, strict=False))
    texts = sorted(filter(None, names), key=lambda name: -len(cells.get(name, "")))
    field = (_missing(header, options) or options.fields)[0]
    cause: str = no_field(field, filter(None, names), texts, options)
    for line in [line for line in lines if not _missing(line, options)][:1]:
        cause += f". If line {line.line} is the header, remove the lines above it"
    raise Unreadable(cause)


def _header_or_title(lone: Header, below: Header, usual: str, options: ReadOptions) -> Header:
    """A title may be "Text" itself. Then the real header follows."""
    if below.width == 1 or _missing(below, options):
        return lone
    if len(lone.names) > 1 and lone.delimiter == below.delimiter:
        return below if len(below.names) >= len(lone.names) and not lone.names[-1] else lone
    if below.delimiter == usual:  # a lone column could not hold this line unquoted
        return below
    message = "this may be a header below a title, or a text; remove the title, or put the text in quotes"
    raise Unreadable(message, below.line)


def _are_titles(above: list[Header], header: Header) -> bool:
    """Titles are narrower than the table. Otherwise the header is among them, and this line is data."""
    if header.width == 1:
        return not above or (len(above) == 1 and above[0].line < header.line - 1)
    return all(_reading(line.line, line.text, header.delimiter).width < header.width for line in above)


def _best_reading(number: int, text: str, usual: str, options: ReadOptions) -> Header:
    """A line cut at the delimiter that brings out the required fields, or else the most cells."""
    readings = [_reading(number, text, delimiter) for delimiter in dict.fromkeys(usual + DELIMITERS)]
    return max(readings, key=lambda header: (not _missing(header, options), len(header.names)))


def _reading(number: int, text: str, delimiter: str) -> Header:
    return Header(
        number, text, delimiter, next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
    )


def _missing(header: Header, options: ReadOptions) -> list[str]:
    names = {name.strip().casefold() for name in header.names}
    return [field for field in options.fields or options.optional_fields if field.casefold() not in names]
