"""Run a template once for all plain conversations that have the same roles, since Jinja is slow.

The template gets a blank in place of each message's text. What it writes is a *stencil*:

    "<|im_start|>user\\n", blank 0, "<|im_end|>\\n<|im_start|>assistant\\n", blank 1, "<|im_end|>\\n"

A stencil is filled only with texts of which all that the blanks assumed is true, so it gives exactly what
Jinja would. Other texts go through Jinja, and so do all if the template needs more than a blank can tell.
"""

import itertools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

from rayprep.chat.blanks import Blank, BlankMessage, Notes, Part, Unknowable, found, parts_of
from rayprep.chat.messages import BadConversation, Message
from rayprep.chat.turns import Boundary, Rendering, Turn, text_and_turns

_content = operator.itemgetter("content")


@dataclass(frozen=True)
class Stencil:
    fixed: list[str]
    arrange: Callable[[list[str]], tuple[str, ...]]
    """This takes the messages' texts and then the fixed ones, and puts them in the order of writing."""
    replies: list[Turn]
    """The assistant's turns. Their starts and ends count parts, not characters."""
    notes: Notes

    @classmethod
    def of(cls, roles: tuple[str, ...], run: Callable[[list[Message]], list[Any]]) -> Self | None:
        """`run` returns the pieces that the template yields for some messages."""
        notes = Notes()
        try:
            blanks = (BlankMessage(role=role, content=Blank((n,), notes)) for n, role in enumerate(roles))
            pieces = list(_as_parts(run(list(blanks))))
        except (BadConversation, Unknowable):
            return None
        _, turns = text_and_turns([piece if isinstance(piece, Boundary) else "." for piece in pieces])
        parts = [piece for piece in pieces if not isinstance(piece, Boundary)]
        if notes.num_lost or len(parts) < 2 or any(turn.results for turn in turns):
            return None
        fixed = list({part for part in parts if isinstance(part, str)})
        order = (len(roles) + fixed.index(part) if isinstance(part, str) else part for part in parts)
        return cls(fixed, operator.itemgetter(*order), [t for t in turns if t.role == "assistant"], notes)

    def fill(self, messages: list[Message]) -> Rendering | None:
        """Return the text and the assistant's turns, or None if a message is not as the blanks assumed."""
        texts = list(map(_content, messages))
        if self.notes.is_stripped and texts != list(map(str.strip, texts)):
            return None
        if self.notes.absent and any(map("".join(texts).__contains__, self.notes.absent)):
            return None
        parts = self.arrange(texts + self.fixed)
        places = [0, *itertools.accumulate(map(len, parts))]
        turns = [Turn(t.role, t.previous_role, places[t.start], places[t.end]) for t in self.replies]
        return Rendering("".join(parts), turns)


def _as_parts(pieces: list[Any]) -> Iterator[Part | Boundary]:
    for piece in pieces:
        yield from [piece] if type(piece) is Boundary else parts_of(found(piece))
