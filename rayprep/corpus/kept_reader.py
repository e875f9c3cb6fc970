"""The columns that `--keep` stored beside each shard, on their way into an export."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rayprep.corpus.manifest import KEPT, ShardEntry
from rayprep.errors import RayprepError, require
from rayprep.storage import Location, storage_errors

FOOTER_READERS = 32


def kept_schema(root: Location, shards: list[ShardEntry]) -> Any:
    """One schema that fits every shard, as readers of a folder expect; None if nothing was kept."""
    locations = [root / (shard.name + KEPT) for shard in shards if KEPT in shard.files]
    if not locations:
        return None
    with ThreadPoolExecutor(FOOTER_READERS) as pool:
        schemas = list(pool.map(_schema_of, locations))
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").remove_metadata()
    except pa.ArrowException as error:
        raise RayprepError(
            f"the shards disagree on the type of a kept column: {error}\n"
            "Give it one type in the inputs, or leave it out of `keep`."
        ) from error


def read_kept(location: Location, schema: Any, bounds: list[int]) -> Iterator[Any]:
    """A table of the rows from each bound to the next."""
    with _opened(location) as file:
        require(file.metadata.num_rows >= bounds[-1], f"{location} is damaged; run rayprep verify")
        group, position, table = 0, 0, schema.empty_table()  # `table` ends at row `position`
        for first, end in pairwise(bounds):
            while position < end:
                position += file.metadata.row_group(group).num_rows
                if position > first:
                    table = pa.concat_tables([table, file.read_row_group(group).cast(schema)])
                group += 1
            table = table.slice(len(table) - (position - first))
            yield table.slice(0, end - first)


def parquet_writer(sink: Any, schema: Any) -> Any:
    return pq.ParquetWriter(sink, schema, compression="zstd")


def _schema_of(location: Location) -> Any:
    with _opened(location) as file:
        return file.schema_arrow


@contextmanager
def _opened(location: Location) -> Iterator[Any]:
    try:
        with storage_errors(), location.open() as file:
            yield pq.ParquetFile(file)
    except pa.ArrowInvalid as error:
        raise RayprepError(f"cannot export the kept columns in {location}: {error}") from error
