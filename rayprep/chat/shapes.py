"""Reduce a conversation to its shape, and fill a shape with words that can be found again once rendered.

A template treats conversations of one shape alike. So what it does to the sample tells what it did to each
record, and nobody has to search a record's own text, which could hold anything.
"""

import functools
import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from rayprep.chat.messages import RESULT_ROLES, Conversation, Message, as_function
from rayprep.chat.switches import SWITCHES

Part = Literal["content", "reasoning", "call", "result"]

TOOLS_WORD = "Zqtools"
_PARAMETERS = {
    "type": "object",
    "properties": {"x": {"type": "string", "description": TOOLS_WORD}},
    "required": ["x"],
}
TOOLS = [as_function({"name": "look", "description": TOOLS_WORD, "parameters": _PARAMETERS})]
WORD = re.compile(r"Zq(\d+)([a-z]+)(\d+)q")


class Word(NamedTuple):
    """A word stands for one part of the message at this position. Only calls have a number."""

    position: int
    part: Part = "content"
    number: int = 0

    def __str__(self) -> str:
        return f"Zq{self.position}{self.part}{self.number}q"


class MessageShape(NamedTuple):
    role: str
    content: Literal["text", "reasoning and text", "", " "] | None = "text"
    has_reasoning: bool = False
    num_calls: int = 0
    has_results: bool = False
    switches: tuple[tuple[str, Any], ...] = ()
    """A template with `{% generation %}` blocks may read these itself."""

    def words(self, position: int) -> Iterator[Word]:
        if self.content in ("text", "reasoning and text"):
            yield Word(position)
        if self.has_reasoning or self.content == "reasoning and text":
            yield Word(position, "reasoning")
        yield from (Word(position, "call", number) for number in range(self.num_calls))
        if self.has_results:
            yield Word(position, "result")


SYSTEM, USER, REPLY, RESULT = map(MessageShape, ["system", "user", "assistant", "tool"])
CALL = MessageShape("assistant", content="", num_calls=1)


class Shape(NamedTuple):
    messages: tuple[MessageShape, ...]
    has_tools: bool = False
    unsupervised: frozenset[int] = frozenset()
    completion_start: int | None = None

    @classmethod
    def of(cls, conversation: Conversation) -> "Shape":
        messages, tools, unsupervised, completion_start, _ = conversation
        return cls(tuple(map(_shape_of, messages)), tools is not None, unsupervised, completion_start)

    def words(self) -> list[Word]:
        return [word for position, shape in enumerate(self.messages) for word in shape.words(position)]

    def sample(self) -> Conversation:
        messages: list[Message] = []
        open_calls: list[str] = []
        for position, shape in enumerate(self.messages):
            message = _sample_message(shape, position)
            if shape.num_calls:
                open_calls = [call["id"] for call in message["tool_calls"]]
            if shape.role in RESULT_ROLES:
                message |= {
                    "name": "look",
                    "tool_call_id": open_calls.pop(0) if open_calls else _call_id(0, 0),
                }
            messages.append(message)
        return Conversation(
            messages, TOOLS if self.has_tools else None, self.unsupervised, self.completion_start
        )


def plain_roles(stored: Any) -> tuple[str, ...]:
    """Return the roles of a stored list of messages if they are all plain, and otherwise none."""
    roles = []
    for message in stored if type(stored) is list else ():
        if type(message) is not dict or len(message) != 2:
            return ()
        role, content = message.get("role"), message.get("content")
        if type(content) is not str or not content or content.isspace():
            return ()
        if role != "user" and role != "system" and (role != "assistant" or "</think>" in content):
            return ()
        roles.append(role)
    return tuple(roles)


_plain_shape = functools.lru_cache(maxsize=64)(MessageShape)


def _shape_of(message: Message) -> MessageShape:
    role, content = message["role"], message.get("content")
    if isinstance(content, list) and role not in RESULT_ROLES:
        content = "".join(str(part.get("text", "?") if isinstance(part, dict) else part) for part in content)
    kind: Any = None if content is None else "text"
    if isinstance(content, str):
        if not content or content.isspace():
            kind = content and " "
        elif role == "assistant" and _has_inline_reasoning(content):
            kind = "reasoning and text"
    if len(message) == 2 and kind is not None:
        return _plain_shape(role, kind)
    return MessageShape(
        role,
        kind,
        bool(str(message.get("reasoning_content", "")).strip()),
        len(message.get("tool_calls", ())),
        bool(message.get("tool_responses")),
        tuple((key, message[key]) for key in SWITCHES if key in message),
    )


def _has_inline_reasoning(content: str) -> bool:
    return "</think>" in content and bool(content.partition("</think>")[0].replace("<think>", "").strip())


def _sample_message(shape: MessageShape, position: int) -> Message:
    message: Message = {"role": shape.role, **dict(shape.switches)}
    text, reasoning = str(Word(position)), str(Word(position, "reasoning"))
    if shape.content is not None:
        contents = {"text": text, "reasoning and text": f"<think>\n{reasoning}\n</think>\n\n{text}"}
        message["content"] = contents.get(shape.content, shape.content)
    if shape.has_reasoning:
        message |= {"thinking": reasoning, "reasoning_content": reasoning}
    if shape.num_calls:
        message["tool_calls"] = [
            {"id": _call_id(position, number)}
            | as_function({"name": "look", "arguments": {"x": str(Word(position, "call", number))}})
            for number in range(shape.num_calls)
        ]
    if shape.has_results:
        message["tool_responses"] = [{"name": "look", "response": str(Word(position, "result"))}]
    return message


def _call_id(position: int, number: int) -> str:
    return f"c{position % 100_000:05}{number % 1000:03}"  # Mistral's templates want nine letters or digits.
