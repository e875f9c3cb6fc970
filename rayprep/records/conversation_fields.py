"""Put a conversation together from a record's fields: its messages, system prompt, tools and variables.

Every run imports this to choose its fields, so it must not import Jinja, which is slow.
"""

import contextlib
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import msgspec

from rayprep.errors import RayprepError
from rayprep.options import RESERVED_VARIABLES, SYSTEM_FIELD, TOOLS_FIELD, TrainOn
from rayprep.records.chat.dialects import ACTION_KEYS, messages_of, spells_messages, text_of, tools_of
from rayprep.records.chat.messages import (
    SYSTEM_ROLES,
    BadConversation,
    Conversation,
    DroppedConversation,
    Message,
    as_function,
    objects_of,
    parse_json,
    stored_values,
    unsupervised_replies,
)
from rayprep.records.chat.shapes import plain_roles
from rayprep.records.encoder import EMPTY_PROMPT, EMPTY_REPLY, NO_REPLY
from rayprep.records.neighbours import around, is_lost, last_name, left_out, squeezed
from rayprep.sources.shard import Chunk

VARIABLES_FIELD = "chat_template_kwargs"  # TRL's name.
FUNCTIONS_FIELD = "functions"  # OpenAI's older format has this in place of tools.
# Reasoning that was cut off has no closing tag. `.*?` would be slower.
_NO_ANSWER = re.compile(r"\s*+(?><think>(?:[^<]++|<(?!/think>))*+(?:</think>\s*)?+)?+")


class Record(msgspec.Struct):
    messages: Any
    completion: Any
    others: dict[str, Any]
    """The optional fields that hold something."""

    def among(self, names: tuple[str, ...]) -> list[tuple[str, Any]]:
        return [(name, self.others[name]) for name in names if name in self.others]


@dataclass(frozen=True)
class ConversationFields:
    messages: str
    """The field that holds the conversation or, if there is a completion, its prompt."""
    completion: str | None = None
    systems: tuple[str, ...] = ()
    """The fields that may hold the system prompt."""
    is_system_named: bool = False
    tools: str = TOOLS_FIELD
    train_on: TrainOn = "all"
    variables: dict[str, Any] = field(default_factory=dict)
    """The run's template variables. A record's own override them."""
    prompt_parts: tuple[str, ...] = ()
    """The fields whose text must be in the prompt, if a record has them."""
    takes_texts: bool = False
    """Whether a prompt and a completion that are both text go in the chat template too."""
    ignored: frozenset[str] = frozenset()
    """What a record may lose, such as "reasoning", "tools" or "system"."""

    @property
    def optional(self) -> tuple[str, ...]:
        return *self.systems, *self._tool_fields, *self._variable_fields, *self.prompt_parts

    @cached_property
    def _tool_fields(self) -> tuple[str, ...]:
        # To ignore "tools" lets a template drop them. Where it writes them, the calls still need them.
        taken = [*self.ignored - {TOOLS_FIELD}, self.completion or self.messages]
        usual = around(self.messages, [TOOLS_FIELD], taken) if self.tools == TOOLS_FIELD else (self.tools,)
        return *usual, *around(self.messages, [FUNCTIONS_FIELD], taken)

    @cached_property
    def _variable_fields(self) -> tuple[str, ...]:
        return around(self.messages, [VARIABLES_FIELD])

    @property
    def settings(self) -> dict[str, Any]:
        """Options that are not given are left out, so that older folders resume."""
        given = {
            "prompt_field" if self.completion else "messages_field": self.messages,
            "completion_field": self.completion,
            "as_chat": bool(self.completion) and self.takes_texts,
            "tools_field": self.tools,
            "system_field": self.is_system_named and self.systems[0],
            "train_on": self.train_on != "all" and self.train_on,
            "template_kwargs": self.variables,
        }
        return {name: value for name, value in given.items() if value}

    def records(self, chunk: Chunk) -> Iterator[Record]:
        names = list(filter(chunk.has_values, self.optional))
        rows = zip(*(stored_values(chunk, name) for name in names), strict=True)
        others = ({name: value for name, value in zip(names, row, strict=True) if value} for row in rows)
        return map(
            Record,
            stored_values(chunk, self.messages),
            stored_values(chunk, self.completion) if self.completion else itertools.repeat(None),
            others if names else itertools.repeat({}),
        )

    def read(self, record: Record) -> tuple[Conversation, dict[str, Any]]:
        """Return the conversation and its template variables.

        Raise `BadConversation` or `DroppedConversation`, or `RayprepError` if the options lose a field.
        """
        is_whole = not self.completion and self.train_on == "all"
        is_alone = is_whole and not record.others and "tools" not in self.variables
        if is_alone and "assistant" in (roles := plain_roles(record.messages)):
            return Conversation(record.messages, plain_roles=roles), self.variables
        if self.completion:
            prompt, completion = self._pair(record, self.completion)
        else:
            prompt, completion = [], messages_of(record.messages, self.messages)
        if not prompt and not completion:
            return Conversation([]), {}
        messages = self._with_system(prompt + completion, record)
        start = len(messages) - len(completion)
        unsupervised = unsupervised_replies(messages, self.train_on, start, self.ignored)
        _require_replies(messages, unsupervised)

        own = record.among(self._variable_fields)
        variables = self.variables | _variables(own[0][1]) if own else self.variables
        tools = self._tools(record, variables.get("tools"))
        if "tools" in variables:
            variables = {name: value for name, value in variables.items() if name != "tools"}
        for name, value in record.among(self.prompt_parts):
            if is_lost(value, [messages, variables]):
                is_text = self.completion and isinstance(record.messages, str)
                raise RayprepError(left_out(name, self.messages if is_text else None))
        roles = plain_roles(messages) if is_whole and not tools else ()
        return Conversation(
            messages, tools, unsupervised, start if self.completion else None, roles
        ), variables

    def _pair(self, record: Record, field: str) -> tuple[list[Message], list[Message]]:
        prompt, completion = record.messages, record.completion
        are_texts = all(isinstance(it, str) and it and not spells_messages(it) for it in (prompt, completion))
        if are_texts and not self.takes_texts:
            raise BadConversation("it holds text, but the first record holds messages; pass `as_chat=True`")
        question = _messages_or_text(prompt, self.messages, "user")
        answer = _messages_or_text(completion, field, "assistant")
        if question and not answer:
            raise DroppedConversation(EMPTY_REPLY)
        if answer and not question and answer[0]["role"] == "assistant":
            raise DroppedConversation(EMPTY_PROMPT)
        if not question or answer[0]["role"] not in ("user", *SYSTEM_ROLES):
            return question, answer
        # Preference data often has the whole conversation in the place of a completion.
        asked, said = (list(map(_gist, messages)) for messages in (question, answer))
        for end in range(len(asked), len(said) + 1):
            if said[end - len(asked) : end] == asked:
                return answer[:end], answer[end:]
        if answer[0]["role"] == "user" != question[-1]["role"]:
            return question, answer
        raise BadConversation(
            f'field "{field}" holds a whole conversation, and its prompt is not in it. '
            f'To read it alone, pass `messages_field="{field}"`'
        )

    def _with_system(self, messages: list[Message], record: Record) -> list[Message]:
        for name, value in record.among(self.systems):
            if isinstance(value, int | float) and not self.is_system_named:
                continue  # It is an id, or the NaN that pandas writes for a null.
            way_on = f'; to leave it out, pass `ignore="{name}"`'
            if (text := text_of(value)) is None:
                raise BadConversation(f'field "{name}" is not text: {repr(value)[:40]}{way_on}')
            own = [_gist(message)[1] for message in messages if message["role"] in SYSTEM_ROLES]
            if squeezed(text) in ("", *own):
                continue
            if messages[0]["role"] not in SYSTEM_ROLES:
                messages = [{"role": "system", "content": text}, *messages]
            elif not own[0]:
                messages = [messages[0] | {"content": text}, *messages[1:]]
            elif self.ignored.isdisjoint([SYSTEM_FIELD, name]):
                raise BadConversation(
                    f'it has a system prompt, and a different one in field "{name}"{way_on}'
                )
        return messages

    def _tools(self, record: Record, in_variables: Any) -> list[dict[str, Any]] | None:
        """An empty list counts as none, as in TRL. Llama's templates would write their advice on tools."""
        for name, value in record.among(self._tool_fields):
            is_old = last_name(name) == FUNCTIONS_FIELD and name != self.tools
            try:
                if tools := _functions(value) if is_old else tools_of(value, name):
                    return tools
            except BadConversation as error:
                if TOOLS_FIELD not in self.ignored:
                    raise BadConversation(f'{error}; to leave it out, pass `ignore="tools"`') from error
        return tools_of(in_variables, "tools") or None


