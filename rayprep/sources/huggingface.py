"""Shards of Hugging Face `Dataset` and `IterableDataset` objects.

This module never imports `datasets`, which is slow. A worker imports it when it unpickles such a shard.
"""

import pickle
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from rayprep.errors import RayprepError, require
from rayprep.sources import arrow
from rayprep.sources.arrow import rows_digest
from rayprep.sources.rows import CallableShard, user_errors
from rayprep.sources.shard import Chunk, InputShard, ReadOptions
from rayprep.storage import digest

SHARD_BYTES = 256 << 20
BATCH_ROWS = 256

# These steps give the same records if each shard runs alone. Others may not: take(10) would take ten of each.
# A dataset with any other step, or with an epoch, a loaded state or a split by node, is read as one shard.
_WITHIN_SHARDS = {
    *("", "Arrow", "RebatchedArrow", "SelectColumnsIterable", "Formatted", "Mapped", "Filtered"),
    *("VerticallyConcatenatedMultiSources", "InterleavedShards", "BufferShuffled", "Repeat"),
}


def is_dataset(value: object) -> bool:
    return _is_any_of(value, "Dataset", "IterableDataset")


def is_dataset_dict(value: object) -> bool:
    return _is_any_of(value, "DatasetDict", "IterableDatasetDict")


def _is_any_of(value: object, *classes: str) -> bool:
    datasets = sys.modules.get("datasets")  # a caller that has a dataset has already imported this
    return any(isinstance(value, getattr(datasets, name, ())) for name in classes)


def dataset_shards(dataset: Any, prefix: str, fingerprint: str | None) -> list[InputShard]:
    """Cut a dataset into shards, which are named `prefix` followed by part-00000, part-00001 and so on."""
    if isinstance(dataset, sys.modules["datasets"].Dataset):
        whole = _whole(dataset, fingerprint)
        parts = whole.split(SHARD_BYTES)
        names = _names(prefix, len(parts))
        return [replace(part, name=name, offset=0) for name, part in zip(names, parts, strict=True)]
    # Sharding or formatting a dataset loses its epoch and its loaded state, which both decide its records.
    epoch, state, steps = dataset.epoch, dataset._starting_state_dict, list(_steps(dataset._ex_iterable))
    is_whole = epoch or state or dataset._distributed or any(map(_spans_shards, steps))
    count = 1 if is_whole else dataset.num_shards
    # The rows cannot be read just to compare them, so the revision covers what puts them in their order.
    order = [*filter(None, [epoch, state]), *(draw for step in steps for draw in _draws(step))]
    position = f"[{digest(repr(order))}]" if order else ""
    return [
        IterableShard(
            name,
            fingerprint and f"{fingerprint}[{index}/{count}]{position}",
            _Records(dataset.shard(count, index) if count > 1 else dataset, epoch),
        )
        for index, name in enumerate(_names(prefix, count))
    ]


