"""Judges whether the quotes in a CSV or TSV file enclose cells, or are ordinary characters.

Many TSV files are written with no quoting, and a cell in them may still start with a quote. The two kinds of
file are told apart by what only one kind of writer would write. A quoted header, or a cell that needs its
quotes, means quoting. In TSV, a quote that quoting would have doubled means none. A sample from the first
cell that starts with a quote decides, and lines that can be read both ways are refused.
"""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from rayprep.sources.shard import Unreadable

SAMPLE_CHARACTERS, SAMPLE_LINES = 1 << 20, 10_000
LINES_BEFORE = 100
LONGEST_LINE_BEFORE = 1 << 16
EXCEL_ALSO_QUOTES = frozenset(",;")  # It quotes a cell that holds its list separator, even in TSV.
_NUMBER_OR_NULL = re.compile(r"[-+\d.eE]*|NA|NULL|\\N", re.IGNORECASE)
_LINE_BREAK = re.compile(r"\r\n?|\n")

Line = tuple[int, str]


class Layout(NamedTuple):
    delimiter: str
    num_columns: int
    is_spaced: bool
    """Whether spaces after a delimiter are dropped, as under a header that is written like `id, text`."""


class Sampler:
    """Passes lines on up to the first cell that starts with a quote. Until then, both readings agree."""

    def __init__(self, lines: Iterator[Line], layout: Layout) -> None:
        self._lines, self._layout = lines, layout
        self._before: deque[Line] = deque(maxlen=LINES_BEFORE)
        self.held: list[Line] = []
        """The lines from that cell on, which were read for the sample."""

    def plain_lines(self) -> Iterator[Line]:
        opening = re.compile(f'(?:^|{re.escape(self._layout.delimiter)}){" *" * self._layout.is_spaced}"')
        for line in self._lines:
            if '"' in line[1] and opening.search(line[1]):
                self.held.append(line)
                return
            if len(line[1]) <= LONGEST_LINE_BEFORE:
                self._before.append(line)
            yield line

    def sample(self) -> list[Line]:
        room = SAMPLE_CHARACTERS
        while room > 0 and len(self.held) < SAMPLE_LINES and (line := next(self._lines, None)):
            self.held.append(line)
            room -= len(line[1])
        return [*self._before, *self.held]


def are_cells_quoted(sample: list[Line], layout: Layout) -> bool:
    """Return whether the quotes in these lines enclose cells. Refuse lines that can be read both ways."""
    signs = _Signs(layout)
    for line, cells in _records(sample, layout):
        signs.add(line, cells)
        if signs.quoting and not signs.no_quoting:
            return True
    is_tsv, seems_unquoted = layout.delimiter == "\t", signs.no_quoting and not signs.quoting
    has_columns = layout.num_columns > 1  # In one column, any cell of several lines looks like rows.
    if is_tsv and seems_unquoted and (has_columns or not signs.joined):
        return False
    if signs.joined and (has_columns or is_tsv or seems_unquoted):
        raise _ambiguous("a quoted cell of several lines, or several rows", signs.joined)
    # CSV's standard lets any cell be in quotes, but the writers of TSV quote only for a reason.
    if (is_tsv or seems_unquoted) and (unexplained := signs.first_needless_quotes()):
        raise _ambiguous("a quoted cell, or a text with its own quotation marks", unexplained)
    return True


@dataclass
class _Signs:
    """What the records show of the program that wrote them."""

    layout: Layout
    quoting: bool = False
    """Whether some quotes make sense only as quoting."""
    no_quoting: bool = False
    """Whether there is a quote that a program which quotes would have doubled."""
    joined: int | None = None
    """The line of the first quoted cell whose lines look like rows."""
    _needless: dict[tuple[int, frozenset[str]], int] = field(default_factory=dict)
    """The first line with needless quotes, by their column and the characters that Excel would quote for."""
    _bare_columns: set[int] = field(default_factory=set)
    _bare_characters: set[str] = field(default_factory=set)

    def add(self, line: int, cells: list[re.Match[str]]) -> None:
        text = cells[0].string[cells[0].start() : cells[-1].end()]
        is_joined = _look_like_rows(text, self.layout)
        if is_joined:
            self.joined = self.joined or line
        self.quoting |= len(cells) > 1 and all(cell["quoted"] is not None for cell in cells)
        for column, cell in enumerate(cells):
            quoted, bare = cell.group("quoted", "bare")
            if quoted is None:
                self.no_quoting |= '"' in bare and '\\"' not in bare  # Some programs escape a quote.
                self._bare_characters.update(filter(bare.__contains__, EXCEL_ALSO_QUOTES))
                if not _NUMBER_OR_NULL.fullmatch(bare):
                    self._bare_columns.add(column)
            elif '"' in quoted or self.layout.delimiter in quoted or _LINE_BREAK.search(quoted):
                is_escaped = self.layout.num_columns == 1 and '"' in quoted
                self.quoting |= (is_escaped or not is_joined) and bool(cell["closed"])
            elif quoted and cell["closed"]:
                may_be_excel = cells[-1]["end"] != "\n"  # Its lines end in CRLF or CR.
                reasons = EXCEL_ALSO_QUOTES.intersection(quoted if may_be_excel else "")
                self._needless.setdefault((column, reasons), line)

    def first_needless_quotes(self) -> int | None:
        """Find a cell that is in quotes, although others like it are not."""
        lines = (
            line
            for (column, reasons), line in self._needless.items()
            if column in self._bare_columns and reasons <= self._bare_characters
        )
        return next(lines, None)


def _records(sample: list[Line], layout: Layout) -> Iterator[tuple[int, list[re.Match[str]]]]:
    """Yield each record's line and cells. A cell that is wrongly quoted is taken as it stands."""
    delimiter = re.escape(layout.delimiter)
    pattern = (
        " *" * layout.is_spaced
        + rf'(?:"(?P<quoted>(?:[^"]++|"")*+)(?P<closed>"|\Z)|(?P<bare>[^{delimiter}\r\n]*+))'
        + rf"(?P<end>{delimiter}|\r\n?|\n|\Z)"
    )
    cells: list[re.Match[str]] = []
    starts, first, offset = iter(sample), 0, 0
    for cell in re.finditer(pattern, "".join(text for _, text in sample)):
        while not cells and offset <= cell.start() and (line := next(starts, None)):
            first, offset = line[0], offset + len(line[1])
        cells.append(cell)
        if cell["end"] != layout.delimiter:
            yield first, cells
            cells = []


def _look_like_rows(record: str, layout: Layout) -> bool:
    """Tell whether the lines of one record could be rows of their own, which an ordinary quote has joined."""
    lines = [line.split(layout.delimiter) for line in _LINE_BREAK.split(record) if line.strip()]
    if len(lines) < 2 or len(first := lines[0]) != layout.num_columns:
        return False

    def is_row(cells: list[str]) -> bool:
        # Prose has a space after a comma, code is indented, and neither goes on with a row's number.
        return len(cells) == len(first) and not (
            any(cell[:1] == " " != above[:1] for cell, above in zip(cells[1:], first[1:], strict=True))
            or (first[0] and not cells[0])
            or (first[0].isdigit() and not cells[0][:1].isdigit())
        )

    return 2 * sum(map(is_row, lines[1:])) > len(lines) - 1


def _ambiguous(readings: str, line: int) -> Unreadable:
    return Unreadable(
        f"this may be {readings}. If quotes are ordinary characters in this file, give `no_quoting=True`; "
        "if they enclose cells, save it with every cell in quotes, or at least those of the header",
        line,
    )
