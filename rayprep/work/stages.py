"""Phases that pass records on to each other through storage."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rayprep.corpus.buckets import read_bucket
from rayprep.corpus.folder import PARTS, Receipt
from rayprep.corpus.manifest import MANIFEST
from rayprep.corpus.stored import StoredCorpus
from rayprep.corpus.writer import ShardDrafts
from rayprep.curation.pairs import Records
from rayprep.documents import Tally
from rayprep.storage import Location
from rayprep.work.driver import Phase
from rayprep.work.publishing import Outcome, TaskWriter
from rayprep.work.runner import Report


@dataclass(frozen=True)
class NumberedTask:
    name: str
    size: int
    number: int
    output_name: str
    revision: str
    stage: str = ""
    """The name of the method that does the task, if its output is only for a later phase."""


TaskFunction = Callable[[NumberedTask, ShardDrafts, Report], Outcome | None]


class Stages:
    """A subclass has a method for each phase, which does one task. The object is pickled to each actor."""

    corpora: list[StoredCorpus]
    """The corpora that the tasks read."""
    revision: str
    """A digest of everything that decides the tasks' outputs."""

    def output_names(self, run: TaskFunction, tasks: range) -> list[str]:
        return [f"{PARTS}/{self.revision}-{run.__name__}-{number}" for number in tasks]

    def phase(
        self,
        action: str,
        run: TaskFunction,
        tasks: Sequence[tuple[str, int]],
        *,
        first: int = 0,
        is_light: bool = False,
    ) -> Phase:
        """Return a phase that calls a method for each task, given by its name and size.

        The tasks are numbered from `first`, so that several phases can call one method.
        """
        numbers = range(first, first + len(tasks))
        numbered = [
            NumberedTask(name, size, number, output, self.revision, run.__name__)
            for (name, size), number, output in zip(
                tasks, numbers, self.output_names(run, numbers), strict=True
            )
        ]
        return Phase(action, CallingWriter(self.corpora, run), numbered, is_light or len(tasks) == 1)

    def read(self, root: Location, run: TaskFunction, tasks: range, bucket: int, dtype: Any) -> Records:
        """Read one bucket of what these tasks of an earlier phase wrote."""
        return read_bucket(root, self.output_names(run, tasks), bucket, dtype)


@dataclass(frozen=True)
class CallingWriter(TaskWriter[NumberedTask]):
    """Gives each task to a function, which needs these corpora."""

    corpora: list[StoredCorpus]
    run: TaskFunction

    def needs(self, task: NumberedTask) -> list[str]:
        return [(corpus.root / MANIFEST).uri for corpus in self.corpora]

    def write(self, task: NumberedTask, drafts: ShardDrafts, report: Report) -> Outcome:
        return self.run(task, drafts, report) or Outcome(Receipt(name=task.output_name, tally=Tally()))
