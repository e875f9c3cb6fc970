"""Join the pieces that a template yields into a text, and find its turns from the boundaries among them."""

from typing import Any, NamedTuple

import msgspec

from rayprep.records.chat.messages import RESULT_ROLES
from rayprep.tokenizer.spans import Span


class Boundary(msgspec.Struct, gc=False):
    """Ends the current turn of the Jinja block with this number. If `item` is a message, its turn starts."""

    block: int
    item: Any


class Turn(msgspec.Struct, frozen=True, gc=False):
    """The text that one pass of a loop over the messages wrote, or that a `{% generation %}` block wrote."""

    role: str
    previous_role: str | None
    start: int
    end: int
    results: tuple[Span, ...] = ()
    """The tools' results that an inner loop wrote within this turn, as Gemma 4's template does."""


class Rendering(NamedTuple):
    text: str
    turns: list[Turn]


def text_and_turns(pieces: list[Any]) -> Rendering:
    texts, turns = [], []
    place = start = block = 0
    role = previous_role = None
    results: tuple[Span, ...] = ()
    result: tuple[int, int] | None = None  # The block and the start of a result that is being written.
    for piece in pieces:
        if type(piece) is not Boundary:
            texts.append(piece)
            place += len(piece)
            continue
        next_role = piece.item.get("role") if isinstance(piece.item, dict) else None
        if role is None or piece.block == block:
            if role is not None and place > start:
                turns.append(Turn(role, previous_role, start, place, results))
            previous_role, role = role, next_role if type(next_role) is str else None
            block, start, results, result = piece.block, place, (), None
        elif result is None or piece.block == result[0]:  # Other loops within a turn belong to it.
            if result is not None and place > result[1]:
                results += ((result[1], place),)
            result = (piece.block, place) if next_role in RESULT_ROLES else None
    return Rendering("".join(texts), turns)
