"""Put a conversation together from a record's fields: its messages, system prompt, tools and variables."""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec

from rayprep.chat.forms import is_text_part
from rayprep.chat.messages import (
    SYSTEM_ROLES,
    BadConversation,
    Conversation,
    Message,
    as_function,
    messages_of,
    objects_of,
    parse_json,
    spells_messages,
    stored_values,
)
from rayprep.chat.shapes import plain_roles
from rayprep.chat.switches import unsupervised_replies
from rayprep.options import RESERVED_VARIABLES, SYSTEM_FIELD, TOOLS_FIELD, TrainOn
from rayprep.records.unused import unused_warning
from rayprep.sources.shard import Chunk

VARIABLES_FIELD = "chat_template_kwargs"  # TRL's name.
FUNCTIONS_FIELD = "functions"  # OpenAI's older format has this in place of tools.

TWO_SYSTEM_PROMPTS = (
    "A conversation has a system message of its own, so the different one in its system field is left out. "
    "Keep only one of the two."
)

LOOKS_LIKE_MESSAGES = (
    "A completion looks like a list of messages, but was taken as text because its prompt is text. "
    "If it is meant as messages, store the prompt as messages too."
)
REPEATS_THE_PROMPT = (
    "A completion repeats its prompt, so the question is written twice. "
    "If that field holds the whole conversation, name it with `messages_field`."
)
OTHER_PARTS = (
    "A reply has a part that is not text, which the chat template may leave out. "
    "Check it with `rayprep show`, and store reasoning as `reasoning_content` and calls as `tool_calls`."
)


class Record(msgspec.Struct):
    messages: Any
    completion: Any
    system: Any
    tools: Any
    functions: Any
    variables: Any


