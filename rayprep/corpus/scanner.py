"""Reading a stored corpus in order."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, pairwise, repeat
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rayprep.corpus import index
from rayprep.corpus.files import ShardFiles
from rayprep.corpus.manifest import BIN, IDX, KEPT, MASK, ShardEntry
from rayprep.corpus.snapshot import DamagedCorpusError
from rayprep.corpus.stored import CHUNK_DOCUMENTS, CHUNK_TOKENS, StoredCorpus
from rayprep.documents import Documents, batches_of, offsets_of
from rayprep.errors import RayprepError
from rayprep.storage import WHOLE, concurrently

# MERGED corpus/kept_reader
# Reading the kept columns that are stored beside each shard.
#
# Arrow's threads are not used. One that lets go of a Python buffer while Python exits aborts the process.


def kept_schema(corpus: StoredCorpus) -> Any:
    """Return one schema that fits every shard, as readers of a folder expect, or None if nothing was kept."""
    shards = [shard for shard in corpus.shards if KEPT in shard.files]
    if not shards:
        return None

    def schema_of(shard: ShardEntry) -> Any:
        with _opened(corpus.files, shard) as file:
            return file.schema_arrow

    schemas = list(concurrently(schema_of, shards))
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").remove_metadata()
    except pa.ArrowException as error:
        raise RayprepError(
            f"the shards disagree on the type of a kept column: {error}\n"
            "Give it one type in the inputs, or leave it out of `keep`."
        ) from error


def read_kept(files: ShardFiles, shard: ShardEntry, schema: Any, bounds: list[int]) -> Iterator[Any]:
    """Yield a table of the rows from each bound to the next."""
    with _opened(files, shard, WHOLE) as file:
        group, position, table = 0, 0, schema.empty_table()  # `table` ends at row `position`.
        for first, end in pairwise(bounds):
            while position < end:
                position += file.metadata.row_group(group).num_rows
                if position > first:
                    try:
                        rows = file.read_row_group(group, use_threads=False)
                        table = pa.concat_tables([table, rows.cast(schema)])
                    except pa.ArrowInvalid as error:
                        raise RayprepError(
                            f"cannot read the kept columns of {shard.name}: {error}"
                        ) from error
                group += 1
            table = table.slice(len(table) - (position - first))
            yield table.slice(0, end - first)


def read_kept_row(files: ShardFiles, shard: ShardEntry, row: int) -> dict[str, Any]:
    """Return one document's kept columns. Only its row group is read."""
    if KEPT not in shard.files:
        return {}
    with _opened(files, shard) as file:
        sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
        firsts = list(accumulate(sizes, initial=0))
        group = bisect_right(firsts, row) - 1
        rows = file.read_row_group(group, use_threads=False)
        return dict(rows.slice(row - firsts[group], 1).to_pylist()[0])


@contextmanager
def _opened(files: ShardFiles, shard: ShardEntry, plan: Sequence[range] = ()) -> Iterator[Any]:
    import pyarrow.parquet as pq

    with files.open(shard, KEPT, plan) as stream:
        yield pq.ParquetFile(stream, pre_buffer=False)


# MERGED corpus/scanner


class StoredChunk(NamedTuple):
    documents: Documents
    kept: Any
    """An Arrow table with a row for each document, or None if no kept columns are read."""


class CorpusScanner:
    """Reads spans of documents, a chunk at a time. A span is a range of the corpus's document numbers."""

    def __init__(self, corpus: StoredCorpus, *, with_kept: bool = False) -> None:
        self.corpus = corpus
        self.kept_schema = kept_schema(corpus) if with_kept else None

    def chunks(self, span: range) -> Iterator[StoredChunk]:
        for shard, numbers in self.overlaps(span):
            yield from self.shard_chunks(shard, numbers)

    def overlaps(self, span: range) -> Iterator[tuple[ShardEntry, range]]:
        """Yield each shard that holds documents of the span, with their numbers in that shard."""
        firsts = self.corpus.first_documents
        start = int(firsts.searchsorted(span.start, side="right")) - 1
        for number in range(start, int(firsts.searchsorted(span.stop))):
            shard, base = self.corpus.shards[number], int(firsts[number])
            if numbers := range(max(span.start - base, 0), min(span.stop - base, shard.num_documents)):
                yield shard, numbers

    def shard_chunks(self, shard: ShardEntry, numbers: range) -> Iterator[StoredChunk]:
        files, lengths = self.corpus.files, self.lengths(shard)
        offsets = offsets_of(lengths)
        batches = batches_of(lengths[numbers.start : numbers.stop], CHUNK_TOKENS, CHUNK_DOCUMENTS)
        bounds = [numbers.start, *(numbers.start + batch.stop for batch in batches)]
        ids = self._read(shard, BIN, offsets[bounds] * files.dtype.itemsize)
        masks = self._read(shard, MASK, offsets[bounds]) if MASK in shard.files else None
        tables = (
            repeat(None) if self.kept_schema is None else read_kept(files, shard, self.kept_schema, bounds)
        )
        for first, end in pairwise(bounds):
            documents = Documents(
                np.frombuffer(next(ids), files.dtype),
                lengths[first:end].astype(np.int64),
                None if masks is None else np.frombuffer(next(masks), np.uint8),
            )
            yield StoredChunk(documents, next(tables))

    def lengths(self, shard: ShardEntry) -> NDArray[np.int32]:
        """Read and check the shard's index, and return each document's length."""
        stored, dtype = self.corpus.files.read_whole(shard, IDX), self.corpus.files.dtype
        section = stored[index.lengths_at(0) : index.lengths_at(shard.num_documents)]
        lengths = np.frombuffer(section, "<i4", len(section) // 4)
        if (
            stored != b"".join(index.index_sections(lengths, dtype))
            or len(lengths) != shard.num_documents
            or not lengths.sum() == shard.num_tokens == shard.files[BIN].size // dtype.itemsize
        ):
            cause = "its index, its tokens and the manifest disagree"
            raise DamagedCorpusError(self.corpus.root.uri, {shard.name: cause})
        return lengths

    def _read(self, shard: ShardEntry, suffix: str, edges: NDArray[np.int64]) -> Iterator[memoryview]:
        """Yield the bytes from each edge to the next."""
        with self.corpus.files.open(shard, suffix, [range(edges[0], edges[-1])]) as file:
            for start, stop in pairwise(edges.tolist()):
                yield file.view(start, stop - start)
