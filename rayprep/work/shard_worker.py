"""The worker that reads, encodes, counts and writes one input shard, a chunk at a time."""

from dataclasses import dataclass

import numpy as np

from rayprep.corpus.counts import SparseCounts, add_counts
from rayprep.corpus.folder import Receipt
from rayprep.corpus.writer import Layout, ShardDrafts, ShardWriter
from rayprep.documents import SkippedRecord, Tally
from rayprep.records.processor import ChunkProcessor
from rayprep.work.planning import ShardTask
from rayprep.work.publishing import Outcome
from rayprep.work.runner import Report

LISTED_SKIPS = 100


@dataclass(frozen=True)
class ShardWorker:
    processor: ChunkProcessor

    @property
    def layout(self) -> Layout:
        return Layout(
            self.processor.spec.info.dtype, self.processor.encoder.kind.has_masks, self.processor.keep
        )

    def needs(self, task: ShardTask) -> list[str]:
        return [task.shard.local_path] if task.shard.local_path else []

    def __call__(self, task: ShardTask, report: Report) -> Outcome:
        """Count the shard, and write nothing."""
        return self.write(task, None, report)

    def write(self, task: ShardTask, drafts: ShardDrafts | None, report: Report) -> Outcome:
        writer = ShardWriter(drafts, self.layout, task.shard.label) if drafts else None
        per_id = np.zeros(self.processor.spec.info.vocab_size, np.int64)
        tally, num_lines = Tally(), 0
        skipped: list[SkippedRecord] = []
        for chunk in self.processor.chunks(task.shard):
            add_counts(per_id, chunk.documents.ids)
            if writer:
                writer.write(chunk.documents, chunk.records.columns)
                writer.list_skipped(chunk.skipped)
            tally, num_lines = tally + chunk.tally, chunk.records.last_line
            skipped += chunk.skipped[: LISTED_SKIPS - len(skipped)]
            report(chunk.records.input_bytes, chunk.tally.num_tokens)
        if writer:
            writer.finish()
        receipt = Receipt(
            name=task.output_name, tally=tally, counts=SparseCounts.of(per_id), num_lines=num_lines
        )
        return Outcome(receipt, skipped, self.processor.take_engine_use())
