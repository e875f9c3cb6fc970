"""What the benchmarks of rayprep's commands share: running them in rounds, and printing their costs."""

import argparse
import math
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.download import GPT2
from benchmarks.inputs import Inputs
from benchmarks.measure import Cost, measure, median, python

NO_RAY = "--workers", 0


@dataclass(frozen=True)
class Job:
    command: list[str]
    output: Path


def job(verb: str, source: Path, *options: object, suffix: str = "") -> Job:
    """Return a rayprep command that writes beside its source."""
    output = source.with_name(f"{source.name}-{verb}{suffix}")
    return Job(python("-m", "rayprep", verb, source, "-o", output, *options), output)


def tokenize(source: Path, *options: object) -> Job:
    return job("tokenize", source, "--tokenizer", GPT2, *options)


def output_of(preparation: Job) -> Path:
    measure(preparation.command, preparation.output)
    return preparation.output


def tokenized(source: Path, *options: object) -> Path:
    return output_of(tokenize(source, *NO_RAY, *options))


def costs_of(jobs: Sequence[Job], rounds: int, cache: Path | None = None) -> list[Cost]:
    """Run the jobs in turn in each round, so that a slow minute does not fall on only one of them."""
    measured = [[measure(each.command, each.output, cache) for each in jobs] for _ in range(rounds)]
    return [median(costs) for costs in zip(*measured, strict=True)]


def ratio(value: float, base: float) -> float:
    """Return NaN if the base is too small to have been measured."""
    return value / base if base > 0 else math.nan


def print_costs(
    jobs: Mapping[str, Job], costs: Sequence[Cost], heading: str, count: Callable[[Path], int]
) -> None:
    """Print each job's cost, its ratio to the cost of the first job, and a count of what it wrote."""
    print(f"{'':<30}{'wall time':>18}{'CPU time':>18}{'peak memory':>19}{heading:>13}")
    first = costs[0]
    for (name, each), cost in zip(jobs.items(), costs, strict=True):
        wall = f"{cost.seconds:8.1f} s{cost.seconds / first.seconds:7.2f}x"
        cpu = f"{cost.cpu_seconds:8.1f} s{cost.cpu_seconds / first.cpu_seconds:7.2f}x"
        memory = f"{cost.memory / 1e6:8.0f} MB{ratio(cost.memory, first.memory):7.2f}x"
        print(f"{name:<30}{wall}{cpu}{memory}{count(each.output):13,}", flush=True)


def run_sections(description: str | None, sections: Mapping[str, Callable[[Inputs, int], None]]) -> None:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", metavar="CORPUS", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--only", choices=sections, action="append", help="Run this section. It can be repeated."
    )
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    with tempfile.TemporaryDirectory() as scratch:
        inputs = Inputs(arguments.corpus, Path(scratch))
        for name in dict.fromkeys(arguments.only or sections):
            print(f"\n{name}", flush=True)
            sections[name](inputs, arguments.rounds)
