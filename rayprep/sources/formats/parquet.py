"""Reads Parquet a few pages at a time, however large its row groups are."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from rayprep.sources import arrow
from rayprep.sources.columns import column_paths
from rayprep.sources.input_file import InputFile, Parts
from rayprep.sources.shard import Chunk, ReadOptions
from rayprep.sources.streams import buffer_bytes
from rayprep.storage import Location

BATCH_ROWS = 1024  # an upper limit, since repeated texts decode to far more than the metadata says


def read(file: InputFile, options: ReadOptions) -> Iterator[Chunk]:
    with _open(file.location) as parquet:
        groups = range(parquet.num_row_groups) if file.span is None else file.span
        rows = sum(parquet.metadata.row_group(group).num_rows for group in groups)
        if rows:
            chunks = arrow.chunks(_batches(parquet, groups, options), options)
            yield from arrow.sharing(file.size, rows, chunks)


def parts(file: InputFile, part_bytes: int) -> Parts:
    """Join consecutive row groups into parts of at least `part_bytes`. The last part may be smaller."""
    groups = _row_groups(file.location)
    spans, start, total = [], 0, 0
    for stop, (_, size) in enumerate(groups, 1):
        total += size
        if total >= part_bytes or stop == len(groups):
            spans.append((range(start, stop), total))
            start, total = stop, 0
    return spans


def rows_before(file: InputFile, group: int) -> int:
    return sum(rows for rows, _ in _row_groups(file.location)[:group])


def _row_groups(location: Location) -> list[tuple[int, int]]:
    """Return the number of rows and of stored bytes in each row group."""
    with _open(location) as file:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        return [(group.num_rows, sum(c.total_compressed_size for c in _columns(group))) for group in groups]


def _open(location: Location) -> Any:
    from pyarrow.parquet import ParquetFile  # slow to import, and most runs never need it

    return ParquetFile(
        location.path,
        filesystem=location.filesystem,
        buffer_size=buffer_bytes(location),  # without this and the next, a row group is read whole
        pre_buffer=False,
        page_checksum_verification=True,
    )


def _batches(file: Any, groups: range, options: ReadOptions) -> Iterator[pa.RecordBatch]:
    names = list({".".join(path): None for path in column_paths(file.schema_arrow, options).values()})
    prefixes = tuple(f"{name}." for name in names)
    for index in groups:
        group = file.metadata.row_group(index)
        wanted = [column for column in _columns(group) if f"{column.path_in_schema}.".startswith(prefixes)]
        size = sum(column.total_uncompressed_size for column in wanted)
        rows = min(max(options.chunk_bytes * group.num_rows // (size + 1), 1), BATCH_ROWS)
        yield from file.iter_batches(rows, row_groups=[index], columns=names, use_threads=False)


def _columns(group: Any) -> list[Any]:
    return [group.column(index) for index in range(group.num_columns)]
