"""These rules find the rows of an embedding matrix that look untrained.

A row that gets no gradient decays to zero, stays at the mean that resizing gave it, or drifts in step
with the other rows that get none. In real models, trained rows lie well above each threshold.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from rayprep.analysis.weights import Matrix

NEAR_ZERO = 0.1  # This is a share of the median length of a row.
NEAR_MEAN = 0.1  # This is a share of the spread, which is the rows' median distance from their mean.
NEAR_COPY = 0.01  # This is a share of the spread too.

# Distances are measured between sketches, which are random projections of the rows. All sketches fit in
# memory, and their distances are accurate to about 12%.
SKETCH_WIDTH = 32
COMPARED_ROWS = 256
MAX_NEIGHBOURS = 8192  # Without this limit, a huge group of copies would take quadratic time.


def untrained_rows(matrix: Matrix) -> dict[int, str]:
    """Map the id of each row that looks untrained to the reason, such as "is near zero"."""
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
    """Compute each row's length and sketch, in one pass over the file."""
    projection = np.random.default_rng(0).standard_normal((matrix.width, SKETCH_WIDTH), np.float32)
    lengths, sketches = [], []
    with np.errstate(all="ignore"):  # The caller reports rows of NaN, so NumPy need not warn about them.
        for rows in matrix.buffers():
            lengths.append(np.sqrt(np.einsum("ij,ij->i", rows, rows)))
            sketches.append(rows @ projection)
        return np.concatenate(lengths), np.concatenate(sketches, dtype=np.float64)


def _close_pairs(points: NDArray[np.float64], radius: float) -> Iterator[tuple[int, int]]:
    """Yield the index of each point that has another within `radius`, with the index of one such point.

    Points that are close are also close in their first coordinate. So the points are sorted by that
    coordinate, and only neighbours are compared.
    """
    order = points[:, 0].argsort(kind="stable")
    points = points[order]
    keys, squares = points[:, 0].copy(), np.einsum("ij,ij->i", points, points)
    # This is four standard deviations of the difference in one coordinate, for points `radius` apart.
    reach = 4 * radius / SKETCH_WIDTH**0.5
    for first in range(0, len(points), COMPARED_ROWS):
        rows = np.arange(first, min(first + COMPARED_ROWS, len(points)))
        low = max(int(keys.searchsorted(keys[first] - reach)), first - MAX_NEIGHBOURS)
        high = min(int(keys.searchsorted(keys[rows[-1]] + reach, side="right")), first + MAX_NEIGHBOURS)
        # The squared distance is a*a - 2*a*b + b*b. The a*a does not affect which b is nearest, so it
        # is added last.
        apart = points[rows] @ (-2 * points[low:high].T)
        apart += squares[low:high]
        apart[rows - first, rows - low] = np.inf
        nearest = apart.argmin(axis=1)
        # The small extra term allows for rounding when every row is the same and the radius is 0.
        is_close = apart[rows - first, nearest] + squares[rows] <= radius**2 + 1e-12 * squares[rows]
        yield from zip(order[rows[is_close]].tolist(), order[low + nearest[is_close]].tolist(), strict=True)
