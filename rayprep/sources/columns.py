"""Finds columns in an Arrow schema, converts them to simple types, and checks their text."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa

from rayprep.sources.fields import NUMBER_LISTS, column_index, no_field
from rayprep.sources.shard import ReadOptions, Unreadable
from rayprep.sources.suggestions import COMPLETIONS, CONVERSATIONS, PROMPTS, SPEAKER_KEYS, Shape


def column_paths(schema: pa.Schema, options: ReadOptions) -> dict[str, list[str]]:
    """Find each field in the schema: "a.b" gives ["a", "b"]. Absent optional fields are left out."""
    fields = *options.all_fields, *(number_lists(schema) if NUMBER_LISTS in options.all_fields else ())
    paths = {field: path for field in fields if (path := _path(list(schema), field))}
    for field in options.required:
        if field not in paths:
            leaves = {leaf.name: leaf.type for column in schema for leaf in column.flatten()}
            shapes = {name: _shape(name, leaves[name]) for name in reversed(leaves)}  # ids tend to come first
            raise Unreadable(no_field(field, leaves, shapes, options))
    return paths


def number_lists(columns: Iterable[pa.Field]) -> Iterator[str]:
    """Yield the path of each column that holds lists of numbers."""
    for column in columns:
        if pa.types.is_struct(column.type):
            yield from number_lists(column.flatten())
        elif _is_list(column.type) and pa.types.is_primitive(column.type.value_type):
            yield column.name


def column_at(batch: pa.RecordBatch, path: list[str]) -> pa.Array:
    column = batch.column(path[0])
    for name in path[1:]:
        column = column.flatten()[column.type.get_field_index(name)]  # flatten() passes on the parent's nulls
    return column


def default_column(field: str, rows: int, options: ReadOptions) -> pa.Array:
    """Make the column for a field that the schema lacks: a partition's value, or else nulls."""
    is_partition = field in dict(options.partitions)
    return (
        pa.repeat(pa.scalar(options.defaults[field], pa.string()), rows) if is_partition else pa.nulls(rows)
    )


def plain(column: pa.Array, *, as_text: bool) -> pa.Array:
    """Decode dictionaries and views. With `as_text`, bytes become strings, which `invalid_rows` checks."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_string_view(column.type):  # a slice of views does not know its size
        return column.view(pa.binary_view()).cast(pa.large_binary()).view(pa.large_string())
    if as_text and _is_binary(column.type):
        return column.cast(pa.large_binary()).view(pa.large_string())
    return column


def invalid_rows(column: pa.Array) -> list[int]:
    """List the rows that hold invalid UTF-8. Arrow's readers do not check for it."""
    if _is_valid(column):
        return []
    return [row for row in range(len(column)) if not _is_valid(column.slice(row, 1))]


def json_decoded(column: pa.Array) -> Any:
    """Decode a column that holds JSON, which is how `datasets` stores messages and tools of mixed shapes."""
    if not _has_json(column.type):
        return column
    return [_loads(value, column.type) for value in column.to_pylist(maps_as_pydicts="lossy")]


def _path(columns: list[pa.Field], field: str) -> list[str] | None:
    names = [column.name for column in columns]
    if (index := column_index(names, field)) is not None:
        return [names[index]]
    head, dot, rest = field.partition(".")
    if not dot or (index := column_index(names, head)) is None or not pa.types.is_struct(columns[index].type):
        return None
    inner = _path(list(columns[index].type), rest)
    return inner and [names[index], *inner]


def _shape(name: str, kind: Any) -> Shape:
    """A schema does not show what is inside JSON, so such a column is judged by its name."""
    item = kind.value_type if _is_list(kind) else kind
    if _is_list(kind) and pa.types.is_integer(item):
        return Shape.IDS
    if _is_list(kind) and pa.types.is_struct(item):
        return Shape.MESSAGES if any(field.name in SPEAKER_KEYS for field in item) else Shape.OTHER
    if name.lower() in CONVERSATIONS and (_is_text(item) or _has_json(item) or pa.types.is_map(item)):
        return Shape.MESSAGES
    if _is_list(kind) and _has_json(item) and name.lower() in (*PROMPTS, *COMPLETIONS):
        return Shape.MESSAGES
    return Shape.TEXT if _is_text(kind) else Shape.OTHER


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


def _has_json(kind: Any) -> bool:
    return isinstance(kind, pa.JsonType) or any(_has_json(kind.field(i).type) for i in range(kind.num_fields))


def _loads(value: Any, kind: Any) -> Any:
    if value is None:
        return None
    if _is_list(kind):
        return [_loads(item, kind.value_type) for item in value]
    if pa.types.is_map(kind):
        return {key: _loads(item, kind.item_type) for key, item in value.items()}
    if pa.types.is_struct(kind):
        # Arrow fills the keys that a row lacks with nulls, so drop those. A null inside JSON is real.
        present = [field for field in kind if value[field.name] is not None]
        return {field.name: _loads(value[field.name], field.type) for field in present}
    if isinstance(kind, pa.JsonType):
        with suppress(ValueError, RecursionError):  # `datasets` stores a plain string as it is
            return json.loads(value)
    return value


def _is_list(kind: Any) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and not pa.types.is_map(
        kind
    )


def _is_binary(kind: Any) -> bool:
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(kind)


def _is_text(kind: Any) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return kind in (pa.string(), pa.large_string(), pa.string_view()) or _is_binary(kind)
