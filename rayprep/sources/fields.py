"""Finds a field by its name, and suggests another when it is missing or holds the wrong thing."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from rayprep.sources.shard import Chunk, MissingField, ReadOptions, Unreadable
from rayprep.sources.suggestions import TAKES, Shape, shape_of, suggest
from rayprep.terminal import shown_name, some

MISSING: Any = object()
NUMBER_LISTS = "<lists of numbers>"
"""A field that every record has. It is an object with the record's lists of numbers, under their paths."""


def value_at(record: Any, field: str) -> Any:
    """Look up "a.b" as a key, then as `record["a"]["b"]`, or return MISSING. A null's fields are null."""
    if not isinstance(record, Mapping):
        return None if record is None else MISSING
    if field in record:
        return record[field]
    if field == NUMBER_LISTS:
        return dict(_number_lists(record))
    head, dot, rest = field.partition(".")
    return value_at(record[head], rest) if dot and head in record else MISSING


def _number_lists(record: Mapping[Any, Any], depth: int = 4) -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, Mapping) and depth:
            yield from ((f"{key}.{path}", numbers) for path, numbers in _number_lists(value, depth - 1))
        elif isinstance(value, list) and value and isinstance(value[0], int | float):
            yield str(key), value


def plain_name(name: str) -> str:
    """Spell a column's name as a program would: "System Prompt" is system_prompt."""
    return "_".join(name.casefold().split())


def column_index(names: Sequence[str], field: str) -> int | None:
    """Find the column of this name. If there is none, take one that is only spelled differently."""
    matches = [index for index, name in enumerate(names) if name == field] or [
        index for index, name in enumerate(names) if plain_name(name) == plain_name(field)
    ]
    if len(matches) > 1:
        raise Unreadable(f'{len(matches)} columns are named "{field}"; rename all but one')
    return matches[0] if matches else None


def no_field(
    field: str, found: Iterable[str], shapes: Mapping[str, Shape], options: ReadOptions
) -> MissingField:
    """Describe a missing field. `shapes` has the fields that the user may have meant, likeliest first."""
    names = [shown_name(name[:40]) for name in found]
    cause = f'no field "{field}" (found: {some(names, 12) or "nothing"})'
    return MissingField(_advised(cause, field, shapes, options))


def wrong_shape(chunks: Sequence[Chunk], options: ReadOptions) -> str | None:
    """If a required field holds only another kind of document than its option takes, say what would fit."""

    def values(name: str) -> Iterator[Any]:
        every = (value for chunk in chunks for value in chunk.values(name))
        return (
            value for value in every if value is not None and (not isinstance(value, str | list) or value)
        )

    for field in options.fields:
        takes = TAKES.get(options.option_of(field) or "")
        if not takes or any(_may_fit(value, takes) for value in values(field)):
            continue
        firsts = {name: next(values(name), None) for name in options.all_fields}
        shapes = {name: shape_of(value) for name, value in firsts.items() if value is not None}
        if field in shapes:
            wanted = " or ".join(shape.value for shape in takes)
            return _advised(
                f'field "{field}" holds {shapes[field].value}, not {wanted}', field, shapes, options
            )
    return None


def _may_fit(value: Any, takes: tuple[Shape, ...]) -> bool:
    """Any string can be read as a text, and one that starts a list may be meant as messages."""
    if isinstance(value, str) and (
        Shape.TEXT in takes or (Shape.MESSAGES in takes and re.match(r"\s*\[", value))
    ):
        return True
    return shape_of(value) in (*takes, Shape.OTHER)


def _advised(cause: str, field: str, shapes: Mapping[str, Shape], options: ReadOptions) -> str:
    advice = suggest(field, tuple(shapes.items()), options.field_options, options.option_of(field))
    return f"{cause}; {advice}" if advice else cause
