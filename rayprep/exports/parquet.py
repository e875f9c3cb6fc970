"""Parquet as `datasets` and TRL load it: a file for each shard, a row for each record."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa

from rayprep.corpus.scanner import StoredChunk
from rayprep.corpus.stored import StoredCorpus
from rayprep.corpus.writer import ShardDrafts
from rayprep.documents import Tally
from rayprep.errors import require
from rayprep.exports.card import CARD, card
from rayprep.exports.export import Calls, Export, OutputShard, kept_rows, parquet_writer
from rayprep.options import SPLITS
from rayprep.storage import Location, concurrently, digest

PARQUET = ".parquet"
IDS = pa.field("input_ids", pa.list_(pa.int32()))
# Completions use this name too. TRL always applies it, but applies `completion_mask` only on request.
MASKS = pa.field("assistant_masks", pa.list_(pa.int8()))
TRAINERS_COLUMNS = {
    *("input_ids", "inputs_embeds", "token_type_ids", "image", "images"),
    *("labels", "label_ids", "shift_labels", "assistant_masks", "completion_mask"),
    *("attention_mask", "position_ids", "seq_lengths"),
}
"""The trainers of TRL and transformers act on these: as the model's input, its loss, or its attention."""


class ParquetExport(Export):
    suffixes = (PARQUET,)

    def __init__(self, corpus: StoredCorpus, ignore: Collection[str] = ()) -> None:
        self.settings = {"to": "parquet"}
        super().__init__(corpus)
        self._tallies = {shard.name: shard.tally for shard in corpus.shards}
        fields = [IDS, MASKS] if corpus.manifest.has_masks else [IDS]
        kept = list(self.scanner.kept_schema or [])
        left_out = [field.name for field in kept if field.name in TRAINERS_COLUMNS]
        require(
            set(left_out) <= set(ignore),
            f'a trainer would act on the kept column "{", ".join(left_out)}" as if it described these ids; '
            f'pass `ignore="{",".join(left_out)}"` to export without it',
        )
        self.variant, self._ignores_splits = tuple(left_out), SPLITS in ignore
        self._kept = [field.with_nullable(True) for field in kept if field.name not in left_out]
        self._schema = pa.schema(fields + self._kept)

    def other_files(self) -> dict[str, bytes]:
        revision = digest([output.revision for output in self.output_shards()])
        return {CARD: card(self.corpus, PARQUET, revision, ignores_splits=self._ignores_splits)}

    def read_with(self, root: Location) -> Calls:
        """TRL cuts a document at `max_length`. With None, it would not leave out the empty ones."""
        longest = concurrently(
            lambda shard: self.scanner.lengths(shard).max(initial=0), self.corpus.shards, 4
        )
        return {"SFTConfig": {"max_length": int(max(longest, default=0))}}

    def write(self, output: OutputShard, drafts: ShardDrafts) -> Tally:
        with parquet_writer(drafts[PARQUET], self._schema) as writer:
            for chunk in self.scanner.chunks(output.span):
                if self.hides_rows:
                    chunk = chunk._replace(kept=kept_rows(chunk, as_nulls=True))
                writer.write_table(pa.table(self._columns(chunk), schema=self._schema))
        return self._tallies[output.name]

    def _columns(self, chunk: StoredChunk) -> list[Any]:
        documents, kept = chunk
        values = [documents.ids.astype(np.int32, copy=False)]
        if documents.mask is not None:
            values.append(documents.mask.view(np.int8))
        lists = [pa.ListArray.from_arrays(documents.offsets.astype(np.int32), flat) for flat in values]
        return lists + [kept[field.name] for field in self._kept]
