"""`pack` writes packed rows as Parquet files, for trainers that do not import rayprep."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rayprep.corpus.stored import StoredCorpus
from rayprep.corpus.writer import ShardDrafts
from rayprep.documents import Tally, offsets_of
from rayprep.exports.export import Calls, Export, OutputShard, parquet_writer
from rayprep.exports.parquet import PARQUET
from rayprep.packing.batch import to_batch
from rayprep.storage import Location, digest
from rayprep.training.dataset import PackedDataset

FILE_TOKENS = 1 << 25
GROUP_TOKENS = 1 << 21
# TRL finds a row's documents by this column, and takes no notice of `position_ids`.
LENGTHS = pa.field("seq_lengths", pa.list_(pa.int32()))
# A collator that pads would add a mask of ones, under which documents see each other. It fails on a null
# instead, while transformers' default collator leaves a null out.
NO_MASK = pa.field("attention_mask", pa.null())
# Documents see each other with a cache too. Trainers turn it off, and drop this column. A plain loop that
# takes every column for a tensor fails on it.
NO_CACHE = pa.field("model_kwargs", pa.struct({"use_cache": pa.bool_()}))


class PackedExport(Export):
    """This export writes each packed row as one Parquet row, in order, with the fields of a batch."""

    suffixes = (PARQUET,)

    def __init__(self, corpus: StoredCorpus, rows: PackedDataset) -> None:
        super().__init__(corpus, with_kept=False)
        self._rows = rows
        self.settings = {"to": "packed rows", **rows._packing.settings, **vars(rows._format)}
        self._per_token = ["input_ids", "position_ids", "labels", *["segment_ids"] * rows._format.segment_ids]
        fields = [pa.field(name, pa.list_(pa.int32(), rows.seq_len)) for name in self._per_token]
        self._schema = pa.schema([*fields, LENGTHS, *[NO_MASK, NO_CACHE] * rows._format.reset_positions])

    def read_with(self, root: Location) -> Calls:
        return {"SFTConfig": {"max_length": self._rows.seq_len}}

    def warnings(self) -> list[str]:
        return self._rows._warnings

    def output_shards(self) -> list[OutputShard]:
        rows, step = self._rows, max(FILE_TOKENS // self._rows.seq_len, 1)
        spans = [range(len(rows))[first : first + step] for first in range(0, len(rows), step)]
        return [self.output_shard(f"part-{number:06}", span) for number, span in enumerate(spans)]

    def output_shard(self, name: str, span: range) -> OutputShard:
        rows, tokenizer = self._rows, self.corpus.manifest.tokenizer
        # The rows' digest does not cover the pad token, so a file that may hold padding adds it to its
        # revision. With concat, only the last file can hold any.
        may_pad = rows.stats.padding_tokens and (rows._packing.strategy != "concat" or span.stop == len(rows))
        revision = digest(
            [rows._digest, span.start, self._schema.names, tokenizer.pad_id if may_pad else None]
        )
        return OutputShard(name, len(span) * rows.seq_len * tokenizer.dtype.itemsize, revision, span)

    def write(self, output: OutputShard, drafts: ShardDrafts) -> Tally:
        seq_len, num_tokens = self._rows.seq_len, 0
        step = max(GROUP_TOKENS // seq_len, 1)
        with parquet_writer(drafts[PARQUET], self._schema) as writer:
            for first in range(0, len(output.span), step):
                rows = self._rows._rows(output.span[first : first + step])
                batch = to_batch(rows, len(rows), self._rows._format)
                columns = {
                    name: pa.FixedSizeListArray.from_arrays(batch[name].ravel().astype("int32"), seq_len)
                    for name in self._per_token
                }
                columns[LENGTHS.name] = _lengths(batch["position_ids"])
                columns[NO_MASK.name] = pa.nulls(len(rows))
                columns[NO_CACHE.name] = pa.repeat({"use_cache": False}, len(rows))
                writer.write_table(pa.table(columns, schema=self._schema))
                num_tokens += int(rows.filled.sum())
        return Tally(num_documents=len(output.span), num_tokens=num_tokens)


def _lengths(positions: NDArray[np.int64]) -> Any:
    """List each row's runs of positions by their lengths: [0, 1, 2, 0, 0, 1] gives [3, 1, 2]."""
    is_start = positions == 0
    lengths = np.diff(np.flatnonzero(is_start), append=positions.size)
    return pa.ListArray.from_arrays(offsets_of(is_start.sum(axis=1)).astype("int32"), lengths.astype("int32"))
