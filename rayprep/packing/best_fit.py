"""Best-fit decreasing chooses a row for each piece. Saved loader states depend on every tie-break here."""

from bisect import bisect_left, insort

import numpy as np
from numpy.typing import NDArray

from rayprep.documents import offsets_of


def ranges(firsts: NDArray[np.int64], counts: NDArray[np.int64]) -> NDArray[np.int64]:
    """Join several ranges into one array: `ranges([10, 20], [3, 2])` is `[10, 11, 12, 20, 21]`."""
    offsets = offsets_of(counts)
    values = (firsts - offsets[:-1]).repeat(counts)
    values += np.arange(len(values))
    return values


def best_fit(lengths: NDArray[np.int64], seq_len: int) -> NDArray[np.int64]:
    """Return each piece's row. For example, the lengths `[2, 3, 1, 2]` in rows of 4 give `[0, 1, 1, 0]`.

    Every length must be from 1 to `seq_len`. The longest piece is placed first, in the fullest row that has
    room for it. Ties go to the earliest piece and to the oldest row. The rows are then numbered by their
    earliest piece, so that they follow the documents' order instead of running from long documents to short.
    """
    if not len(lengths):
        return lengths
    # The type is as narrow as possible, because NumPy sorts 16-bit integers in linear time.
    slack = (seq_len - lengths).astype(np.min_scalar_type(seq_len))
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
    """Place `counts[i]` pieces of `sizes[i]` tokens, longest first, and return the moves that do so.

    A move is `(first row, number of rows, pieces for each row)`. It puts pieces of one length into a run of
    equally full rows. The work therefore grows with the number of distinct lengths, and hardly at all with
    the number of documents.
    """
    moves = []
    runs: list[tuple[int, int, int]] = []  # This is a sorted list of (room, first row, number of rows).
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
