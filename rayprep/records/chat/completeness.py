"""Check that each part of a conversation is in its rendered text, and judge the loss of one that is not.

A text such as "yes" may occur anywhere, so merely finding it proves nothing. The sample of the conversation's
shape shows in which order the template writes the parts, and what it writes beside each. The record's parts
are looked for in that order, and in that company. Where that leaves a doubt, the record is rendered again
with one message's words swapped, and the part must be in the text that changes.
"""

import json
import os
import re
from collections.abc import Callable, Iterable
from json.encoder import encode_basestring
from typing import Any, NamedTuple

import msgspec

from rayprep.records.chat.forms import is_text_part, sole_text, split_reasoning
from rayprep.records.chat.messages import SYSTEM_ROLES, BadConversation, Message
from rayprep.records.chat.shapes import (
    ANY_RESULT_ROLES,
    TOOL_KEYS,
    TOOL_NAME,
    TOOLS,
    TOOLS_WORD,
    WORD,
    Shape,
    Word,
)
from rayprep.records.chat.trial import MaskPlan, Trial

NEIGHBOUR_CHARACTERS = 6
WHITESPACE_REACH = 40
OPENING_CHARACTERS = 64  # To find a text's opening and compare the rest is faster than to find it whole.
ALL_TOOLS = Word(-1, "tools")

_encode_json = msgspec.json.Encoder(enc_hook=str).encode
_CODE_POINTS = re.compile(r"(?:\\u[0-9a-fA-F]{4})+")
_ESCAPES = re.compile(r"\\+[fnrt]?")


def _escaped(text: str) -> str:
    return encode_basestring(text)[1:-1]


_SPELLINGS: dict[str, Callable[[str], str]] = {'"': _escaped, "'": lambda text: repr(text)[1:-1]}


class _Slot(NamedTuple):
    """Where the template writes a word."""

    word: Word
    before: str
    after: str
    spell: Callable[[str], str]
    """Within quotation marks, the template escapes a text."""


class Layout:
    """Where a template writes the parts of all conversations of one shape."""

    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        text, found = trial.rendering.text, trial.found
        ends, starts = [0, *(place.end for place in found)], [*(place.start for place in found), len(text)]
        between = [text[start:end] for start, end in zip(ends, starts, strict=True)]
        self.slots: dict[Word, _Slot] = {}
        for (_, _, word), before, after in zip(found, between, between[1:], strict=False):
            if word not in self.slots and (word.part != "call" or TOOL_NAME in before + after):
                neighbours = before.rstrip()[-NEIGHBOUR_CHARACTERS:], after.lstrip()[:NEIGHBOUR_CHARACTERS]
                self.slots[word] = _Slot(word, *neighbours, _SPELLINGS.get(before[-1:], str.strip))
        unwritten = (word for word in trial.words if word not in self.slots)
        self.absent = [word for word in unwritten if word.part != "part" or not self._has_placeholder(word)]
        tools_at = text.find(TOOLS_WORD)
        self.absent += [ALL_TOOLS] * (trial.shape.has_tools and tools_at < 0)
        self._writes_json = _as_json(TOOLS[0]["function"]) in text
        self._before_tools = next((f.word for f in reversed(found) if f.start < tools_at), None)
        self._after_tools = next((f.word for f in found if f.start > tools_at), None)

    def _has_placeholder(self, word: Word) -> bool:
        """Tell whether the template writes anything for a part that is not text, such as `<image>`."""
        messages = list(self.trial.sample.messages)
        parts = [part for n, part in enumerate(messages[word.position]["content"]) if n != word.number]
        messages[word.position] = messages[word.position] | {"content": parts}
        return self._rendered(messages, self.trial.sample.tools) != self.trial.rendering.text

    def missing(self, text: str, messages: list[Message], tools: Any, excused: set[Word]) -> list[Word]:
        """Return the parts that are not in the text, apart from the excused ones."""
        places, missing, doubtful = self._search(text, messages, excused)
        if doubtful:  # Then a part that was found may really be a piece of another.
            texts = {word: _text_of(messages[word.position], word) for word in [*places, *doubtful]}
            whole = "\n".join(filter(None, texts.values()))
            doubtful += [word for word in places if (own := texts[word]) and whole.count(own.strip()) > 1]
            places = {}
        for word in self.absent:
            # The record's own words or keys may make the template write it after all.
            if word not in excused:
                own = None if word == ALL_TOOLS else _text_of(messages[word.position], word)
                (doubtful if own and own.strip() in text else missing).append(word)
        missing += [word for word in doubtful if not self._is_written(word, text, messages, tools)]
        if tools and ALL_TOOLS not in excused and ALL_TOOLS not in missing:
            start = places[self._before_tools][1] if self._before_tools in places else 0
            end = places[self._after_tools][0] if self._after_tools in places else len(text)
            missing += [] if _has_tools(text[start:end], tools, self._writes_json) else [ALL_TOOLS]
        return missing

    def _search(
        self, text: str, messages: list[Message], excused: set[Word]
    ) -> tuple[dict[Word, tuple[int, int]], list[Word], list[Word]]:
        """Return the places of the texts found in order, the missing calls, and the doubtful parts."""
        places, missing, doubtful = {}, [], []
        cursor = after_text = 0
        for word, slot in self.slots.items():
            if word in excused:
                continue
            message = messages[word.position]
            if (own := _text_of(message, word)) is not None:
                if place := _find_beside(slot, slot.spell(own), text, cursor):
                    places[word] = place
                    cursor = after_text = place[1]
                else:
                    doubtful.append(word)
            elif (end := _find_all(slot, pieces := _pieces(message, word), text, cursor)) >= 0:
                cursor = end
            elif word.part != "call":
                doubtful.append(word)
            elif not _holds(text[after_text:], pieces):
                missing.append(word)
        return places, missing, doubtful

    def _is_written(self, word: Word, text: str, messages: list[Message], tools: Any) -> bool:
        """Swap one message's words for the sample's, and look for the part in the text that this changes."""
        message, sample = messages[word.position], self.trial.sample.messages[word.position]
        keys = sample.keys() & {"content", "reasoning_content", "thinking", *TOOL_KEYS}
        swapped = list(messages)
        swapped[word.position] = message | {key: sample[key] for key in keys}
        other = self._rendered(swapped, tools)
        if str(word) not in other:
            return False
        words = list(WORD.finditer(other))
        start = len(os.path.commonprefix([text, other[: words[0].start()]]))  # noqa: RUF071
        end = len(text) - len(os.path.commonprefix([text[::-1], other[words[-1].end() :][::-1]]))  # noqa: RUF071
        return _holds(text[start:end], _pieces(message, word))

    def _rendered(self, messages: list[Message], tools: Any) -> str:
        try:
            return self.trial.chat.render(messages, tools).text
        except BadConversation:
            return ""


