"""Choosing the documents of a blend: those that are excluded, and then a random subset of each source."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from numpy.typing import NDArray

from rayprep.commands.blend.sources import Sources
from rayprep.corpus.counts import SparseCounts
from rayprep.corpus.draws import Hashes, bucket_of, scrambled
from rayprep.corpus.folder import Receipt
from rayprep.corpus.frames import unframed
from rayprep.corpus.scanner import CorpusScanner
from rayprep.corpus.writer import ShardDrafts
from rayprep.documents import Documents, Ids, Tally, offsets_of
from rayprep.storage import Location
from rayprep.work.driver import Phase
from rayprep.work.exchange import Records, Stages, read_span, records_of, write_buckets
from rayprep.work.publishing import Outcome
from rayprep.work.runner import Report
from rayprep.work.tasks import Task

PARTITION_DOCUMENTS = 1 << 20

DIGEST = np.dtype([("digest", "V16"), ("span", "<i4"), ("position", "<i4")])

BUCKET_TICKETS = 1 << 18
INDEX_BYTES = 20

TICKET = np.dtype([("ticket", "<u8"), ("length", "<i4")])


class Exclusion(Stages):
    """Finds the sources' documents whose tokens are those of a document in an excluded corpus.

    Equal documents meet in one partition of the digests, so neither side has to fit in memory.
    """

    def __init__(self, sources: Sources, revision: str) -> None:
        self.corpora, self.revision = [*sources.corpora, *sources.excluded], revision
        self._framing = sources.framing
        others = [(len(sources.corpora) + n, span) for n, span in sources.spans_in(sources.excluded)]
        self._spans, self._num_source_spans = [*sources.spans, *others], len(sources.spans)
        num_documents = sum(corpus.manifest.total.num_tokenized for corpus in self.corpora)
        self._num_partitions = num_documents // PARTITION_DOCUMENTS + 1 if others else 0

    def phases(self) -> list[Phase]:
        if not self._num_partitions:
            return []
        size = PARTITION_DOCUMENTS * DIGEST.itemsize
        partitions = [(f"partition {number}", size) for number in range(self._num_partitions)]
        return [
            self.phase("hashing", self.hash, [span[:2] for _, span in self._spans]),
            self.phase("excluding", self.match, partitions),
        ]

    def hash(self, task: Task, drafts: ShardDrafts, report: Report) -> None:
        number, span = self._spans[task.number]
        records, has_tokens = np.empty(len(span.documents), DIGEST), np.empty(len(span.documents), bool)
        records["span"], records["position"] = task.number, np.arange(len(records))
        for first, (chunk, _) in read_span(CorpusScanner(self.corpora[number]), span, report):
            places = slice(start := first - span.documents.start, start + len(chunk))
            records["digest"][places] = _token_digests(unframed(chunk, self._framing))
            has_tokens[places] = chunk.lengths > 0
        records = records[has_tokens]
        hashes = records["digest"].copy().view("<u8")[::2]
        write_buckets(drafts, records, bucket_of(hashes, self._num_partitions), self._num_partitions)

    def match(self, task: Task, drafts: ShardDrafts, report: Report) -> None:
        records = self.read(drafts.folder.root, self.hash, range(len(self._spans)), task.number, DIGEST)
        own, others = np.split(records, [records["span"].searchsorted(self._num_source_spans)])
        found = own[pc.is_in(_digests(own), _digests(others)).to_numpy(zero_copy_only=False)]
        write_buckets(drafts, found["position"].copy(), found["span"], self._num_source_spans)
        report(task.size, 0)

    def excluded(self, root: Location, span: int) -> Ids:
        """Return the positions of the excluded documents in one of the sources' spans."""
        return self.read(root, self.match, range(self._num_partitions), span, np.dtype("<i4"))


def _token_digests(documents: Documents) -> NDArray[np.void]:
    """Return 16 bytes for each document's ids. That is long enough to need no second comparison."""
    contents = Documents(documents.ids, documents.lengths).contents()
    return np.frombuffer(b"".join(map(xxhash.xxh3_128_digest, contents)), "V16")


