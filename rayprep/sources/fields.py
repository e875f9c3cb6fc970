"""Finds a field by its name, and suggests another when it is missing."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rayprep.sources.shard import MissingField, ReadOptions, Unreadable
from rayprep.terminal import printable, some

MISSING: Any = object()
LIKELY_TEXT_FIELDS = ("text", "content", "body", "document", "raw_content", "code", "article", "sentence")


def value_at(record: Any, field: str) -> Any:
    """Look up "a.b" as a key, then as `record["a"]["b"]`, or return MISSING. A null's fields are null."""
    if not isinstance(record, Mapping):
        return None if record is None else MISSING
    if field in record:
        return record[field]
    head, dot, rest = field.partition(".")
    return value_at(record[head], rest) if dot and head in record else MISSING


def column_index(names: Sequence[str], field: str) -> int | None:
    """Find the column of this name. If there is none, ignore letter case and surrounding spaces."""
    matches = [index for index, name in enumerate(names) if name == field] or [
        index for index, name in enumerate(names) if name.strip().casefold() == field.casefold()
    ]
    if len(matches) > 1:
        raise Unreadable(f'{len(matches)} columns are named "{field}"; rename all but one')
    return matches[0] if matches else None


def no_field(field: str, found: Iterable[str], texts: Sequence[str], options: ReadOptions) -> MissingField:
    """Describe a missing field. `texts` are the fields that the user may have meant, likeliest first."""
    names = [printable(name[:40], keep="") for name in found]
    cause = f'no field "{field}" (found: {some(names, 12) or "nothing"})'
    if options.field_type and texts:
        likes = (field, *LIKELY_TEXT_FIELDS)
        likely = [name for like in likes for name in texts if name.lower() == like.lower()]
        cause += f'; try `{options.field_option}="{printable((likely or texts)[0][:80], keep="")}"`'
    elif options.field_type is str and "input_ids" in names:
        cause += '; try `ids_field="input_ids"`'
    return MissingField(cause)
