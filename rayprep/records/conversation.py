"""Conversations: the ids of the chat template, with the loss on what the assistant writes."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import jinja2
import xxhash

from rayprep.chat.chat_format import ChatFormat, study
from rayprep.chat.messages import BadConversation, messages_of, objects_of, stored_values
from rayprep.chat.replies import NoMask
from rayprep.chat.template import Template
from rayprep.documents import Kind
from rayprep.errors import RayprepError, require
from rayprep.records.encoder import EncodedRecords
from rayprep.sources.shard import Chunk
from rayprep.tokenizer.audit import AuditedEngine, DocumentError
from rayprep.tokenizer.spans import Span, encode_with_mask

# A run that is resumed tomorrow must write the same ids. This is the day that Llama 3 falls back on.
DEFAULT_DATE = datetime(2024, 7, 26)


@dataclass(frozen=True)
class ConversationEncoder:
    messages_field: str
    tools_field: str
    settings: dict[str, Any] = field(hash=False)
    default: ChatFormat = field(hash=False, repr=False)
    with_tools: ChatFormat | str = field(hash=False, repr=False)
    """Or why it cannot be used, which matters only once a record has tools."""

    kind = Kind.CHAT

    @classmethod
    def of(
        cls,
        tokenizer: Any,
        *,
        messages_field: str,
        tools_field: str = "tools",
        chat_template: str | os.PathLike[str] | None = None,
    ) -> "ConversationEncoder":
        """For a transformers tokenizer, with its own template or the one in the file `chat_template`."""
        require(
            not tokenizer.split_special_tokens,
            "this tokenizer is set to split special tokens, which would take the chat markers apart",
        )
        named_tokens, now = tuple(sorted(tokenizer.special_tokens_map.items())), _now()
        templates = [Template(source, named_tokens, now) for source in _sources(tokenizer, chat_template)]
        special = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
        default = _study(templates[0], special, needs_tools=False)
        with_tools: ChatFormat | str
        try:
            with_tools = _study(templates[1], special, needs_tools=True) if templates[1:] else default
        except RayprepError as error:
            with_tools = str(error)

        rules = repr([(template.source, template.special_tokens) for template in templates])
        settings = {
            "messages_field": messages_field,
            "tools_field": tools_field,
            "chat_template": xxhash.xxh3_64_hexdigest(rules.encode()),
        }
        if "strftime_now" in rules:
            settings["chat_date"] = now.isoformat()
        return cls(messages_field, tools_field, settings, default, with_tools)

    @property
    def fields(self) -> tuple[str, ...]:
        return (self.messages_field,)

    @property
    def optional_fields(self) -> tuple[str, ...]:
        return (self.tools_field,)

    def encode(self, chunk: Chunk, engine: Callable[[], AuditedEngine]) -> EncodedRecords:
        bad, num_bytes = dict(chunk.bad), 0
        texts, spans = [""] * len(chunk), [list[Span]()] * len(chunk)
        records = zip(
            stored_values(chunk, self.messages_field), stored_values(chunk, self.tools_field), strict=True
        )
        for position, (messages, tools) in enumerate(records):
            try:
                text, its_spans = self._render(messages, tools, position)
                num_bytes += len(text) if text.isascii() else len(text.encode())
                texts[position], spans[position] = text, its_spans
            except BadConversation as error:
                bad[position] = str(error)
            except UnicodeEncodeError:
                bad[position] = "the conversation holds a lone surrogate, which is not valid Unicode"
            except NoMask as error:
                raise DocumentError(position, _no_mask(error)) from error
        documents = encode_with_mask(texts, spans, engine())
        return EncodedRecords(
            replace(documents, ids=documents.ids.astype(engine().spec.info.dtype)), bad, num_bytes
        )

    def _render(self, stored_messages: Any, stored_tools: Any, position: int) -> tuple[str, list[Span]]:
        messages = messages_of(stored_messages, self.messages_field)
        if not messages:
            return "", []
        tools = objects_of(stored_tools, self.tools_field)
        chat = self.default if tools is None else self.with_tools
        if isinstance(chat, str):
            raise DocumentError(
                position, f'this record has tools, so it needs the "tool_use" template: {chat}'
            )
        return chat.render(messages, tools)


def _sources(tokenizer: Any, path: str | os.PathLike[str] | None) -> list[str]:
    """The template, then the one for conversations with tools if that is another."""
    if path is not None:
        try:
            return [Path(path).expanduser().read_text(encoding="utf-8-sig")]
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise RayprepError(
                f"cannot read the chat template {str(path)[:200]!r}: {cause}; give the path of a Jinja file"
            ) from error
    named = tokenizer.chat_template
    require(
        named,
        "this tokenizer has no chat template; use an instruct model's, or name a file with `chat_template`",
    )
    if isinstance(named, str):
        return [named]
    require(
        "default" in named,
        f"this tokenizer has no default chat template, only {', '.join(named)}; give `chat_template`",
    )
    return [named[name] for name in ("default", "tool_use") if name in named]


def _study(template: Template, special_tokens: list[str], *, needs_tools: bool) -> ChatFormat:
    try:
        return study(template, special_tokens, needs_tools=needs_tools)
    except jinja2.TemplateSyntaxError as error:
        raise RayprepError(f"the chat template is broken at line {error.lineno}: {error.message}") from error
    except SyntaxError as error:  # Jinja leaves some faults, such as a stray `break`, to Python
        raise RayprepError(f"the chat template is broken: {error.msg}") from error
    except BadConversation as error:
        raise RayprepError(f"not even a question and its answer can be rendered; {error}") from error
    except NoMask as error:
        raise RayprepError(_no_mask(error)) from error


def _no_mask(error: NoMask) -> str:
    return (
        f"no correct loss mask can be derived from the chat template: {error}. Give `chat_template` a copy "
        "with {% generation %} and {% endgeneration %} around each reply and its end-of-turn token"
    )


def _now() -> datetime:
    """SOURCE_DATE_EPOCH is how reproducible builds name the time."""
    seconds = os.environ.get("SOURCE_DATE_EPOCH")
    try:
        return datetime.fromtimestamp(int(seconds), UTC).replace(tzinfo=None) if seconds else DEFAULT_DATE
    except (ValueError, OverflowError, OSError) as error:
        raise RayprepError(f'SOURCE_DATE_EPOCH must be seconds since 1970, not "{seconds}"') from error