def _digests(records: Records) -> pa.Array:
    return pa.Array.from_buffers(
        pa.binary(16), len(records), [None, pa.py_buffer(records["digest"].tobytes())]
    )


@dataclass(frozen=True)
class Quota:
    """What to take from one source."""

    num_available: int
    """The tokens of one epoch."""
    num_epochs: int = 0
    """The number of whole epochs."""
    num_drawn: int = 0
    """The tokens of the draw that follows them."""
    last_ticket: int = 0
    """If there is a draw, it has the documents whose tickets are at most this."""

    @property
    def num_tokens(self) -> int:
        return self.num_epochs * self.num_available + self.num_drawn


class Drawing(Stages):
    """Draws a given number of tokens from each source, by the indexes alone.

    Each span lists its tickets by bucket. The buckets' tokens then show which one a draw ends in.
    """

    def __init__(self, sources: Sources, exclusion: Exclusion, seed: int) -> None:
        self.corpora, self.revision = sources.corpora, exclusion.revision
        self._sources, self.exclusion, self._seed = sources, exclusion, seed
        sizes = [corpus.manifest.total.num_tokenized // BUCKET_TICKETS + 1 for corpus in self.corpora]
        self._first_buckets = offsets_of(np.array(sizes)).tolist()
        self.num_buckets: int = self._first_buckets[-1]
        """The buckets are numbered through all the sources."""

    def phases(self) -> list[Phase]:
        tasks = [(span.name, len(span.documents) * INDEX_BYTES) for _, span in self._sources.spans]
        return [*self.exclusion.phases(), self.phase("drawing", self.count, tasks, is_light=True)]

    def tickets(self, source: int, documents: Ids) -> Hashes:
        return scrambled(documents, f"ticket {self._seed} {source}")

    def count(self, task: Task, drafts: ShardDrafts, report: Report) -> Outcome:
        """The receipt tallies what is not excluded, and its counts are the tokens of each bucket."""
        source, span = self._sources.spans[task.number]
        scanner, (first, end) = self._sources.scanners[source], self._first_buckets[source : source + 2]
        lengths = np.concatenate(list(scanner.span_lengths(span.documents)))
        lengths[self.exclusion.excluded(drafts.folder.root, task.number)] = 0
        places = np.flatnonzero(lengths)
        tickets, lengths = self.tickets(source, span.documents.start + places), lengths[places]
        buckets = bucket_of(tickets, end - first)
        write_buckets(drafts, records_of(TICKET, tickets, lengths), buckets, end - first)
        report(task.size, 0)
        tally = Tally(num_documents=len(lengths), num_tokens=int(lengths.sum()))
        per_bucket = np.bincount(first + buckets, lengths).astype(np.int64)
        return Outcome(Receipt(name=task.output_name, tally=tally, counts=SparseCounts.of(per_bucket)))

    def quota(self, root: Location, source: int, per_bucket: NDArray[np.int64], num_tokens: int) -> Quota:
        """Return the smallest quota that has at least `num_tokens`."""
        starts = offsets_of(per_bucket[self._first_buckets[source] : self._first_buckets[source + 1]])
        num_available = int(starts[-1])
        num_epochs, rest = divmod(num_tokens, max(num_available, 1))
        if not rest:
            return Quota(num_available, num_epochs)
        bucket = int(starts.searchsorted(rest)) - 1
        spans = [number for number, (owner, _) in enumerate(self._sources.spans) if owner == source]
        records = self.read(root, self.count, range(spans[0], spans[-1] + 1), bucket, TICKET)
        records = records[np.argsort(records["ticket"])]
        ends = starts[bucket] + offsets_of(records["length"])[1:]
        last = ends.searchsorted(rest)
        return Quota(num_available, num_epochs, int(ends[last]), int(records["ticket"][last]))
