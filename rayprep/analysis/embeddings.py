"""Which rows of an embedding matrix look untrained.

A row that gets no gradient decays to zero, stays at the mean that resizing gave it, or drifts in step
with the other rows that get none. Each threshold sits well below the trained rows of real models.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from rayprep.analysis.weights import Matrix

NEAR_ZERO = 0.1  # of the median length of a row
NEAR_MEAN = 0.1  # of the median distance from the mean row
NEAR_COPY = 0.01  # of that same distance

# Distances are taken between random projections: right to about an eighth, and small enough to hold.
SKETCH_WIDTH = 32
COMPARED_ROWS = 256
MAX_NEIGHBOURS = 8192  # keeps a huge group of copies from taking quadratic time


def untrained_rows(matrix: Matrix) -> dict[int, str]:
    """What is wrong with each row that looks untrained, such as "is near zero"."""
    lengths, sketches = _summarize(matrix)
    finite = np.isfinite(lengths)
    faults = dict.fromkeys(np.flatnonzero(~finite).tolist(), "holds NaN or infinity")
    faults |= dict.fromkeys(np.flatnonzero(lengths == 0).tolist(), "is zero")
    ids = np.flatnonzero(finite & (lengths > 0))
    if not len(ids):
        return faults

    is_short = lengths[ids] < NEAR_ZERO * np.median(lengths[ids])
    faults |= dict.fromkeys(ids[is_short].tolist(), "is near zero")
    ids = ids[~is_short]

    points = sketches[ids]
    points -= points.mean(axis=0)
    distances = np.linalg.norm(points, axis=1)
    spread = float(np.median(distances))
    for row, other in _close_pairs(points, NEAR_COPY * spread):
        faults[int(ids[row])] = f"is a copy of that of id {ids[other]}"
    return faults | dict.fromkeys(
        ids[distances < NEAR_MEAN * spread].tolist(), "is near the mean of all rows"
    )


def _summarize(matrix: Matrix) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
    """Each row's length and random projection, in one pass over the file."""
    projection = np.random.default_rng(0).standard_normal((matrix.width, SKETCH_WIDTH), np.float32)
    lengths, sketches = [], []
    with np.errstate(all="ignore"):  # rows of NaN are a finding, not a fault here
        for rows in matrix.buffers():
            lengths.append(np.sqrt(np.einsum("ij,ij->i", rows, rows)))
            sketches.append(rows @ projection)
        return np.concatenate(lengths), np.concatenate(sketches, dtype=np.float64)


def _close_pairs(points: NDArray[np.float64], radius: float) -> Iterator[tuple[int, int]]:
    """Each point that has another within `radius`, with one such other.

    Close points are close in their first coordinate, so only neighbours in that order are compared.
    """
    order = points[:, 0].argsort(kind="stable")
    points = points[order]
    keys, squares = points[:, 0].copy(), np.einsum("ij,ij->i", points, points)
    reach = 4 * radius / SKETCH_WIDTH**0.5  # four standard deviations of one coordinate's share
    for first in range(0, len(points), COMPARED_ROWS):
        rows = np.arange(first, min(first + COMPARED_ROWS, len(points)))
        low = max(int(keys.searchsorted(keys[first] - reach)), first - MAX_NEIGHBOURS)
        high = min(int(keys.searchsorted(keys[rows[-1]] + reach, side="right")), first + MAX_NEIGHBOURS)
        apart = points[rows] @ (-2 * points[low:high].T)  # squared distances, but for the rows' own squares
        apart += squares[low:high]
        apart[rows - first, rows - low] = np.inf
        nearest = apart.argmin(axis=1)
        # The slack covers rounding, where every row is the same and the radius is 0.
        is_close = apart[rows - first, nearest] + squares[rows] <= radius**2 + 1e-12 * squares[rows]
        yield from zip(order[rows[is_close]].tolist(), order[low + nearest[is_close]].tolist(), strict=True)
