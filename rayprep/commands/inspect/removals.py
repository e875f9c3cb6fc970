"""What was removed: each source's losses, the largest clusters of duplicates, and why a document went."""

import posixpath
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import msgspec

from rayprep.corpus.folder import JOB, JobRecord
from rayprep.corpus.manifest import CONTAMINATION, read_metadata
from rayprep.corpus.provenance import Contaminated, Duplicate, ItemHits, removals
from rayprep.corpus.reader import Corpus, Subfolder, load, stored_corpus
from rayprep.corpus.stored import StoredCorpus
from rayprep.documents import totals_by_source
from rayprep.errors import RayprepError

MOST_ROWS = 100
COUNTED_CLUSTERS = 1_000_000
START_TOKENS = 64

Value = TypeVar("Value")


def largest(values: Mapping[str, Value], size: Callable[[Value], float]) -> list[tuple[str, Value]]:
    return sorted(values.items(), key=lambda item: -size(item[1]))[:MOST_ROWS]


class Loss(NamedTuple):
    num_before: int
    num_duplicates: int
    num_contaminated: int

    @property
    def share(self) -> float:
        return (self.num_duplicates + self.num_contaminated) / max(self.num_before, 1)


def removed_by_source(corpus: StoredCorpus) -> list[tuple[str, Loss]]:
    losses = {}
    for name, tally in totals_by_source(corpus.tallies).items():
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
        return [] if self.corpus else corpus.ids_of(self.match, START_TOKENS).tolist()


def largest_clusters(corpus: StoredCorpus, count: int) -> list[Cluster]:
    """Past a million clusters, the smallest are forgotten now and then, so a size may be a little low."""
    steps, sizes = corpus.manifest.steps or [], Counter[tuple[str | None, int]]()
    firsts: dict[tuple[str | None, int], int] = {}
    for shard, first in zip(corpus.shards, corpus.first_documents.tolist(), strict=False):
        for removal in removals(corpus.root, shard, Duplicate):
            other = None if removal.against is None else steps[removal.step].against[removal.against]
            key = other, removal.match
            sizes[key] += 1
            firsts.setdefault(key, first + removal.document)
            if len(sizes) > COUNTED_CLUSTERS:
                sizes = Counter(dict(sizes.most_common(COUNTED_CLUSTERS // 10)))
                firsts = {key: firsts[key] for key in sizes}
    return [Cluster(*key, size, firsts[key]) for key, size in sizes.most_common(count)]


def item_hits(corpus: StoredCorpus) -> list[ItemHits]:
    stored = corpus.read(CONTAMINATION) if CONTAMINATION in corpus.manifest.files else b""
    return msgspec.json.Decoder(ItemHits).decode_lines(stored)


def explain_removal(
    corpus: StoredCorpus, index: int, decode: Callable[[list[int]], str]
) -> dict[str, Any] | None:
    """Say why `dedup` or `decontaminate` removed this document, or return None if neither did.

    Its text comes from the corpus that was cleaned, if that is still there.
    """
    shard, document = corpus.shard_of(index)
    if isinstance(corpus, Subfolder):
        first = int(corpus.whole.first_documents[corpus.whole.shard_numbers[shard.name]])
        found = explain_removal(corpus.whole, first + document, decode)
        if found and (match := found["match"]):
            match["corpus"] = match["corpus"] or corpus.root.name  # Its number counts the whole corpus.
        return found
    listed = chain(removals(corpus.root, shard, Duplicate), removals(corpus.root, shard, Contaminated))
    if not (removal := next((removal for removal in listed if removal.document == document), None)):
        return None

    def text(holder: Corpus | None, index: int) -> str | None:
        return decode(holder[index].tolist()) if holder and len(holder[index]) else None

    steps, cleaned = corpus.manifest.steps or [], Corpus(corpus)
    after: Corpus | None = cleaned
    for _ in steps[removal.step + 1 :]:
        after = _input_of(after, 0)
    before = _input_of(after, 0)
    facts: dict[str, Any] = {
        "command": steps[removal.step].command,
        "text": text(before, index),
        "match": None,
        "items": [],
    }
    if isinstance(removal, Duplicate):
        holder: Corpus | None = before or cleaned
        name = None
        if removal.against is not None:
            holder, name = _input_of(after, 1 + removal.against), steps[removal.step].against[removal.against]
        match = {"corpus": name, "index": removal.match, "similarity": removal.similarity}
        facts["match"] = match | {"text": text(holder, removal.match)}
    elif isinstance(removal, Contaminated):
        texts = {(it.benchmark, it.item): it.text for it in item_hits(corpus) if it.step == removal.step}
        facts["items"] = [{"benchmark": name, "item": n, "text": texts[name, n]} for name, n in removal.items]
    return facts


def _input_of(cleaned: Corpus | None, position: int) -> Corpus | None:
    """Open one of the corpora that the last step read. Return None if it has been moved or changed."""
    if cleaned is None:
        return None
    stored = stored_corpus(cleaned)
    with suppress(RayprepError, OSError, IndexError):
        if (job := read_metadata(stored.root / JOB, JobRecord)) and job.corpora and stored.manifest.steps:
            path = job.corpora[position]
            found = load(path if "://" in path else posixpath.join(stored.root.uri, path))
            if stored_corpus(found).digest == stored.manifest.steps[-1].corpora[position]:
                return found
    return None