@dataclass(frozen=True)
class ConversationFields:
    messages: str
    """The field that holds the conversation or, if there is a completion, its prompt."""
    completion: str | None = None
    system: str | None = SYSTEM_FIELD
    is_system_named: bool = False
    """Unless the user named it, the system field counts only for the formats that are known to have one."""
    tools: str = TOOLS_FIELD
    train_on: TrainOn = "all"
    variables: dict[str, Any] = field(default_factory=dict)
    """The run's template variables. A record's own override them."""
    unused: tuple[str, ...] = ()
    takes_texts: bool = False
    """Whether a prompt and a completion that are both text go in the chat template too."""
    ignored: frozenset[str] = frozenset()
    """What a record may lose, such as "reasoning", "tools" or "system"."""

    @property
    def required(self) -> tuple[str, ...]:
        return (self.messages, self.completion) if self.completion else (self.messages,)

    @property
    def optional(self) -> tuple[str, ...]:
        names = self.system, self.tools, FUNCTIONS_FIELD, VARIABLES_FIELD, *self.unused
        return tuple(dict.fromkeys(name for name in names if name and name not in self.required))

    @property
    def settings(self) -> dict[str, Any]:
        """Options that are not given are left out, so that older folders resume."""
        given = {
            "prompt_field" if self.completion else "messages_field": self.messages,
            "completion_field": self.completion,
            "as_chat": bool(self.completion) and self.takes_texts,
            "tools_field": self.tools,
            "system_field": self.is_system_named and self.system,
            "train_on": self.train_on != "all" and self.train_on,
            "template_kwargs": self.variables,
        }
        return {name: value for name, value in given.items() if value}

    def records(self, chunk: Chunk) -> Iterator[Record]:
        optional = self.system, self.tools, FUNCTIONS_FIELD, VARIABLES_FIELD
        names = (
            self.messages,
            self.completion,
            *(name if name in self.optional else None for name in optional),
        )
        return map(
            Record, *(stored_values(chunk, name) if name else itertools.repeat(None) for name in names)
        )

    def read(self, record: Record) -> tuple[Conversation, dict[str, Any], list[str]]:
        """Return the conversation, its template variables and any warnings. Or raise `BadConversation`."""
        if self._adds_nothing(record) and (roles := plain_roles(record.messages)):
            return Conversation(record.messages, plain_roles=roles), self.variables, []
        warnings: list[str] = []
        if self.completion:
            messages, completion = self._pair(record, self.completion, warnings)
        else:
            messages, completion = messages_of(record.messages, self.messages), []
        if not messages and not completion:
            return Conversation([]), {}, []
        if record.system:
            messages = self._with_system(messages, record, warnings)
        start = len(messages) if self.completion else None
        messages += completion

        variables = self.variables | _variables(record.variables) if record.variables else self.variables
        tools = self._tools(record, variables)
        if "tools" in variables:
            variables = {name: value for name, value in variables.items() if name != "tools"}
        if any(map(_has_other_parts, messages)):
            warnings.append(OTHER_PARTS)
        unsupervised = unsupervised_replies(messages, self.train_on, start or 0, warnings)
        return Conversation(messages, tools, unsupervised, start), variables, list(dict.fromkeys(warnings))

    def _adds_nothing(self, record: Record) -> bool:
        """Tell whether the messages alone make up the conversation, with the loss on every reply."""
        if self.completion or self.train_on != "all" or "tools" in self.variables:
            return False
        return not (record.system or record.tools or record.functions or record.variables)

    def _pair(self, record: Record, field: str, warnings: list[str]) -> tuple[list[Message], list[Message]]:
        """A completion may only look like messages, so it is parsed only if the prompt is messages."""
        prompt, completion = record.messages, record.completion
        if isinstance(prompt, str) and isinstance(completion, str) and not self.takes_texts:
            raise BadConversation("it holds text, but the first record holds messages; pass `as_chat=True`")
        is_text = isinstance(prompt, str) and not spells_messages(prompt)
        looks_like_messages = isinstance(completion, str) and spells_messages(completion)
        if is_text and looks_like_messages:
            warnings.append(LOOKS_LIKE_MESSAGES)
        question = _messages_or_text(prompt, self.messages, "user", is_text=is_text)
        answer = _messages_or_text(completion, field, "assistant", is_text=is_text or not looks_like_messages)
        if question and question[-1] in answer[:2]:
            warnings.append(REPEATS_THE_PROMPT)
        return question, answer

    def _with_system(self, messages: list[Message], record: Record, warnings: list[str]) -> list[Message]:
        has_own = bool(messages) and messages[0]["role"] in SYSTEM_ROLES
        if has_own and messages[0].get("content") == record.system:
            return messages
        if not (self.is_system_named or self.completion or self._is_sharegpt(record)):
            warnings.append(unused_warning(SYSTEM_FIELD))
            return messages
        if not isinstance(record.system, str):
            raise BadConversation(f'field "{self.system}" is not text: {repr(record.system)[:40]}')
        if has_own:
            warnings.append(TWO_SYSTEM_PROMPTS)
            return messages
        return [{"role": "system", "content": record.system}, *messages]

    def _is_sharegpt(self, record: Record) -> bool:
        return any(stored.get("role") is None for stored in objects_of(record.messages, self.messages) or ())

    def _tools(self, record: Record, variables: dict[str, Any]) -> list[dict[str, Any]] | None:
        """An empty list counts as none, as in TRL. Llama's templates would write their advice on tools."""
        if not (record.tools or record.functions or "tools" in variables):
            return None
        return (
            objects_of(record.tools, self.tools)
            or _functions(record.functions)
            or objects_of(variables.get("tools"), "tools")
            or None
        )


def _messages_or_text(value: Any, field: str, role: str, *, is_text: bool) -> list[Message]:
    if not isinstance(value, str | list | None):
        raise BadConversation(f'field "{field}" is neither text nor a list of messages: {repr(value)[:40]}')
    if isinstance(value, str) and is_text:
        return [{"role": role, "content": value}] if value else []
    return messages_of(value, field)


def _has_other_parts(message: Message) -> bool:
    parts = message.get("content")
    return isinstance(parts, list) and message["role"] == "assistant" and not all(map(is_text_part, parts))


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
