"""The search of `dedup`.

It signs each span, pairs the documents in each partition of the keys, verifies each span's pairs, and settles
who stays. Keys and pairs go through storage, so no task holds more than a span or a partition of them.
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from rayprep.corpus.buckets import write_buckets
from rayprep.corpus.manifest import DUPLICATES, ShardEntry, Step
from rayprep.corpus.removals import Duplicate
from rayprep.corpus.scanner import CorpusScanner
from rayprep.corpus.stored import StoredCorpus
from rayprep.corpus.writer import ShardDrafts
from rayprep.curation.comparisons import Comparison, ExactComparison, NearComparison
from rayprep.curation.duplicates import DUPLICATE, ENTRY, Removed, candidates, entries_of
from rayprep.curation.hashes import bucket_of
from rayprep.curation.pairs import PAIR, Records, distinct, records_of
from rayprep.documents import Documents, Ids, offsets_of
from rayprep.errors import require
from rayprep.storage import Location
from rayprep.work.driver import Phase
from rayprep.work.runner import Report
from rayprep.work.searching import Search, Verdict, tokenizer_of
from rayprep.work.spans import read_span, spans_of
from rayprep.work.stages import NumberedTask

TASK_KEYS = 1 << 22
"""A span or a partition has about this many keys at most. It bounds a worker's memory."""
BATCH_TOKENS, BATCH_DOCUMENTS = 1 << 18, 1 << 11


