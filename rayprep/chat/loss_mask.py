"""The rules of a conversation's loss mask, for templates that have no `{% generation %}` blocks.

The loss applies to what the model itself writes in an assistant's turn, which is the reply and its stop:

    <|im_start|>assistant\\n  Hello.  <|im_end|>  \\n
    header                   reply   stop

This module finds where the header ends, and stops.py finds the stop. Headers are learned from sample turns.
They are matched only at the start of a turn, so a message that contains a marker cannot move the mask.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from rayprep.chat.messages import Message
from rayprep.chat.turns import Rendering, Turn
from rayprep.errors import RayprepError
from rayprep.tokenizer.spans import Span


class MaskError(RayprepError):
    """The conversation renders, but the assistant's part of the text cannot be found."""

    def __str__(self) -> str:
        return (
            f"no correct loss mask can be derived from the chat template: {self.args[0]}. Copy the template, "
            "put {% generation %} and {% endgeneration %} around each reply and its end-of-turn token, and "
            "give the copy as `chat_template`"
        )


@dataclass(frozen=True)
class SampleTurn:
    """An assistant's turn in a sample conversation."""

    previous_role: str | None
    prompt: str
    """The generation prompt that the template writes if the conversation stops before this turn."""
    before: str
    """The turn's text before the reply."""
    is_prompted: bool
    """Whether the turn before already ends with the generation prompt, as in DeepSeek V4's template."""


@dataclass(frozen=True)
class ReplyFinder:
    """Finds the assistant's turns, without their headers, in the text that one template renders."""

    headers: dict[str | None, list[str]]
    """The possible headers after a message of each role, longest first."""

    @classmethod
    def learn(cls, samples: list[SampleTurn]) -> "ReplyFinder":
        headers: dict[str | None, set[str]] = {"user": set()}
        for sample in samples:
            headers.setdefault(sample.previous_role, set()).update(_headers(sample))
        return cls({role: _longest_first(own | headers["user"]) for role, own in headers.items()})

    def spans(self, rendering: Rendering, messages: list[Message]) -> list[Span]:
        """Return the spans of the assistant's turns. Raise `MaskError` if they may be wrong."""
        text, turns = rendering
        spans: list[Span] = []
        num_turns = 0
        for turn in turns:
            if turn.role == "assistant" and not text[turn.start : turn.end].isspace():
                start = self._start(text, turn)
                spans += _around(turn.results, start, turn.end) if turn.results else [(start, turn.end)]
                num_turns += 1
        replies = [message for message in messages if message["role"] == "assistant"]
        if num_turns != len(replies):  # This is fine only if the template merged or dropped replies.
            supervised = "".join(text[start:end] for start, end in spans)
            contents = (str(reply.get("content", "")).strip() for reply in replies)
            if not spans or any(content in text and content not in supervised for content in contents):
                raise MaskError("it does not write each reply in its own pass of a loop over the messages")
        return spans

    def telling_characters(self, outline: Rendering, blank: str) -> str:
        """Return the characters that would continue a longer header, in a text put in place of `blank`."""
        telling = ""
        for turn in (turn for turn in outline.turns if turn.role == "assistant"):
            before = outline.text[turn.start : turn.end].partition(blank)[0]
            telling += "".join(h[len(before) :][:1] for h in self._headers_of(turn) if h.startswith(before))
        return telling

    def _headers_of(self, turn: Turn) -> list[str]:
        return self.headers.get(turn.previous_role) or self.headers["user"]

    def _start(self, text: str, turn: Turn) -> int:
        for header in self._headers_of(turn):
            if text.startswith(header, turn.start, turn.end):
                return turn.start + len(header)
        opening = text[turn.start : turn.end][:60]
        raise MaskError(f"it opens an assistant's turn with {opening!r}, which is not its generation prompt")


def _around(results: tuple[Span, ...], start: int, end: int) -> Iterator[Span]:
    """Leave the results out of a span."""
    for result_start, result_end in [*results, (end, end)]:
        if start < result_start:
            yield start, result_start
        start = max(start, result_end)


def _headers(sample: SampleTurn) -> set[str]:
    """Return the headers that this sample suggests.

    A header ends with the generation prompt. The model writes all that follows, even an empty `<think>`.
    """
    prompt, before = sample.prompt, sample.before
    if not prompt.strip():  # The model opens its own turn, but never the conversation.
        return {"" if sample.previous_role else before.rstrip(" ")}
    if sample.is_prompted:
        return {""}
    if prompt in before:  # In a first turn, a BOS or a default system prompt may come before it.
        return {before[: before.rindex(prompt) + len(prompt)]}
    if before.strip() and prompt.endswith(before):  # Command R+ puts a system turn before it.
        return {before}
    shared = next(prompt[:n] for n in range(len(prompt), -1, -1) if before.startswith(prompt[:n]))
    if shared != before:
        # Never end within a marker, as at the "<" that `<think>` and `</think>` have in common.
        shared = re.sub("<[^<>]*$", "", shared)
    return {prompt, shared if shared.strip() else before.rstrip(" ")}


def _longest_first(texts: set[str]) -> list[str]:
    return sorted(texts, key=lambda text: (-len(text), text))