def _find_beside(slot: _Slot, own: str, text: str, cursor: int) -> tuple[int, int] | None:
    """Find a text where one of its neighbours is the sample's. The other may hold a name or an id."""
    _, before, after, _ = slot
    opening = own[:OPENING_CHARACTERS]
    while own and (start := text.find(opening, cursor)) >= 0:
        if not text.startswith(own, start):
            cursor = start + len(opening)
            continue
        cursor = start + len(own)
        if after and text[cursor : cursor + WHITESPACE_REACH].lstrip().startswith(after):
            return start, cursor
        if before and text[max(start - WHITESPACE_REACH, 0) : start].rstrip().endswith(before):
            return start, cursor
    return None


def _find_all(slot: _Slot, pieces: list[str], text: str, cursor: int) -> int:
    """Return the end of the last piece, or -1. They may come in any order, since templates sort keys."""
    end = cursor
    for piece in pieces:
        spelled = slot.spell(piece)
        if (start := text.find(spelled, cursor)) < 0:  # Arguments that are JSON text need no escapes.
            spelled, start = piece, text.find(piece, cursor)
        if start < 0:
            return -1
        end = max(end, start + len(spelled))
    return end


def _holds(text: str, pieces: Iterable[str]) -> bool:
    """Tell whether a text has all the pieces, apart from whitespace and escapes."""
    unseen = [piece for piece in pieces if piece not in text and _escaped(piece) not in text]
    if not unseen:
        return True
    bare = _bare(text)
    return all(_bare(piece) in bare for piece in unseen)


def _bare(text: str) -> str:
    if "\\" in text:
        text = _CODE_POINTS.sub(lambda escaped: json.loads(f'"{escaped[0]}"'), text)
        text = _ESCAPES.sub("", text)
    return "".join(text.split())


def _text_of(message: Message, word: Word) -> str | None:
    """Return a part's text, or None if it is a call or other JSON."""
    part = word.part
    if part == "reasoning" and (reasoning := message.get("reasoning_content")):
        return str(reasoning)
    if part == "call" or part == "key":
        return None
    if type(text := message.get("content")) is str or (text := sole_text(message)) is not None:
        if message["role"] != "assistant":
            return text
        reasoning, answer = split_reasoning(text)
        return reasoning if part == "reasoning" else answer
    if message["role"] in ANY_RESULT_ROLES:
        return None
    item = message["content"][word.number]
    if isinstance(item, dict):
        item = item.get("text" if part == "content" else item.get("type"))
    return item if isinstance(item, str) else None


