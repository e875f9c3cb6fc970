"""What every export provides: a list of output shards, and a way to write each."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rayprep.corpus.scanner import CorpusScanner, StoredChunk
from rayprep.corpus.stored import StoredCorpus
from rayprep.corpus.writer import ShardDrafts
from rayprep.documents import Tally
from rayprep.storage import Location, digest

Calls = dict[str, dict[str, Any]]
"""The keyword arguments of some classes of another tool, by the name of the class."""

HIDING = "without the kept columns of dropped records"


@dataclass(frozen=True)
class OutputShard:
    name: str
    size: int
    """About how many bytes are read to write it."""
    revision: str
    """This changes when the shard's contents would, so that a resumed export writes it again."""
    span: range
    """The corpus's documents that it holds, or for `pack` its rows."""

    @property
    def output_name(self) -> str:
        return self.name


class Export(ABC):
    """By default, an export has an output shard for each shard of the corpus. It is pickled to each actor."""

    suffixes: tuple[str, ...]
    """The suffix of every file that an output shard may have."""
    settings: dict[str, Any]
    """Every option that changes the output, by name, as a short JSON value."""
    variant: tuple[Any, ...] = ()
    """What else decides the bytes of every file. When it changes, the files are written again."""

    def __init__(self, corpus: StoredCorpus, *, with_kept: bool = True) -> None:
        self.corpus = corpus
        self.scanner = CorpusScanner(corpus, with_kept=with_kept)
        total = corpus.manifest.total
        self.hides_rows = self.scanner.kept_schema is not None and bool(
            total.num_dropped or (total.num_skipped and "transform" in corpus.manifest.settings)
        )
        """Whether the kept columns may hold what a filter left out, or what a transform would have masked."""

    @abstractmethod
    def write(self, output: OutputShard, drafts: ShardDrafts) -> Tally:
        """Write `drafts[suffix]` for each file, and return what was written. The caller publishes them."""

    def other_files(self) -> dict[str, bytes]:
        """Return the files that belong to no shard, by their paths in the output folder."""
        return {}

    def read_with(self, root: Location) -> Calls:
        """Return the settings with which the trainer reads the files in `root` right, if it needs any."""
        return {}

    def warnings(self) -> list[str]:
        """Return the reasons why the trainer may fail on these files, or misread them."""
        return []

    def output_shards(self) -> list[OutputShard]:
        spans = (range(*ends) for ends in pairwise(self.corpus.first_documents.tolist()))
        return [self.output_shard(shard.name, next(spans)) for shard in self.corpus.shards]

    def output_shard(self, name: str, span: range) -> OutputShard:
        overlaps, manifest = list(self.scanner.overlaps(span)), self.corpus.manifest
        size = sum(shard.size * len(numbers) // shard.num_documents for shard, numbers in overlaps)
        contents = [(shard.files, numbers.start, numbers.stop) for shard, numbers in overlaps]
        # Even the files of an empty shard show the type of the ids, and whether there are masks.
        shown: Any = contents or [manifest.dtype, manifest.kind]
        revision = digest([shown, str(self.scanner.kept_schema), *self.variant, *[HIDING] * self.hides_rows])
        return OutputShard(name, size, revision, span)


def kept_rows(chunk: StoredChunk, *, as_nulls: bool = False) -> Any:
    """Return the kept columns of the documents that have tokens. The others are left out, or are nulls."""
    is_empty = chunk.documents.lengths == 0
    numbers = pa.array(np.arange(len(is_empty)), mask=is_empty)
    rows = chunk.kept.take(numbers if as_nulls else numbers.drop_null())
    # A dictionary still holds the values of the rows that are gone, and Parquet would store it whole.
    columns = [
        pa.array(it.to_pylist(), it.type) if "dictionary<" in str(it.type) else it for it in rows.columns
    ]
    return pa.table(columns, schema=rows.schema)


def parquet_writer(sink: Any, schema: Any) -> Any:
    return pq.ParquetWriter(sink, schema, compression="zstd")
