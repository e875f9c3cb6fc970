"""Reads the user's own Ray Dataset as an input."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import ray
import ray.data

from rayprep.documents import offsets_of
from rayprep.errors import warn
from rayprep.records.choice import named_fields
from rayprep.records.id_masks import MASK_FIELD
from rayprep.records.ids import IDS_FIELD
from rayprep.records.processor import ChunkProcessor, TokenizedChunk
from rayprep.sources.arrow import rows_digest, table_chunks
from rayprep.sources.shard import Chunk, ReadOptions
from rayprep.work.inputs import PreparedInputs
from rayprep.work.preflight import check_named_fields
from rayprep.work.ray import compat
from rayprep.work.ray.actor import use_one_thread
from rayprep.work.ray.session import cluster_cpus, skip_restart_warning

# MERGED runtime/datasets

SHARD_ROWS = 100_000
LABEL = "the Ray Dataset"

BlockSlice = tuple[Any, range, int]
"""A reference to a block, a range of its rows, and the size of those rows in bytes."""


@dataclass(frozen=True)
class BlocksShard:
    """A shard of consecutive rows of a materialized Dataset. The rows may span several blocks."""

    name: str
    revision: str | None
    first_row: int
    slices: list[BlockSlice]
    label = LABEL
    advice = identity = local_path = None
    unit = "row"

    @property
    def size(self) -> int:
        return sum(size for _, _, size in self.slices)

    def split(self, part_bytes: int) -> Sequence["BlocksShard"]:
        num_rows = sum(len(rows) for _, rows, _ in self.slices)
        part_rows = max(num_rows * part_bytes // max(self.size, 1), 1)
        return [
            BlocksShard(
                self.name, self.revision and f"{self.revision}[{row}+{part_rows}]", self.first_row + row, part
            )
            for row, part in _cut(self.slices, part_rows)
        ]

    def lines_before(self) -> int:
        return self.first_row

    def contents(self) -> str:
        return rows_digest(batch for table in self.tables_of() for batch in table.to_batches())

    def read(self, options: ReadOptions) -> Iterator[Chunk]:
        return _chunks(self.tables_of(), options)

    def tables_of(self) -> Iterator[Any]:
        for block, rows, _ in self.slices:
            yield compat.block_to_arrow(ray.get(block)).slice(rows.start, len(rows))


@dataclass(frozen=True)
class TablesShard:
    """A shard over Arrow tables that arrive one by one. It is read once, in the process that made it."""

    tables: Iterable[Any]
    name: str = "dataset"
    label: str = LABEL
    unit = "row"
    advice = size = revision = identity = local_path = None

    def contents(self) -> None:
        return None

    def split(self, part_bytes: int) -> Sequence[Self]:
        return [self]

    def lines_before(self) -> int:
        return 0

    def read(self, options: ReadOptions) -> Iterator[Chunk]:
        return _chunks(self.tables, options)


def materialized_shards(dataset: ray.data.Dataset, fingerprint: str | None) -> list[BlocksShard]:
    """Run the dataset's pipeline, and cut its result into shards of SHARD_ROWS rows.

    Shards are cut by rows because the sizes of the blocks depend on the cluster. The pipeline runs to its end
    first because the pool takes every CPU, and would leave it none.
    """
    blocks = compat.iter_blocks(in_order(dataset).materialize())
    slices = [(block, range(num_rows), size) for block, num_rows, size in blocks]
    return [
        BlocksShard(f"part-{row // SHARD_ROWS:06}", fingerprint, row, part)
        for row, part in _cut(slices, SHARD_ROWS)
    ]


def in_order(dataset: ray.data.Dataset) -> ray.data.Dataset:
    """Return a copy of the dataset that yields its blocks in order. The caller's dataset is not changed."""
    copied = compat.copy_with_own_context(dataset)
    copied.context.execution_options.preserve_order = True
    return copied


def _cut(slices: list[BlockSlice], num_rows: int) -> list[tuple[int, list[BlockSlice]]]:
    """Regroup the slices into runs of `num_rows` rows. Return each run with the number of its first row."""
    runs: dict[int, list[BlockSlice]] = {0: []}
    position = 0
    for block, rows, size in slices:
        left = rows
        while left:
            taken = left[: num_rows - position % num_rows]
            share = size * len(taken) // len(rows)
            runs.setdefault(position - position % num_rows, []).append((block, taken, share))
            position, left = position + len(taken), left[len(taken) :]
    return list(runs.items())


