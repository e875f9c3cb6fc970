"""Find a tokenizer's chat templates, read them, and check them before any work starts."""

import os
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import jinja2
import xxhash

from rayprep.chat.chat_format import ChatFormat
from rayprep.chat.messages import BadConversation
from rayprep.chat.samples import learn_format
from rayprep.chat.template import Template
from rayprep.errors import RayprepError, require
from rayprep.options import PathLike
from rayprep.tokenizer.spec import ChatFacts

# The date is fixed, so that a run resumed tomorrow writes the same ids. Llama 3's template has this default.
DEFAULT_DATE = datetime(2024, 7, 26)


@dataclass(frozen=True)
class ChatFormats:
    """A tokenizer can have two templates: one for conversations with tools, and one for all others."""

    default: ChatFormat
    with_tools: ChatFormat | str
    """A string says why the template is unusable. That is an error only once a record has tools."""
    settings: dict[str, str]
    """Everything about the templates that changes the output. A resumed run must have the same."""

    def choose(self, *, has_tools: bool) -> ChatFormat:
        chat = self.with_tools if has_tools else self.default
        if isinstance(chat, str):
            raise RayprepError(f'this record has tools, so it needs the "tool_use" template: {chat}')
        return chat


def load_chat_formats(tokenizer: ChatFacts, chat_template: PathLike | None) -> ChatFormats:
    """Load a tokenizer's own templates, or the one in the file `chat_template`."""
    require(
        not tokenizer.splits_special_tokens,
        "this tokenizer is set to split special tokens, which would take the chat markers apart",
    )
    named_tokens, now = tuple(sorted(tokenizer.named_tokens.items())), _now()
    templates = [Template(text, named_tokens, now) for text in _template_texts(tokenizer, chat_template)]
    special = tokenizer.special_tokens
    default = _checked_format(templates[0], special, needs_tools=False)
    with_tools: ChatFormat | str
    try:
        with_tools = _checked_format(templates[1], special, needs_tools=True) if templates[1:] else default
    except RayprepError as error:
        with_tools = str(error)

    rules = repr([(template.text, template.special_tokens) for template in templates])
    settings = {"chat_template": xxhash.xxh3_64_hexdigest(rules.encode())}
    if "strftime_now" in rules:
        settings["chat_date"] = now.isoformat()
    return ChatFormats(default, with_tools, settings)


def _template_texts(tokenizer: ChatFacts, path: PathLike | None) -> list[str]:
    """Return the default template, followed by the one for tools if the tokenizer has one."""
    if path is not None:
        try:
            return [Path(path).expanduser().read_text(encoding="utf-8-sig")]
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise RayprepError(
                f"cannot read the chat template {str(path)[:200]!r}: {cause}; give the path of a Jinja file"
            ) from error
    named = tokenizer.template or {}
    require(
        named,
        "this tokenizer has no chat template; use an instruct model, or name a file with `chat_template`",
    )
    if isinstance(named, str):
        return [named]
    require(
        "default" in named,
        f"this tokenizer has no default chat template, only {', '.join(named)}; give `chat_template`",
    )
    return [named[name] for name in ("default", "tool_use") if name in named]


def _checked_format(template: Template, special_tokens: list[str], *, needs_tools: bool) -> ChatFormat:
    """Learn a template's format, and turn any failure into an error for the user."""
    try:
        return learn_format(template, special_tokens, needs_tools=needs_tools)
    except jinja2.TemplateSyntaxError as error:
        raise RayprepError(f"the chat template is broken at line {error.lineno}: {error.message}") from error
    except SyntaxError as error:  # Jinja leaves some faults, such as a stray `break`, to Python
        raise RayprepError(f"the chat template is broken: {error.msg}") from error
    except BadConversation as error:
        raise RayprepError(f"not even a question and its answer can be rendered; {error}") from error


def _now() -> datetime:
    """Return the date that templates see. As in reproducible builds, SOURCE_DATE_EPOCH overrides it."""
    seconds = os.environ.get("SOURCE_DATE_EPOCH")
    try:
        return datetime.fromtimestamp(int(seconds), UTC).replace(tzinfo=None) if seconds else DEFAULT_DATE
    except (ValueError, OverflowError, OSError) as error:
        raise RayprepError(f'SOURCE_DATE_EPOCH must be seconds since 1970, not "{seconds}"') from error
