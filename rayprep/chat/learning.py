"""Learn where a chat template writes replies, by rendering samples."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from rayprep.chat.chat_format import ChatFormat
from rayprep.chat.loss_mask import MaskError, ReplyFinder, SampleTurn
from rayprep.chat.messages import BadConversation, Conversation, Message
from rayprep.chat.probing import learn_forms
from rayprep.chat.shapes import CALL, REPLY, RESULT, SYSTEM, TOOLS, USER, WORD, Shape, Word
from rayprep.chat.template import Template
from rayprep.chat.trial import try_shape
from rayprep.tokenizer.spec import ChatFacts

TWO_ROUNDS = (USER, REPLY, USER, REPLY)
SAMPLES = [
    (USER, REPLY),
    TWO_ROUNDS,
    (SYSTEM, USER, REPLY),
    (REPLY, USER, REPLY),
    (SYSTEM, REPLY, USER, REPLY),
    (USER, REPLY, REPLY),
    (USER, CALL, RESULT, REPLY),
    (USER, CALL, RESULT, REPLY, USER, REPLY),
]


def learn_format(template: Template, tokenizer: ChatFacts, *, needs_tools: bool = False) -> ChatFormat:
    """Raise `BadConversation` or `MaskError` if plain questions and answers do not get a correct mask."""
    chat = ChatFormat(template, learn_forms(template, needs_tools))
    shapes = _accepted_shapes(chat, needs_tools)
    if not template.has_generation_blocks():
        turns = [turn for shape in shapes for turn in _sample_turns(chat, shape.sample())]
        eos_token = dict(template.special_tokens).get("eos_token")
        chat = replace(chat, reply_finder=ReplyFinder.learn(turns, tokenizer.special_tokens, eos_token))
        for shape in shapes:  # Other shapes are tried only once a record has them.
            if shape is shapes[0] or shape.messages == TWO_ROUNDS:
                try_shape(chat, shape, tokenizer)

    messages, tools, *_ = shapes[0].sample()
    text, spans = chat.render(messages, tools)
    if not any(str(Word(len(messages) - 1)) in text[start:end] for start, end in spans):
        cause = "it does not write" if chat.reply_finder else "its {% generation %} blocks leave out"
        raise MaskError(f"{cause} the assistant's reply")
    return chat


def _accepted_shapes(chat: ChatFormat, needs_tools: bool) -> list[Shape]:
    accepted, refusals = [], []
    for messages in SAMPLES:
        shape = Shape(messages, has_tools=needs_tools or CALL in messages)
        try:
            chat.template.render(
                chat.forms.adapt(shape.sample().messages), TOOLS if shape.has_tools else None
            )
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
            yield SampleTurn(turn.previous_role, prompt, before, after, text.endswith(prompt, 0, turn.start))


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
