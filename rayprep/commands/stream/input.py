"""What a stream reads: tasks that each give chunks of documents, from raw inputs or a stored corpus."""

from collections import defaultdict
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol, Self

import msgspec

from rayprep.corpus.scanner import CorpusScanner
from rayprep.corpus.splits import require_unmixed
from rayprep.corpus.stored import StoredCorpus
from rayprep.documents import Documents, Tally, TokenizerInfo, describe_warnings, place_of
from rayprep.errors import require
from rayprep.options import RecordOptions
from rayprep.packing.options import PackingOptions
from rayprep.packing.stats import PackingStats, label_warnings
from rayprep.records.processor import ChunkProcessor, nothing_left
from rayprep.tokenizer.prepared import prepare_tokenizer
from rayprep.tokenizer.spec import EncodingOptions
from rayprep.work.inputs import PreparedInputs
from rayprep.work.preflight import confirm_named_fields
from rayprep.work.tasks import MAX_BLOCKS, Task, input_size, split

# Workers can get only so far ahead of the trainers, so all of them stay busy only if tasks are short.
PART_BYTES = 16 << 20

Chunks = Generator[tuple[Documents, Tally]]


class DocumentReader(Protocol):
    def read(self, task: Task) -> Chunks: ...


@dataclass(frozen=True)
class ShardReader:
    processor: ChunkProcessor

    def read(self, task: Task) -> Chunks:
        assert task.shard
        return ((chunk.documents, chunk.tally) for chunk in self.processor.chunks(task.shard))


@dataclass(frozen=True)
class CorpusReader:
    corpus: StoredCorpus

    def read(self, task: Task) -> Chunks:
        chunks = CorpusScanner(self.corpus).chunks(range(self.corpus.manifest.total.num_documents))
        return ((chunk.documents, Tally()) for chunk in chunks)


@dataclass(frozen=True)
class StreamInput:
    reader: DocumentReader
    tasks: list[Task]
    tokenizer: TokenizerInfo
    has_masks: bool
    warnings: list[str]
    stored_tallies: dict[str, Tally] = field(default_factory=dict)
    """A stored corpus's tallies, which come from its manifest instead of from reading it."""
    confirm: Callable[[Tally], None] | None = None
    """Given a whole pass's tally, it raises an error if no record had a field that an option names."""

    @classmethod
    def of_inputs(cls, inputs: PreparedInputs, dataset_reader: DocumentReader | None = None) -> Self:
        """A Ray Dataset has no shards, so it comes with a reader of its own."""
        shards, processor = inputs.found.shards, inputs.processor
        part_bytes = max(PART_BYTES, (input_size(shards) or 0) // MAX_BLOCKS)
        parts = shards
        if not inputs.options.limit:  # A part could not know how many records come before it.
            parts = [task.input for shard in shards for task in split(shard, part_bytes)]
        tasks = [replace(Task.of(part), number=number) for number, part in enumerate(parts)]
        return cls(
            dataset_reader or ShardReader(processor),
            tasks or [Task("dataset", 0)],
            processor.spec.info,
            processor.encoder.kind.has_masks,
            inputs.warnings,
            confirm=partial(confirm_named_fields, shards=shards, processor=processor),
        )

    @classmethod
    def of_corpus(cls, corpus: StoredCorpus, tokenizer: Any, options: RecordOptions) -> Self:
        manifest = corpus.manifest
        given = ", ".join(f"`{name}`" for name in options.given() if name != "ignore")
        require(not given, f"a stored corpus is tokenized already; leave out {given}")
        require_unmixed([corpus], options.ignore)
        if tokenizer is not None:
            info = prepare_tokenizer(tokenizer, EncodingOptions(eos=False)).engines.spec.info
            require(
                info.vocabulary_digest == manifest.tokenizer.vocabulary_digest,
                f"{corpus.root} was made with {manifest.tokenizer.name}, not {info.name}",
            )
        reader, tasks = CorpusReader(corpus), [Task(corpus.root.uri, 0)]
        return cls(reader, tasks, manifest.tokenizer, manifest.has_masks, corpus.warnings, corpus.tallies)

    @property
    def is_parallel(self) -> bool:
        """Whether workers read it. If not, the driver reads it and passes its tokens on."""
        return self.tasks[0].shard is not None

    def check(self, tallies: Sequence[Tally]) -> None:
        if self.confirm:
            self.confirm(sum(tallies, Tally()))

    def summary(
        self, tallies: Sequence[Tally], packing: PackingOptions, stats: PackingStats
    ) -> dict[str, Any]:
        """Summarize a pass, given the tally of each task in order."""
        by_shard: dict[str, Tally] = defaultdict(Tally)
        for task, tally in zip(self.tasks, tallies, strict=True):
            by_shard[task.name] += tally
        shards = self.stored_tallies or by_shard
        warnings = [*self.warnings, *describe_warnings(by_shard), *nothing_left(sum(tallies, Tally()))]
        warnings += label_warnings(stats, packing, lambda number: place_of(number, shards))
        return (
            sum(shards.values(), Tally()).summary() | {"warnings": warnings} | msgspec.structs.asdict(stats)
        )
