"""The report's charts, as positions from 0 to 1 that the template draws.

A chart has a limited number of bars or points, however large the corpus is.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rayprep.commands.inspect.lengths import Lengths
from rayprep.corpus.manifest import ShardEntry
from rayprep.terminal import plural, quantity

MAX_BARS = 60
CURVE_POINTS = 200

Ticks = list[tuple[float, str]]


class Bar(NamedTuple):
    left: float
    right: float
    height: float
    solid: float
    """The height up to which the bar is drawn in full colour. The rest is pale."""
    label: str


@dataclass(frozen=True)
class Chart:
    x_title: str
    y_title: str
    x_ticks: Ticks
    y_ticks: Ticks
    bars: list[Bar] = field(default_factory=list)
    curve: list[tuple[float, float]] = field(default_factory=list)


def length_chart(lengths: Lengths) -> Chart:
    """Make a histogram of lengths on a logarithmic axis. A bar includes its right edge, but not its left."""
    low = math.ceil(math.log2(lengths.values[0])) - 1
    octaves = max(math.ceil(math.log2(lengths.values[-1])) - low, 4)
    num_bars = octaves * min(4, MAX_BARS // octaves)
    edges = np.floor(2 ** (low + np.arange(num_bars + 1) * octaves / num_bars)).astype(np.int64)
    heights = np.bincount(edges.searchsorted(lengths.values) - 1, lengths.counts, num_bars).astype(np.int64)
    top, y_ticks = _linear_axis(int(heights.max()))
    bars = []
    for number, (height, (below, last)) in enumerate(zip(heights.tolist(), pairwise(edges), strict=True)):
        label = f"{plural(height, 'document')} of {below + 1:,} to {last:,} tokens"
        if height:
            bars.append(Bar(number / num_bars, (number + 1) / num_bars, height / top, height / top, label))
    powers = range(max(low, 0), low + octaves + 1, -(-octaves // 7))
    x_ticks = [((power - low) / octaves, _power_of_two(power)) for power in powers]
    return Chart("Tokens in a document", "Documents", x_ticks, y_ticks, bars)


def rank_chart(per_id: NDArray[np.int64]) -> Chart:
    counts = np.sort(per_id[per_id > 0])[::-1]
    ranks = np.unique(np.geomspace(1, len(counts), CURVE_POINTS).round().astype(np.int64))
    (width, x_ticks), (height, y_ticks) = _log_axis(len(counts)), _log_axis(int(counts[0]))
    xs, ys = np.log10(ranks) / width, np.log10(counts[ranks - 1]) / height
    curve = list(zip(xs.tolist(), ys.tolist(), strict=True))
    return Chart("Rank of a token", "Occurrences", x_ticks, y_ticks, curve=curve)


def shard_chart(shards: Sequence[ShardEntry]) -> Chart:
    """Make a chart with a bar for each shard or, if there are too many, for each run of shards.

    A run's bar is solid up to the size of its smallest shard, and pale up to that of its largest.
    """
    sizes = np.array([shard.num_tokens for shard in shards], np.int64)
    top, y_ticks = _linear_axis(int(sizes.max()))
    count, num_bars = len(shards), min(len(shards), MAX_BARS)
    bars, x_ticks = [], []
    for number in range(num_bars):
        first, end = number * count // num_bars, (number + 1) * count // num_bars
        smallest, largest = int(sizes[first:end].min()), int(sizes[first:end].max())
        label = f"{_short(shards[first].name)}: {plural(largest, 'token')}"
        if end - first > 1:
            names = f"{_short(shards[first].name)} to {_short(shards[end - 1].name)}"
            label = f"{names}: {end - first:,} shards of {smallest:,} to {largest:,} tokens"
        bars.append(Bar(number / num_bars, (number + 1) / num_bars, largest / top, smallest / top, label))
        if number % -(-num_bars // 6) == 0:
            x_ticks.append(((number + 0.5) / num_bars, f"{first + 1:,}"))
    return Chart("Shards, in order of name", "Tokens", x_ticks, y_ticks, bars)


def _linear_axis(largest: int) -> tuple[int, Ticks]:
    """Return a round number for the top of the axis, and ticks that reach it in at most five steps."""
    step = next(step for power in range(19) for n in (1, 2, 5) if (step := n * 10**power) * 5 >= largest)
    top = max(-(-largest // step), 1) * step
    return top, [(value / top, quantity(value)) for value in range(0, top + 1, step)]


def _log_axis(largest: int) -> tuple[float, Ticks]:
    """Return the axis's length in powers of ten, and its ticks."""
    decades = max(math.log10(largest), 1) * 1.04
    powers = range(0, int(decades) + 1, math.ceil(decades / 7))
    return decades, [(power / decades, quantity(10**power)) for power in powers]


def _power_of_two(power: int) -> str:
    return f"{2 ** (power % 10)}{['', 'K', 'M', 'G'][power // 10]}"


def _short(name: str) -> str:
    return name if len(name) <= 60 else f"…{name[-59:]}"
