"""A conversation as chat templates take it: its messages, and which of its replies get the loss."""

import json
from typing import Any, NamedTuple

from rayprep.options import TrainOn
from rayprep.sources.shard import Chunk

Message = dict[str, Any]

SYSTEM_ROLES = ("system", "developer")
RESULT_ROLES = ("tool", "ipython")
OTHER_ROLES = {*SYSTEM_ROLES, "user", *RESULT_ROLES}
REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")

# Each key has the value that means "train on this". `weight` is OpenAI's, `train` and `training` are
# axolotl's, `loss` and `loss_scale` are ms-swift's, `step_loss_mask` is slime's, and `masked` is torchtune's.
SWITCHES = {
    **dict.fromkeys(["weight", "train", "training", "trainable", "loss", "loss_scale"], True),
    **dict.fromkeys(["loss_mask", "step_loss_mask"], True),
    "masked": False,
}
PARTIAL_SWITCHES = ("train_detail", "training_detail", "reasoning_train_detail", "reasoning_training_detail")
_SWITCH_KEYS = frozenset([*SWITCHES, *PARTIAL_SWITCHES])
_SWITCH_VALUES = {"0": False, "0.0": False, "false": False, "1": True, "1.0": True, "true": True}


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


def unsupervised_replies(
    messages: list[Message], train_on: TrainOn, completion_start: int, ignored: frozenset[str]
) -> frozenset[int]:
    """Return the positions of the replies that get no loss. A switch can only take the loss away."""
    replies, off = [], set()
    for position, message in enumerate(messages):
        if message["role"] == "assistant":
            replies.append(position)
            if _switch(message, position + 1) is False or position < completion_start:
                off.add(position)
        elif not _SWITCH_KEYS.isdisjoint(message):
            _refuse_loss(message, position + 1, ignored)
    return frozenset(off.union(replies[:-1]) if train_on == "last" else off)


def _refuse_loss(message: Message, number: int, ignored: frozenset[str]) -> None:
    for key in sorted(message.keys() & _SWITCH_KEYS - ignored):
        if _switch({key: message[key], "role": message["role"]}, number):
            raise BadConversation(
                f'the "{key}" of message {number} asks for loss, but only replies get it. Give ready-made '
                f'ids with a mask or, to train on the replies alone, pass `ignore="{key}"`'
            )


def _switch(message: Message, number: int) -> bool | None:
    """Return what the message's switches say, or None if it has none."""
    content = message.get("content")
    if type(content) is not list and _SWITCH_KEYS.isdisjoint(message):
        return None
    parts = content if isinstance(content, list) and message["role"] == "assistant" else []
    said = _said(message, number)
    by_parts = [_said(part, number) for part in parts if isinstance(part, dict)]
    if any(by_parts):  # A part without a switch follows its message.
        said = set[bool]().union(*(own or said or {True} for own in by_parts))
    if len(said) > 1 or any(message.get(key) for key in PARTIAL_SWITCHES):
        raise BadConversation(
            f"message {number} asks both for loss and for none, but a reply is supervised as a whole"
        )
    return said.pop() if said else None


def _said(holder: dict[str, Any], number: int) -> set[bool]:
    said = set()
    for key, trains in SWITCHES.items():
        if (value := holder.get(key)) is not None:
            if (is_on := _SWITCH_VALUES.get(str(value).lower())) is None:
                cause = f'the "{key}" of message {number} is {repr(value)[:40]}'
                raise BadConversation(f"{cause}, but a loss mask can hold only 0 or 1")
            said.add(is_on == trains)
    return said
