"""Records that arrive one at a time, as Python values, gathered into chunks."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rayprep.sources.fields import MISSING, no_field, value_at
from rayprep.sources.shard import Chunk, ReadOptions

Values = tuple[Any, ...] | str
"""A record's value for each of `ReadOptions.all_fields`, or the reason why it is bad."""

Row = tuple[int, int, Values | None]
"""A line number, a size in bytes, and a record; None for a blank line."""

ROW_BYTES = 32  # what a record costs besides its text, so that empty ones fill a chunk too
LONE_SURROGATE = "the text holds a lone surrogate, which is not valid Unicode"


def gather(rows: Iterable[Row], options: ReadOptions) -> Iterator[Chunk]:
    rows = iter(rows)
    nulls = (None,) * len(options.all_fields)
    while True:
        records: list[tuple[Any, ...]] = []
        lines: list[int] = []
        bad: dict[int, str] = {}
        line, room = 0, options.chunk_bytes
        for line, size, values in rows:
            if values is not None:
                if isinstance(values, str):
                    bad[len(records)], values = values, nulls
                records.append(values)
                lines.append(line)
            room -= size + ROW_BYTES
            if room <= 0:
                break
        if not line:
            return
        columns = {name: [record[i] for record in records] for i, name in enumerate(options.all_fields)}
        yield Chunk(columns, lines, line, 0, bad)


def pick(record: Any, options: ReadOptions) -> Values:
    """The wanted fields of a record."""
    if not isinstance(record, Mapping):
        return f"the record is {_json_kind(record)}, not an object"
    values = []
    for field in options.all_fields:
        value = value_at(record, field)
        if value is MISSING and field in options.fields:
            return _no_field(field, record, options)
        values.append(None if value is MISSING else value)
    return tuple(values)


def checked(values: Values, cause: str) -> Values:
    """The values, or `cause` if a surrogate is among them: that is how undecodable bytes arrive, too."""
    return values if isinstance(values, str) or is_unicode(values) else cause


def is_unicode(value: Any) -> bool:
    if isinstance(value, str):
        try:
            return value.isascii() or bool(value.encode())
        except UnicodeEncodeError:
            return False
    if isinstance(value, Mapping):
        return all(map(is_unicode, value.items()))
    return not isinstance(value, list | tuple) or all(map(is_unicode, value))


def undecodable(options: ReadOptions) -> str:
    name = "UTF-8" if options.is_utf8 else options.encoding
    return f"invalid {name}; if the file has another encoding, name it with `encoding`"


def _no_field(field: str, record: Mapping[Any, Any], options: ReadOptions) -> str:
    leaves: dict[str, Any] = {}
    for key, value in record.items():
        nested = isinstance(value, Mapping) and value
        leaves |= {f"{key}.{name}": leaf for name, leaf in value.items()} if nested else {str(key): value}
    kind = options.field_type or ()
    texts = [name for name, value in leaves.items() if isinstance(value, kind)]
    return no_field(field, leaves, sorted(texts, key=lambda name: -len(leaves[name])), options)


def _json_kind(value: Any) -> str:
    kinds = {str: "a string", list: "an array", bool: "a boolean", type(None): "null"}
    return kinds.get(type(value), "a number")
