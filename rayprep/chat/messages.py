"""A conversation as chat templates take it, and the reading of the stored values that it is made from."""

import json
from typing import Any, NamedTuple

from rayprep.sources.shard import Chunk

Message = dict[str, Any]

SYSTEM_ROLES = ("system", "developer")
RESULT_ROLES = ("tool", "ipython")
OTHER_ROLES = {*SYSTEM_ROLES, "user", *RESULT_ROLES}
REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")


class BadConversation(Exception):
    """This record cannot be rendered. It is a bad record, which `on_error="skip"` skips."""


class DroppedConversation(Exception):
    """This record has nothing to teach. It is left out, and counted under the reason that this holds."""


class Conversation(NamedTuple):
    messages: list[Message]
    tools: list[dict[str, Any]] | None = None
    unsupervised: frozenset[int] = frozenset()
    """The positions of the replies that get no loss."""
    completion_start: int | None = None
    """The position of the completion's first message, if the record was a prompt and a completion."""
    plain_roles: tuple[str, ...] = ()
    """The roles, if the conversation is known to be plain. They then tell its whole shape."""


def stored_values(chunk: Chunk, field: str) -> list[Any]:
    """Return a column as Python values. Drop the nulls that an Arrow struct holds for a row's absent keys."""
    column = chunk.columns[field]
    return column if isinstance(column, list) else _without_nulls(column.to_pylist(maps_as_pydicts="lossy"))


def _without_nulls(value: Any) -> Any:
    if type(value) is dict:
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if type(value) is list else value


def objects_of(value: Any, field: str) -> list[dict[str, Any]] | None:
    """Read a list of objects. The list, or each object, may be stored as a string of JSON."""
    if isinstance(value, str):
        value = parse_json(value, f'field "{field}"') if value else None
    if value is None:
        return None
    if not isinstance(value, list):
        raise BadConversation(f'field "{field}" is not a list: {repr(value)[:40]}')
    objects = [parse_json(item, f'an item of "{field}"') if isinstance(item, str) else item for item in value]
    for item in objects:
        if not isinstance(item, dict):
            raise BadConversation(f'an item of "{field}" is not an object: {repr(item)[:40]}')
    return objects


def as_function(function: Any) -> dict[str, Any]:
    """Wrap a function's schema, or a call of it, as OpenAI's format does."""
    return {"type": "function", "function": function}


def parse_json(text: str, what: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadConversation(f"{what} is text but not JSON: {text[:40]!r}") from error
