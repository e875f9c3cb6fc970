"""Learn where a chat template writes replies, by rendering samples."""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from rayprep.chat.chat_format import ChatFormat
from rayprep.chat.loss_mask import MaskError, ReplyFinder, SampleTurn
from rayprep.chat.messages import BadConversation, Conversation, Message
from rayprep.chat.probing import learn_forms
from rayprep.chat.shapes import CALL, REPLY, RESULT, SYSTEM, USER, WORD, Shape, Word
from rayprep.chat.stops import Stops
from rayprep.chat.template import Template
from rayprep.chat.trial import Trial
from rayprep.tokenizer.spec import ChatFacts

TWO_ROUNDS = (USER, REPLY, USER, REPLY)
WITH_A_CALL = (USER, CALL, RESULT, REPLY)
SAMPLES = [
    (USER, REPLY),
    TWO_ROUNDS,
    (SYSTEM, USER, REPLY),
    (REPLY, USER, REPLY),
    (SYSTEM, REPLY, USER, REPLY),
    (USER, REPLY, REPLY),
    WITH_A_CALL,
    (USER, CALL, RESULT, REPLY, USER, REPLY),
]


def learn_format(template: Template, tokenizer: ChatFacts, *, needs_tools: bool = False) -> ChatFormat:
    """Raise `BadConversation` or `MaskError` if plain questions and answers do not get a correct mask."""
    chat = ChatFormat(template, learn_forms(template, needs_tools))
    shapes = _accepted_shapes(chat, needs_tools)
    if not template.has_generation_blocks():
        turns = [turn for shape in shapes for turn in _sample_turns(chat, shape.sample())]
        chat = replace(chat, reply_finder=ReplyFinder.learn(turns))
    simplest = shapes[0]
    if not _tail(chat, simplest, len(simplest.messages) - 1):
        cause = "it does not write" if chat.reply_finder else "its {% generation %} blocks leave out"
        raise MaskError(f"{cause} the assistant's reply")
    chat = _with_stops(replace(chat, stops=Stops.of(tokenizer)), shapes)
    for shape in shapes:  # Other shapes are tried only once a record has them.
        if shape is simplest or shape.messages == TWO_ROUNDS:
            Trial(chat, shape, shape.sample()).plan(frozenset(), trusts_blocks=True)
    if chat.forms.default_reasoning:  # It was made up for the samples, and must never get into a record.
        chat = replace(chat, forms=replace(chat.forms, default_reasoning=None))
    return chat


def _with_stops(chat: ChatFormat, shapes: list[Shape]) -> ChatFormat:
    """Learn from an earlier reply first, since a second stop token may follow the last."""
    accepted, simplest = {shape.messages: shape for shape in shapes}, shapes[0]
    reply = len(simplest.messages) - 1
    after_reply = _closing(chat, accepted.get(TWO_ROUNDS), 1)
    chat = replace(chat, stops=chat.stops.knowing(after_reply))
    after_last = _closing(chat, simplest, reply)
    stops = replace(chat.stops.knowing(after_last), after_reply=after_reply, next_turn_closes=not after_last)
    with contextlib.suppress(MaskError):  # This matters only once a record has calls.
        stops = replace(stops, after_call=_closing(chat, accepted.get(WITH_A_CALL), 1))
    text = chat.render(*simplest.sample()[:2]).text
    after_questions = tuple(token for token in stops.known if f"{Word(reply - 1)}{token}" in text)
    return replace(chat, stops=replace(stops, after_questions=after_questions))


def _closing(chat: ChatFormat, shape: Shape | None, position: int) -> str:
    """Return the stop token of one reply in a shape's sample, with the whitespace before it."""
    if shape is None or (tail := _tail(chat, shape, position)) is None:
        return ""
    text, start, end = tail
    if (stop := chat.stops.find(text, start, end, is_call=shape.messages[position] == CALL)) is None:
        return ""
    before = text[start : stop.end].removesuffix(stop.token)
    return before[len(before.rstrip()) :] + stop.token


def _tail(chat: ChatFormat, shape: Shape, position: int) -> tuple[str, int, int] | None:
    """Return the sample's text, and the part of one reply's span that follows its last word."""
    trial = Trial(chat, shape, shape.sample())
    spans = chat.spans(trial.rendering, trial.sample.messages)
    ends = [found.end for found in reversed(trial.found) if found.word.position == position]
    return next(
        ((trial.rendering.text, at, end) for at in ends for start, end in spans if start < at <= end), None
    )


def _accepted_shapes(chat: ChatFormat, needs_tools: bool) -> list[Shape]:
    accepted, refusals = [], []
    for messages in SAMPLES:
        shape = Shape(messages, has_tools=needs_tools or CALL in messages)
        try:
            chat.render(*shape.sample()[:2])
            accepted.append(shape)
        except BadConversation as refusal:
            refusals.append(refusal)
    if not accepted:
        raise refusals[0]
    return accepted


def _sample_turns(chat: ChatFormat, sample: Conversation) -> Iterator[SampleTurn]:
    messages = chat.forms.adapt(sample.messages)
    text, turns = chat.template.render(messages, sample.tools)
    for position, turn in itertools.product(range(len(messages)), turns):
        before, word, after = text[turn.start : turn.end].partition(str(Word(position)))
        is_alone = word and not WORD.search(before + after)  # A template may merge messages into one turn.
        if is_alone and turn.role == messages[position]["role"] == "assistant":
            # Templates cannot render an empty history, so use the prompt that follows a user's message.
            history = messages[:position] or chat.forms.adapt(Shape((USER,)).sample().messages)
            prompt = _generation_prompt(chat.template, history, sample.tools)
            yield SampleTurn(turn.previous_role, prompt, before, text.endswith(prompt, 0, turn.start))


def _generation_prompt(template: Template, history: list[Message], tools: Any) -> str:
    """Return the text that `add_generation_prompt` adds after the last turn."""
    try:
        plain = template.render(history, tools)
        prompted = template.render(history, tools, add_generation_prompt=True)
    except BadConversation:
        return ""
    # Some templates write the prompt within the last turn. Others change that turn when there is a prompt.
    for text, turns in plain, prompted:
        opening = text[: turns[-1].end] if turns else text
        if prompted.text.startswith(opening):
            break
    return prompted.text[len(opening) :]
