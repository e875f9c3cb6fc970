"""The worker that reads, encodes, counts and writes one shard, a chunk at a time."""

from dataclasses import dataclass, field

import msgspec
import numpy as np

from rayprep.corpus.counts import SparseCounts, add_counts
from rayprep.corpus.folder import Receipt
from rayprep.documents import Tally
from rayprep.records.processor import ChunkProcessor, SkippedRecord, input_paths
from rayprep.tokenizer.audit import EngineUse
from rayprep.work.planning import ShardTask
from rayprep.work.runner import Report
from rayprep.work.storing import Destination, Layout, ShardStore, open_store

LISTED_SKIPS = 100


@dataclass(frozen=True)
class Outcome:
    shard: str
    part: int | None
    receipt: Receipt
    skipped: list[SkippedRecord] = field(default_factory=list)
    """The first few."""
    engine: EngineUse | None = None


@dataclass(frozen=True)
class ShardWorker:
    processor: ChunkProcessor
    destination: Destination | None = None
    """None to count only."""

    def needs(self, task: ShardTask) -> list[str]:
        return input_paths([task.shard]) + ([self.destination.marker] if self.destination else [])

    def __call__(self, task: ShardTask, report: Report) -> Outcome:
        if self.destination is None:
            receipt, skipped = self._tokenize(task, None, report)
        else:
            layout = Layout.of(self.processor)
            with open_store(self.destination, task.output_name, layout, task.shard.label) as store:
                receipt, skipped = self._tokenize(task, store, report)
                receipt = msgspec.structs.replace(receipt, files=store.publish())
            self.destination.folder.write_receipt(receipt)
        return Outcome(task.name, task.part, receipt, skipped, self.processor.take_engine_use())

    def _tokenize(
        self, task: ShardTask, store: ShardStore | None, report: Report
    ) -> tuple[Receipt, list[SkippedRecord]]:
        per_id = np.zeros(self.processor.spec.info.vocab_size, np.int64)
        tally, num_lines = Tally(), 0
        skipped: list[SkippedRecord] = []
        for chunk in self.processor.chunks(task.shard):
            add_counts(per_id, chunk.documents.ids)
            if store:
                store.tokens.write(chunk.documents)
                store.list_skipped(chunk.skipped)
                if store.kept:
                    store.kept.write(chunk.source.columns)
            tally, num_lines = tally + chunk.tally, chunk.source.last_line
            skipped += chunk.skipped[: LISTED_SKIPS - len(skipped)]
            report(chunk.source.input_bytes, chunk.tally.num_tokens)
        receipt = Receipt(
            name=task.output_name,
            revision=task.shard.revision,
            settings_digest=self.destination.settings_digest if self.destination else "",
            files={},
            tally=tally,
            counts=SparseCounts.of(per_id),
            num_lines=num_lines,
        )
        return receipt, skipped
