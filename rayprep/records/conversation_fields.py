"""Put a conversation together from a record's fields: its messages, system prompt, tools and variables."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec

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
            messages = _messages_or_text(record.messages, self.messages, "user")
            completion = _messages_or_text(record.completion, self.completion, "assistant")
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
        unsupervised = unsupervised_replies(messages, self.train_on, start or 0, warnings)
        return Conversation(messages, tools, unsupervised, start), variables, list(dict.fromkeys(warnings))

    def _adds_nothing(self, record: Record) -> bool:
        """Tell whether the messages alone make up the conversation, with the loss on every reply."""
        if self.completion or self.train_on != "all" or "tools" in self.variables:
            return False
        return not (record.system or record.tools or record.functions or record.variables)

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
            or list(map(as_function, objects_of(record.functions, FUNCTIONS_FIELD) or ()))
            or objects_of(variables.get("tools"), "tools")
            or None
        )


def _messages_or_text(value: Any, field: str, role: str) -> list[Message]:
    if isinstance(value, str) and not spells_messages(value):
        return [{"role": role, "content": value}] if value else []
    return messages_of(value, field)


def _variables(stored: Any) -> dict[str, Any]:
    """A null counts as absent, since a table has one for each variable that only other rows set."""
    value = parse_json(stored, f'field "{VARIABLES_FIELD}"') if isinstance(stored, str) else stored
    if not isinstance(value, dict | None):
        raise BadConversation(f'field "{VARIABLES_FIELD}" is not an object: {repr(value)[:40]}')
    variables = {str(name): item for name, item in (value or {}).items() if item is not None}
    if reserved := RESERVED_VARIABLES.intersection(variables):
        raise BadConversation(f'field "{VARIABLES_FIELD}" cannot set "{min(reserved)}"')
    return variables
