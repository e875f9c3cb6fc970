"""Convert the many stored forms of a conversation to the messages and tools that chat templates take."""

import functools
import re
from typing import Any

from rayprep.records.chat.messages import (
    OTHER_ROLES,
    REASONING_KEYS,
    RESULT_ROLES,
    BadConversation,
    Message,
    as_function,
    objects_of,
    parse_json,
)

CALLING_ROLES = ("function_call", "tool_call")  # ShareGPT and ms-swift store a call as a message's text.
SPELLINGS = {
    "user": ("human", "prompter"),
    "assistant": ("gpt", "chatgpt", "bard", "bing", "model", "ai", "bot", "chatbot", *CALLING_ROLES),
    "tool": ("function", "observation", "function_response", "tool_response", "tool_result"),
}
ROLES = {role: role for role in ("assistant", *sorted(OTHER_ROLES))}
ROLES |= {spelling: role for role, spellings in SPELLINGS.items() for spelling in spellings}

TEXT_KEYS = ("content", "value", "parts", "text", "refusal")
ACTION_KEYS = ("tool_calls", "function_calls", "tool_responses")
CONTENT_KEYS = {"content", *ACTION_KEYS, *REASONING_KEYS}
# Llama writes `parameters`, LangChain and Gemini `args`, and Anthropic `input`.
ARGUMENT_KEYS = ("arguments", "parameters", "args", "input")
CALL_LABELS = {"name", "id", "type", "index", "call_id"}
TEXT_PARTS = (None, "text", "input_text", "output_text")

_ORDINARY_KEYS = {"role", "content", "name", "tool_call_id"}
_USUAL_KEYS = {
    key.replace("_", ""): key for key in (*_ORDINARY_KEYS, *CONTENT_KEYS, *TEXT_KEYS, "from", "function_call")
} | {"toolcall": "function_call"}
_ORDINARY_ROLES = ("user", "assistant", "system", "tool")
_OPENING = re.compile(r"""\s*(\[\s*"?\{|\{\s*["'](role|from|content)["'])""")
_SPEAKER = re.compile(rf"""["'](role|from)\\?["']\s*:\s*\\?["']({"|".join(ROLES)})\\?["']""", re.IGNORECASE)
_SAYING = re.compile(r"""["'](content|value|parts|tool_calls)\\?["']\s*:""")


def spells_messages(text: str) -> bool:
    """Tell whether a text is one or more messages, in JSON or as Python prints them."""
    return bool(_OPENING.match(text) and _SPEAKER.search(text) and _SAYING.search(text))


def text_of(content: Any) -> str | None:
    """Return the text of a string or of a list of parts, or None if there is anything else in it."""
    if isinstance(content, str):
        return content
    parts = content.get("parts") if isinstance(content, dict) else content
    if not isinstance(parts, list):
        return None
    texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
    return "".join(map(str, texts)) if all(isinstance(text, str) for text in texts) else None


def tools_of(value: Any, field: str) -> list[dict[str, Any]]:
    """Gemini groups its functions, and Anthropic has its own name for their parameters."""
    tools: list[dict[str, Any]] = []
    for tool in objects_of(value, field) or ():
        if group := _first(tool, "functionDeclarations", "function_declarations"):
            tools += map(as_function, objects_of(group, field) or ())
        elif "input_schema" in tool:
            tools.append(
                as_function({"parameters" if key == "input_schema" else key: tool[key] for key in tool})
            )
        else:
            tools.append(tool)
    return tools


def messages_of(value: Any, field: str) -> list[Message]:
    messages: list[Message] = []
    for number, stored in enumerate(objects_of(value, field) or (), 1):
        if _is_ordinary(stored):
            messages.append(stored)
            continue
        message, speaker = _with_role_and_content(stored, number)
        if speaker in CALLING_ROLES and not message.get("tool_calls"):
            message |= {"content": "", "tool_calls": _calls_in(message.get("content"), number)}
        has_parts = isinstance(message.get("content"), list)
        for piece in _taken_apart(message, number) if has_parts else [message]:
            messages.append(_completed(piece, number))
        if speaker in CALLING_ROLES:
            messages[-2:] = _as_one_reply(messages[-2:])
    roles = {message["role"] for message in messages}
    if "assistant" not in roles and (unknown := roles - OTHER_ROLES):
        raise BadConversation(f'no message has the role "assistant", but one has {min(unknown)[:40]!r}')
    return messages


