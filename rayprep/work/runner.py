"""Workers do tasks, and runners decide where. See `threads` and `runtime.pool` for the other runners."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from rayprep.corpus.folder import PARTS
from rayprep.sources.files import FileShard
from rayprep.sources.shard import InputShard
from rayprep.storage import concurrently, digest
from rayprep.work.progress import Progress

# MERGED work/runner

OVERLAPPED_TASKS = 8
"""How many tasks may wait for the network before their turn on the CPU, and how many after it."""

Report = Callable[[int, int], None]
"""A worker calls this with the input bytes and the tokens that it has done since its last call."""


class Task(Protocol):
    @property
    def name(self) -> str:
        """The name of the shard that this task belongs to."""

    @property
    def size(self) -> int | None:
        """The number of bytes that it reads, if that is known."""


AnyTask = TypeVar("AnyTask", bound=Task)
Result = TypeVar("Result")


class TaskInput(ABC, Generic[AnyTask]):
    """What a runner may ask about a task's input."""

    def needs(self, task: AnyTask) -> list[str]:
        """Return the paths or URIs that must exist where the task runs."""
        return []

    def is_remote(self, task: AnyTask) -> bool:
        """Return whether the task waits for the network."""
        return False

    def fetch(self, task: AnyTask) -> AnyTask:
        """Return the task, with as much of its input as is worth holding in memory."""
        return task


class Worker(TaskInput[AnyTask], Generic[AnyTask, Result]):
    """A worker is pickled once to each actor. A task may run again after a crash, so that must be safe.

    A task has three steps: `fetch`, `work`, and the function that `work` returns. The first and the last
    mostly wait for storage, so a runner may do them on other threads while it works on another task.
    """

    @abstractmethod
    def work(self, task: AnyTask, report: Report) -> Callable[[], Result]:
        """Do all that needs the CPU. Return a function that does the rest, and gives the result."""

    def merged(self, results: list[Result]) -> list[Result]:
        """Return a block's results in a form that costs the driver less to receive."""
        return results


class Runner(Protocol):
    name: str
    """What the summary calls it."""

    @property
    def cpus(self) -> int:
        """The number of tasks that may run at once, also after the cluster has grown."""

    def run(
        self, worker: Worker[Any, Result], tasks: Sequence[Task], progress: Progress
    ) -> Generator[Result]:
        """Start the tasks in order, and yield each result once, as the tasks finish."""


class SerialRunner:
    name = "serial"
    cpus = 1

    def run(
        self, worker: Worker[Any, Result], tasks: Sequence[Task], progress: Progress
    ) -> Generator[Result]:
        return run_in_order(worker, tasks, progress.advance)


def run_in_order(
    worker: Worker[Any, Result],
    tasks: Sequence[Task],
    report: Report,
    before_work: Callable[[int], None] = lambda position: None,
) -> Generator[Result]:
    """Work on one task after another in this thread, and let their waits for the network overlap."""

    def work(fetched: Iterator[Task]) -> Iterator[Callable[[], Result]]:
        for position, task in enumerate(fetched):
            before_work(position)
            yield worker.work(task, report)

    if not any(map(worker.is_remote, tasks)):
        yield from (finish() for finish in work(iter(tasks)))
        return
    with closing(concurrently(worker.fetch, tasks, OVERLAPPED_TASKS)) as fetched:
        yield from concurrently(lambda finish: finish(), work(fetched), OVERLAPPED_TASKS)


# MERGED work/planning
# Cutting work so that every CPU stays busy: huge shards into parts, and tiny tasks into blocks.

MIN_PART_BYTES = 8 << 20
MAX_PART_BYTES = 1 << 30
BLOCK_BYTES = 16 << 20  # Ray Data spends about 30 ms on each block.
MAX_BLOCKS = 2000
TASK_OVERHEAD_BYTES = 128 << 10  # Opening and publishing a shard takes as long as encoding this much.
UNKNOWN_BYTES = 1 << 30

SomeTask = TypeVar("SomeTask", bound=Task)


@dataclass(frozen=True)
class InputTask:
    """A task whose output stands for an input shard."""

    shard: InputShard

    @property
    def name(self) -> str:
        return self.shard.name

    @property
    def output_name(self) -> str:
        return self.name

    @property
    def size(self) -> int | None:
        return self.shard.size

    @property
    def revision(self) -> str | None:
        return self.shard.revision


@dataclass(frozen=True)
class ShardTask(InputTask):
    part: int | None = None
    """The part's number, if the shard was split."""
    is_trial: bool = False
    """A trial reads only the shard's first records, whose size is not known."""

    @property
    def size(self) -> int | None:
        return None if self.is_trial else self.shard.size

    @property
    def output_name(self) -> str:
        if self.part is None:
            return self.name
        return f"{PARTS}/{digest([self.name, self.shard.revision, self.part])}"


