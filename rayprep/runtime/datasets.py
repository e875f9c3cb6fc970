"""The user's own Ray Dataset: as an input, and with a tokenizing stage added."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import ray
import ray.data
from ray.data.block import BlockAccessor

from rayprep.encoding.documents import offsets_of
from rayprep.encoding.tokenized import IDS_FIELD, MASK_FIELD
from rayprep.runtime.actor import use_one_thread
from rayprep.runtime.session import cluster_cpus
from rayprep.sources.arrow import table_chunks
from rayprep.sources.shard import Chunk, ReadOptions
from rayprep.work.reading import Tokenizing

SHARD_ROWS = 100_000
LABEL = "the Ray Dataset"


@dataclass(frozen=True)
class BlocksShard:
    """Rows of a materialized Dataset: a range from each of some blocks."""

    name: str
    stamp: str | None
    first_row: int
    slices: list[tuple[Any, range, int]]
    """A block, its rows, and their bytes."""
    label = LABEL
    unit = "row"

    @property
    def size(self) -> int:
        return sum(size for _, _, size in self.slices)

    def split(self, part_bytes: int) -> Sequence["BlocksShard"]:
        num_rows = sum(len(rows) for _, rows, _ in self.slices)
        part_rows = max(num_rows * part_bytes // max(self.size, 1), 1)
        return [
            BlocksShard(
                self.name, self.stamp and f"{self.stamp}[{row}+{part_rows}]", self.first_row + row, part
            )
            for row, part in _cut(self.slices, part_rows)
        ]

    def lines_before(self) -> int:
        return self.first_row

    def read(self, options: ReadOptions) -> Iterator[Chunk]:
        tables = (_to_arrow(ray.get(block)).slice(rows.start, len(rows)) for block, rows, _ in self.slices)
        return _chunks(tables, options)


@dataclass(frozen=True)
class TablesShard:
    """Tables as they come, read once and in place."""

    tables: Iterable[Any]
    name: str = "dataset"
    label: str = LABEL
    unit = "row"
    size = stamp = None

    def split(self, part_bytes: int) -> Sequence[Self]:
        return [self]

    def lines_before(self) -> int:
        return 0

    def read(self, options: ReadOptions) -> Iterator[Chunk]:
        return _chunks(self.tables, options)


@dataclass(frozen=True)
class Batches:
    """A Dataset's tables, in order. Each pass runs its pipeline anew."""

    dataset: ray.data.Dataset

    def __iter__(self) -> Iterator[Any]:
        with _in_order(self.dataset):
            yield from self.dataset.iter_batches(batch_size=None, batch_format="pyarrow")


def materialized_shards(dataset: ray.data.Dataset, fingerprint: str | None) -> list[BlocksShard]:
    """Cut by rows, since the blocks depend on the cluster.

    The pipeline runs to its end first, so that the pool, which holds every CPU, cannot starve it.
    """
    with _in_order(dataset):
        bundles = list(dataset.materialize().iter_internal_ref_bundles())
    slices = [
        (block, range(facts.num_rows or 0), facts.size_bytes or 0)
        for bundle in bundles
        for block, facts in zip(bundle.block_refs, bundle.metadata, strict=True)
    ]
    return [
        BlocksShard(f"part-{row // SHARD_ROWS:06}", fingerprint, row, part)
        for row, part in _cut(slices, SHARD_ROWS)
    ]


def add_tokens(dataset: ray.data.Dataset, tokenizing: Tokenizing, workers: int | None) -> ray.data.Dataset:
    """The stage leaves CPUs for its neighbours. Where there are too few to share, it reserves none."""
    cpus = cluster_cpus()
    shares = cpus in (1, 2)
    most = cpus if shares else cpus * 3 // 4 or None
    most = min(workers, most or workers) if workers else most
    return dataset.map_batches(
        Tokenize,
        fn_constructor_args=(tokenizing,),
        batch_size=None,
        batch_format="pyarrow",
        num_cpus=0 if shares else 1,
        compute=ray.data.ActorPoolStrategy(min_size=1, initial_size=most if cpus else 1, max_size=most),
    )


class Tokenize:
    def __init__(self, tokenizing: Tokenizing) -> None:
        use_one_thread()
        self._tokenizing = tokenizing

    def __call__(self, table: Any) -> Any:
        shard = TablesShard([table], f"{table.num_rows} {table.nbytes}", f"a block of {LABEL},")
        documents = [chunk.documents for chunk in self._tokenizing.chunks(shard)]
        columns = {IDS_FIELD: _lists([(part.ids, part.lengths) for part in documents], np.int32)}
        if self._tokenizing.recipe.kind != "text":
            columns[MASK_FIELD] = _lists([(part.mask, part.lengths) for part in documents], np.int8)
        table = table.drop_columns([name for name in columns if name in table.column_names])
        for name, column in columns.items():
            table = table.append_column(name, column)
        return table


def _lists(parts: list[tuple[Any, Any]], dtype: Any) -> Any:
    arrays = [
        pa.LargeListArray.from_arrays(offsets_of(lengths), flat.astype(dtype)) for flat, lengths in parts
    ]
    return pa.chunked_array(arrays, pa.large_list(pa.from_numpy_dtype(dtype)))


def _cut(
    slices: list[tuple[Any, range, int]], num_rows: int
) -> list[tuple[int, list[tuple[Any, range, int]]]]:
    """Runs of so many rows, each with the number of its first."""
    runs: dict[int, list[tuple[Any, range, int]]] = {0: []}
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


def _to_arrow(block: Any) -> Any:
    return BlockAccessor.for_block(block).to_arrow()


@contextmanager
def _in_order(dataset: ray.data.Dataset) -> Iterator[None]:
    options = dataset.context.execution_options
    before, options.preserve_order = options.preserve_order, True
    try:
        yield
    finally:
        options.preserve_order = before