def _is_ordinary(stored: Message) -> bool:
    """Most messages need no conversion."""
    is_usual = stored.keys() <= _ORDINARY_KEYS and stored.get("role") in _ORDINARY_ROLES
    return is_usual and type(stored.get("content")) is str and None not in stored.values()


def _with_role_and_content(stored: Message, number: int) -> tuple[Message, str]:
    """Return the message, and what the record calls its speaker. An unknown `role` may be a template's."""
    if not _are_usual(tuple(stored)):
        stored = _respelled(stored)
    message = _without_nulls(stored)
    is_sharegpt = "role" not in message
    role = message.pop("from", None) if is_sharegpt else message["role"]
    if not isinstance(role, str):
        raise BadConversation(f'message {number} needs a "role" that is text (found: {_keys(stored)})')
    speaker = role.strip().lower()
    if is_sharegpt and speaker not in ROLES:
        raise BadConversation(f"message {number} is from {speaker[:40]!r}, not {', '.join(ROLES)}")
    message["role"] = ROLES.get(speaker, role)
    for key in TEXT_KEYS[1:]:
        if key in message and _is_blank(message.get("content", "")):
            message["content"] = message.pop(key)
    is_null = len(message) == 1 or not stored.keys().isdisjoint(TEXT_KEYS[:2])
    if is_null and message["role"] == "assistant" and CONTENT_KEYS.isdisjoint(message):
        message["content"] = ""
    return message, speaker


def _usual_key(key: str) -> str:
    return _USUAL_KEYS.get(str(key).replace("_", "").lower(), key)


@functools.lru_cache(maxsize=256)  # Most messages have the same keys.
def _are_usual(keys: tuple[str, ...]) -> bool:
    return keys == tuple(map(_usual_key, keys))


def _respelled(stored: Message) -> Message:
    """JavaScript's clients write `toolCalls`, and Go's `ToolCalls`. A template would pass over those."""
    message: Message = {}
    for key, value in stored.items():
        usual = _usual_key(key)
        message[usual] = message.get(usual) or value
    return message


def _taken_apart(message: Message, number: int) -> list[Message]:
    """Anthropic and Gemini store reasoning, calls and results among a message's parts."""
    rest, thoughts, calls, results = [], [], [], []
    for stored in message["content"]:
        part = _without_nulls(stored) if isinstance(stored, dict) else {"text": stored}
        kind, text = part.get("type"), _first(part, "text", "thinking", "content", "value")
        if kind == "tool_result":
            result = _text(part.get("content", ""), f"the result in message {number}")
            results.append({"role": "tool", "tool_call_id": part.get("tool_use_id"), "content": result})
        elif isinstance(response := _first(part, "functionResponse", "function_response"), dict):
            labels = {"tool_call_id": response.get("id"), "name": response.get("name")}
            results.append({"role": "tool", **labels, "content": response.get("response")})
        elif message["role"] in RESULT_ROLES:  # A result may be any JSON.
            rest.append(stored)
        elif kind in ("thinking", "reasoning") or part.get("thought") is True:
            thoughts.append(_text(text, f"the reasoning in message {number}"))
        elif call := part if kind == "tool_use" else _first(part, "functionCall", "function_call"):
            calls.append(call)
        else:
            rest.append(
                part | {"type": "text", "text": text}
                if kind in TEXT_PARTS and isinstance(text, str)
                else part
            )
    if not (thoughts or calls or results):
        return [message | {"content": rest}]
    message = message | {"content": rest or ""}
    if thoughts:
        message["reasoning_content"] = _reasoning(message, number, "\n\n".join(thoughts))
    if calls and not message.get("tool_calls"):  # LangChain stores each call in both places.
        message["tool_calls"] = calls
    results = list(map(_without_nulls, results))
    if message["role"] == "assistant" and results:
        raise BadConversation(f"message {number} holds a tool's result; make that a message of its own")
    return [*results, message] if rest or thoughts or calls else results


