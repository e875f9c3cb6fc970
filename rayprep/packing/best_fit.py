"""Best-fit decreasing: which row each piece goes to. Saved loader states depend on every tie-break here."""

from bisect import bisect_left, insort

import numpy as np
from numpy.typing import NDArray

from rayprep.documents import offsets_of


def ranges(firsts: NDArray[np.int64], counts: NDArray[np.int64]) -> NDArray[np.int64]:
    """`ranges([10, 20], [3, 2])` is `[10, 11, 12, 20, 21]`."""
    offsets = offsets_of(counts)
    values = (firsts - offsets[:-1]).repeat(counts)
    values += np.arange(len(values))
    return values


def best_fit(lengths: NDArray[np.int64], seq_len: int) -> NDArray[np.int64]:
    """The row of each piece of 1 to `seq_len` tokens: `[2, 3, 1, 2]` at length 4 gives `[0, 1, 1, 0]`.

    The longest piece goes first, to the fullest row that has room for it; among equals, the earliest
    piece and the oldest row. Rows are then numbered by their earliest piece, so that they follow the
    documents' order instead of running from long documents to short.
    """
    if not len(lengths):
        return lengths
    slack = (seq_len - lengths).astype(np.min_scalar_type(seq_len))  # NumPy sorts 16 bits in linear time
    longest_first = slack.argsort(kind="stable")
    sizes, counts = np.unique(lengths, return_counts=True)
    firsts, widths, each = np.array(_place(sizes[::-1].tolist(), counts[::-1].tolist(), seq_len)).T
    rows = np.empty_like(lengths)
    rows[longest_first] = ranges(firsts, widths).repeat(each.repeat(widths))

    earliest = np.full(rows.max() + 1, len(rows))
    np.minimum.at(earliest, rows, np.arange(len(rows)))
    numbers = np.empty_like(earliest)
    numbers[earliest.argsort()] = np.arange(len(earliest))
    return numbers[rows]


def _place(sizes: list[int], counts: list[int], seq_len: int) -> list[tuple[int, int, int]]:
    """Moves of `(first row, number of rows, pieces for each)`, which use up the pieces in order.

    Equal pieces go to a run of equally full rows in one move, so the work grows with the number of
    distinct lengths and hardly with the number of documents.
    """
    moves = []
    runs: list[tuple[int, int, int]] = []  # (room, first row, number of rows), sorted
    num_rows = 0
    for size, count in zip(sizes, counts, strict=True):
        while count:
            fullest = bisect_left(runs, (size,))
            is_new = fullest == len(runs)
            room, first, available = (seq_len, num_rows, count) if is_new else runs.pop(fullest)
            each = min(room // size, count)
            width = min(available, count // each)
            moves.append((first, width, each))
            count -= width * each
            if is_new:
                num_rows += width
            elif width < available:
                runs.insert(fullest, (room, first + width, available - width))
            if room - each * size >= sizes[-1]:
                insort(runs, (room - each * size, first, width))
    return moves
