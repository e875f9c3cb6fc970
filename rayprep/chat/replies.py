"""Cut an assistant's turn down to what the model writes: the reply and its end-of-turn token.

    <|im_start|>assistant\\n  Hello.  <|im_end|>  \\n
    header                   reply   closing     rest

Headers and endings are learnt from samples, and matched only at the two ends of a turn, so nothing that a
message spells can move them.
"""

import re
from dataclasses import dataclass

from rayprep.chat.template import Rendering, Turn
from rayprep.errors import RayprepError
from rayprep.tokenizer.spans import Span


class NoMask(RayprepError):
    """The conversation renders, but the assistant's part of the text cannot be found."""

    def __str__(self) -> str:
        return (
            f"no correct loss mask can be derived from the chat template: {self.args[0]}. Copy the template, "
            "put {% generation %} and {% endgeneration %} around each reply and its end-of-turn token, and "
            "give the copy as `chat_template`"
        )


@dataclass(frozen=True)
class Sample:
    """One turn of a sample conversation."""

    previous_role: str | None
    prompt: str
    """What the template writes in its place, to have the model reply."""
    before: str
    """The turn's text before the reply."""
    after: str


@dataclass(frozen=True)
class Replies:
    headers: dict[str | None, list[str]]
    """What may open a turn, by the role before it; longest first."""
    endings: list[tuple[str, int]]
    """What may end a turn, and how much of that is the rest; longest first."""
    stop: re.Pattern[str]
    """A special token, after any blanks."""

    @classmethod
    def learn(cls, samples: list[Sample], special_tokens: list[str], eos_token: str | None) -> "Replies":
        special = "|".join(map(re.escape, _longest_first(set(special_tokens)))) or "(?!)"
        headers: dict[str | None, set[str]] = {"user": set()}
        for sample in samples:
            headers.setdefault(sample.previous_role, set()).update(_headers(sample))
        closings = {sample.after: _closing(sample.after, special, eos_token) for sample in samples}
        endings = []
        for after in _longest_first(set(closings)):
            # What only some turns add to a closing, such as an EOS after the last, is not part of it.
            closing = min((c for c in closings.values() if c and after.startswith(c)), key=len, default="")
            endings.append((after, len(after) - len(closing)))
        return cls(
            {role: _longest_first(own | headers["user"]) for role, own in headers.items()},
            endings,
            re.compile(rf"\s*(?:{special})"),
        )

    def spans(self, rendering: Rendering) -> list[Span]:
        text, spans, done = rendering.text, [], 0
        for turn in rendering.turns:
            if turn.role == "assistant" and not text[turn.start : turn.end].isspace():
                start = max(self._start(text, turn), done)
                done = max(self._end(text, turn), start)
                spans.append((start, done))
        return spans

    def _start(self, text: str, turn: Turn) -> int:
        for header in self.headers.get(turn.previous_role) or self.headers["user"]:
            if text.startswith(header, turn.start, turn.end):
                return turn.start + len(header)
        opening = text[turn.start : turn.end][:60]
        raise NoMask(f"it opens an assistant's turn with {opening!r}, which is not its generation prompt")

    def _end(self, text: str, turn: Turn) -> int:
        for ending, rest in self.endings:
            if text.endswith(ending, turn.start, turn.end):
                # With no closing of its own, a turn is ended by the special token that follows it.
                stop = self.stop.match(text, turn.end) if rest == len(ending) else None
                return stop.end() if stop else turn.end - rest
        return turn.start + len(text[turn.start : turn.end].rstrip())  # tool calls may close differently


def _headers(sample: Sample) -> set[str]:
    """The model is given the generation prompt and writes the rest, such as an empty `<think>` block."""
    prompt, before = sample.prompt, sample.before
    if not prompt.strip():
        return {before.rstrip(" ")}
    if prompt in before:  # after a BOS or a default system prompt, if this turn is the first
        return {before[: before.rindex(prompt) + len(prompt)]}
    shared = next(prompt[:n] for n in range(len(prompt), -1, -1) if before.startswith(prompt[:n]))
    if shared != before:
        shared = re.sub("<[^<>]*$", "", shared)  # `<think>` and `</think>` share no marker
    return {prompt, shared if shared.strip() else before.rstrip(" ")}


def _closing(after: str, special: str, eos_token: str | None) -> str:
    """Through the EOS, or else the first run of special tokens, or else all but the final blanks."""
    if eos_token and eos_token in after:
        return after[: after.index(eos_token) + len(eos_token)]
    tokens = re.search(f"(?:{special})+", after)
    return after[: tokens.end()] if tokens else after.rstrip()


def _longest_first(texts: set[str]) -> list[str]:
    return sorted(texts, key=lambda text: (-len(text), text))