def split(shard: InputShard, part_bytes: int) -> list[ShardTask]:
    parts = shard.split(part_bytes)
    if len(parts) == 1:
        return [ShardTask(shard)]
    return [ShardTask(part, number) for number, part in enumerate(parts)]


def balanced_tasks(shards: Sequence[InputShard], cpus: int, corpus_bytes: int) -> list[ShardTask]:
    """Return a task for each shard or part, in order.

    Joining parts copies their tokens again, so a shard is split only if it would hold up the job.
    """
    share = sum(shard.size or 0 for shard in shards) // cpus
    # The size is a power of two that depends on the whole corpus, so a resumed run cuts the same parts.
    part_bytes = 1 << (corpus_bytes // cpus // 16).bit_length()
    part_bytes = max(min(part_bytes, MAX_PART_BYTES), MIN_PART_BYTES)
    largest = max(share // 2, 2 * part_bytes)
    too_large = [shard for shard in shards if cpus > 1 and (shard.size or 0) > largest]
    # Finding the cuts takes requests to the store.
    splits = concurrently(lambda shard: split(shard, part_bytes), too_large)
    parts = {shard.name: tasks for shard, tasks in zip(too_large, splits, strict=True)}
    return [task for shard in shards for task in parts.get(shard.name) or [ShardTask(shard)]]


def largest_first(tasks: Iterable[SomeTask]) -> list[SomeTask]:
    return sorted(tasks, key=_weight, reverse=True)


def blocks_of(tasks: Sequence[SomeTask], cpus: int) -> list[list[SomeTask]]:
    """Group consecutive tasks into blocks. A block is Ray Data's unit of balancing and retrying."""
    total = sum(map(_weight, tasks))
    target = max(min(BLOCK_BYTES, total // (4 * cpus)), total // max(MAX_BLOCKS, 4 * cpus))
    blocks: list[list[SomeTask]] = []
    filled = target
    for task in tasks:
        if filled >= target:
            blocks.append([])
            filled = 0
        blocks[-1].append(task)
        filled += _weight(task)
    return blocks


def total_size(tasks: Sequence[Task]) -> int | None:
    sizes = [task.size for task in tasks if task.size is not None]
    return sum(sizes) if len(sizes) == len(tasks) else None


def _weight(task: Task) -> int:
    return TASK_OVERHEAD_BYTES + (UNKNOWN_BYTES if task.size is None else task.size)


# MERGED work/threads
# Running a small job on threads of the calling process, and the rule for what is small.

# Starting Ray takes about ten seconds. Threads get through this much input in about that time.
FAST_JOB_BYTES = 2_000_000_000
SLOW_JOB_BYTES = 25_000_000
SMALL_EXPORT_BYTES = 500_000_000
COMPRESSION_RATIO = 4
USUAL_RECORD_BYTES = 4000
MAX_THREADS = 8  # Beyond this, they only wait for Python's global lock.


def fits_threads(shards: Sequence[InputShard], *, is_fast: bool, limit: int | None = None) -> bool:
    """Return whether these are files that threads finish in less time than Ray would add."""
    total = 0
    for shard in shards:
        if not isinstance(shard, FileShard):
            return False
        is_compressed = shard.file.compression or shard.format == "parquet"
        size = shard.size * (COMPRESSION_RATIO if is_compressed else 1)
        total += TASK_OVERHEAD_BYTES + (min(size, limit * USUAL_RECORD_BYTES) if limit else size)
    return total <= (FAST_JOB_BYTES if is_fast else SLOW_JOB_BYTES)


class ThreadRunner:
    """All threads share one worker. The fast engine, NumPy and file access let them run side by side."""

    name = "threads"

    @property
    def cpus(self) -> int:
        available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return min(available or 1, MAX_THREADS)

    def run(
        self, worker: Worker[Any, Result], tasks: Sequence[Task], progress: Progress
    ) -> Generator[Result]:
        stopped, lock = threading.Event(), threading.Lock()

        def report(num_bytes: int, num_tokens: int) -> None:
            if stopped.is_set():  # After a failure or Ctrl-C, each task ends at its next chunk.
                raise CancelledError
            with lock:
                progress.advance(num_bytes, num_tokens)

        def run_task(task: Task) -> Result:
            fetched = worker.fetch(task)
            with turns:
                report(0, 0)
                finish = worker.work(fetched, report)
            return finish()

        # The extra turn fills the gaps while another waits for the disk or for Python's lock.
        working = self.cpus + (self.cpus > 1)
        turns = threading.Semaphore(working)
        waiting = 2 * OVERLAPPED_TASKS if any(map(worker.is_remote, tasks)) else 0
        threads = ThreadPoolExecutor(working + waiting, "rayprep-worker")
        try:
            # No list holds the futures, so each result is freed once it has been yielded.
            for future in as_completed(threads.submit(run_task, task) for task in tasks):
                yield future.result()
        finally:
            stopped.set()
            threads.shutdown(cancel_futures=True)
