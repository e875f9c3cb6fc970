"""Render conversations, and remember what was learned about each set of variables and each shape."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import jinja2

from rayprep.chat.chat_format import ChatFormat
from rayprep.chat.learning import learn_format
from rayprep.chat.loss_mask import MaskError
from rayprep.chat.messages import BadConversation, Conversation
from rayprep.chat.shapes import Shape
from rayprep.chat.stencil import Stencil
from rayprep.chat.template import Template
from rayprep.chat.trial import Trial, try_shape
from rayprep.errors import RayprepError
from rayprep.tokenizer.spans import Span
from rayprep.tokenizer.spec import ChatFacts

MAX_FORMATS = 64
MAX_SHAPES = 1024

Key = TypeVar("Key")
Value = TypeVar("Value")


class _Learned(NamedTuple):
    chat: ChatFormat
    warnings: tuple[str, ...]
    shapes: dict[Shape | tuple[str, ...], tuple[Trial, Stencil | None]]


@dataclass(frozen=True)
class ChatRenderer:
    """Several threads may use one. At worst, two of them learn the same thing."""

    tokenizer: ChatFacts
    default: Template
    with_tools: Template | None
    """A tokenizer can have a template of its own for conversations with tools."""
    settings: dict[str, str]
    """Everything about the templates that changes the output. A resumed run must have the same."""
    _learned: dict[tuple[bool, str], _Learned] = field(default_factory=dict, compare=False)

    def render(
        self, conversation: Conversation, variables: dict[str, Any]
    ) -> tuple[str, list[Span], tuple[str, ...]]:
        """Return the text, its spans and any warnings.

        Raise `BadConversation` if the record is at fault, and `RayprepError` if the template is.
        """
        messages, tools, _, _, plain_roles = conversation
        chat, warnings, shapes = self.learn(variables, has_tools=tools is not None)
        key = plain_roles or Shape.of(conversation)
        if (known := shapes.get(key)) is None:
            known = _remember(shapes, key, self._study(chat, conversation), MAX_SHAPES)
        trial, stencil = known
        text, spans = (stencil and stencil.fill(messages)) or _through_jinja(chat, conversation, trial)
        if (eos := self.tokenizer.named_tokens.get("eos_token")) and eos * 2 in text:
            warnings += (f"A message ends in {eos}, and the chat template adds another. Remove the first.",)
        return text, spans, warnings + trial.warnings

    def learn(self, variables: dict[str, Any], *, has_tools: bool = False) -> _Learned:
        """A variable such as `enable_thinking` can change the generation prompt, and with it the mask."""
        with_tools = self.with_tools if has_tools else None
        key = with_tools is not None, repr(variables) if variables else ""
        if learned := self._learned.get(key):
            return learned
        template = replace(with_tools or self.default, variables=variables)
        try:
            chat = _checked_format(template, self.tokenizer, needs_tools=with_tools is not None)
        except RayprepError as error:
            if with_tools is None:
                raise
            raise RayprepError(
                f'this record has tools, so it needs the "tool_use" template: {error}'
            ) from error
        warnings = tuple(
            f'The chat template does not use the variable "{name[:40]}". Check its spelling.'
            for name in variables
            if not template.reads(name)
        )
        return _remember(self._learned, key, _Learned(chat, warnings, {}), MAX_FORMATS)

    def _study(self, chat: ChatFormat, conversation: Conversation) -> tuple[Trial, Stencil | None]:
        trial, roles = try_shape(chat, Shape.of(conversation), self.tokenizer), conversation.plain_roles
        return trial, Stencil.of(chat, roles) if roles and chat.forms.takes_text else None


def _through_jinja(chat: ChatFormat, conversation: Conversation, trial: Trial) -> tuple[str, list[Span]]:
    messages, tools, _, _, plain_roles = conversation
    try:
        text, spans = chat.render(messages, tools, is_plain=bool(plain_roles))
        return text, chat.as_completion(conversation, text, trial.select(spans))
    except MaskError as error:  # Its shape passed, so the fault lies in this record's own words or keys.
        raise BadConversation(str(error)) from error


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
