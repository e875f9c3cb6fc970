"""Learn from rendered samples which forms of messages a chat template takes, and where it writes replies."""

import contextlib
import itertools
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from rayprep.records.chat.forms import NO_CONTENT, Forms
from rayprep.records.chat.loss_mask import MaskError, ReplyFinder, SampleTurn, Stops
from rayprep.records.chat.messages import BadConversation, Conversation, Message
from rayprep.records.chat.shapes import (
    CALL,
    REPLY,
    RESULT,
    SYSTEM,
    TOOLS,
    TOOLS_WORD,
    USER,
    WORD,
    MessageShape,
    Shape,
    Word,
)
from rayprep.records.chat.template import ChatFormat, Template
from rayprep.records.chat.trial import Trial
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

NUMBER = 987654321
ENDING_CHARACTERS = 8
DEFAULT_REASONINGS = None, "", "Hm", "<think>\nHm\n</think>\n\n"
_TWO_BLOCKS = re.compile(r"</?think>\s*<think>\s*Zq")


def learn_format(template: Template, tokenizer: ChatFacts, *, needs_tools: bool = False) -> ChatFormat:
    """Raise `BadConversation` or `MaskError` if plain questions and answers do not get a correct mask."""
    chat = ChatFormat(template, _learn_forms(template, needs_tools))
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


def _learn_forms(template: Template, needs_tools: bool) -> Forms:
    forms = _with_call_forms(template, _content_forms(template, needs_tools))
    sample = Shape((USER, CALL, RESULT, REPLY), has_tools=True).sample()

    def takes_result(result: Any) -> bool:
        messages = [*sample.messages[:2], sample.messages[2] | {"content": result}, sample.messages[3]]
        return bool(_written(template, forms, sample._replace(messages=messages), [NUMBER]))

    results = {"x": str(NUMBER)}, [{"x": str(NUMBER)}], NUMBER
    bare = Shape((USER, REPLY)).sample()._replace(tools=[tool["function"] for tool in TOOLS])
    developer = Shape((MessageShape("developer"), USER, REPLY), needs_tools).sample()
    inline = Shape((USER, REPLY._replace(reasoning="inline")) * 2, needs_tools).sample()
    return replace(
        forms,
        takes_developer=bool(_written(template, forms, developer, [Word(0)])),
        takes_inline_reasoning=not _TWO_BLOCKS.search(_written(template, forms, inline, [])),
        result_types=tuple(type(result) for result in results if takes_result(result)),
        takes_bare_tools=bool(_written(template, forms, bare, [TOOLS_WORD])),
    )


def _written(template: Template, forms: Forms, sample: Conversation, words: list[Any]) -> str:
    """Return the sample's text. It is empty if the template refuses it, drops a word or prints a repr."""
    try:
        text = template.render(forms.adapt(sample.messages), sample.tools).text
    except BadConversation:
        return ""
    return text if all(str(word) in text and f"': '{word}'" not in text for word in words) else ""


def _content_forms(template: Template, needs_tools: bool) -> Forms:
    """Find out whether the template takes a message's content as text, as a list of parts, or as both.

    Some templates refuse a reply without reasoning, so their samples must have some.
    """
    # Some templates require a system prompt.
    shapes = [Shape(messages, needs_tools) for messages in [(USER, REPLY), (SYSTEM, USER, REPLY)]]

    def takes(forms: Forms) -> bool:
        return any(_written(template, forms, shape.sample(), shape.words()) for shape in shapes)

    for reasoning in DEFAULT_REASONINGS:
        takes_text, takes_parts = (
            takes(Forms(as_text, default_reasoning=reasoning)) for as_text in (True, False)
        )
        if takes_text or takes_parts:
            return Forms(takes_text, takes_parts, default_reasoning=reasoning)
    return Forms(takes_parts=False)


def _with_call_forms(template: Template, forms: Forms) -> Forms:
    """Find out how the template takes a call's arguments, and a call that comes without text."""
    last, earlier = (
        Shape(messages, True).sample() for messages in [(USER, CALL), (USER, CALL, RESULT, REPLY)]
    )

    def written(tried: Forms, sample: Conversation = last) -> str:
        return _written(template, tried, sample, [Word(1, "call")])

    for is_older, as_text in itertools.product([False, True], repeat=2):
        tried = replace(forms, needs_function_call=is_older, takes_argument_object=not as_text)
        texts = [(form, text) for form in NO_CONTENT if (text := written(replace(tried, no_content=(form,))))]
        if not texts:
            continue
        # QwQ's template takes a null only in the last message.
        texts = [pair for pair in texts if written(replace(tried, no_content=pair[:1]), earlier)] or texts
        # With a form that it does not mean, a template prints "None" or leaves the turn unclosed.
        _, best = min(texts, key=lambda pair: pair[1].count("None"))
        taken = tuple(
            form
            for form, text in texts
            if text.endswith(best[-ENDING_CHARACTERS:]) and text.count("None") == best.count("None")
        )
        # Text that comes out otherwise than the object would was encoded twice, or not parsed.
        takes_text = written(replace(tried, no_content=taken[:1], takes_argument_object=False)) == best
        return replace(tried, no_content=taken, takes_argument_text=takes_text)
    return replace(forms, no_content=NO_CONTENT[:1])  # It writes no calls.
