"""The user's own Ray Dataset as an input."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import ray
import ray.data
from ray.data.block import BlockAccessor

from rayprep.sources.arrow import table_chunks
from rayprep.sources.shard import Chunk, ReadOptions

SHARD_ROWS = 100_000
LABEL = "the Ray Dataset"


@dataclass(frozen=True)
class BlocksShard:
    """Rows of a materialized Dataset: a range from each of some blocks."""

    name: str
    revision: str | None
    first_row: int
    slices: list[tuple[Any, range, int]]
    """A block, its rows, and their bytes."""
    label = LABEL
    advice = local_path = None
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
    advice = size = revision = local_path = None

    def split(self, part_bytes: int) -> Sequence[Self]:
        return [self]

    def lines_before(self) -> int:
        return 0

    def read(self, options: ReadOptions) -> Iterator[Chunk]:
        return _chunks(self.tables, options)


def materialized_shards(dataset: ray.data.Dataset, fingerprint: str | None) -> list[BlocksShard]:
    """Cut by rows, since the blocks depend on the cluster.

    The pipeline runs to its end first, so that the pool, which holds every CPU, cannot starve it.
    """
    bundles = in_order(dataset).materialize().iter_internal_ref_bundles()
    slices = [
        (block, range(facts.num_rows or 0), facts.size_bytes or 0)
        for bundle in bundles
        for block, facts in zip(bundle.block_refs, bundle.metadata, strict=True)
    ]
    return [
        BlocksShard(f"part-{row // SHARD_ROWS:06}", fingerprint, row, part)
        for row, part in _cut(slices, SHARD_ROWS)
    ]


def in_order(dataset: ray.data.Dataset) -> ray.data.Dataset:
    """A copy that gives its blocks in order. It has a context of its own, so the caller's stays as it is."""
    copied = ray.data.Dataset.copy(dataset, _deep_copy=True)
    copied.context.execution_options.preserve_order = True
    return copied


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
