"""The worker of every job that writes. It publishes a task's files, and then their receipt."""

import functools
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import chain, repeat
from typing import Any, Protocol, TypeVar

import msgspec

from rayprep.corpus.counts import SparseCounts
from rayprep.corpus.folder import RULES_VERSION, OutputFolder, Receipt, is_intermediate
from rayprep.corpus.writer import ShardDrafts
from rayprep.documents import SkippedRecord
from rayprep.errors import require
from rayprep.records.plain import is_null, plain_values
from rayprep.records.processor import TokenizedChunk
from rayprep.sources.files import confirm_unchanged
from rayprep.tokenizer.audit import EngineUse
from rayprep.work.runner import InputTask, Report, Task, TaskInput, Worker

# MERGED work/breakdown
# `count(by=...)`: the documents and tokens for each value of a field.

# These bound the memory of each worker and of the driver.
MAX_VALUES = 100_000
MAX_VALUE_BYTES = 1000

_ENCODER = msgspec.json.Encoder(enc_hook=str, order="sorted")


@dataclass
class Breakdown:
    by: str
    _rows: dict[bytes, list[int]] = field(default_factory=dict)
    """For each value as JSON: the documents, those of them that have tokens, and the tokens."""

    def add_chunk(self, chunk: TokenizedChunk) -> None:
        values, lengths = plain_values(chunk.records, self.by), chunk.documents.lengths.tolist()
        for value, length in zip(values, lengths, strict=True):
            self._add(_key(value), 1, length > 0, length)

    def add(self, other: "Breakdown") -> None:
        for key, row in other._rows.items():
            self._add(key, *row)

    def summary(self) -> dict[str, Any]:
        names = "num_documents", "num_tokenized", "num_tokens"
        values = [
            {"value": msgspec.json.decode(key), **dict(zip(names, row, strict=True))}
            for key, row in sorted(self._rows.items(), key=lambda item: (-item[1][2], item[0]))
        ]
        return {"field": self.by, "values": values}

    def _add(self, key: bytes, num_documents: int, num_tokenized: int, num_tokens: int) -> None:
        if (row := self._rows.get(key)) is None:
            require(
                len(self._rows) < MAX_VALUES and len(key) <= MAX_VALUE_BYTES,
                f"`by` takes a field with at most {MAX_VALUES:,} values of up to {MAX_VALUE_BYTES:,} bytes, "
                f'and "{self.by}" has {"longer ones" if len(key) > MAX_VALUE_BYTES else "more"}; '
                "choose one such as a language or a source",
            )
            row = self._rows[key] = [0, 0, 0]
        row[0] += num_documents
        row[1] += num_tokenized
        row[2] += num_tokens


def _key(value: Any) -> bytes:
    """Spell a value as JSON. That tells true from 1, as a dict's keys would not, and suits lists too."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return _ENCODER.encode(None if is_null(value) else value)


# MERGED work/recognizing
# Whether an input is still the one that a receipt was written for, given that their revisions are equal.
#
# Equal revisions prove little: two files can have one size and time, and a dataset can come in another order.
# An *identity* is quick to get, and stays the same only while nobody touches the input. Where the identities
# differ, or there is none, the digests of the *contents* decide.

# Hashing this much takes about as long as making a token does.
BYTES_PER_TOKEN = 64
FREE_BYTES = 1 << 20


def is_untouched(task: Task, receipt: Receipt) -> bool:
    return not isinstance(task, InputTask) or bool(
        receipt.identity and receipt.identity == task.shard.identity
    )


def signed(receipt: Receipt, task: Task) -> Receipt:
    """Add what recognizes the task's input. Raise an error if that has changed since it was listed."""
    if not isinstance(task, InputTask):
        return receipt
    shard = task.shard
    # If little of a file was used, as in a trial, tokenizing it again costs less than hashing it.
    is_cheap = (shard.size or 0) <= FREE_BYTES + BYTES_PER_TOKEN * receipt.tally.num_tokens
    contents = shard.contents() if shard.revision and (is_cheap or not shard.identity) else None
    confirm_unchanged(shard)
    return msgspec.structs.replace(receipt, identity=shard.identity, contents=contents)


def recognized(receipt: Receipt, task: Any, contents: str | None) -> Receipt | None:
    """If the input is the same, give its receipt the new identity, so that the next run need not read it."""
    # A receipt of an earlier release has no identity, and is trusted by its revision this once.
    is_trusted = task.shard.identity and not receipt.identity
    is_same = is_trusted or (contents and contents == receipt.contents)
    return msgspec.structs.replace(receipt, identity=task.shard.identity) if is_same else None


class ContentsWorker(Worker[InputTask, tuple[str, str | None]]):
    """Gives the name of each task's output, with the digest of its input."""

    def needs(self, task: InputTask) -> list[str]:
        return [task.shard.local_path] if task.shard.local_path else []

    def work(self, task: InputTask, report: Report) -> Callable[[], tuple[str, str | None]]:
        contents = task.shard.contents()
        report(task.size or 0, 0)
        return lambda: (task.output_name, contents)


# MERGED work/publishing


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


AnyTask = TypeVar("AnyTask", bound=OutputTask)


class TaskWriter(TaskInput[AnyTask]):
    @abstractmethod
    def write(self, task: AnyTask, drafts: ShardDrafts, report: Report) -> Outcome:
        """Write the task's files. The caller publishes them, and fills in the rest of the receipt."""


@dataclass(frozen=True)
class PublishingWorker(Worker[OutputTask, Outcome]):
    writer: TaskWriter[Any]
    folder: OutputFolder
    settings_digest: str
    with_pages: bool

    def needs(self, task: OutputTask) -> list[str]:
        # A node that cannot see the run's marker has some other folder under the same path.
        return [*self.writer.needs(task), self.folder.marker.file.uri]

    def is_remote(self, task: OutputTask) -> bool:
        return not self.folder.root.is_local or self.writer.is_remote(task)

    def fetch(self, task: OutputTask) -> Any:
        return self.writer.fetch(task)

    def work(self, task: OutputTask, report: Report) -> Callable[[], Outcome]:
        with ExitStack() as stack:
            with_pages = self.with_pages and not is_intermediate(task.output_name)
            drafts = stack.enter_context(ShardDrafts(self.folder, task.output_name, with_pages=with_pages))
            outcome = self.writer.write(task, drafts, report)
            stack.pop_all()  # The last step closes the drafts.
        return functools.partial(self._publish, task, drafts, outcome)

    def merged(self, results: list[Outcome]) -> list[Outcome]:
        return merge_counts(results)

    def _publish(self, task: OutputTask, drafts: ShardDrafts, outcome: Outcome) -> Outcome:
        with drafts:
            receipt = msgspec.structs.replace(
                outcome.receipt,
                name=task.output_name,
                revision=task.revision,
                settings_digest=self.settings_digest,
                rules_version=RULES_VERSION,
                files=drafts.publish(),
            )
        self.folder.write_receipt(receipt := signed(receipt, task))
        return replace(outcome, receipt=receipt)