def _chunks(tables: Iterable[Any], options: ReadOptions) -> Iterator[Chunk]:
    return table_chunks((batch for table in tables for batch in table.to_batches()), options, label=LABEL)


# MERGED runtime/stages
# Tokenizing stages in the user's own Ray Data pipeline: one adds a column, and one feeds a stream.

SEARCHED_ROWS = 100_000


def rows_to_read(dataset: ray.data.Dataset, inputs: PreparedInputs) -> ray.data.Dataset:
    """Check the fields that the filters name, and apply `limit`. A pipeline counts as one shard."""
    processor, limit = inputs.processor, inputs.options.limit
    if named := named_fields(inputs.options, processor.filters):
        columns = dataset.columns() or ()
        doubtful = {name: option for name, option in named.items() if name not in columns}
        if doubtful or any(path.steps for path in processor.named):
            with closing(_Tables(in_order(dataset).limit(SEARCHED_ROWS))) as sample:
                check_named_fields([TablesShard(sample)], processor.read_options, doubtful, processor.filters)
    return in_order(dataset).limit(limit) if limit else dataset


def add_tokens(dataset: ray.data.Dataset, processor: ChunkProcessor, workers: int | None) -> ray.data.Dataset:
    """Add the stage, leaving some CPUs for the other stages. With only one or two CPUs, it reserves none."""
    cpus = cluster_cpus()
    skip_restart_warning()
    if cpus in (1, 2):
        pool = ray.data.ActorPoolStrategy(size=min(workers or cpus, cpus))
        return with_stage(dataset, Tokenize, processor, pool, num_cpus=0)
    first = max(min(cpus * 3 // 4, workers or cpus), 1)
    pool = ray.data.ActorPoolStrategy(min_size=1, initial_size=first, max_size=workers)
    return with_stage(dataset, Tokenize, processor, pool, num_cpus=1)


class Stage:
    def __init__(self, processor: ChunkProcessor) -> None:
        use_one_thread()
        self._processor = processor

    def _chunks(self, table: Any) -> Iterator[TokenizedChunk]:
        name = f"{table.num_rows} {table.nbytes}"  # The name decides which documents are audited.
        return self._processor.chunks(TablesShard([table], name, f"a block of {LABEL},"))


class Tokenize(Stage):
    def __call__(self, table: Any) -> Any:
        documents = []
        for chunk in self._chunks(table):
            documents.append(chunk.documents)
            for message in chunk.tally.warnings:  # A stage has no summary. Python shows each text once.
                warn(message)
        columns = {IDS_FIELD: _lists([(part.ids, part.lengths) for part in documents], np.int32)}
        if self._processor.encoder.kind.has_masks:
            columns[MASK_FIELD] = _lists([(part.mask, part.lengths) for part in documents], np.int8)
        table = table.drop_columns([name for name in columns if name in table.column_names])
        for name, column in columns.items():
            table = table.append_column(name, column)
        return table


def with_stage(
    dataset: ray.data.Dataset, stage: type, processor: ChunkProcessor, pool: Any, *, num_cpus: int
) -> ray.data.Dataset:
    return dataset.map_batches(
        stage,
        fn_constructor_args=(processor,),
        batch_size=None,
        batch_format="pyarrow",
        num_cpus=num_cpus,
        compute=pool,
    )


def tables_of(dataset: ray.data.Dataset) -> Generator[Any]:
    """Close this after use. An error's traceback would keep it open, and it calls Ray when it ends."""
    yield from dataset.iter_batches(batch_size=None, batch_format="pyarrow")


@dataclass
class _Tables:
    """Runs the pipeline again for each pass, and only as far as that pass reads."""

    dataset: ray.data.Dataset
    _last_pass: Generator[Any] | None = None

    def __iter__(self) -> Iterator[Any]:
        self.close()  # The last pass may hold CPUs that this one needs.
        self._last_pass = tables_of(self.dataset)
        return self._last_pass

    def close(self) -> None:
        if self._last_pass:
            self._last_pass.close()


def _lists(parts: list[tuple[Any, Any]], dtype: Any) -> Any:
    arrays = [
        pa.LargeListArray.from_arrays(offsets_of(lengths), flat.astype(dtype)) for flat, lengths in parts
    ]
    return pa.chunked_array(arrays, pa.large_list(pa.from_numpy_dtype(dtype)))