class DuplicateSearch(Search):
    """Documents are numbered through the other corpora first, so theirs are the earliest, and stay."""

    command, suffix, found = "dedup", DUPLICATES, DUPLICATE

    def __init__(self, corpus: StoredCorpus, against: list[StoredCorpus], threshold: float | None) -> None:
        """Without a threshold, only identical documents are duplicates."""
        for other in against:
            _require_comparable(corpus, other, is_exact=threshold is None)
        settings = {"exact": threshold is None, "threshold": threshold, "other_corpora": len(against)}
        super().__init__([corpus, *against], tokenizer_of(corpus), settings)
        self._comparison: Comparison = (
            ExactComparison()
            if threshold is None
            else NearComparison(self.vocabulary, threshold, corpus.manifest.has_masks)
        )
        self._ordered, num_keys = [*against, corpus], self._comparison.num_keys
        totals = [other.manifest.total for other in self._ordered]
        self._bases = offsets_of(np.array([total.num_documents for total in totals]))
        self._spans = [
            (number, span)
            for number, other in enumerate(self._ordered)
            for span in spans_of(other, TASK_KEYS // num_keys)
        ]
        self._own_spans = [span for number, span in self._spans if number == len(against)]
        self._num_partitions = sum(total.num_tokenized for total in totals) * num_keys // TASK_KEYS + 1

    def phases(self) -> list[Phase]:
        partitions = [
            (f"partition {number}", TASK_KEYS * ENTRY.itemsize) for number in range(self._num_partitions)
        ]
        return [
            self.phase("hashing", self.sign, [span[:2] for _, span in self._spans]),
            self.phase("finding candidates", self.pair, partitions),
            self.phase("comparing", self.verify, [span[:2] for span in self._own_spans]),
        ]

    def sign(self, task: NumberedTask, drafts: ShardDrafts, report: Report) -> None:
        number, span = self._spans[task.number]
        entries, count = np.empty(len(span.documents) * self._comparison.num_keys, ENTRY), 0
        for first, (chunk, _) in read_span(CorpusScanner(self._ordered[number]), span, report, checks=True):
            places = np.flatnonzero(chunk.lengths)
            filled = Documents(chunk.ids, chunk.lengths[places], chunk.mask)
            for start, documents in filled.batches(BATCH_TOKENS, BATCH_DOCUMENTS):
                numbers = self._bases[number] + first + places[start : start + len(documents)]
                new = entries_of(self._comparison.keys(documents), numbers)
                entries[count : (count := count + len(new))] = new
        partitions = bucket_of(entries["key"][:count], self._num_partitions)
        write_buckets(drafts, entries[:count], partitions, self._num_partitions)

    def pair(self, task: NumberedTask, drafts: ShardDrafts, report: Report) -> None:
        pairs = candidates(
            self.read(drafts.folder.root, self.sign, range(len(self._spans)), task.number, ENTRY)
        )
        pairs["document"] -= self._bases[-2]
        pairs = pairs[pairs["document"] >= 0]
        starts = [span.documents.start for span in self._own_spans]
        write_buckets(
            drafts, pairs, np.searchsorted(starts, pairs["document"], side="right") - 1, len(starts)
        )
        report(task.size, 0)

    def verify(self, task: NumberedTask, drafts: ShardDrafts, report: Report) -> None:
        pairs = distinct(
            self.read(drafts.folder.root, self.pair, range(self._num_partitions), task.number, PAIR)
        )
        span, found = self._own_spans[task.number], [np.zeros(0, DUPLICATE)]
        numbers = np.ascontiguousarray(pairs["document"])
        chunks = read_span(CorpusScanner(self.corpus), span, report, checks=False)
        for first, (chunk, _) in chunks if len(pairs) else ():
            if len(some := pairs[slice(*numbers.searchsorted([first, first + len(chunk)]))]):
                found += self._similar(some, first, chunk)
        report(0 if len(pairs) else task.size, 0)
        verified = distinct(np.concatenate(found))
        write_buckets(drafts, verified, np.zeros(len(verified), np.int8), 1)

    def settled(self, drafts: ShardDrafts) -> Iterator[Records]:
        removed = Removed(int(self._bases[-1]))
        for number in range(len(self._own_spans)):
            pairs = self.read(drafts.folder.root, self.verify, range(number, number + 1), 0, DUPLICATE).copy()
            pairs["document"] += self._bases[-2]
            pairs = removed.settle(pairs)
            pairs["document"] -= self._bases[-2]
            yield pairs

    def verdict(self, found: Records, first_document: int) -> Verdict:
        owners, own = self._bases.searchsorted(found["match"], side="right") - 1, len(self._ordered) - 1
        columns = (
            found["document"] - first_document,
            found["match"] - self._bases[owners],
            found["similarity"],
        )
        removals = [
            Duplicate(document, self.step_number, match, similarity, None if owner == own else owner)
            for document, match, similarity, owner in zip(
                *(c.tolist() for c in (*columns, owners)), strict=True
            )
        ]
        reasons = Counter("duplicate" if it.against is None else "in_other_corpus" for it in removals)
        return Verdict(removals, reasons, {})

    def describe(self, root: Location, shards: list[ShardEntry]) -> tuple[Step, dict[str, bytes], list[str]]:
        digests, names = [it.digest for it in self.corpora], [it.location.name for it in self.corpora[1:]]
        return Step(self.command, self.settings, digests, against=names), {}, []

    def _similar(self, pairs: Records, first: int, chunk: Documents) -> Iterator[Records]:
        """Yield those of a chunk's pairs that reach the threshold."""
        comparison = self._comparison
        numbers, lefts = np.unique(pairs["document"], return_inverse=True)
        left = comparison.prepare(chunk.take(numbers - first))
        for matches, documents in self._pick(np.unique(pairs["match"])):
            chosen = (matches[0] <= pairs["match"]) & (pairs["match"] <= matches[-1])
            some, right = pairs[chosen], comparison.prepare(documents)
            similarity = comparison.similarity(
                left, lefts[chosen], right, matches.searchsorted(some["match"])
            )
            yield records_of(DUPLICATE, some["document"], some["match"], similarity)[
                similarity >= comparison.threshold
            ]

    def _pick(self, numbers: Ids) -> Iterator[tuple[Ids, Documents]]:
        groups = np.split(numbers, numbers.searchsorted(self._bases[1:-1]))
        for corpus, base, group in zip(self._ordered, self._bases, groups, strict=False):
            yield from ((base + picked, documents) for picked, documents in corpus.pick(group - base))


def _require_comparable(corpus: StoredCorpus, other: StoredCorpus, *, is_exact: bool) -> None:
    mine, theirs = corpus.manifest.tokenizer, other.manifest.tokenizer
    require(
        not other.overlaps(corpus),
        f"`against` names {other.location}, so each document there would be removed as a copy of itself",
    )
    corpus.require_same_tokenizer(other)
    require(
        corpus.manifest.has_masks == other.manifest.has_masks,
        f"only one of {corpus.root} and {other.root} has loss masks, so their documents cannot be compared",
    )
    require(
        not is_exact or (mine.prefix, mine.suffix) == (theirs.prefix, theirs.suffix),
        f"the documents of {other.root} start or end with other tokens than those of {corpus.root}, so none "
        "would be identical; leave out `exact`",
    )
