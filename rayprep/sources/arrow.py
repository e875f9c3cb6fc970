"""Turns Arrow record batches of any size into chunks of simple, valid arrays."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from rayprep.documents import batches_of
from rayprep.errors import RayprepError
from rayprep.sources.columns import column_at, column_paths, default_column, invalid_rows, json_decoded, plain
from rayprep.sources.fields import NUMBER_LISTS
from rayprep.sources.row_sizes import row_sizes, shares_values
from rayprep.sources.rows import ROW_BYTES
from rayprep.sources.shard import Chunk, ReadOptions, Unreadable

MEASURED_ROWS = 1 << 16

Piece = tuple[pa.RecordBatch, int]
"""Some rows, and their size once decoded."""


def table_chunks(batches: Iterable[pa.RecordBatch], options: ReadOptions, *, label: str) -> Iterator[Chunk]:
    """Cut and join batches into chunks of about `chunk_bytes`. Errors start with `label`."""
    try:
        yield from chunks(batches, options)
    except Unreadable as error:
        place = "" if error.line is None else f" row {error.line}"
        raise RayprepError(f"{label}{place}: {error}") from None


def chunks(batches: Iterable[pa.RecordBatch], options: ReadOptions) -> Iterator[Chunk]:
    """Do as `table_chunks` does, but raise `Unreadable`, to which the caller adds its name."""
    rows = 0
    if options.limit is not None:
        batches = _first_rows(batches, options.limit)
    for batch in _joined(_pieces(batches, options), options.chunk_bytes // 2):
        input_bytes = batch.nbytes
        bad = {row: "invalid UTF-8" for column in batch.columns for row in invalid_rows(column)}
        if bad:
            batch = batch.take(pa.array([None if row in bad else row for row in range(len(batch))], "int64"))
        columns = {name: json_decoded(batch[name]) for name in options.all_fields}
        lines = range(rows + 1, rows + len(batch) + 1)
        rows += len(batch)
        yield Chunk(columns, lines, rows, input_bytes, dict(sorted(bad.items())))


def sharing(size: int, rows: int, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Divide a shard's `size` in bytes among its chunks, in proportion to their share of its `rows`."""
    for chunk in chunks:
        chunk.input_bytes = size * chunk.last_line // rows - size * (chunk.lines[0] - 1) // rows
        yield chunk


def _first_rows(batches: Iterable[pa.RecordBatch], limit: int) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        yield batch.slice(0, limit)
        limit -= len(batch)
        if limit <= 0:
            return


def _pieces(batches: Iterable[pa.RecordBatch], options: ReadOptions) -> Iterator[Piece]:
    """Yield the wanted columns in pieces of at most one and a half chunks, or of a single row."""
    schema, paths, rows_before, is_shared = None, {}, 0, False
    slices = (
        batch.slice(at, MEASURED_ROWS) for batch in batches for at in range(0, len(batch), MEASURED_ROWS)
    )
    for batch in slices:
        if schema is None or batch.schema != schema:
            schema, paths = batch.schema, column_paths(batch.schema, options)
            is_shared = any(shares_values(column_at(batch, path).type) for path in paths.values())
        found = {field: column_at(batch, path) for field, path in paths.items()}
        cuts = _cuts(list(found.values()), len(batch), is_shared, options)
        if NUMBER_LISTS in options.all_fields and found:
            found[NUMBER_LISTS] = pa.StructArray.from_arrays(list(found.values()), list(found))
        for rows, size in cuts:
            if size - ROW_BYTES > options.max_record_bytes:
                raise Unreadable.too_large(rows_before + rows.start + 1, options)
            columns = [
                plain(found[field][rows], as_text=field in options.fields)
                if field in found
                else default_column(field, rows.stop - rows.start, options)
                for field in options.all_fields
            ]
            yield pa.RecordBatch.from_arrays(columns, list(options.all_fields)), size
        rows_before += len(batch)


def _cuts(
    columns: list[pa.Array], num_rows: int, is_shared: bool, options: ReadOptions
) -> list[tuple[slice, int]]:
    """Return the rows and the size of each piece. A row over the limit stands alone."""
    most = min(options.chunk_bytes * 3 // 2, options.max_record_bytes)
    if not is_shared and (size := sum(column.nbytes for column in columns) + ROW_BYTES * num_rows) <= most:
        return [(slice(0, num_rows), size)]
    sizes = sum(map(row_sizes, columns), np.full(num_rows, ROW_BYTES))
    return [(rows, int(sizes[rows].sum())) for rows in batches_of(sizes, most)]


def _joined(pieces: Iterable[Piece], least: int) -> Iterator[pa.RecordBatch]:
    held: list[pa.RecordBatch] = []
    size = 0
    for piece, weight in pieces:
        if held and (weight >= least or piece.schema != held[0].schema):  # a large piece is never copied
            yield _concatenated(held)
            held, size = [], 0
        held.append(piece)
        size += weight
        if size >= least:
            yield _concatenated(held)
            held, size = [], 0
    if held:
        yield _concatenated(held)


def _concatenated(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)
