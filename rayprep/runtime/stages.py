"""Tokenizing stages in the user's own Ray Data pipeline: one adds a column, and one feeds a stream."""

import pickle
import uuid
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import ray.data

from rayprep.documents import offsets_of
from rayprep.errors import RayprepError, warn
from rayprep.records.choice import named_fields
from rayprep.records.id_masks import MASK_FIELD
from rayprep.records.ids import IDS_FIELD
from rayprep.records.processor import ChunkProcessor, TokenizedChunk
from rayprep.runtime import compat
from rayprep.runtime.actor import use_one_thread
from rayprep.runtime.datasets import LABEL, TablesShard, in_order
from rayprep.runtime.quiet import skip_restart_warning
from rayprep.runtime.session import cluster_cpus
from rayprep.runtime.streaming import default_workers
from rayprep.runtime.watchdog import tagged, watchdog
from rayprep.streaming.input import Chunks, StreamTask
from rayprep.work.inputs import PreparedInputs
from rayprep.work.named_fields import check_named_fields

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
        return _map(dataset, Tokenize, processor, pool, num_cpus=0)
    first = max(min(cpus * 3 // 4, workers or cpus), 1)
    pool = ray.data.ActorPoolStrategy(min_size=1, initial_size=first, max_size=workers)
    return _map(dataset, Tokenize, processor, pool, num_cpus=1)


@dataclass(frozen=True)
class DatasetReader:
    """Reads a Dataset's documents in order. Each pass runs the pipeline again."""

    dataset: ray.data.Dataset
    processor: ChunkProcessor
    workers: int | None

    def read(self, task: StreamTask) -> Chunks:
        dataset = in_order(self.dataset)
        compat.disable_no_progress_timeout(dataset)  # A trainer may pause for any time.
        if self.workers == 0:
            with closing(_tables(dataset)) as tables:
                for chunk in self.processor.chunks(TablesShard(tables)):
                    yield chunk.documents, chunk.tally
            return
        pool = ray.data.ActorPoolStrategy(size=self.workers or default_workers())
        tag = uuid.uuid4().hex
        with (
            watchdog(tag, lambda actor: f"a worker of the stream on {actor.host}"),
            closing(_tables(_map(dataset, tagged(Encode, tag), self.processor, pool, num_cpus=0))) as tables,
        ):
            for table in tables:
                for outcome in map(pickle.loads, table["outcome"].to_pylist()):
                    if isinstance(outcome, RayprepError):
                        raise outcome
                    yield outcome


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


class Encode(Stage):
    """Returns only tokens and tallies. A user's error is returned too, since Ray would wrap and log it."""

    def __call__(self, table: Any) -> Any:
        try:
            outcomes: list[Any] = [(chunk.documents, chunk.tally) for chunk in self._chunks(table)]
        except RayprepError as error:
            outcomes = [error]
        return pa.table({"outcome": pa.array(map(pickle.dumps, outcomes), pa.large_binary())})


def _map(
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


def _tables(dataset: ray.data.Dataset) -> Generator[Any]:
    """Close this after use. An error's traceback would keep it open, and it calls Ray when it ends."""
    yield from dataset.iter_batches(batch_size=None, batch_format="pyarrow")


@dataclass
class _Tables:
    """Runs the pipeline again for each pass, and only as far as that pass reads."""

    dataset: ray.data.Dataset
    _last_pass: Generator[Any] | None = None

    def __iter__(self) -> Iterator[Any]:
        self.close()  # The last pass may hold CPUs that this one needs.
        self._last_pass = _tables(self.dataset)
        return self._last_pass

    def close(self) -> None:
        if self._last_pass:
            self._last_pass.close()


def _lists(parts: list[tuple[Any, Any]], dtype: Any) -> Any:
    arrays = [
        pa.LargeListArray.from_arrays(offsets_of(lengths), flat.astype(dtype)) for flat, lengths in parts
    ]
    return pa.chunked_array(arrays, pa.large_list(pa.from_numpy_dtype(dtype)))
