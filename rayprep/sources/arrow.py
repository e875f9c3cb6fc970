"""Arrow record batches of any size, as chunks of plain, valid arrays."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from rayprep.errors import RayprepError
from rayprep.sources.fields import column_index, no_field, wants_text
from rayprep.sources.records import ROW_BYTES
from rayprep.sources.shard import Chunk, ReadOptions, Unreadable

SLICE_ROWS = 4096  # decoded at a time: a dictionary's size says nothing of its rows' size


def table_chunks(batches: Iterable[pa.RecordBatch], options: ReadOptions, *, label: str) -> Iterator[Chunk]:
    """Cut large batches and join small ones, to chunks near `chunk_bytes`. `label` names them in errors."""
    try:
        yield from chunks(batches, options)
    except Unreadable as error:
        raise RayprepError(f"{label}: {error}") from None


def chunks(batches: Iterable[pa.RecordBatch], options: ReadOptions) -> Iterator[Chunk]:
    """`table_chunks` for a shard that names itself in errors."""
    rows = 0
    for batch in _joined(_pieces(batches, options), options.chunk_bytes // 2):
        input_bytes = batch.nbytes
        bad = {row: "invalid UTF-8" for column in batch.columns for row in _invalid_rows(column)}
        if bad:
            batch = batch.take(pa.array([None if row in bad else row for row in range(len(batch))], "int64"))
        columns = dict(zip(options.all_fields, batch.columns, strict=True))
        lines = range(rows + 1, rows + len(batch) + 1)
        rows += len(batch)
        yield Chunk(columns, lines, rows, input_bytes, dict(sorted(bad.items())))


def sharing(size: int, rows: int, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Give each chunk its share of a shard of `size` bytes and so many `rows`."""
    for chunk in chunks:
        chunk.input_bytes = size * chunk.last_line // rows - size * (chunk.lines[0] - 1) // rows
        yield chunk


def column_paths(schema: pa.Schema, options: ReadOptions) -> dict[str, list[str]]:
    """Where each field is in the schema: "a.b" gives ["a", "b"]. Absent optional fields are left out."""
    paths = {field: path for field in options.all_fields if (path := _path(list(schema), field))}
    for field in options.fields:
        if field not in paths:
            leaves = {leaf.name: leaf.type for column in schema for leaf in column.flatten()}
            fits = _is_text if wants_text(options) else _is_list
            texts = [name for name in reversed(leaves) if fits(leaves[name])]  # ids tend to come first
            raise Unreadable(no_field(field, leaves, texts, options))
    return paths


def _path(columns: list[pa.Field], field: str) -> list[str] | None:
    names = [column.name for column in columns]
    if (index := column_index(names, field)) is not None:
        return [names[index]]
    head, dot, rest = field.partition(".")
    if not dot or (index := column_index(names, head)) is None or not pa.types.is_struct(columns[index].type):
        return None
    inner = _path(list(columns[index].type), rest)
    return inner and [names[index], *inner]


def _pieces(batches: Iterable[pa.RecordBatch], options: ReadOptions) -> Iterator[pa.RecordBatch]:
    """The wanted columns, in pieces no larger than one and a half chunks or one row."""
    schema, paths = None, {}
    for batch in filter(len, batches):
        if schema is None or batch.schema != schema:
            schema, paths = batch.schema, column_paths(batch.schema, options)
        for start in range(0, len(batch), SLICE_ROWS):
            rows = batch.slice(start, SLICE_ROWS)
            columns = [
                _plain(_column(rows, paths.get(field)), as_text=field in options.fields)
                for field in options.all_fields
            ]
            wanted = pa.RecordBatch.from_arrays(columns, list(options.all_fields))
            yield from _halved(wanted, options.chunk_bytes * 3 // 2)


def _column(batch: pa.RecordBatch, path: list[str] | None) -> pa.Array:
    if path is None:
        return pa.nulls(len(batch))
    column = batch.column(path[0])
    for name in path[1:]:
        column = column.flatten()[column.type.get_field_index(name)]  # flatten() passes on the parent's nulls
    return column


def _plain(column: pa.Array, *, as_text: bool) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_string_view(column.type):  # a slice of views does not know its size
        return column.view(pa.binary_view()).cast(pa.large_binary()).view(pa.large_string())
    if as_text and _is_binary(column.type):
        return column.cast(pa.large_binary()).view(pa.large_string())
    return column


def _halved(batch: pa.RecordBatch, most: int) -> Iterator[pa.RecordBatch]:
    if len(batch) == 1 or _weight(batch) <= most:
        yield batch
    else:
        yield from _halved(batch.slice(0, len(batch) // 2), most)
        yield from _halved(batch.slice(len(batch) // 2), most)


def _joined(pieces: Iterable[pa.RecordBatch], least: int) -> Iterator[pa.RecordBatch]:
    held: list[pa.RecordBatch] = []
    size = 0
    for piece in pieces:
        weight = _weight(piece)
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


def _weight(batch: pa.RecordBatch) -> int:
    return int(batch.nbytes) + ROW_BYTES * len(batch)


def _invalid_rows(column: pa.Array) -> list[int]:
    """Arrow's readers trust that strings are UTF-8."""
    if _is_valid(column):
        return []
    return [row for row in range(len(column)) if not _is_valid(column.slice(row, 1))]


def _is_valid(column: pa.Array) -> bool:
    # validate() on a slice of a nested array would check the children of the whole.
    if pa.types.is_struct(column.type):
        return all(map(_is_valid, column.flatten()))
    if _is_list(column.type):
        return pa.types.is_primitive(column.type.value_type) or _is_valid(column.flatten())
    try:
        column.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _is_list(kind: Any) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and not pa.types.is_map(
        kind
    )


def _is_binary(kind: Any) -> bool:
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(kind)


def _is_text(kind: Any) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return kind in (pa.string(), pa.large_string(), pa.string_view()) or _is_binary(kind)
