"""Reduce a conversation to its shape, and fill a shape with words that can be found again once rendered.

A template treats conversations of one shape alike, unless it looks at their words. So the sample shows where
each part of a record should be. The record's own text cannot show that, since it could hold anything.
"""

import functools
import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from rayprep.records.chat.forms import is_text_part, sole_text, split_reasoning
from rayprep.records.chat.messages import RESULT_ROLES, SWITCHES, Conversation, Message, as_function

Part = Literal["content", "reasoning", "call", "key", "part", "tools"]
"""A "part" is one that is not text, such as an image. A "key" is one of `TOOL_KEYS`."""

TOOL_NAME, TOOLS_WORD = "look", "Zqtools"
_PARAMETERS = {
    "type": "object",
    "properties": {"x": {"type": "string", "description": TOOLS_WORD}},
    "required": ["x"],
}
TOOLS = [as_function({"name": TOOL_NAME, "description": TOOLS_WORD, "parameters": _PARAMETERS})]
# Few templates write these keys of a message: Gemma 4 the first, Command R the second, and OLMo the rest.
TOOL_KEYS = ("tool_responses", "tool_plan", "functions", "function_calls")
_RARE_KEYS = frozenset([*TOOL_KEYS, *SWITCHES])
ANY_RESULT_ROLES = (*RESULT_ROLES, "function")
WORD = re.compile(r"Zq(\d+)([a-z]+)(\d+)q")


class Word(NamedTuple):
    """A word stands for one part of the message at this position. A number tells like parts apart."""

    position: int
    part: Part = "content"
    number: int = 0

    @property
    def is_result(self) -> bool:
        """Whether it is a tool's result that a reply holds itself."""
        return self.part == "key" and TOOL_KEYS[self.number] == "tool_responses"

    def __str__(self) -> str:
        return f"Zq{self.position}{self.part}{self.number}q"


class MessageShape(NamedTuple):
    role: str
    content: Literal["text", "", " "] | tuple[str, ...] | None = "text"
    """For a list of parts, this holds their types."""
    reasoning: Literal["key", "inline"] | None = None
    num_calls: int = 0
    tool_keys: tuple[str, ...] = ()
    switches: tuple[tuple[str, Any], ...] = ()
    """A template with `{% generation %}` blocks may read these itself."""

    def words(self, position: int) -> Iterator[Word]:
        if self.reasoning:
            yield Word(position, "reasoning")
        if self.content == "text":
            yield Word(position)
        for number, kind in enumerate(self.content if isinstance(self.content, tuple) else ()):
            if kind:
                yield Word(position, "content" if kind == "text" else "part", number)
        yield from (Word(position, "call", number) for number in range(self.num_calls))
        yield from (Word(position, "key", TOOL_KEYS.index(key)) for key in self.tool_keys)


SYSTEM, USER, REPLY, RESULT = map(MessageShape, ["system", "user", "assistant", "tool"])
CALL = MessageShape("assistant", content="", num_calls=1)


class Shape(NamedTuple):
    messages: tuple[MessageShape, ...]
    has_tools: bool = False
    unsupervised: frozenset[int] = frozenset()

    @classmethod
    def of(cls, messages: list[Message], tools: Any, unsupervised: frozenset[int]) -> "Shape":
        return cls(tuple(map(_shape_of, messages)), tools is not None, unsupervised)

    def words(self) -> list[Word]:
        return [word for position, shape in enumerate(self.messages) for word in shape.words(position)]

    def sample(self) -> Conversation:
        messages: list[Message] = []
        open_calls: list[str] = []
        for position, shape in enumerate(self.messages):
            message = _sample_message(shape, position)
            if shape.num_calls:
                open_calls = [call["id"] for call in message["tool_calls"]]
            if shape.role in ANY_RESULT_ROLES:
                message |= {
                    "name": TOOL_NAME,
                    "tool_call_id": open_calls.pop(0) if open_calls else _call_id(0, 0),
                }
            messages.append(message)
        return Conversation(messages, TOOLS if self.has_tools else None, self.unsupervised)

    def sample_like(self, messages: list[Message]) -> Conversation:
        """Return a sample that has these messages' other keys, such as names and ids."""
        sample = self.sample()
        for own, message in zip(sample.messages, messages, strict=True):
            own.update(
                {key: value for key, value in message.items() if key not in own or key == "tool_call_id"}
            )
            for call, real in zip(own.get("tool_calls", ()), message.get("tool_calls", ()), strict=True):
                call.update(real | {"function": call["function"]})
        return sample


