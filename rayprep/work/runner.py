"""Runners decide where tasks run. This one uses the calling thread; see also `threads` and `runtime.pool`."""

from collections.abc import Callable, Generator, Sequence
from typing import Any, Protocol, TypeVar

from rayprep.work.progress import Progress

Report = Callable[[int, int], None]
"""A worker calls this with the input bytes and the tokens that it has done since its last call."""


class Task(Protocol):
    @property
    def name(self) -> str:
        """The name of the shard that this task belongs to."""

    @property
    def size(self) -> int | None:
        """The number of bytes that it reads, if that is known."""


AnyTask = TypeVar("AnyTask", bound=Task, contravariant=True)
Result = TypeVar("Result", covariant=True)


class Worker(Protocol[AnyTask, Result]):
    """A worker is pickled once to each actor. A task may run again after a crash, so that must be safe."""

    def __call__(self, task: AnyTask, report: Report) -> Result: ...

    def needs(self, task: AnyTask) -> list[str]:
        """Return the paths or URIs that must exist where the task runs."""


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
        for task in tasks:
            yield worker(task, progress.advance)
