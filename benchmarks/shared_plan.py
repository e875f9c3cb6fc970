"""Compare the rank that builds a best-fit plan with one that finds it. This needs Linux's /proc.

    python -m benchmarks.shared_plan tokens

A corpus of millions of short documents shows the difference best.
"""

import os
import re
import shutil
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import rayprep
from benchmarks.script import run_script

SEQ_LEN = 4096


def megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def rank(tokens: Path) -> tuple[float, float, float]:
    """Return the seconds to make the dataset, the private memory that it keeps, and its peak with maps."""
    corpus, make = rayprep.load(tokens), rayprep.PackedDataset
    private, resident, started = megabytes("RssAnon"), megabytes("VmRSS"), time.perf_counter()
    rows = make(corpus, seq_len=SEQ_LEN, strategy="best-fit")
    rows[0]
    return time.perf_counter() - started, megabytes("RssAnon") - private, megabytes("VmHWM") - resident


def main(tokens: Path, scratch: Path, rounds: int) -> None:
    os.environ["XDG_CACHE_HOME"] = str(scratch)
    runs: dict[str, list[tuple[float, float, float]]] = {"first": [], "second": []}
    for _ in range(rounds):
        shutil.rmtree(scratch / "rayprep", ignore_errors=True)
        for results in runs.values():
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                results.append(process.submit(rank, tokens).result())
    size = sum(file.stat().st_size for file in scratch.rglob("*.cached"))
    print(f"{len(rayprep.load(tokens)):,} documents in rows of {SEQ_LEN}: a plan of {size / 1e6:,.0f} MB")
    for name, results in runs.items():
        seconds, private, peak = map(statistics.median, zip(*results, strict=True))
        print(f"  The {name} rank: {seconds:.2f} s, {private:,.0f} MB private, {peak:,.0f} MB at its peak")


if __name__ == "__main__":
    run_script(main, __doc__, "tokens")
