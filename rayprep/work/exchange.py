"""Jobs whose phases read stored corpora in spans, and pass NumPy records on to each other through storage.

A task writes one file with its records in the order of their buckets, and a table of where each bucket is. A
later task reads its own bucket from every such file. So the number of files is the number of tasks.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from rayprep.corpus.folder import PARTS, Receipt
from rayprep.corpus.manifest import MANIFEST
from rayprep.corpus.scanner import CorpusScanner, StoredChunk
from rayprep.corpus.stored import StoredCorpus
from rayprep.corpus.writer import ShardDrafts
from rayprep.documents import Ids, Tally, offsets_of
from rayprep.errors import require
from rayprep.storage import Location
from rayprep.work.driver import Phase
from rayprep.work.publishing import Outcome, TaskWriter
from rayprep.work.runner import Report
from rayprep.work.tasks import Task

RECORDS, TABLE = ".records", ".table"
ROW = np.dtype([("start", "<i8"), ("size", "<i8"), ("xxh3", "<u8")])

Records = NDArray[Any]

PAIR = np.dtype([("document", "<i8"), ("match", "<i8")])

TaskFunction = Callable[[Task, ShardDrafts, Report], Outcome | None]

SPAN_TOKENS = 1 << 25
MANY_SPANS = 2048  # A larger corpus gets longer spans, since a task of the next phase reads from every span.


class BucketWriter:
    """Appends to the buckets in their order."""

    def __init__(self, drafts: ShardDrafts, num_buckets: int) -> None:
        self._records, self._table = drafts[RECORDS], drafts[TABLE]
        self._rows = np.zeros(num_buckets, ROW)
        self._hash = xxhash.xxh3_64()
        self._rows["xxh3"] = self._hash.intdigest()

    def write(self, records: NDArray[Any], buckets: Ids) -> None:
        for bucket, run in runs_of(buckets):
            self.append(bucket, records[run].view(np.uint8).data)

    def append(self, bucket: int, data: memoryview) -> None:
        if not self._rows["size"][bucket]:
            self._hash.reset()
        self._records.write(data)
        self._hash.update(data)
        self._rows["size"][bucket] += len(data)
        self._rows["xxh3"][bucket] = self._hash.intdigest()

    def finish(self) -> None:
        self._rows["start"] = offsets_of(self._rows["size"])[:-1]
        self._table.write(self._rows.view(np.uint8))


def runs_of(buckets: Ids) -> Iterator[tuple[int, slice]]:
    """Yield each of these sorted buckets once, with its positions."""
    starts = np.flatnonzero(np.diff(buckets, prepend=-1)).tolist()
    for start, stop in pairwise([*starts, len(buckets)]):
        yield int(buckets[start]), slice(start, stop)


def write_buckets(drafts: ShardDrafts, records: NDArray[Any], buckets: Ids, num_buckets: int) -> None:
    """Write records that are in any order. Within a bucket, they keep it."""
    order = np.argsort(buckets.astype(np.min_scalar_type(num_buckets)), kind="stable")
    writer = BucketWriter(drafts, num_buckets)
    for start in range(0, len(order), 1 << 20):
        writer.write(records.take(part := order[start : start + (1 << 20)]), buckets.take(part))
    writer.finish()


def write_each(drafts: ShardDrafts, buckets: Sequence[NDArray[Any]]) -> None:
    """Write each array as one bucket."""
    writer = BucketWriter(drafts, len(buckets))
    for bucket, records in enumerate(buckets):
        writer.append(bucket, records.view(np.uint8).data)
    writer.finish()


def read_buckets(root: Location, names: Sequence[str], buckets: range) -> Iterator[Iterator[bytes]]:
    """For each bucket in turn, yield its bytes from each of these outputs."""

    def read_table(name: str) -> NDArray[Any]:
        size = len(buckets) * ROW.itemsize
        rows = (root / (name + TABLE)).read(buckets.start * ROW.itemsize, size)
        return np.frombuffer(rows.ljust(size, b"\0"), ROW)

    def read(place: tuple[str, Any]) -> bytes:
        name, (start, size, xxh3) = place[0], place[1].item()
        data = (root / (name + RECORDS)).read(start, size) if start >= 0 and 0 < size < 1 << 36 else b""
        require(
            xxhash.xxh3_64_intdigest(data) == xxh3,
            f"{root / name} is damaged; run the same command again with `repair=True`",
        )
        return data

    tables = list(root.each(read_table, names))
    for number in range(len(buckets)):
        yield root.each(read, [(name, table[number]) for name, table in zip(names, tables, strict=True)])


def records_of(dtype: np.dtype[Any], *columns: Any) -> Records:
    return np.asarray(np.rec.fromarrays(columns, dtype)).view(dtype)


def distinct(pairs: Records) -> Records:
    """Sort pairs by document and then by match, and keep each once."""
    pairs = pairs[np.lexsort((pairs["match"], pairs["document"]))]
    return pairs[starts_run(pairs["document"]) | starts_run(pairs["match"])]


def starts_run(values: NDArray[Any]) -> NDArray[np.bool_]:
    """Return whether each value differs from the one before it."""
    differs = np.ones(len(values), bool)
    differs[1:] = values[1:] != values[:-1]
    return differs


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
            Task(name, size, number, output, self.revision, run.__name__)
            for (name, size), number, output in zip(
                tasks, numbers, self.output_names(run, numbers), strict=True
            )
        ]
        return Phase(action, CallingWriter(self.corpora, run), numbered, is_light or len(tasks) == 1)

    def read(self, root: Location, run: TaskFunction, tasks: range, bucket: int, dtype: Any) -> Records:
        """Read one bucket of what these tasks of an earlier phase wrote."""
        [parts] = read_buckets(root, self.output_names(run, tasks), range(bucket, bucket + 1))
        return np.frombuffer(b"".join(parts), dtype)


@dataclass(frozen=True)
class CallingWriter(TaskWriter):
    """Gives each task to a function, which needs these corpora."""

    corpora: list[StoredCorpus]
    run: TaskFunction

    def needs(self, task: Task) -> list[str]:
        return [(corpus.root / MANIFEST).uri for corpus in self.corpora]

    def write(self, task: Task, drafts: ShardDrafts, report: Report) -> Outcome:
        return self.run(task, drafts, report) or Outcome(Receipt(name=task.output_name, tally=Tally()))


class Span(NamedTuple):
    """The documents that one task reads."""

    name: str
    """The name of its first shard."""
    size: int
    documents: range


def spans_of(corpus: StoredCorpus, most_documents: int, most_tokens: int | None = None) -> list[Span]:
    """Join small shards and cut large ones. The cuts depend on the corpus alone, so any run can resume."""
    most_tokens = most_tokens or max(SPAN_TOKENS, corpus.manifest.total.num_tokens // MANY_SPANS)
    spans: list[Span] = []
    filled = 1.0
    for shard, first in zip(corpus.shards, corpus.first_documents.tolist(), strict=False):
        share = max(shard.num_tokens / most_tokens, shard.num_documents / most_documents)
        if spans and filled + share <= 1:
            name, size, documents = spans.pop()
            spans.append(Span(name, size + shard.size, range(documents.start, first + shard.num_documents)))
            filled += share
        elif shard.num_documents:
            count, filled = min(int(share) + 1, shard.num_documents), share
            cuts = [first + shard.num_documents * number // count for number in range(count + 1)]
            spans += [Span(shard.name, shard.size // count, range(*ends)) for ends in pairwise(cuts)]
    return spans


def read_span(scanner: CorpusScanner, span: Span, report: Report) -> Iterator[tuple[int, StoredChunk]]:
    """Yield the span in chunks, each with the number of its first document."""
    first = span.documents.start
    for chunk in scanner.chunks(span.documents):
        yield first, chunk
        first += len(chunk.documents)
        report(span.size * len(chunk.documents) // len(span.documents), len(chunk.documents.ids))
