"""Run the templates that TRL ships through rayprep, and compare with TRL's marked training variants."""

import contextlib
import copy
import functools
import itertools
import json
import re
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import trl
from trl.chat_template_utils import get_training_chat_template

from rayprep.errors import RayprepError
from rayprep.records.chat.renderer import DEFAULT_DATE
from rayprep.tokenizer.audit import AuditedEngine, DocumentError
from rayprep.tokenizer.engine_choice import Engines
from rayprep.tokenizer.spec import EncodingOptions, describe
from tests.records.chat.fine_tuning import assistant, chunk_of, encoder_of, rows_of, user
from tests.tokenizers_used import SMOLLM2, auto

FOLDER = Path(trl.__file__).parent / "chat_templates"
TEMPLATES = {path.stem: path.read_text(encoding="utf-8") for path in sorted(FOLDER.glob("*.jinja"))}
STOCK = [name for name in TEMPLATES if not name.endswith("_training")]

SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string", "description": "A name"}},
    "required": ["city"],
}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "description": "Forecasts", "parameters": SCHEMA}}
]
CALL = {"id": "abcde1234", "type": "function", "function": {"name": "weather", "arguments": {"city": "Oslo"}}}
OTHER_CALL = CALL | {"id": "other6789", "function": {"name": "weather", "arguments": {"city": "Rome"}}}
RESULT = {"role": "tool", "name": "weather", "tool_call_id": "abcde1234", "content": "Drizzle"}
CONVERSATIONS = {
    "plain": [user("Question"), assistant("Answer")],
    "multi-turn": [user("Question"), assistant("Answer"), user("Again"), assistant("Repeated")],
    "system": [{"role": "system", "content": "Rules"}, user("Question"), assistant("Answer")],
    "reasoning": [user("Question"), assistant("Answer", reasoning_content="Pondering", thinking="Pondering")],
    "tool": [user("Question"), assistant("", tool_calls=[CALL]), RESULT, assistant("Answer")],
    "last call": [user("Question"), assistant("", tool_calls=[CALL])],
    "two calls": [
        user("Question"),
        assistant("Wait", tool_calls=[CALL, OTHER_CALL]),
        RESULT,
        RESULT | {"tool_call_id": OTHER_CALL["id"], "content": "Sunshine"},
        assistant("Answer"),
    ],
    "earlier reasoning": [
        user("Question"),
        assistant("Repeated", reasoning_content="Musing", thinking="Musing"),
        user("Again"),
        assistant("Answer", reasoning_content="Pondering", thinking="Pondering"),
    ],
}


@functools.cache
def universal_tokenizer():
    """TRL ships no tokenizers, so this one has the markers of all templates as special tokens."""
    spellings = r"<[|｜][^<>\s']+>|<\w+\|>|<\w+_of_\w+>|</?s>|\[/?[A-Z_]{4,}\]|</assistant>"
    tokenizer = copy.deepcopy(auto(SMOLLM2))
    tokenizer.add_tokens(
        sorted(set(re.findall(spellings, " ".join(TEMPLATES.values())))), special_tokens=True
    )
    tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.add_special_tokens({"bos_token": "<bos>", "eos_token": "<eos>"})
    return tokenizer, AuditedEngine(Engines(describe(tokenizer, EncodingOptions())))


def tokenizer_with(template):
    tokenizer = copy.copy(universal_tokenizer()[0])
    tokenizer.chat_template = template
    return tokenizer


@functools.cache
def encoder_with(name, **options):
    """Take a template's name, or its text."""
    return encoder_of(tokenizer_with(TEMPLATES.get(name, name)), **options)


def edited(name, old, new):
    assert old in TEMPLATES[name]
    return TEMPLATES[name].replace(old, new)


class Outcome(NamedTuple):
    shown: str = ""
    """The text, with ⟦ and ⟧ around the supervised tokens."""
    refusal: str = ""


def shown(ids, mask):
    runs = itertools.groupby(zip(ids, mask, strict=True), key=lambda pair: pair[1])
    texts = ((on, universal_tokenizer()[0].decode([id_ for id_, _ in run])) for on, run in runs)
    return "".join(f"⟦{text}⟧" if on else text for on, text in texts)


def tools_for(messages):
    return TOOLS if any("tool_calls" in message for message in messages) else None


def ours(name, messages, tools=None, **options):
    return outcome_of(name, {"messages": [messages], "tools": [tools or tools_for(messages)]}, **options)


def outcome_of(name, columns, **options):
    try:
        encoded = encoder_with(name, **options).encode(chunk_of(**columns), lambda: universal_tokenizer()[1])
    except (RayprepError, DocumentError) as error:
        return Outcome(refusal=str(error))
    return Outcome(shown(*rows_of(encoded)[0]), encoded.bad.get(0, ""))


@functools.cache
def training_variant(name):
    """A template that needs no variant is its own. A few have neither marks nor a variant."""
    template = TEMPLATES[name]
    try:
        return (
            get_training_chat_template(tokenizer_with(template), require_prefix_preservation=False)
            or template
        )
    except ValueError:
        return None


def forms_of(messages):
    """Templates take content as text or as parts, and a call's arguments and its empty text in two ways."""

    def as_json(call):
        return call | {
            "function": call["function"] | {"arguments": json.dumps(call["function"]["arguments"])}
        }

    def with_calls(convert, no_text):
        return [
            m | {"tool_calls": list(map(convert, m["tool_calls"])), "content": m["content"] or no_text}
            if "tool_calls" in m
            else m
            for m in messages
        ]

    yield from itertools.starmap(with_calls, itertools.product([dict, as_json], ["", None]))
    yield [message | {"content": [{"type": "text", "text": message["content"]}]} for message in messages]


@mock.patch("transformers.utils.chat_template_utils.datetime", SimpleNamespace(now=lambda: DEFAULT_DATE))
def theirs(template, messages, tools, **options):
    """Return what transformers gives for the form that keeps the most, or None if the template takes none."""
    texts = []
    for form in forms_of(messages):
        with contextlib.suppress(Exception):  # A template may raise anything.
            row = universal_tokenizer()[0].apply_chat_template(
                form, tools=tools, chat_template=template, return_assistant_tokens_mask=True, **options
            )
            if "Question" in (text := shown(row["input_ids"], row["assistant_masks"])):
                texts.append(text)
                if "Oslo" in text or not tools:
                    return text
    return next(iter(texts), None)
