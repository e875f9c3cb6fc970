"""A corpus by folder, what each source lost to cleaning, and the largest clusters of duplicates."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

import numpy as np

from rayprep.corpus.manifest import BIN
from rayprep.corpus.removals import Duplicate, removals
from rayprep.corpus.stored import StoredCorpus
from rayprep.documents import Tally, totals_by_source

MOST_ROWS = 100
COUNTED_CLUSTERS = 1_000_000
START_TOKENS = 64

Value = TypeVar("Value")


def largest(values: Mapping[str, Value], size: Callable[[Value], float]) -> list[tuple[str, Value]]:
    return sorted(values.items(), key=lambda item: -size(item[1]))[:MOST_ROWS]


def folder_totals(corpus: StoredCorpus) -> dict[str, Tally]:
    """Return the tally of each top-level folder, if there are any. The shards outside them are "."."""
    names = [shard.name if "/" in shard.name else f"./{shard.name}" for shard in corpus.shards]
    totals = totals_by_source({name: shard.tally for name, shard in zip(names, corpus.shards, strict=True)})
    return {} if set(totals) == {"./"} else {name.rstrip("/"): tally for name, tally in totals.items()}


class Loss(NamedTuple):
    num_before: int
    num_duplicates: int
    num_contaminated: int

    @property
    def share(self) -> float:
        return (self.num_duplicates + self.num_contaminated) / max(self.num_before, 1)


def removed_by_source(corpus: StoredCorpus) -> list[tuple[str, Loss]]:
    losses = {}
    for name, tally in totals_by_source({shard.name: shard.tally for shard in corpus.shards}).items():
        dropped = Counter(tally.dropped)
        removed = dropped["duplicate"] + dropped["in_other_corpus"], dropped["contaminated"]
        losses[name] = Loss(tally.num_tokenized + sum(removed), *removed)
    is_cleaned = any(not step.sources for step in corpus.manifest.steps or ())
    return largest(losses, lambda loss: loss.share) if is_cleaned else []


class Cluster(NamedTuple):
    """A document that stayed, and those that were removed because of it."""

    corpus: str | None
    """The name of the other corpus that has it, if this one does not."""
    match: int
    num_removed: int
    first_removed: int

    def start(self, corpus: StoredCorpus) -> list[int]:
        if self.corpus:
            return []
        (shard, start, length), dtype = corpus.locate(self.match), corpus.files.dtype
        data = corpus.files.read(
            shard, BIN, start * dtype.itemsize, min(length, START_TOKENS) * dtype.itemsize
        )
        return list(np.frombuffer(data, dtype).tolist())


def largest_clusters(corpus: StoredCorpus, count: int) -> list[Cluster]:
    """Past a million clusters, the smallest are forgotten now and then, so a size may be a little low."""
    steps, sizes = corpus.manifest.steps or [], Counter[tuple[str | None, int]]()
    firsts: dict[tuple[str | None, int], int] = {}
    for shard, first in zip(corpus.shards, corpus.first_documents.tolist(), strict=False):
        for removal in removals(corpus.root, shard, Duplicate):
            key = (
                None if removal.against is None else steps[removal.step].against[removal.against],
                removal.match,
            )
            sizes[key] += 1
            firsts.setdefault(key, first + removal.document)
            if len(sizes) > COUNTED_CLUSTERS:
                sizes = Counter(dict(sizes.most_common(COUNTED_CLUSTERS // 10)))
                firsts = {key: firsts[key] for key in sizes}
    return [Cluster(*key, size, firsts[key]) for key, size in sizes.most_common(count)]
