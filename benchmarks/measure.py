"""`measure` times a whole command, including every process that it starts."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path

import psutil

SAMPLE_SECONDS = 0.25
CPUS = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    memory: float
    """The peak memory of all processes together, in bytes. Shared and file-backed pages are left out."""
    actor_memory: float
    """The peak resident size of the largest Ray Data actor."""


def python(*arguments: object) -> list[str]:
    return [sys.executable, "-m", *map(str, arguments)]


def measure(command: Sequence[str], output: Path | None = None) -> Cost:
    """Remove `output`, and run the command once.

    Its processes are sampled while it runs, because the usage of those that Ray orphans is lost otherwise.
    """
    if output:
        shutil.rmtree(output, ignore_errors=True)
    os.sync()  # Otherwise this command would pay for the previous command's writes.
    cpu_seconds: dict[int, float] = {}
    memory = actor_memory = 0
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        driver = psutil.Popen(command, stdout=log, stderr=log, env=_environment(Path(home)))
        while not _ended(driver):
            total = 0
            for process in [driver, *driver.children(recursive=True)]:
                with suppress(psutil.Error), process.oneshot():
                    cpu_seconds[process.pid], pages = sum(process.cpu_times()[:2]), process.memory_info()
                    total += pages.rss - getattr(pages, "shared", 0)
                    if process.name().startswith("ray::MapWorker"):
                        actor_memory = max(actor_memory, pages.rss)
            memory = max(memory, total)
        seconds = time.perf_counter() - started
        if driver.returncode:
            log.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{log.read()[-3000:]}")
    return Cost(seconds, sum(cpu_seconds.values()), memory, actor_memory)


def median(costs: Sequence[Cost]) -> Cost:
    return Cost(*(statistics.median(getattr(cost, field.name) for cost in costs) for field in fields(Cost)))


def _ended(process: psutil.Popen) -> bool:
    with suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
        process.wait(SAMPLE_SECONDS)
    return process.returncode is not None


def _environment(home: Path) -> dict[str, str]:
    """Return variables that start a fresh Ray on 127.0.0.1.

    The bootstrap file in the home folder keeps Ray from looking for a cloud provider.
    """
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return os.environ | {
        "HF_HOME": os.environ.get("HF_HOME", os.path.expanduser("~/.cache/huggingface")),
        "HF_DATASETS_CACHE": str(home / "datasets"),
        "HOME": str(home),
        "RAY_ADDRESS": "local",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
