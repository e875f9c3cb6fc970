"""Templates differ in the forms that they take. This puts a message in a form that one template means."""

import json
from dataclasses import dataclass
from typing import Any

from rayprep.chat.messages import RESULT_ROLES, BadConversation, Message, as_function, parse_json

# These are the ways to say that a message with tool calls has no text.
NO_CONTENT: tuple[Message, ...] = ({"content": ""}, {"content": None}, {})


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

    def adapt(self, messages: list[Message]) -> list[Message]:
        return list(map(self._adapted, messages))

    def adapt_tools(self, tools: Any) -> Any:
        if self.takes_bare_tools or not tools:
            return tools
        return [tool if "function" in tool or "type" in tool else as_function(tool) for tool in tools]

    def _adapted(self, message: Message) -> Message:
        if "tool_calls" in message:
            message = self._with_calls(message)
        if message["role"] in RESULT_ROLES:
            message = self._as_result(message)
        content = message.get("content")
        if isinstance(content, str):
            return message if self.takes_text else message | {"content": [{"type": "text", "text": content}]}
        return _joined(message) if isinstance(content, list) and not self.takes_parts else message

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


def _joined(message: Message) -> Message:
    """Join a list of parts, for a template that takes only text and would drop the list or print its repr."""
    if _is_text_parts(parts := message["content"]):
        return message | {"content": "".join(part["text"] for part in parts)}
    if message["role"] in (*RESULT_ROLES, "function"):  # A result may be any JSON.
        return message
    if not parts:
        return message | {"content": ""}
    raise BadConversation("a message has a part that is not text, and the chat template takes only text")


def _is_text_parts(content: Any) -> bool:
    """A tool's result may also be a list of objects with a `text`, such as the hits of a search."""
    return isinstance(content, list) and bool(content) and all(map(is_text_part, content))


def is_text_part(part: Any) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text"), str) and ("type" in part or len(part) == 1)


def _to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