def _messages_or_text(value: Any, field: str, role: str) -> list[Message]:
    if isinstance(value, str) and not spells_messages(value):
        return [{"role": role, "content": value}] if value else []
    value = parse_json(value, f'field "{field}"') if isinstance(value, str) else value
    if not isinstance(value, list | dict | None):
        raise BadConversation(f'field "{field}" is neither text nor a list of messages: {repr(value)[:40]}')
    return messages_of([value] if isinstance(value, dict) else value, field)


def _gist(message: Message) -> tuple[str, str]:
    content = message.get("content", "")
    text = text_of(content)
    return message["role"], repr(content) if text is None else squeezed(text)


def _require_replies(messages: list[Message], unsupervised: frozenset[int]) -> None:
    """Without a supervised reply, a conversation teaches nothing. An empty one teaches the model to stop."""
    replies = [it for at, it in enumerate(messages) if it["role"] == "assistant" and at not in unsupervised]
    if not replies:
        raise DroppedConversation(NO_REPLY)
    for reply in replies:
        text = text_of(reply.get("content", ""))
        if text is not None and _NO_ANSWER.fullmatch(text) and not any(map(reply.get, ACTION_KEYS)):
            raise DroppedConversation(EMPTY_REPLY)


def _functions(stored: Any) -> list[dict[str, Any]]:
    """A field of this name may hold anything else, such as source code."""
    with contextlib.suppress(BadConversation):
        return [
            as_function(schema) for schema in objects_of(stored, FUNCTIONS_FIELD) or () if "name" in schema
        ]
    return []


def _variables(stored: Any) -> dict[str, Any]:
    """A null counts as absent, since a table has one for each variable that only other rows set."""
    value = parse_json(stored, f'field "{VARIABLES_FIELD}"') if isinstance(stored, str) else stored
    if not isinstance(value, dict | None):
        raise BadConversation(f'field "{VARIABLES_FIELD}" is not an object: {repr(value)[:40]}')
    variables = {str(name): item for name, item in (value or {}).items() if item is not None}
    if reserved := RESERVED_VARIABLES.intersection(variables):
        raise BadConversation(f'field "{VARIABLES_FIELD}" cannot set "{min(reserved)}"')
    return variables
