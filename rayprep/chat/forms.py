"""Templates differ in the forms that they take. This puts a message in a form that one template means."""

import json
from dataclasses import dataclass
from typing import Any

from rayprep.chat.messages import RESULT_ROLES, BadConversation, Message, parse_json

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

    def adapt(self, messages: list[Message]) -> list[Message]:
        return list(map(self._adapted, messages))

    def _adapted(self, message: Message) -> Message:
        if "tool_calls" in message:
            message = self._with_calls(message)
        content = message.get("content")
        if isinstance(content, str):
            return message if self.takes_text else message | {"content": [{"type": "text", "text": content}]}
        return _joined(message) if isinstance(content, list) and not self.takes_parts else message

    def _with_calls(self, message: Message) -> Message:
        rest = dict(message, tool_calls=list(map(self._call, message["tool_calls"])))
        content = {"content": rest.pop("content")} if "content" in rest else {}
        is_taken = content in self.no_content or content.get("content")
        return rest | (content if is_taken else self.no_content[0])

    def _call(self, call: dict[str, Any]) -> dict[str, Any]:
        function = call["function"]
        arguments = function.get("arguments") or {}
        if isinstance(arguments, str) and not self.takes_argument_text:
            arguments = parse_json(arguments, f'"arguments" in the call of {function["name"][:40]!r}')
        elif not isinstance(arguments, str) and not self.takes_argument_object:
            arguments = json.dumps(arguments, ensure_ascii=False, default=str)
        return call | {"function": function | {"arguments": arguments}}


def _joined(message: Message) -> Message:
    """Join a list of parts, for a template that takes only text and would drop the list or print its repr."""
    texts = [part.get("text") if isinstance(part, dict) else None for part in message["content"]]
    if all(isinstance(text, str) for text in texts):
        return message | {"content": "".join(map(str, texts))}
    if message["role"] in RESULT_ROLES:  # A result may be any JSON.
        return message
    raise BadConversation("a message has a part that is not text, and the chat template takes only text")
