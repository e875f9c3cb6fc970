"""What a stream reads: tasks that each give chunks of documents, from raw inputs or a stored corpus."""

from collections import defaultdict
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any, Self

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
from rayprep.work.inputs import PreparedInputs, is_ray_dataset
from rayprep.work.preflight import confirm_named_fields
from rayprep.work.tasks import MAX_BLOCKS, Task, input_size, split

# Workers can get only so far ahead of the trainers, so all of them stay busy only if tasks are short.
PART_BYTES = 16 << 20

Chunks = Generator[tuple[Documents, Tally]]


@dataclass(frozen=True)
class StreamInput:
    read: Callable[[Task], Chunks]
    tasks: list[Task]
    tokenizer: TokenizerInfo
    has_masks: bool
    warnings: list[str]
    stored_tallies: dict[str, Tally] = field(default_factory=dict)
    """A stored corpus's tallies, which come from its manifest instead of from reading it."""
    confirm: Callable[[Tally], None] | None = None
    """Given a whole pass's tally, it raises an error if no record had a field that an option names."""

    @classmethod
    def of_inputs(cls, source: Any, inputs: PreparedInputs, workers: int | None) -> Self:
        shards, processor = inputs.found.shards, inputs.processor
        if is_ray_dataset(source):
            tasks = [Task("dataset", 0)]
            read = partial(_read_pipeline, source, processor, 0 if inputs.options.ids_field else workers)
        else:
            part_bytes = max(PART_BYTES, (input_size(shards) or 0) // MAX_BLOCKS)
            # With a limit, a part could not know how many records come before it.
            parts = ([Task.of(it)] if inputs.options.limit else split(it, part_bytes) for it in shards)
            tasks = [replace(task, number=number) for number, task in enumerate(chain.from_iterable(parts))]
            read = partial(_read_shard, processor)
        return cls(
            read,
            tasks,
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
        read, tasks = partial(_read_corpus, corpus), [Task(corpus.root.uri, 0)]
        return cls(read, tasks, manifest.tokenizer, manifest.has_masks, corpus.warnings, corpus.tallies)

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


def _read_shard(processor: ChunkProcessor, task: Task) -> Chunks:
    return ((chunk.documents, chunk.tally) for chunk in processor.chunks(task.input))


def _read_corpus(corpus: StoredCorpus, _: Task) -> Chunks:
    chunks = CorpusScanner(corpus).chunks(range(corpus.manifest.total.num_documents))
    return ((chunk.documents, Tally()) for chunk in chunks)


def _read_pipeline(dataset: Any, processor: ChunkProcessor, workers: int | None, _: Task) -> Chunks:
    from rayprep.work.ray.stages import documents_of

    return documents_of(dataset, processor, workers)
