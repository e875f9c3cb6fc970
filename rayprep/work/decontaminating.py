"""The search of `decontaminate`.

Each task looks for the benchmarks' runs of words in one span. The last counts each run's documents, since a
run that too many have is boilerplate.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import accumulate

import msgspec
import numpy as np

from rayprep.corpus.buckets import write_buckets
from rayprep.corpus.manifest import CONTAMINATED, CONTAMINATION, BenchmarkHits, ShardEntry, Step
from rayprep.corpus.removals import Contaminated, ItemHits, removals
from rayprep.corpus.scanner import CorpusScanner
from rayprep.corpus.stored import StoredCorpus
from rayprep.corpus.writer import ShardDrafts
from rayprep.curation.contamination import SHORTEST_RUN, BenchmarkIndex, most_documents
from rayprep.curation.pairs import PAIR, Records, distinct, records_of, starts_run
from rayprep.documents import Occurrences, batches_of
from rayprep.storage import Location
from rayprep.terminal import plural, some
from rayprep.work.benchmarks import Benchmark
from rayprep.work.driver import Phase
from rayprep.work.runner import Report
from rayprep.work.searching import Search, Verdict, tokenizer_of
from rayprep.work.spans import read_span, spans_of
from rayprep.work.stages import NumberedTask

BOILERPLATE = -1
"""This stands in for any run that too many documents have."""
SPAN_DOCUMENTS = 1 << 19
BATCH_TOKENS, BATCH_DOCUMENTS = 1 << 18, 1 << 14
BATCH_HITS = 1 << 13
SHOWN_CHARACTERS = 200


class ContaminationSearch(Search):
    """Items are numbered through all the benchmarks."""

    command, suffix, found = "decontaminate", CONTAMINATED, PAIR

    def __init__(
        self,
        corpus: StoredCorpus,
        benchmarks: list[Benchmark],
        fields: tuple[str, ...],
        ngram: int,
        boilerplate: int | None,
    ) -> None:
        tokenizer = tokenizer_of(corpus)
        settings = {"fields": list(fields), "ngram": ngram, "boilerplate": boilerplate}
        super().__init__([corpus], tokenizer, settings, benchmarks)
        items = [item for benchmark in benchmarks for item in benchmark.items]
        normalize = tokenizer.normalizer.normalize_str if tokenizer.normalizer else str
        self._index = BenchmarkIndex(items, ngram, normalize)
        self._excerpts = [" ".join(item)[:SHOWN_CHARACTERS] for item in items]
        self._names = [benchmark.name for benchmark in benchmarks]
        self._bases = [0, *accumulate(len(benchmark.items) for benchmark in benchmarks)]
        self._lacking = [f'"{it.name}" has no "{field}"' for it in benchmarks for field in it.lacking]
        self._spans = spans_of(corpus, SPAN_DOCUMENTS)
        self._most_documents = boilerplate or most_documents(corpus.manifest.total.num_tokenized)

    def phases(self) -> list[Phase]:
        return [self.phase("searching", self.look, [span[:2] for span in self._spans])]

    def look(self, task: NumberedTask, drafts: ShardDrafts, report: Report) -> None:
        counts, found = np.zeros(len(self._index.runs), np.int32), [np.zeros(0, PAIR)]
        span = self._spans[task.number]
        for first, (chunk, _) in read_span(CorpusScanner(self.corpus), span, report, checks=True):
            for start, documents in chunk.batches(BATCH_TOKENS, BATCH_DOCUMENTS):
                hits = self._index.search(self.vocabulary.words(documents))
                hits["document"] += first + start
                # Once this span alone shows a run to be boilerplate, its further hits need not be listed.
                is_known = counts[hits["match"]] > self._most_documents
                np.add.at(counts, hits["match"], np.int32(1))
                hits["match"][is_known] = BOILERPLATE
                found.append(distinct(hits))
        hits = np.concatenate(found)
        write_buckets(drafts, hits, np.zeros(len(hits), np.int8), 1)

    def settled(self, drafts: ShardDrafts) -> Iterator[Records]:
        def spans_hits() -> Iterator[Records]:
            return (
                self.read(drafts.folder.root, self.look, range(n, n + 1), 0, PAIR)
                for n in range(len(self._spans))
            )

        counts = np.zeros(len(self._index.runs) + 1, np.int64)
        counts[BOILERPLATE] = self._most_documents
        for hits in spans_hits():
            np.add.at(counts, hits["match"], 1)
        found = np.flatnonzero(counts[:BOILERPLATE])
        holders = self._index.items_with(self._index.runs[found])
        for hits in (batch for of_span in spans_hits() for batch in _by_document(of_span)):
            is_common = counts[hits["match"]] > self._most_documents
            rare, common = hits[~is_common], hits[is_common]
            items = holders.take(found.searchsorted(rare["match"]))
            common["match"] = BOILERPLATE
            yield distinct(
                np.concatenate([common, records_of(PAIR, rare["document"].repeat(items.lengths), items.ids)])
            )

    def verdict(self, found: Records, first_document: int) -> Verdict:
        hits, items = found[found["match"] != BOILERPLATE], defaultdict(list)
        owners = np.searchsorted(self._bases, hits["match"], side="right") - 1
        for (document, item), owner in zip(hits.tolist(), owners.tolist(), strict=True):
            items[document - first_document].append((self._names[owner], item - self._bases[owner]))
        spared = np.setdiff1d(found["document"], hits["document"]) - first_document
        warning = (
            f"A document was kept although it shares words with a benchmark, since more than "
            f"{self._most_documents:,} documents have those words, which makes them boilerplate. "
            "If it is a real leak, raise `boilerplate`."
        )
        return Verdict(
            [Contaminated(document, self.step_number, its_items) for document, its_items in items.items()],
            Counter(contaminated=len(items)),
            {warning: Occurrences(len(spared), int(spared[0]))} if len(spared) else {},
        )

    def describe(self, root: Location, shards: list[ShardEntry]) -> tuple[Step, dict[str, bytes], list[str]]:
        per_item, per_benchmark = Counter[tuple[str, int]](), Counter[str]()
        firsts: dict[tuple[str, int], int] = {}
        listed = root.each(lambda shard: list(removals(root, shard, Contaminated)), shards)
        for first, of_shard in zip(self.corpus.first_documents.tolist(), listed, strict=False):
            for removal in (removal for removal in of_shard if removal.step == self.step_number):
                per_item.update(removal.items)
                per_benchmark.update({name for name, _ in removal.items})
                for item in removal.items:
                    firsts.setdefault(item, first + removal.document)

        base_of = dict(zip(self._names, self._bases, strict=False))
        num_found = Counter(name for name, _ in per_item)
        hits = [
            ItemHits(
                self.step_number, name, item, count, firsts[name, item], self._excerpts[base_of[name] + item]
            )
            for (name, item), count in sorted(per_item.items())
        ]
        is_unsearched = ~self._index.is_searched
        benchmarks = [
            BenchmarkHits(
                name, end - start, int(is_unsearched[start:end].sum()), num_found[name], per_benchmark[name]
            )
            for name, start, end in zip(self._names, self._bases, self._bases[1:], strict=False)
        ]
        step = Step(self.command, self.settings, [self.corpus.digest], benchmarks=benchmarks)
        files = {CONTAMINATION: msgspec.json.Encoder().encode_lines(hits)}
        return step, files, list(self._warnings(benchmarks))

    def _warnings(self, benchmarks: list[BenchmarkHits]) -> Iterator[str]:
        counts = [
            f'{plural(n, "item")} of "{it.name}"' for it in benchmarks if (n := it.num_items_unsearched)
        ]
        shortest = min(SHORTEST_RUN, self.settings["ngram"])
        cause = f"fewer than {shortest} words, no letters, or only words that many items share"
        if counts:
            yield f"{some(counts)} could not be searched for, having {cause}."
        if self._lacking:
            advice = "If a benchmark calls it something else, add that name to `fields`."
            yield f"Not every benchmark has every field: {some(self._lacking)}. {advice}"


def _by_document(hits: Records) -> Iterator[Records]:
    """Yield whole documents' hits a few at a time, since each may stand for a hundred items."""
    bounds = np.append(np.flatnonzero(starts_run(hits["document"])), len(hits))
    return (
        hits[bounds[batch.start] : bounds[batch.stop]] for batch in batches_of(np.diff(bounds), BATCH_HITS)
    )