def _pieces(message: Message, word: Word) -> list[str]:
    if word.part == "call":
        function = message["tool_calls"][word.number]["function"]
        return [function["name"], *_leaves(function["arguments"])]
    if word.is_result:
        return _leaves([one.get("response") for one in message["tool_responses"] if isinstance(one, dict)])
    if word.part == "key":
        return _leaves(message[TOOL_KEYS[word.number]])
    if (own := _text_of(message, word)) is not None:
        return [own]
    if word.part == "part":
        return []
    content = message["content"]
    return _leaves(
        [p["text"] if is_text_part(p) else p for p in content] if isinstance(content, list) else content
    )


def _leaves(value: Any) -> list[str]:
    """Return the keys, texts and numbers in some JSON. Templates spell true, false and null in many ways."""
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if not isinstance(value, list):
        return [] if value is None or isinstance(value, bool) else [str(value)]
    leaves = []
    for item in value:
        leaves += [item] if type(item) is str else _leaves(item)
    return leaves


def _has_tools(text: str, tools: list[dict[str, Any]], as_json: bool) -> bool:
    """Each tool and each of its parameters must be named and described. Templates abridge the rest."""
    pieces = []
    for tool in tools:
        schema = tool.get("function", tool)
        if not isinstance(schema, dict) or (as_json and _as_json(schema) in text):
            continue
        parameters = schema.get("parameters") or schema.get("input_schema")
        parameters = parameters.get("properties", parameters) if isinstance(parameters, dict) else None
        pieces += [schema.get("name"), schema.get("description")]
        for name, parameter in parameters.items() if isinstance(parameters, dict) else ():
            pieces += [name, parameter.get("description")] if isinstance(parameter, dict) else []
    return _holds(text, (piece for piece in pieces if isinstance(piece, str)))


def _as_json(value: Any) -> str:
    """Write JSON as `tojson` does, but faster."""
    return msgspec.json.format(_encode_json(value), indent=0).decode()


class Incomplete(BadConversation):
    """The rendered text lacks a part of the record."""

    def __init__(self, word: Word, shape: Shape, variable: str = "") -> None:
        self.word, self.shape = word, shape
        what, name = _describe(word, shape)
        remedy = (
            f"pass `template_kwargs='{variable}'`" if variable else "give a `chat_template` that writes it"
        )
        way_on = f'pass `ignore="{name}"` if that is meant' if name else "change the record"
        super().__init__(f"the chat template leaves out or changes {what}; {remedy}, or {way_on}")


class Study:
    """What the sample of one shape shows, and which of its parts may be lost."""

    def __init__(self, trial: Trial, ignored: frozenset[str]) -> None:
        self.trial, self.layout, shape = trial, Layout(trial), trial.shape
        self._trusts_blocks = "blocks" in ignored
        # Templates drop the reasoning of the history on purpose.
        self.excused = {
            word
            for word in [*trial.words, ALL_TOOLS]
            if (word.part == "reasoning" and word.position in shape.unsupervised)
            or (ignored and _describe(word, shape)[1] in ignored)
        }
        # Loss on a reply of which nothing is written would teach the model to say nothing.
        emptied = {word.position for word in self.layout.absent if word in self.excused}
        emptied -= {found.word.position for found in trial.found}
        self._unsupervised = shape.unsupervised | emptied.intersection(trial.replies)

    def unsupervised(self, missing: list[Word]) -> frozenset[int]:
        """An earlier reply that lost its reasoning gets no loss. For any other loss, raise `Incomplete`."""
        if not missing:
            return self._unsupervised
        if lost := [w for w in missing if w.part != "reasoning" or w.position not in self.trial.replies[:-1]]:
            raise Incomplete(min(lost, key=lambda word: (word == ALL_TOOLS, word)), self.trial.shape)
        return self._unsupervised.union(word.position for word in missing)

    def plan(self, unsupervised: frozenset[int]) -> MaskPlan:
        return self.trial.plan(unsupervised, trusts_blocks=self._trusts_blocks)


def _describe(word: Word, shape: Shape) -> tuple[str, str | None]:
    """Return what a part is called, and the name by which `ignore` lets a record lose it."""
    if word == ALL_TOOLS:
        return "the tools", "tools"
    message, number = shape.messages[word.position], word.position + 1
    if word.part == "reasoning":
        return f"the reasoning in message {number}", "reasoning"
    if word.part == "call":
        return f"tool call {word.number + 1} in message {number}", "tools"
    if word.is_result or message.role in ANY_RESULT_ROLES:
        return f"the tool's result in message {number}", "tools"
    if word.part == "key":
        return f'the "{TOOL_KEYS[word.number]}" of message {number}', "tools"
    if word.part == "part":
        return f"a part that is not text in message {number}", "parts"
    if message.role in SYSTEM_ROLES:
        return f"the system prompt in message {number}", "system"
    if message.num_calls:
        return f"the text beside the tool call in message {number}", "call_text"
    return f"the text of message {number}, whose role is {message.role[:40]!r}", None
