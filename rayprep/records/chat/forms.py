"""Templates differ in the forms that they take. This puts a message in a form that one template means."""

import functools
import json
import re
from dataclasses import dataclass
from typing import Any

from rayprep.records.chat.messages import (
    REASONING_KEYS,
    RESULT_ROLES,
    BadConversation,
    Message,
    as_function,
    parse_json,
)

# These are the ways to say that a message with tool calls has no text.
NO_CONTENT: tuple[Message, ...] = ({"content": ""}, {"content": None}, {})

_OPENED = re.compile(r"\s*<think>")


@dataclass(frozen=True)
class Forms:
    takes_text: bool = True
    takes_parts: bool = True
    no_content: tuple[Message, ...] = NO_CONTENT
    """The ways in which the template takes a call without text."""
    takes_argument_text: bool = True
    takes_argument_object: bool = True
    needs_function_call: bool = False
    """Whether the template knows only OpenAI's older format, with `function_call` and the role `function`."""
    result_types: tuple[type, ...] = (dict, list, int)
    """The types besides text that the template takes as a tool's result."""
    takes_bare_tools: bool = True
    takes_developer: bool = True
    takes_inline_reasoning: bool = True
    """This is false if the template would put `<think>` tags of its own before those in a reply's text."""
    default_reasoning: str | None = None
    """What a reply without reasoning gets, if the template needs some. With tags, it goes before the text."""
    may_drop_parts: bool = False

    def adapt(self, messages: list[Message]) -> list[Message]:
        return list(map(self._adapted, messages))

    def adapt_tools(self, tools: Any) -> Any:
        if self.takes_bare_tools or not tools:
            return tools
        return [tool if "function" in tool or "type" in tool else as_function(tool) for tool in tools]

    def _adapted(self, message: Message) -> Message:
        role = message["role"]
        if "tool_calls" in message:
            message = self._with_calls(message)
        if role == "assistant":
            if len(message) > 2 or not self.takes_inline_reasoning or self.default_reasoning is not None:
                message = self._with_reasoning(message)
        elif role in RESULT_ROLES:
            message = self._as_result(message)
        elif role == "developer" and not self.takes_developer:
            message = message | {"role": "system"}
        content = message.get("content")
        if isinstance(content, str):
            return message if self.takes_text else message | {"content": [{"type": "text", "text": content}]}
        return self._joined(message) if isinstance(content, list) and not self.takes_parts else message

    def _with_reasoning(self, message: Message) -> Message:
        """Leave a reply with one block of reasoning, in a place where the template looks for it."""
        text, stored = sole_text(message) or "", message.get("reasoning_content")
        inline, answer = split_reasoning(text)
        if inline is None:
            if stored is not None or self.default_reasoning is None:
                return message
            if "</think>" in self.default_reasoning:
                return message | {"content": self.default_reasoning + text}
            return message | dict.fromkeys(REASONING_KEYS, self.default_reasoning)
        stored = str(stored or "").strip()
        if stored and inline.strip() not in ("", stored):
            raise BadConversation(
                "a reply has different reasoning in its text and under a key; keep only one"
            )
        if stored or not self.takes_inline_reasoning:
            return (
                message
                | dict.fromkeys(REASONING_KEYS, stored or inline.strip())
                | {"content": answer.lstrip()}
            )
        return {key: value for key, value in message.items() if key not in REASONING_KEYS}

    def _with_calls(self, message: Message) -> Message:
        rest = dict(message, tool_calls=list(map(self._call, message["tool_calls"])))
        content = {"content": rest.pop("content")} if "content" in rest else {}
        if self.needs_function_call:
            rest["function_call"] = rest["tool_calls"][0]["function"]
        is_taken = content in self.no_content or content.get("content")
        return rest | (content if is_taken else self.no_content[0])

    def _as_result(self, message: Message) -> Message:
        result = message.get("content", "")
        if not isinstance(result, (str, *self.result_types)) and not _is_text_parts(result):
            message = message | {"content": _to_json(result)}
        return message | {"role": "function"} if self.needs_function_call else message

    def _call(self, call: dict[str, Any]) -> dict[str, Any]:
        function = call["function"]
        arguments = function.get("arguments") or {}
        if isinstance(arguments, str) and not self.takes_argument_text:
            arguments = parse_json(arguments, f'"arguments" in the call of {function["name"][:40]!r}')
        elif not isinstance(arguments, str) and not self.takes_argument_object:
            arguments = _to_json(arguments)
        return call | {"function": function | {"arguments": arguments}}

    def _joined(self, message: Message) -> Message:
        """Join a list of parts, for a template that takes only text and would drop it or print its repr."""
        parts = message["content"]
        texts = [part["text"] for part in parts if is_text_part(part)]
        if message["role"] in (*RESULT_ROLES, "function") and not _is_text_parts(parts):
            return message  # A result may be any JSON.
        if len(texts) < len(parts) and not self.may_drop_parts:
            raise BadConversation(
                "a message has a part that is not text, and the chat template takes only text; give a "
                '`chat_template` that writes it, or pass `ignore="parts"` to leave it out'
            )
        return self._adapted(message | {"content": "".join(texts)})


def sole_text(message: Message) -> str | None:
    """Return a message's content, if that is a text or a list of one text."""
    content = message.get("content")
    if isinstance(content, list) and len(content) == 1 and is_text_part(content[0]):
        content = content[0]["text"]
    return content if isinstance(content, str) else None


@functools.lru_cache(maxsize=16)  # Several steps ask about each reply.
def split_reasoning(text: str) -> tuple[str | None, str]:
    """Return the reasoning with which a reply's text begins, or None, and the rest of the text."""
    reasoning, tag, answer = text.partition("</think>")
    if tag and (opening := _OPENED.match(reasoning)):
        return reasoning[opening.end() :], answer
    # Some data has no opening tag, since the generation prompt held it. Other texts only mention the tags.
    is_reasoning = tag and reasoning[-1:] in ("", "\n") and "<think>" not in reasoning
    return (reasoning, answer) if is_reasoning else (None, text)


def _is_text_parts(content: Any) -> bool:
    """A tool's result may also be a list of objects with a `text`, such as the hits of a search."""
    return isinstance(content, list) and bool(content) and all(map(is_text_part, content))


def is_text_part(part: Any) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text"), str) and ("type" in part or len(part) == 1)


def _to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
