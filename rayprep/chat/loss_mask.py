"""The rules of a conversation's loss mask, for templates that have no `{% generation %}` blocks.

The loss applies to what the model itself writes in an assistant's turn, which is the reply and the closing:

    <|im_start|>assistant\\n  Hello.  <|im_end|>  \\n
    header                   reply   closing     rest

The closing and the rest together are the turn's *ending*. Headers and endings are learned from sample turns.
They are matched only at the two ends of a turn, so a message that contains a marker cannot move the mask.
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
    after: str
    """The turn's text after the reply."""
    is_prompted: bool
    """Whether the turn before already ends with the generation prompt, as in DeepSeek V4's template."""


@dataclass(frozen=True)
class ReplyFinder:
    """Finds the supervised spans in the text that one template renders."""

    headers: dict[str | None, list[str]]
    """The possible headers after a message of each role, longest first."""
    endings: list[tuple[str, int]]
    """The possible endings, longest first, each with the length of its unsupervised rest."""
    stop: re.Pattern[str]
    """Matches any special token, with the whitespace before it."""

    @classmethod
    def learn(
        cls, samples: list[SampleTurn], special_tokens: list[str], eos_token: str | None
    ) -> "ReplyFinder":
        special = "|".join(map(re.escape, _longest_first(set(special_tokens)))) or "(?!)"
        headers: dict[str | None, set[str]] = {"user": set()}
        for sample in samples:
            headers.setdefault(sample.previous_role, set()).update(_headers(sample))
        closings = {sample.after: _closing(sample.after, special, eos_token) for sample in samples}
        endings = []
        for after in _longest_first(set(closings)):
            # Take the shortest closing, so that an EOS that only the last turn gets is not supervised.
            closing = min((c for c in closings.values() if c and after.startswith(c)), key=len, default="")
            endings.append((after, len(after) - len(closing)))
        return cls(
            {role: _longest_first(own | headers["user"]) for role, own in headers.items()},
            endings,
            re.compile(rf"\s*(?:{special})"),
        )

    def spans(self, rendering: Rendering, messages: list[Message]) -> list[Span]:
        """Return the spans of the assistant's turns. Raise `MaskError` if they may be wrong."""
        text, turns = rendering
        spans: list[Span] = []
        done = num_turns = 0
        for turn in turns:
            if turn.role == "assistant" and not text[turn.start : turn.end].isspace():
                start = max(self._start(text, turn), done)
                done = max(self._end(text, turn), start)
                spans += self._around(turn.results, text, start, done) if turn.results else [(start, done)]
                num_turns += 1
        replies = [message for message in messages if message["role"] == "assistant"]
        if num_turns != len(replies):  # This is fine only if the template merged or dropped replies.
            supervised = "".join(text[start:end] for start, end in spans)
            contents = (str(reply.get("content", "")).strip() for reply in replies)
            if not spans or any(content in text and content not in supervised for content in contents):
                raise MaskError("it does not write each reply in its own pass of a loop over the messages")
        return spans

    def telling_characters(self, outline: Rendering, blank: str) -> str | None:
        """Return the characters that could move a span, at either end of a text put in place of `blank`.

        They are those that would continue a longer header or ending. Return None if others could too.
        """
        text, telling = outline.text, ""
        for turn in (turn for turn in outline.turns if turn.role == "assistant"):
            fixed = text[turn.start : turn.end].split(blank)
            before, after = fixed[0], fixed[-1]
            telling += "".join(h[len(before) :][:1] for h in self._headers_of(turn) if h.startswith(before))
            telling += "".join(e.removesuffix(after)[-1:] for e, _ in self.endings if e.endswith(after))
            has_closing = next((rest < len(e) for e, rest in self.endings if after.endswith(e)), None)
            is_closed = has_closing or self.stop.match(text, turn.end) or blank not in text[turn.end :]
            if has_closing is None or not is_closed or turn.results:
                return None
        return telling

    def _headers_of(self, turn: Turn) -> list[str]:
        return self.headers.get(turn.previous_role) or self.headers["user"]

    def _start(self, text: str, turn: Turn) -> int:
        for header in self._headers_of(turn):
            if text.startswith(header, turn.start, turn.end):
                return turn.start + len(header)
        opening = text[turn.start : turn.end][:60]
        raise MaskError(f"it opens an assistant's turn with {opening!r}, which is not its generation prompt")

    def _end(self, text: str, turn: Turn) -> int:
        if turn.results and turn.results[-1][1] == turn.end:
            return turn.end
        for ending, rest in self.endings:
            if text.endswith(ending, turn.start, turn.end):
                # If a turn has no closing, the special token that follows the turn serves as one.
                stop = self.stop.match(text, turn.end) if rest == len(ending) else None
                return stop.end() if stop else turn.end - rest
        return turn.start + len(text[turn.start : turn.end].rstrip())  # tool calls may close differently

    def _around(self, results: tuple[Span, ...], text: str, start: int, end: int) -> Iterator[Span]:
        """Leave the results out of a span. The token that opens the first is how the model ends its call."""
        for result_start, result_end in results:
            if start < result_start:
                stop = self.stop.match(text, result_start, result_end)
                yield start, stop.end() if stop else result_start
            start = max(start, result_end)
        if start < end:
            yield start, end


def _headers(sample: SampleTurn) -> set[str]:
    """Return the headers that this sample suggests.

    A header ends with the generation prompt. The model writes all that follows, even an empty `<think>`.
    """
    prompt, before = sample.prompt, sample.before
    if not prompt.strip():
        return {before.rstrip(" ")}
    if sample.is_prompted:
        return {""}
    if prompt in before:  # In a first turn, a BOS or a default system prompt may come before it.
        return {before[: before.rindex(prompt) + len(prompt)]}
    shared = next(prompt[:n] for n in range(len(prompt), -1, -1) if before.startswith(prompt[:n]))
    if shared != before:
        # Never end within a marker, as at the "<" that `<think>` and `</think>` have in common.
        shared = re.sub("<[^<>]*$", "", shared)
    return {prompt, shared if shared.strip() else before.rstrip(" ")}


def _closing(after: str, special: str, eos_token: str | None) -> str:
    """Return the supervised part of the text after a reply.

    It ends with the EOS, or else with the first run of special tokens, or else before the final whitespace.
    """
    if eos_token and eos_token in after:
        return after[: after.index(eos_token) + len(eos_token)]
    tokens = re.search(f"(?:{special})+", after)
    return after[: tokens.end()] if tokens else after.rstrip()


def _longest_first(texts: set[str]) -> list[str]:
    return sorted(texts, key=lambda text: (-len(text), text))
