"""Find a tokenizer's chat templates, read them, and check them before any work starts."""

import difflib
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import xxhash

from rayprep.chat.messages import BadConversation
from rayprep.chat.renderer import ChatRenderer
from rayprep.chat.template import Template
from rayprep.errors import RayprepError, require
from rayprep.options import PathLike
from rayprep.tokenizer.spec import ChatFacts

# The date is fixed, so that a run resumed tomorrow writes the same ids. Llama 3's template has this default.
DEFAULT_DATE = datetime(2024, 7, 26)


def load_renderer(
    tokenizer: ChatFacts, chat_template: PathLike | None, variables: dict[str, Any], ignored: frozenset[str]
) -> ChatRenderer:
    """Load a tokenizer's own templates, or the one in the file `chat_template`."""
    require(
        not tokenizer.splits_special_tokens,
        "this tokenizer is set to split special tokens, which would take the chat markers apart",
    )
    named_tokens, now = tuple(sorted(tokenizer.named_tokens.items())), _now()
    templates = [Template(text, named_tokens, now) for text in _template_texts(tokenizer, chat_template)]
    rules = repr([(template.text, template.special_tokens) for template in templates])
    settings = {"chat_template": xxhash.xxh3_64_hexdigest(rules.encode())}
    if "strftime_now" in rules:
        settings["chat_date"] = now.isoformat()
    renderer = ChatRenderer(
        tokenizer, templates[0], templates[1] if templates[1:] else None, settings, ignored
    )
    try:
        renderer.learn(variables)  # The template for tools is checked only once a record has tools.
    except BadConversation as error:
        raise RayprepError(f"not even a question and its answer can be rendered; {error}") from error
    for name in renderer.unused(variables):
        close = difflib.get_close_matches(name, [n for own in templates for n in own.variable_names], 1)
        remedy = f'did you mean "{close[0]}"?' if close else "leave it out"
        raise RayprepError(
            f'`template_kwargs` sets "{name[:40]}", which the chat template does not use; {remedy}'
        )
    return renderer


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


def _now() -> datetime:
    """Return the date that templates see. As in reproducible builds, SOURCE_DATE_EPOCH overrides it."""
    seconds = os.environ.get("SOURCE_DATE_EPOCH")
    try:
        return datetime.fromtimestamp(int(seconds), UTC).replace(tzinfo=None) if seconds else DEFAULT_DATE
    except (ValueError, OverflowError, OSError) as error:
        raise RayprepError(f'SOURCE_DATE_EPOCH must be seconds since 1970, not "{seconds}"') from error
