"""Print the benchmark's tables, and its ratios beside their targets."""

import math
from dataclasses import astuple, dataclass
from pathlib import Path

from benchmarks.measure import Cost


@dataclass(frozen=True)
class Ratio:
    figure: str
    value: float
    at_least: float | None = None
    at_most: float | None = None

    def __str__(self) -> str:
        if self.at_least is not None:
            target, is_met = f"at least {self.at_least:.2f}", self.value >= self.at_least
        elif self.at_most is not None:
            target, is_met = f"at most {self.at_most:.2f}", self.value <= self.at_most
        else:
            return f"  {self.figure:<76}{self.value:6.2f}"
        return f"  {self.figure:<76}{self.value:6.2f}  {target:<15}{'met' if is_met else 'MISSED'}"


def label(tokenizer: str) -> str:
    return Path(tokenizer).name


def show_header(title: str, *columns: str) -> None:
    print(f"\n{title:<48}" + "".join(f"{column:>14}" for column in columns))


def show_row(name: str, *values: float) -> None:
    print(f"  {name:<46}" + "".join(f"{value:14.2f}" for value in values))


def show_costs(title: str, rows: dict[str, Cost], megabytes: float) -> None:
    """Print a table of costs, each with its ratio to the cost in the first row."""
    print(f"\n{title:<48}{'MB/s':>7}{'wall':>18}{'CPU':>18}{'memory':>18}")
    first = astuple(next(iter(rows.values())))
    for name, cost in rows.items():
        amounts = f"{cost.seconds:.1f} s", f"{cost.cpu_seconds:.1f} s", f"{cost.memory / 1e9:.2f} GB"
        # A command that ends before the first sample has no figure for its memory.
        ratios = [mine / (theirs or math.nan) for mine, theirs in zip(astuple(cost)[:3], first, strict=False)]
        cells = "".join(f"{text:>10}{ratio:7.2f}x" for text, ratio in zip(amounts, ratios, strict=True))
        print(f"  {name:<46}{megabytes / cost.seconds:7.2f}{cells}")
