"""Packed rows as Parquet, for trainers that do not import rayprep."""

from typing import Any

import pyarrow as pa

from rayprep.corpus.kept_reader import parquet_writer
from rayprep.corpus.writer import ShardDrafts
from rayprep.documents import Tally
from rayprep.exports.export import OutputShard
from rayprep.exports.parquet import PARQUET
from rayprep.packing.batch import to_batch
from rayprep.storage import digest
from rayprep.training.dataset import PackedDataset

FILE_TOKENS = 1 << 25
GROUP_TOKENS = 1 << 21


class PackedExport:
    """A row for each packed row, in order, with the fields of a batch."""

    suffixes = (PARQUET,)

    def __init__(self, rows: PackedDataset) -> None:
        self._rows = rows
        self.settings: dict[str, Any] = {"to": "packed rows", **vars(rows._packing), **vars(rows._format)}

    def pieces(self) -> list[OutputShard]:
        rows = self._rows
        step = max(FILE_TOKENS // rows.seq_len, 1)
        spans = [range(len(rows))[first : first + step] for first in range(0, len(rows), step)]
        row_bytes = rows.seq_len * rows._tokenizer.dtype.itemsize
        return [
            OutputShard(f"part-{number:06}", len(span) * row_bytes, digest([rows._digest, span.start]), span)
            for number, span in enumerate(spans)
        ]

    def write(self, piece: OutputShard, drafts: ShardDrafts) -> Tally:
        seq_len, num_tokens = self._rows.seq_len, 0
        schema = pa.schema([(name, pa.list_(pa.int32(), seq_len)) for name in self._rows[piece.span.start]])
        step = max(GROUP_TOKENS // seq_len, 1)
        with parquet_writer(drafts[PARQUET], schema) as writer:
            for first in range(0, len(piece.span), step):
                rows = self._rows._rows(piece.span[first : first + step])
                batch = to_batch(rows, len(rows), self._rows._format)
                flat = [batch[name].ravel().astype("int32") for name in schema.names]
                writer.write_table(
                    pa.table([pa.FixedSizeListArray.from_arrays(f, seq_len) for f in flat], schema=schema)
                )
                num_tokens += int(rows.filled.sum())
        return Tally(num_documents=len(piece.span), num_tokens=num_tokens)
