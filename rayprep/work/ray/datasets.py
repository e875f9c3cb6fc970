"""The user's own Ray Dataset as an input: run to its end and cut into shards, or sampled as a pipeline."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import ray
import ray.data

from rayprep.records.id_masks import LABELS_FIELD
from rayprep.sources.arrow import number_lists, rows_digest, table_chunks
from rayprep.sources.shard import Chunk, OnePassShard, ReadOptions
from rayprep.work.ray import compat
from rayprep.work.sampler import Sampler

SHARD_ROWS = 100_000
SAMPLED_ROWS = 100_000
LABEL = "the Ray Dataset"

BlockSlice = tuple[Any, range, int]
"""A reference to a block, a range of its rows, and the size of those rows in bytes."""


@dataclass(frozen=True)
class _BlocksShard:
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

    def split(self, part_bytes: int) -> Sequence["_BlocksShard"]:
        num_rows = sum(len(rows) for _, rows, _ in self.slices)
        part_rows = max(num_rows * part_bytes // max(self.size, 1), 1)
        return [
            _BlocksShard(
                self.name, self.revision and f"{self.revision}[{row}+{part_rows}]", self.first_row + row, part
            )
            for row, part in _cut(self.slices, part_rows)
        ]

    def lines_before(self) -> int:
        return self.first_row

    def contents(self) -> str:
        return rows_digest(batch for table in self._tables() for batch in table.to_batches())

    def read(self, options: ReadOptions) -> Iterator[Chunk]:
        return _chunks(self._tables(), options)

    def _tables(self) -> Iterator[Any]:
        for block, rows, _ in self.slices:
            yield compat.block_to_arrow(ray.get(block)).slice(rows.start, len(rows))


@dataclass(frozen=True)
class TablesShard(OnePassShard):
    """A shard over Arrow tables that arrive one by one. It is read in the process that made it."""

    tables: Callable[[], Iterable[Any]]
    name: str = "dataset"
    label: str = LABEL
    unit = "row"
    advice = size = revision = identity = local_path = None

    def read(self, options: ReadOptions) -> Iterator[Chunk]:
        return _chunks(self.tables(), options)


@dataclass(frozen=True)
class PipelineSampler(Sampler):
    """Samples a Dataset that has not been run. Where its schema can answer, the pipeline still is not."""

    dataset: ray.data.Dataset

    @classmethod
    def of(cls, dataset: ray.data.Dataset, options: ReadOptions) -> Sampler:
        start = TablesShard(lambda: tables_of(in_order(dataset).limit(SAMPLED_ROWS)))
        return cls([start], options, dataset)

    def known_fields(self) -> set[str]:
        return set(self._types())

    def first_records(self, *fields: str) -> Iterator[dict[str, Any]]:
        """The types do not show nested fields, pandas's `object`, or whether labels are a mask."""
        types = self._types()
        stand_ins = {name: _stand_in(types[name]) for name in fields if name in types}
        is_nested = any("." in name for name in fields)
        if is_nested or LABELS_FIELD in stand_ins or not all(stand_ins.values()):
            return super().first_records(*fields)
        return iter([stand_ins])

    def fields_beside(self, ids_field: str) -> list[str]:
        types = self._types().items()
        return list(
            number_lists(pa.field(name, kind) for name, kind in types if isinstance(kind, pa.DataType))
        )

    def _types(self) -> dict[str, Any]:
        schema = self.dataset.schema()
        return dict(zip(schema.names, schema.types, strict=True)) if schema else {}


def materialized_shards(dataset: ray.data.Dataset, fingerprint: str | None) -> list[_BlocksShard]:
    """Run the dataset's pipeline, and cut its result into shards of SHARD_ROWS rows.

    Shards are cut by rows because the sizes of the blocks depend on the cluster. The pipeline runs to its end
    first because the pool takes every CPU, and would leave it none.
    """
    blocks = compat.iter_blocks(in_order(dataset).materialize())
    slices = [(block, range(num_rows), size) for block, num_rows, size in blocks]
    return [
        _BlocksShard(f"part-{row // SHARD_ROWS:06}", fingerprint, row, part)
        for row, part in _cut(slices, SHARD_ROWS)
    ]


def in_order(dataset: ray.data.Dataset) -> ray.data.Dataset:
    """Return a copy of the dataset that yields its blocks in order. The caller's dataset is not changed."""
    copied = compat.copy_with_own_context(dataset)
    copied.context.execution_options.preserve_order = True
    return copied


def tables_of(dataset: ray.data.Dataset) -> Generator[Any]:
    """Close this after use. An error's traceback would keep it open, and it calls Ray when it ends."""
    yield from dataset.iter_batches(batch_size=None, batch_format="pyarrow")


def _stand_in(column_type: Any) -> str | list[int] | None:
    if column_type in (pa.string(), pa.large_string()):
        return "text"
    return [0] if isinstance(column_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType) else None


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
    batches = (batch for table in tables for batch in table.to_batches())
    try:
        yield from table_chunks(batches, options, label=LABEL)
    finally:
        if isinstance(tables, Generator):
            tables.close()
