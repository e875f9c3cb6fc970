"""Parquet as `datasets` and TRL load it: a file for each shard, a row for each record."""

from typing import Any

import numpy as np
import pyarrow as pa

from rayprep.corpus.kept_reader import parquet_writer
from rayprep.corpus.reader import Corpus
from rayprep.corpus.scanner import Block, CorpusScanner
from rayprep.corpus.writer import ShardDrafts
from rayprep.documents import Tally
from rayprep.errors import require
from rayprep.exports.export import OutputShard

PARQUET = ".parquet"
IDS = pa.field("input_ids", pa.list_(pa.int32()))
# For completions too: TRL always applies this column, and ignores `completion_mask` unless told not to.
MASKS = pa.field("assistant_masks", pa.list_(pa.int8()))


class ParquetExport:
    suffixes = (PARQUET,)

    def __init__(self, corpus: Corpus) -> None:
        self.settings: dict[str, Any] = {"to": "parquet"}
        self._source = CorpusScanner(corpus)
        self._tallies = {shard.name: shard.tally for shard in corpus.shards}
        fields = [IDS, MASKS] if corpus._manifest.has_masks else [IDS]
        kept = list(self._source.kept_schema or [])
        for field in kept:
            require(
                field.name not in (IDS.name, MASKS.name),
                f'the kept column "{field.name}" has a name that the export needs; leave it out of `keep`',
            )
        self._schema = pa.schema(fields + kept)

    def pieces(self) -> list[OutputShard]:
        return self._source.shard_pieces()

    def write(self, piece: OutputShard, drafts: ShardDrafts) -> Tally:
        with parquet_writer(drafts[PARQUET], self._schema) as writer:
            for block in self._source.blocks(piece.span):
                writer.write_table(pa.table(_columns(block), schema=self._schema))
        return self._tallies[piece.name]


def _columns(block: Block) -> list[Any]:
    documents, kept = block
    values = [documents.ids.astype(np.int32, copy=False)]
    if documents.mask is not None:
        values.append(documents.mask.view(np.int8))
    offsets = documents.offsets.astype(np.int32)
    return [pa.ListArray.from_arrays(offsets, flat) for flat in values] + (
        [] if kept is None else kept.columns
    )
