"""Choosing a random subset of each source that has a given number of tokens, from the indexes alone."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rayprep.corpus.buckets import write_buckets
from rayprep.corpus.counts import SparseCounts
from rayprep.corpus.folder import Receipt
from rayprep.corpus.writer import ShardDrafts
from rayprep.curation.hashes import Hashes, bucket_of, scrambled
from rayprep.curation.pairs import records_of
from rayprep.documents import Ids, Tally, offsets_of
from rayprep.storage import Location
from rayprep.work.blending.exclusion import Exclusion
from rayprep.work.blending.sources import Sources
from rayprep.work.driver import Phase
from rayprep.work.publishing import Outcome
from rayprep.work.runner import Report
from rayprep.work.stages import NumberedTask, Stages

BUCKET_TICKETS = 1 << 18
INDEX_BYTES = 20

TICKET = np.dtype([("ticket", "<u8"), ("length", "<i4")])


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
    """Each span lists its tickets by bucket. The buckets' tokens then show which one a draw ends in."""

    def __init__(self, sources: Sources, exclusion: Exclusion, seed: int) -> None:
        self.corpora, self.revision = sources.corpora, exclusion.revision
        self._sources, self._exclusion, self._seed = sources, exclusion, seed
        sizes = [corpus.manifest.total.num_tokenized // BUCKET_TICKETS + 1 for corpus in self.corpora]
        self._first_buckets = offsets_of(np.array(sizes)).tolist()
        self.num_buckets: int = self._first_buckets[-1]
        """The buckets are numbered through all the sources."""

    def phases(self) -> list[Phase]:
        tasks = [(span.name, len(span.documents) * INDEX_BYTES) for _, span in self._sources.spans]
        return [*self._exclusion.phases(), self.phase("drawing", self.count, tasks, is_light=True)]

    def tickets(self, source: int, documents: Ids) -> Hashes:
        return scrambled(documents, f"ticket {self._seed} {source}")

    def excluded(self, root: Location, span: int) -> Ids:
        return self._exclusion.excluded(root, span)

    def count(self, task: NumberedTask, drafts: ShardDrafts, report: Report) -> Outcome:
        """The receipt tallies what is not excluded, and its counts are the tokens of each bucket."""
        source, span = self._sources.spans[task.number]
        scanner, (first, end) = self._sources.scanners[source], self._first_buckets[source : source + 2]
        overlaps = scanner.overlaps(span.documents)
        lengths = np.concatenate([scanner.lengths(shard)[it.start : it.stop] for shard, it in overlaps])
        lengths[self.excluded(drafts.folder.root, task.number)] = 0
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
