"""Convert the many stored forms of a conversation to the messages and tools that chat templates take."""

import json
from typing import Any

from rayprep.sources.shard import Chunk

Message = dict[str, Any]

SHAREGPT_ROLES = {
    **dict.fromkeys(["system"], "system"),
    **dict.fromkeys(["human", "user"], "user"),
    **dict.fromkeys(["gpt", "assistant", "chatgpt", "bard", "bing", "model", "function_call"], "assistant"),
    **dict.fromkeys(["observation", "tool", "function_response"], "tool"),
}
OTHER_ROLES = {"system", "developer", "user", "tool", "ipython"}
REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
CONTENT_KEYS = {"content", "tool_calls", "function_call", "tool_responses", *REASONING_KEYS}


class BadConversation(Exception):
    """This record cannot be rendered. It is a bad record, which `on_error="skip"` skips."""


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
        value = _parse(value, f'field "{field}"') if value else None
    if value is None:
        return None
    if not isinstance(value, list):
        raise BadConversation(f'field "{field}" is not a list: {repr(value)[:40]}')
    objects = [_parse(item, f'an item of "{field}"') if isinstance(item, str) else item for item in value]
    for item in objects:
        if not isinstance(item, dict):
            raise BadConversation(f'an item of "{field}" is not an object: {repr(item)[:40]}')
    return objects


def messages_of(value: Any, field: str) -> list[Message]:
    messages = [_message(item, number) for number, item in enumerate(objects_of(value, field) or (), 1)]
    roles = {message["role"] for message in messages}
    if "assistant" not in roles and (unknown := roles - OTHER_ROLES):
        raise BadConversation(f'no message has the role "assistant", but one has {min(unknown)[:40]!r}')
    return messages


def _message(stored: dict[str, Any], number: int) -> Message:
    # Drop nulls, as transformers does. Templates test `"tool_calls" in message`, and would print "None".
    message = {key: value for key, value in stored.items() if value is not None}
    if "role" not in message and "from" in message:
        message = _from_sharegpt(message, number)
    role, content = message.get("role"), message.get("content", "")
    if not isinstance(role, str) or CONTENT_KEYS.isdisjoint(message):
        found = ", ".join(map(str, message))[:80] or "nothing"
        raise BadConversation(f'message {number} needs a "role" that is text, and "content" (found: {found})')
    if not isinstance(content, str | list) and role not in ("tool", "ipython"):
        raise BadConversation(f"the content of message {number} is not text: {repr(content)[:40]}")
    for key in REASONING_KEYS:
        if key in message:  # Templates differ in which key they read, so set both, as transformers does.
            return {"thinking": message[key], **message, "reasoning_content": message[key]}
    return message


def _from_sharegpt(message: Message, number: int) -> Message:
    speaker = str(message.pop("from")).lower()
    if speaker not in SHAREGPT_ROLES:
        raise BadConversation(f"message {number} is from {speaker[:40]!r}, not {', '.join(SHAREGPT_ROLES)}")
    message["role"] = SHAREGPT_ROLES[speaker]
    if "value" in message:
        message["content"] = message.pop("value")
    if speaker == "function_call":
        calls = _parse(str(message.get("content")), f"the function call in message {number}")
        calls = calls if isinstance(calls, list) else [calls]
        message |= {"content": "", "tool_calls": [{"type": "function", "function": call} for call in calls]}
    return message


def _parse(text: str, what: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadConversation(f"{what} is text but not JSON: {text[:40]!r}") from error


def as_text(message: Message) -> Message:
    """Join a list of parts, for a template that takes only text and would drop the list or print its repr."""
    parts = message.get("content")
    if not isinstance(parts, list):
        return message
    texts = [part.get("text") if isinstance(part, dict) else None for part in parts]
    if all(isinstance(text, str) for text in texts):
        return message | {"content": "".join(map(str, texts))}
    if message["role"] in ("tool", "ipython"):  # a result may be any JSON
        return message
    raise BadConversation("a message has a part that is not text, and the chat template takes only text")


def as_parts(message: Message) -> Message:
    """Wrap text in a list of parts, for a template that takes only lists and would drop the text."""
    text = message.get("content")
    return message | {"content": [{"type": "text", "text": text}]} if isinstance(text, str) else message
