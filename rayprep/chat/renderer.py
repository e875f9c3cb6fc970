"""Render conversations, and remember what was learned about each set of variables."""

import contextlib
import itertools
import json
import re
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import jinja2

from rayprep.chat.chat_format import ChatFormat
from rayprep.chat.learning import learn_format
from rayprep.chat.losses import Incomplete
from rayprep.chat.messages import BadConversation, Conversation
from rayprep.chat.shapes import Shape
from rayprep.chat.template import Template
from rayprep.chat.writer import Writer
from rayprep.errors import RayprepError
from rayprep.tokenizer.spans import Span
from rayprep.tokenizer.spec import ChatFacts

MAX_FORMATS = 64
MAX_REMEDIES = 1024
_ABOUT_REASONING = re.compile("think|reason", re.IGNORECASE)

Key = TypeVar("Key")
Value = TypeVar("Value")


@dataclass(frozen=True)
class ChatRenderer:
    """Several threads may use one. At worst, two of them learn the same thing."""

    tokenizer: ChatFacts
    default: Template
    with_tools: Template | None
    """A tokenizer can have a template of its own for conversations with tools."""
    settings: dict[str, str]
    """Everything about the templates that changes the output. A resumed run must have the same."""
    ignored: frozenset[str] = frozenset()
    _writers: dict[tuple[bool, str], Writer] = field(default_factory=dict, compare=False)
    _remedies: dict[tuple[Writer, Shape], str] = field(default_factory=dict, compare=False)

    def render(self, conversation: Conversation, variables: dict[str, Any]) -> tuple[str, list[Span]]:
        """Return the text and its spans.

        Raise `BadConversation` if the record is at fault, and `RayprepError` if the template is.
        """
        writer = self.learn(variables, has_tools=conversation.tools is not None)
        try:
            return writer.write(conversation)
        except Incomplete as error:
            if error.word.part != "reasoning":
                raise
            raise Incomplete(error.word, error.shape, self._remedy(writer, conversation)) from None

    def unused(self, variables: dict[str, Any]) -> list[str]:
        """Return the variables that no template reads. Tools are checked with each record."""
        templates = list(filter(None, [self.default, self.with_tools]))
        names = (name for name in variables if name != "tools")
        return [name for name in names if not any(name in own.variable_names for own in templates)]

    def learn(self, variables: dict[str, Any], *, has_tools: bool = False) -> Writer:
        """A variable such as `enable_thinking` can change the generation prompt, and with it the mask."""
        with_tools = self.with_tools if has_tools else None
        key = with_tools is not None, repr(variables) if variables else ""
        if writer := self._writers.get(key):
            return writer
        template = replace(with_tools or self.default, variables=variables)
        try:
            chat = _checked_format(template, self.tokenizer, needs_tools=with_tools is not None)
        except RayprepError as error:
            if with_tools is None:
                raise
            raise RayprepError(
                f'this record has tools, so it needs the "tool_use" template: {error}'
            ) from error
        chat = replace(chat, forms=replace(chat.forms, may_drop_parts="parts" in self.ignored))
        return _remember(self._writers, key, Writer(chat, self.ignored), MAX_FORMATS)

    def _remedy(self, writer: Writer, conversation: Conversation) -> str:
        """Return a variable with which the template keeps the reasoning, as JSON, or "" if there is none."""
        shape = Shape.of(conversation.messages, conversation.tools, conversation.unsupervised)
        if (known := self._remedies.get((writer, shape))) is not None:
            return known
        template, remedy = writer.chat.template, ""
        names = sorted(filter(_ABOUT_REASONING.search, template.variable_names))
        for name, value in itertools.product(names, [True, False]):
            with contextlib.suppress(BadConversation, RayprepError):
                self.learn(template.variables | {name: value}, has_tools=shape.has_tools).write(
                    shape.sample()
                )
                remedy = json.dumps({name: value})
                break
        return _remember(self._remedies, (writer, shape), remedy, MAX_REMEDIES)


def _checked_format(template: Template, tokenizer: ChatFacts, *, needs_tools: bool) -> ChatFormat:
    try:
        return learn_format(template, tokenizer, needs_tools=needs_tools)
    except jinja2.TemplateSyntaxError as error:
        raise RayprepError(f"the chat template is broken at line {error.lineno}: {error.message}") from error
    except SyntaxError as error:  # Jinja leaves some faults, such as a stray `break`, to Python.
        raise RayprepError(f"the chat template is broken: {error.msg}") from error


def _remember(memory: dict[Key, Value], key: Key, value: Value, most: int) -> Value:
    if len(memory) >= most:
        memory.clear()
    memory[key] = value
    return value
