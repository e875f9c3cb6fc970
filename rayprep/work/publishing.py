"""The worker of every job that writes. It publishes a task's files, and then their receipt."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeVar

import msgspec

from rayprep.corpus.folder import RULES_VERSION, OutputFolder, Receipt
from rayprep.corpus.writer import ShardDrafts
from rayprep.documents import SkippedRecord
from rayprep.tokenizer.audit import EngineUse
from rayprep.work.runner import Report, Task


class OutputTask(Task, Protocol):
    @property
    def output_name(self) -> str:
        """The path of its files in the output folder, without their suffixes."""

    @property
    def revision(self) -> str | None:
        """This changes when the task's input does. A task without one is never reused."""


@dataclass(frozen=True)
class Outcome:
    receipt: Receipt
    skipped: Sequence[SkippedRecord] = ()
    """The first few bad records."""
    engine: EngineUse | None = None


AnyTask = TypeVar("AnyTask", bound=OutputTask, contravariant=True)


class TaskWriter(Protocol[AnyTask]):
    def needs(self, task: AnyTask) -> list[str]:
        """Return the paths or URIs that must exist where the task runs."""

    def write(self, task: AnyTask, drafts: ShardDrafts, report: Report) -> Outcome:
        """Write the task's files. The caller publishes them, and fills in the rest of the receipt."""


@dataclass(frozen=True)
class Destination:
    """The output folder, once this run holds it."""

    folder: OutputFolder
    settings_digest: str
    marker: str
    """A file made for this run. A node that cannot see it has some other folder under the same path."""


@dataclass(frozen=True)
class PublishingWorker:
    writer: TaskWriter[Any]
    destination: Destination

    def needs(self, task: OutputTask) -> list[str]:
        return [*self.writer.needs(task), self.destination.marker]

    def __call__(self, task: OutputTask, report: Report) -> Outcome:
        folder = self.destination.folder
        with ShardDrafts(folder, task.output_name) as drafts:
            outcome = self.writer.write(task, drafts, report)
            receipt = msgspec.structs.replace(
                outcome.receipt,
                name=task.output_name,
                revision=task.revision,
                settings_digest=self.destination.settings_digest,
                rules_version=RULES_VERSION,
                files=drafts.publish(),
            )
        if receipt.files:
            folder.write_receipt(receipt)
        return replace(outcome, receipt=receipt)
