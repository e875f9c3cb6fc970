"""Learn how a chat template behaves by rendering sample conversations, and check the masks that result."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from rayprep.chat.chat_format import ChatFormat
from rayprep.chat.loss_mask import MaskError, ReplyFinder, SampleTurn, Transition, kind_of, transitions_of
from rayprep.chat.messages import BadConversation, Message, as_parts
from rayprep.chat.template import Template

# The simplest come first, because a wrong mask is blamed on the transitions that no earlier sample had.
SAMPLES = [
    ("user", "assistant"),
    ("user", "assistant", "user", "assistant"),
    ("system", "user", "assistant"),
    ("assistant", "user", "assistant"),
    ("system", "assistant", "user", "assistant"),
    ("user", "assistant", "assistant"),
    ("user", "tool call"),
    ("user", "tool call", "tool", "assistant"),
    ("user", "tool call", "tool", "assistant", "user", "assistant"),
]
_WORD_PREFIX = "Zqsample"
_PARAMETERS = {
    "type": "object",
    "properties": {"x": {"type": "string", "description": "X"}},
    "required": ["x"],
}
TOOLS = [{"type": "function", "function": {"name": "look", "description": "Look", "parameters": _PARAMETERS}}]


def learn_format(template: Template, special_tokens: list[str], *, needs_tools: bool = False) -> ChatFormat:
    """Learn which content a template takes and where it writes replies.

    Raise `BadConversation` or `MaskError` if plain questions and answers do not get a correct mask.
    """
    tools = TOOLS if needs_tools else None
    chat = _learn_content_forms(template, tools)
    samples = list(_samples(chat, tools))
    if template.has_generation_blocks():
        messages, tools = samples[0]
        text, spans = chat.render(messages, tools)
        if not any(_word(len(messages) - 1) in text[start:end] for start, end in spans):
            raise MaskError("its {% generation %} blocks leave out the assistant's reply")
        return chat

    turns = [turn for messages, tools in samples for turn in _sample_turns(chat, messages, tools)]
    eos_token = dict(template.special_tokens).get("eos_token")
    finder = ReplyFinder.learn(turns, special_tokens, eos_token)
    chat = replace(chat, reply_finder=finder)
    safe: set[Transition] = set()
    unsafe: dict[Transition, str] = {}
    for messages, tools in samples:
        transitions = set(transitions_of(messages))
        try:
            _check_mask(chat, messages, tools)
            safe |= transitions
        except MaskError as error:
            if not safe or transitions <= safe or ("assistant", "user") in transitions - safe:
                raise
            unsafe = dict.fromkeys(transitions - safe, error.args[0]) | unsafe
    return replace(chat, reply_finder=replace(finder, unsafe=unsafe))


def _learn_content_forms(template: Template, tools: Any) -> ChatFormat:
    """Find out whether the template takes a message's content as text, as a list of parts, or as both."""

    def shows(messages: list[Message]) -> bool:
        try:
            text = template.render(messages, tools).text
        except BadConversation:
            return False
        words = map(_word, range(len(messages)))
        return all(word in text and f"'text': '{word}'" not in text for word in words)

    plain = [_conversation(SAMPLES[0]), _conversation(SAMPLES[2])]  # Some templates require a system prompt
    takes_parts = any(shows(list(map(as_parts, messages))) for messages in plain)
    takes_text = not takes_parts or any(shows(messages) for messages in plain)
    return ChatFormat(template, takes_text, takes_parts)


def _word(position: int) -> str:
    return f"{_WORD_PREFIX}{position}"


def _conversation(kinds: tuple[str, ...], arguments_as_text: bool = False) -> list[Message]:
    """Build a sample in which each message holds a unique word, to be found again in the rendered text."""
    messages: list[Message] = []
    for position, kind in enumerate(kinds):
        message: Message = {"role": kind, "content": _word(position)}
        if kind == "tool call":
            arguments = f'{{"x": "{_word(position)}"}}' if arguments_as_text else {"x": _word(position)}
            call = {
                "id": "call12345",
                "type": "function",
                "function": {"name": "look", "arguments": arguments},
            }
            message = {"role": "assistant", "content": "", "tool_calls": [call]}
        elif kind == "tool":
            message |= {"name": "look", "tool_call_id": "call12345"}
        messages.append(message)
    return messages


def _samples(chat: ChatFormat, tools: Any) -> Iterator[tuple[list[Message], Any]]:
    """Yield the sample conversations that the template accepts, with their tools."""
    refusals = []
    for kinds in SAMPLES:
        for arguments_as_text in False, True:
            sample = _conversation(kinds, arguments_as_text), TOOLS if "tool call" in kinds else tools
            try:
                chat.template.render(chat.adapt(sample[0]), sample[1])
            except BadConversation as refusal:
                refusals.append(refusal)
            else:
                yield sample
                break
    if len(refusals) == 2 * len(SAMPLES):
        raise refusals[0]


def _sample_turns(chat: ChatFormat, messages: list[Message], tools: Any) -> Iterator[SampleTurn]:
    messages = chat.adapt(messages)
    text, turns = chat.template.render(messages, tools)
    for position, turn in itertools.product(range(len(messages)), turns):
        before, word, after = text[turn.start : turn.end].partition(_word(position))
        alone = word and _WORD_PREFIX not in before + after  # a template may merge messages into one turn
        if alone and turn.role == kind_of(messages[position]) == "assistant":
            # Templates cannot render an empty history, so use the prompt that follows a user's message.
            history = messages[:position] or chat.adapt(_conversation(("user",)))
            yield SampleTurn(
                turn.previous_role, _generation_prompt(chat.template, history, tools), before, after
            )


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


def _check_mask(chat: ChatFormat, messages: list[Message], tools: Any) -> None:
    """Raise `MaskError` unless the assistant's words are all supervised, and nobody else's are."""
    text, spans = chat.render(messages, tools)
    supervised = "".join(text[start:end] for start, end in spans)
    for position, message in enumerate(messages):
        word = _word(position)
        if message["role"] != "assistant" and word in supervised:
            raise MaskError(f"it writes a {message['role']} message within the assistant's turn")
        if message["role"] == "assistant" and text.count(word) != supervised.count(word):
            raise MaskError("it writes a reply outside the assistant's turn")
    if kind_of(messages[-1]) == "assistant" and _word(len(messages) - 1) not in text:
        raise MaskError("it does not write the assistant's reply")
