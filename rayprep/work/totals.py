"""The driver's running total. It grows with shards plus vocabulary, never with their product."""

from collections import Counter, defaultdict
from collections.abc import Generator, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from rayprep.corpus.manifest import ShardEntry
from rayprep.documents import Tally
from rayprep.records.processor import SkippedRecord
from rayprep.sources.shard import InputShard
from rayprep.work.shard_worker import LISTED_SKIPS, Outcome


class RunTotals:
    def __init__(self, vocab_size: int) -> None:
        self.per_id = np.zeros(vocab_size, np.int64)
        self.total = Tally()
        self.entries: dict[str, ShardEntry] = {}
        self._with_tokens: set[str] = set()
        self._engines: dict[str, str | None] = {}
        self._engine_counts: Counter[str] = Counter()
        self._part_sizes: dict[str, dict[int, tuple[int, int]]] = defaultdict(dict)
        self._skipped: list[tuple[str, int, SkippedRecord]] = []

    def add_all(self, outcomes: Generator[Outcome]) -> None:
        with closing(outcomes):  # on Ctrl-C, the workers must stop before Ray and the folder are let go
            for outcome in outcomes:
                self.add(outcome)

    def add(self, outcome: Outcome) -> None:
        receipt = outcome.receipt
        receipt.counts.add_to(self.per_id)
        self.total += receipt.tally
        if receipt.tally.num_tokens:
            self._with_tokens.add(outcome.shard)
        if outcome.part is None:
            self.entries[outcome.shard] = receipt.entry
        else:
            self._part_sizes[outcome.shard][outcome.part] = receipt.tally.num_documents, receipt.num_lines
        if use := outcome.engine:
            self._engines[use.name] = use.slow_reason
            self._engine_counts.update(num_audited=use.num_audited, num_fallbacks=use.num_fallbacks)
        if outcome.skipped:
            self._skipped += [(outcome.shard, outcome.part or 0, record) for record in outcome.skipped]
            self._skipped = sorted(self._skipped, key=lambda item: item[:2])[:LISTED_SKIPS]

    def facts(self, shards: Sequence[InputShard]) -> dict[str, Any]:
        """About this run's own work, for the summary."""
        labels = {shard.name: shard.label for shard in shards}
        skipped = []
        for name, part, record in self._skipped:
            for earlier in range(part):
                record = record.after(*self._part_sizes[name][earlier])
            skipped.append(
                {
                    "input": labels[name],
                    "line": record.line,
                    "document": record.document,
                    "cause": record.cause,
                }
            )
        return {
            "engine": " and ".join(sorted(self._engines)) or None,
            "engine_reason": next(filter(None, self._engines.values()), None),
            "num_audited": self._engine_counts["num_audited"],
            "num_fallbacks": self._engine_counts["num_fallbacks"],
            "skipped": skipped,
            "inputs_without_tokens": [shard.label for shard in shards if shard.name not in self._with_tokens],
        }
