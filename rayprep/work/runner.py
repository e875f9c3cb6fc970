"""What runs tasks: here the calling process, and in `runtime` a pool of Ray actors."""

from collections.abc import Callable, Generator, Sequence
from typing import Any, Protocol, TypeVar

from rayprep.work.progress import Progress

Report = Callable[[int, int], None]
"""Tells of more input bytes and tokens done."""


class Task(Protocol):
    @property
    def name(self) -> str:
        """Its shard's."""

    @property
    def size(self) -> int | None:
        """The bytes that it reads, if known."""


AnyTask = TypeVar("AnyTask", bound=Task, contravariant=True)
Result = TypeVar("Result", covariant=True)


class Worker(Protocol[AnyTask, Result]):
    """Pickled once to each actor. A task may run again after a crash, so its effects must be repeatable."""

    def __call__(self, task: AnyTask, report: Report) -> Result: ...

    def needs(self, task: AnyTask) -> list[str]:
        """The paths or URIs that must exist where the task runs."""


class Runner(Protocol):
    @property
    def cpus(self) -> int:
        """How many tasks may come to run at once."""

    def run(
        self, worker: Worker[Any, Result], tasks: Sequence[Task], progress: Progress
    ) -> Generator[Result]:
        """Start the tasks in order, and give each one's result once, as they finish."""


class SerialRunner:
    cpus = 1

    def run(
        self, worker: Worker[Any, Result], tasks: Sequence[Task], progress: Progress
    ) -> Generator[Result]:
        for task in tasks:
            yield worker(task, progress.advance)