def _completed(message: Message, number: int) -> Message:
    """Put the calls and the reasoning where templates look for them."""
    if "tool_calls" in message or "function_call" in message:
        # An empty list is dropped, since templates would take it for a call.
        calls = objects_of(message.pop("tool_calls", None), "tool_calls")
        if not calls and message.get("function_call"):
            calls = _calls_in(message["function_call"], number)
        message |= {"tool_calls": [_nested(call, number) for call in calls]} if calls else {}
    if CONTENT_KEYS.isdisjoint(message):
        raise BadConversation(f'message {number} needs "content" (found: {_keys(message)})')
    if (
        not isinstance(content := message.get("content", ""), str | list)
        and message["role"] not in RESULT_ROLES
    ):
        raise BadConversation(f"the content of message {number} is not text: {repr(content)[:40]}")
    if not message.keys().isdisjoint(REASONING_KEYS):
        # Templates differ in which key they read, so set both, as transformers does.
        message |= dict.fromkeys(["thinking", "reasoning_content"], _reasoning(message, number))
    return message


def _reasoning(message: Message, number: int, in_parts: str = "") -> str:
    stored = [message[key] for key in REASONING_KEYS if key in message]
    if len(stored) == 1 and type(stored[0]) is str and not in_parts:
        return stored[0]
    what = f"the reasoning of message {number}"
    texts = [in_parts, *(_text(own, what) for own in stored)]
    if len({text.strip() for text in texts} - {""}) > 1:
        raise BadConversation(f"{what} is stored twice, and the two differ")
    return max(texts, key=len)


def _as_one_reply(messages: list[Message]) -> list[Message]:
    """A call that is stored as a message belongs to the reply before it, unless their switches differ."""
    first, last = ({key: it[key] for key in it.keys() - CONTENT_KEYS} for it in (messages[0], messages[-1]))
    if len(messages) < 2 or first != last or not _is_blank(messages[1].get("content", "")):
        return messages
    reply, call = messages
    return [call | reply | {"tool_calls": [*reply.get("tool_calls", ()), *call.get("tool_calls", ())]}]


def _calls_in(value: Any, number: int) -> list[dict[str, Any]]:
    calls = parse_json(value, f"the function call in message {number}") if isinstance(value, str) else value
    return objects_of(calls if isinstance(calls, list) else [calls], "function_call") or [{}]


def _nested(call: dict[str, Any], number: int) -> dict[str, Any]:
    """Return a call in OpenAI's present form."""
    function = call.get("function") or call
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise BadConversation(f"a tool call in message {number} names no function: {repr(call)[:60]}")
    if function.get("arguments") is not None and function is not call:
        return call
    arguments = _first(function, *ARGUMENT_KEYS)
    if arguments is None and _without_nulls(function).keys() - CALL_LABELS:
        raise BadConversation(
            f'a tool call in message {number} has no "arguments" (found: {_keys(function)})'
        )
    labels = {key: value for key, value in call.items() if key not in ("name", *ARGUMENT_KEYS)}
    return labels | as_function({"name": function["name"], "arguments": arguments or {}})


def _text(content: Any, what: str) -> str:
    if (text := text_of(content)) is None:
        raise BadConversation(f"{what} is not text: {repr(content)[:40]}")
    return text


def _is_blank(content: Any) -> bool:
    return isinstance(content, str) and not content


def _first(holder: dict[str, Any], *keys: str) -> Any:
    return next((holder[key] for key in keys if holder.get(key) is not None), None)


def _without_nulls(stored: dict[str, Any]) -> dict[str, Any]:
    """transformers drops them too. Templates test `"tool_calls" in message`, and would print "None"."""
    return {key: value for key, value in stored.items() if value is not None}


def _keys(stored: dict[str, Any]) -> str:
    return ", ".join(map(str, _without_nulls(stored)))[:80] or "nothing"