@dataclass(frozen=True)
class DatasetShard:
    """Some rows of a `Dataset`. Its pickle holds the paths of memory-mapped files, or else the rows."""

    name: str
    size: int
    revision: str | None
    table: Any
    """A table of `datasets`. On a worker, it is an Arrow table or the pickle of a memory-mapped table."""
    rows: range | np.ndarray
    offset: int = 0
    unit = "row"
    local_path = advice = identity = None

    @property
    def label(self) -> str:
        return f'shard "{self.name}"'

    def split(self, part_bytes: int) -> Sequence["DatasetShard"]:
        total = len(self.rows)
        count = min(-(-self.size // part_bytes), total)
        if count < 2:
            return [self]
        return [
            replace(
                self,
                size=self.size * stop // total - self.size * start // total,
                revision=self.revision and f"{self.revision}[{start}:{stop}]",
                rows=self.rows[start:stop],
                offset=self.offset + start,
            )
            for start, stop in pairwise(total * index // count for index in range(count + 1))
        ]

    def lines_before(self) -> int:
        return self.offset

    def contents(self) -> str:
        return rows_digest(self._batches())

    def read(self, options: ReadOptions) -> Iterator[Chunk]:
        chunks = arrow.table_chunks(self._batches(), options, label=self.label)
        return arrow.sharing(self.size, len(self.rows), chunks)

    def __getstate__(self) -> dict[str, Any]:
        if isinstance(self.table, bytes):
            return vars(self)
        table, rows = self.table, self.rows
        if not len(rows) or not _is_mapped(table):
            # A slice would be pickled with the buffers of the whole; concatenating copies it out.
            batches = [pa.concat_batches([batch]) for batch in self._batches()]
            return vars(self) | {
                "table": pa.Table.from_batches(batches, table.schema),
                "rows": range(len(rows)),
            }
        if isinstance(rows, range):  # drop the files that hold none of these rows
            table, rows = table.slice(rows.start, len(rows)), range(len(rows))
        # Unpickling maps the files. That waits until the shard is read, where a missing file can be reported.
        return vars(self) | {"table": pickle.dumps(table), "rows": rows}

    def _batches(self) -> Iterator[pa.RecordBatch]:
        try:
            table = pickle.loads(self.table) if isinstance(self.table, bytes) else self.table
        except OSError as error:
            raise RayprepError(f"{self.label}: {error}; every node must see the dataset's files") from error
        if isinstance(self.rows, range):
            table = table if isinstance(table, pa.Table) else table.table
            yield from table.slice(self.rows.start, len(self.rows)).to_batches()
            return
        for start in range(0, len(self.rows), BATCH_ROWS):
            # Table.take would first concatenate the whole column.
            yield pa.concat_batches(table.fast_gather(self.rows[start : start + BATCH_ROWS]).to_batches())


@dataclass(frozen=True)
class _Records:
    dataset: Any
    epoch: int

    def __call__(self, format: str | None = None) -> Any:
        # A state fits only the format that it was saved with.
        dataset = self.dataset if self.dataset._starting_state_dict else self.dataset.with_format(format)
        dataset.set_epoch(self.epoch)
        return dataset


@dataclass(frozen=True)
class IterableShard(CallableShard):
    produce: _Records

    def read(self, options: ReadOptions) -> Iterator[Chunk]:
        dataset = self.produce.dataset
        if dataset._ex_iterable.iter_arrow is None or dataset._starting_state_dict:
            return super().read(options)
        return arrow.table_chunks(self._batches(), options, label=self.label)

    def _batches(self) -> Iterator[pa.RecordBatch]:
        with user_errors(self.label):
            for table in self.produce("arrow").iter(BATCH_ROWS):
                yield from table.to_batches()


def _whole(dataset: Any, fingerprint: str | None) -> DatasetShard:
    require(
        dataset.format["type"] != "custom",
        "the dataset has a transform, which rayprep would not run; apply it with dataset.map() instead",
    )
    # select(), shuffle() and filter() leave the table as it is, and store the chosen rows as indices.
    table, indices = dataset.data, dataset._indices
    rows = range(len(table)) if indices is None else indices.column(0).to_numpy().astype(np.int64)
    return DatasetShard("", table.nbytes * len(rows) // max(len(table), 1), fingerprint, table, rows)


def _is_mapped(table: Any) -> bool:
    if hasattr(table, "blocks"):
        return all(_is_mapped(block) for blocks in table.blocks for block in blocks)
    return hasattr(table, "path")


def _steps(last: Any) -> Iterator[Any]:
    yield last
    for step in [last.ex_iterable] if hasattr(last, "ex_iterable") else getattr(last, "ex_iterables", []):
        yield from _steps(step)


def _draws(step: Any) -> Iterator[Any]:
    """Yield what chance decided: a random generator's state, or the order of a source `Dataset`."""
    if isinstance(generator := getattr(step, "generator", None), np.random.Generator):
        yield generator.bit_generator.state
    sources = getattr(step, "kwargs", {}).get("shards")
    for source in sources if isinstance(sources, list) else ():
        if getattr(source, "_indices", None) is not None:
            yield rows_digest(source._indices.to_batches())


def _spans_shards(step: Any) -> bool:
    return (
        type(step).__name__.removesuffix("ExamplesIterable") not in _WITHIN_SHARDS
        # A function that is given a batch may join or compare its rows.
        or any(getattr(step, option, False) for option in ("with_indices", "batched", "drop_last_batch"))
        or getattr(step, "num_times", 1) is None
    )


def _names(prefix: str, count: int) -> list[str]:
    digits = max(5, len(str(count - 1)))  # so that they sort in order
    return [f"{prefix}part-{index:0{digits}}" for index in range(count)]
