"""Convert the many stored forms of a conversation to the messages and tools that chat templates take."""

import json
import re
from typing import Any, NamedTuple

from rayprep.sources.shard import Chunk

Message = dict[str, Any]

SHAREGPT_ROLES = {
    **dict.fromkeys(["system"], "system"),
    **dict.fromkeys(["human", "user"], "user"),
    **dict.fromkeys(["gpt", "assistant", "chatgpt", "bard", "bing", "model", "function_call"], "assistant"),
    **dict.fromkeys(["observation", "tool", "function_response"], "tool"),
}
SYSTEM_ROLES = ("system", "developer")
RESULT_ROLES = ("tool", "ipython")
OTHER_ROLES = {*SYSTEM_ROLES, "user", *RESULT_ROLES}
REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
CONTENT_KEYS = {"content", "tool_calls", "function_call", "tool_responses", *REASONING_KEYS}
# Llama writes `parameters`, LangChain `args`, and Anthropic `input`.
ARGUMENT_KEYS = ("arguments", "parameters", "args", "input")
_LIST_OF_OBJECTS = re.compile(r"\s*\[\s*\{")
_SPEAKER = re.compile(r"""["'](?:role["']\s*:|from["']\s*:\s*["'](?:system|human|user|gpt)["'])""")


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


def spells_messages(text: str) -> bool:
    """Tell whether a text looks like a list of messages, in JSON or as Python prints it."""
    return bool(_LIST_OF_OBJECTS.match(text) and _SPEAKER.search(text))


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
    if "tool_calls" in message or "function_call" in message:
        message = _with_tool_calls(message, number)
    if message.get("role") == "function":  # OpenAI's older format has this name for a tool's result.
        message["role"] = "tool"
    role, content = message.get("role"), message.get("content", "")
    if not isinstance(role, str) or CONTENT_KEYS.isdisjoint(message):
        found = ", ".join(map(str, message))[:80] or "nothing"
        raise BadConversation(f'message {number} needs a "role" that is text, and "content" (found: {found})')
    if not isinstance(content, str | list) and role not in RESULT_ROLES:
        raise BadConversation(f"the content of message {number} is not text: {repr(content)[:40]}")
    if stored_reasoning := [message[key] for key in REASONING_KEYS if key in message]:
        # Templates differ in which key they read, so set both, as transformers does.
        reasoning = next(filter(None, stored_reasoning), "")
        return message | {"thinking": message.get("thinking") or reasoning, "reasoning_content": reasoning}
    return message


def _from_sharegpt(message: Message, number: int) -> Message:
    speaker = str(message.pop("from")).lower()
    if speaker not in SHAREGPT_ROLES:
        raise BadConversation(f"message {number} is from {speaker[:40]!r}, not {', '.join(SHAREGPT_ROLES)}")
    message["role"] = SHAREGPT_ROLES[speaker]
    if "value" in message:
        message["content"] = message.pop("value")
    if speaker == "function_call":
        calls = parse_json(str(message.get("content")), f"the function call in message {number}")
        calls = calls if isinstance(calls, list) else [calls]
        message |= {"content": "", "tool_calls": list(map(as_function, calls))}
    return message


def _with_tool_calls(message: Message, number: int) -> Message:
    """Put the calls in OpenAI's present form. Drop an empty list, which templates would take for a call."""
    calls = objects_of(message.pop("tool_calls", None), "tool_calls")
    if not calls and message.get("function_call"):
        calls = list(map(as_function, objects_of([message["function_call"]], "function_call") or ()))
    return message | {"tool_calls": [_nested(call, number) for call in calls]} if calls else message


def _nested(call: dict[str, Any], number: int) -> dict[str, Any]:
    function = call.get("function", call)
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise BadConversation(f"a tool call in message {number} names no function: {repr(call)[:60]}")
    if "arguments" in function and function is not call:
        return call
    arguments: Any = next((function[key] for key in ARGUMENT_KEYS if key in function), {})
    return call | as_function({"name": function["name"], "arguments": arguments})


def as_function(function: Any) -> dict[str, Any]:
    """Wrap a function's schema, or a call of it, as OpenAI's format does."""
    return {"type": "function", "function": function}


def parse_json(text: str, what: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadConversation(f"{what} is text but not JSON: {text[:40]!r}") from error