def plain_roles(stored: Any) -> tuple[str, ...]:
    """Return the roles of a stored list of messages if they are all plain, and otherwise none."""
    roles = []
    for message in stored if type(stored) is list else ():
        if type(message) is not dict or len(message) != 2:
            return ()
        role, content = message.get("role"), message.get("content")
        if type(content) is not str or not content or content.isspace():
            return ()
        if role != "user" and role != "system" and (role != "assistant" or "think>" in content):
            return ()
        roles.append(role)
    return tuple(roles)


def _kind_of(part: Any) -> str:
    """Return a part's type, or "" if it is a blank text."""
    if isinstance(part, str) or is_text_part(part):
        return "text" if (part if isinstance(part, str) else part["text"]).strip() else ""
    return str(part.get("type") or next(iter(part), "other")) if isinstance(part, dict) else "other"


_plain_shape = functools.lru_cache(maxsize=64)(MessageShape)


def _shape_of(message: Message) -> MessageShape:
    role, content = message["role"], message.get("content")
    if role == "user" and len(message) == 2 and type(content) is str and content.strip():
        return USER
    kind: Any = None if content is None else "text"
    reasoning: Any = None
    if (text := sole_text(message)) is not None:
        if role == "assistant":
            inline, text = split_reasoning(text)
            reasoning = "inline" if inline and not inline.isspace() else None
        if not text or text.isspace():
            kind = text and " "
    elif isinstance(content, list) and role not in ANY_RESULT_ROLES:
        kind = tuple(map(_kind_of, content))
    if len(message) == 2 and kind is not None:
        return _plain_shape(role, kind, reasoning)
    reasoning = "key" if str(message.get("reasoning_content", "")).strip() else reasoning
    shape = _plain_shape(role, kind, reasoning, len(message.get("tool_calls", ())))
    if _RARE_KEYS.isdisjoint(message):
        return shape
    switches = tuple((key, message[key]) for key in SWITCHES if key in message)
    return shape._replace(tool_keys=tuple(filter(message.get, TOOL_KEYS)), switches=switches)


def _sample_message(shape: MessageShape, position: int) -> Message:
    message: Message = {"role": shape.role, **dict(shape.switches)}
    reasoning = str(Word(position, "reasoning"))
    if isinstance(shape.content, tuple):
        message["content"] = [_sample_part(kind, position, n) for n, kind in enumerate(shape.content)]
    elif shape.content is not None:
        opening = f"<think>\n{reasoning}\n</think>\n\n" if shape.reasoning == "inline" else ""
        message["content"] = opening + (str(Word(position)) if shape.content == "text" else shape.content)
    if shape.reasoning == "key":
        message |= {"thinking": reasoning, "reasoning_content": reasoning}
    if shape.num_calls:
        message["tool_calls"] = [
            {"id": _call_id(position, number)}
            | as_function({"name": TOOL_NAME, "arguments": {"x": str(Word(position, "call", number))}})
            for number in range(shape.num_calls)
        ]
    for key in shape.tool_keys:
        word = Word(position, "key", TOOL_KEYS.index(key))
        message[key] = [{"name": TOOL_NAME, "response": str(word)}] if word.is_result else str(word)
    return message


def _sample_part(kind: str, position: int, number: int) -> dict[str, str]:
    word = Word(position, "content" if kind == "text" else "part", number)
    return {"type": kind, kind: str(word)} if kind else {"type": "text", "text": ""}


def _call_id(position: int, number: int) -> str:
    return f"c{position % 100_000:05}{number % 1000:03}"  # Mistral's templates want nine letters or digits.
