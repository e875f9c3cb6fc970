"""The worker of every job that writes. It publishes a task's files, and then their receipt.

A receipt also says how to recognize the task's input. Equal revisions prove little: two files can have one
size and time, and a dataset can come in another order. An *identity* is quick to get, and stays the same only
while nobody touches the input. Where the identities differ, or there is none, the digests of the *contents*
decide.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import chain, repeat

import msgspec

from rayprep.corpus.counts import SparseCounts
from rayprep.corpus.folder import RULES_VERSION, OutputFolder, Receipt, is_intermediate
from rayprep.corpus.writer import ShardDrafts
from rayprep.documents import SkippedRecord
from rayprep.sources.files import confirm_unchanged
from rayprep.tokenizer.audit import EngineUse
from rayprep.work.breakdown import Breakdown
from rayprep.work.runner import Report, TaskInput, Worker
from rayprep.work.tasks import Task

# Hashing this much takes about as long as making a token does.
BYTES_PER_TOKEN = 64
FREE_BYTES = 1 << 20


def is_untouched(task: Task, receipt: Receipt) -> bool:
    return task.shard is None or bool(receipt.identity and receipt.identity == task.shard.identity)


def _signed(receipt: Receipt, task: Task) -> Receipt:
    """Add what recognizes the task's input. Raise an error if that has changed since it was listed."""
    if (shard := task.shard) is None:
        return receipt
    # If little of a file was used, as in a trial, tokenizing it again costs less than hashing it.
    is_cheap = (shard.size or 0) <= FREE_BYTES + BYTES_PER_TOKEN * receipt.tally.num_tokens
    contents = shard.contents() if shard.revision and (is_cheap or not shard.identity) else None
    confirm_unchanged(shard)
    return msgspec.structs.replace(receipt, identity=shard.identity, contents=contents)


def recognized(receipt: Receipt, task: Task, contents: str | None) -> Receipt | None:
    """If the input is the same, give its receipt the new identity, so that the next run need not read it."""
    # A receipt of an earlier release has no identity, and is trusted by size and time this once.
    is_trusted = task.input.identity and not receipt.identity
    is_same = is_trusted or (contents and contents == receipt.contents)
    return msgspec.structs.replace(receipt, identity=task.input.identity) if is_same else None


class ContentsWorker(Worker[tuple[str, str | None]]):
    """Gives the name of each task's output, with the digest of its input."""

    def work(self, task: Task, report: Report) -> Callable[[], tuple[str, str | None]]:
        contents = task.input.contents()
        report(task.input.size or 0, 0)
        return lambda: (task.output_name, contents)


@dataclass(frozen=True)
class Outcome:
    receipt: Receipt
    skipped: Sequence[SkippedRecord] = ()
    """The first few bad records."""
    engine: EngineUse | None = None
    breakdown: Breakdown | None = None


def merge_counts(outcomes: list[Outcome]) -> list[Outcome]:
    """Move all the outcomes' counts of ids into the first. The stored receipts keep their own.

    The counts are nearly all of a large shard's outcome, and the driver needs only their sum. Receiving them
    for each shard would take most of its time.
    """
    total = SparseCounts.sum([outcome.receipt.counts for outcome in outcomes])
    return [
        replace(outcome, receipt=msgspec.structs.replace(outcome.receipt, counts=counts))
        for outcome, counts in zip(outcomes, chain([total], repeat(SparseCounts())), strict=False)
    ]


class TaskWriter(TaskInput, ABC):
    @abstractmethod
    def write(self, task: Task, drafts: ShardDrafts, report: Report) -> Outcome:
        """Write the task's files. The caller publishes them, and fills in the rest of the receipt."""


@dataclass(frozen=True)
class PublishingWorker(Worker[Outcome]):
    writer: TaskWriter
    folder: OutputFolder
    settings_digest: str
    with_pages: bool

    def needs(self, task: Task) -> list[str]:
        # A node that cannot see the run's marker has some other folder under the same path.
        return [*self.writer.needs(task), self.folder.marker.file.uri]

    def is_remote(self, task: Task) -> bool:
        return not self.folder.root.is_local or self.writer.is_remote(task)

    def fetch(self, task: Task) -> Task:
        return self.writer.fetch(task)

    def work(self, task: Task, report: Report) -> Callable[[], Outcome]:
        with ExitStack() as stack:
            with_pages = self.with_pages and not is_intermediate(task.output_name)
            drafts = stack.enter_context(ShardDrafts(self.folder, task.output_name, with_pages=with_pages))
            outcome = self.writer.write(task, drafts, report)
            stack.pop_all()  # The last step closes the drafts.
        return functools.partial(self._publish, task, drafts, outcome)

    def merged(self, results: list[Outcome]) -> list[Outcome]:
        return merge_counts(results)

    def _publish(self, task: Task, drafts: ShardDrafts, outcome: Outcome) -> Outcome:
        with drafts:
            receipt = msgspec.structs.replace(
                outcome.receipt,
                name=task.output_name,
                revision=task.revision,
                settings_digest=self.settings_digest,
                rules_version=RULES_VERSION,
                files=drafts.publish(),
            )
        self.folder.write_receipt(receipt := _signed(receipt, task))
        return replace(outcome, receipt=receipt)
