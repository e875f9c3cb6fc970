"""Find out which forms of messages, calls and tools a chat template takes, by rendering samples."""

import itertools
import re
from dataclasses import replace
from typing import Any

from rayprep.chat.forms import NO_CONTENT, Forms
from rayprep.chat.messages import BadConversation, Conversation
from rayprep.chat.shapes import (
    CALL,
    REPLY,
    RESULT,
    SYSTEM,
    TOOLS,
    TOOLS_WORD,
    USER,
    MessageShape,
    Shape,
    Word,
)
from rayprep.chat.template import Template

NUMBER = 987654321
ENDING_CHARACTERS = 8
DEFAULT_REASONINGS = None, "", "Hm", "<think>\nHm\n</think>\n\n"
_TWO_BLOCKS = re.compile(r"</?think>\s*<think>\s*Zq")


def learn_forms(template: Template, needs_tools: bool) -> Forms:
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
