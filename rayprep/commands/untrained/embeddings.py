"""These rules find the rows of an embedding matrix that look untrained.

A row that gets no gradient decays to zero, stays at the mean that resizing gave it, or drifts in step
with the other rows that get none. In real models, trained rows lie well above each threshold.
"""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from rayprep.commands.untrained.weights import Matrix

NEAR_ZERO = 0.1  # This is a share of the median length of a row.
NEAR_MEAN = 0.1  # This is a share of the spread, which is the rows' median distance from their mean.
NEAR_COPY = 0.01  # This is a share of the spread too.
NEAR_DEAD = 0.1  # And so is this, which is measured from the centre of a dead cluster.
# A seed is a row that is a copy of another, or whose id no text can produce.
# A dead cluster has at least this many seeds. A smaller group may be a trained row and its copies.
MIN_SEEDS = 8

# Distances are measured between sketches, which are random projections of the rows. All sketches fit in
# memory, and their distances are accurate to about 12%.
SKETCH_WIDTH = 32
COMPARED_ROWS = 256
MAX_NEIGHBOURS = 8192  # Without this limit, a huge group of copies would take quadratic time.
MAX_SEEDS = 2048  # This limit has the same purpose.


@dataclass(frozen=True)
class Findings:
    faults: dict[int, str]
    """The reason for each row that looks untrained, such as "is near zero"."""
    originals: set[int] = field(default_factory=set)
    """Those of the rows that may well be trained, since each is only the first of its copies."""


def untrained_rows(matrix: Matrix, unreachable: Sequence[int] = (), added: Container[int] = ()) -> Findings:
    """Apply every rule. `unreachable` holds ids that no text produces, and `added` those of added tokens."""
    lengths, sketches = _summarize(matrix)
    finite = np.isfinite(lengths)
    faults = dict.fromkeys(np.flatnonzero(~finite).tolist(), "holds NaN or infinity")
    faults |= dict.fromkeys(np.flatnonzero(lengths == 0).tolist(), "is zero")
    ids = np.flatnonzero(finite & (lengths > 0))
    if not len(ids):
        return Findings(faults)

    is_short = lengths[ids] < NEAR_ZERO * np.median(lengths[ids])
    faults |= dict.fromkeys(ids[is_short].tolist(), "is near zero")
    ids = ids[~is_short]

    points = sketches[ids]
    points -= points.mean(axis=0)
    distances = np.linalg.norm(points, axis=1)
    spread = float(np.median(distances))
    copies = {int(ids[row]): int(ids[other]) for row, other in _close_pairs(points, NEAR_COPY * spread)}
    # Any number of added tokens may have been started from one trained row, which is not dead for that.
    suspects = [id_ for id_, other in copies.items() if id_ not in added or other in added]
    seeds = points[np.isin(ids, [*suspects, *unreachable])]
    dead = ids[_in_dead_clusters(points, seeds, NEAR_DEAD * spread)].tolist()
    central = ids[distances < NEAR_MEAN * spread].tolist()

    faults |= dict.fromkeys(dead, "lies among rows that were never trained")
    faults |= {id_: f"is a copy of that of id {other}" for id_, other in copies.items()}
    faults |= dict.fromkeys(central, "is near the mean of all rows")
    return Findings(faults, {id_ for id_, other in copies.items() if id_ < other} - {*dead, *central})


def _in_dead_clusters(
    points: NDArray[np.float64], seeds: NDArray[np.float64], radius: float
) -> NDArray[np.bool_]:
    """Mark the points within `radius` of the centre of any tight group of seeds."""
    is_dead = np.zeros(len(points), bool)
    seeds = seeds[:: len(seeds) // MAX_SEEDS + 1]
    while len(seeds) >= MIN_SEEDS:
        # Two members of one cluster can be a diameter apart. The median ignores a stray seed among them.
        centre = np.median(seeds[np.linalg.norm(seeds - seeds[0], axis=1) <= 2 * radius], axis=0)
        is_member = np.linalg.norm(seeds - centre, axis=1) <= radius
        if is_member.sum() >= MIN_SEEDS:
            is_dead |= np.linalg.norm(points - centre, axis=1) <= radius
        seeds = seeds[1:][~is_member[1:]]
    return is_dead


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
    """Yield the index of each point that has another within `radius`, with the lowest such index.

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
        # The squared distance is a*a - 2*a*b + b*b. The a*a moves to the other side of the comparison.
        apart = points[rows] @ (-2 * points[low:high].T)
        apart += squares[low:high]
        apart[rows - first, rows - low] = np.inf
        # The small extra term allows for rounding when every row is the same and the radius is 0.
        is_close = apart <= (radius**2 + (1e-12 - 1) * squares[rows])[:, None]
        for row in np.flatnonzero(is_close.any(axis=1)):
            yield int(order[first + row]), int(order[low:high][is_close[row]].min())
