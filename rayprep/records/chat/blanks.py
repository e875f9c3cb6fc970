"""A blank takes the place of a message's text, so that one run of a template serves many conversations.

It answers a template's usual questions as most texts would, and notes what it assumed. For example, it says
that it has no "</think>". Any other use of it raises `Unknowable`, or fails as it would for any object.
"""

import functools
import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from types import NoneType
from typing import Any, NoReturn

from rayprep.records.chat.turns import Boundary

WHITESPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))  # The ideographic space is the last.

Part = str | int
"""A part is a fixed text, or the position of the message whose text goes there."""


@dataclass
class Notes:
    absent: set[str] = field(default_factory=set)
    """The blanks assumed that no message's text contains one of these."""
    not_at_ends: set[str] = field(default_factory=set)
    """They assumed that no message's text begins or ends with one of these characters."""
    num_lost: int = 0
    """The number of times that a blank was made a string, and not found again. Its use is then unknown."""


class Unknowable(BaseException):
    """The answer depends on the record. This is no `Exception`, since some of Jinja's tests catch those."""


def _give_up(*_: Any) -> NoReturn:
    raise Unknowable


class BlankMessage(dict[str, Any]):
    """It hides the order of its keys, since records differ in that."""

    __iter__ = __reversed__ = __repr__ = keys = values = items = copy = _give_up


class Blank:
    """Stands for a message's text, which is never empty, or for a sum of such texts and fixed ones.

    It passes for a `str` in Python, but not in C, so no built-in function can look into it unnoticed.
    Its attributes are private, which hides them from a template.
    """

    def __init__(self, parts: tuple[Part, ...], notes: Notes) -> None:
        self._parts, self._notes = parts, notes

    __class__ = str  # type: ignore[assignment]
    __len__ = __getitem__ = __hash__ = __repr__ = __int__ = __float__ = _give_up

    def __getattr__(self, name: str) -> NoReturn:
        raise Unknowable if hasattr(str, name) else AttributeError(name)

    def __iter__(self) -> Iterator[str]:
        yield _give_up()  # A template may ask whether it is iterable, but may not iterate.

    def __bool__(self) -> bool:
        return True

    def __str__(self) -> str:
        self._notes.num_lost += 1
        written = _Written()
        written.blank = self
        return written

    def __add__(self, other: Any) -> "Blank":
        return Blank(self._parts + parts_of(other), self._notes)

    def __radd__(self, other: Any) -> "Blank":
        return Blank(parts_of(other) + self._parts, self._notes)

    def __contains__(self, text: Any, /) -> bool:
        if type(text) is not str or not text or len(self._parts) > 1:
            raise Unknowable
        self._notes.absent.add(text)
        return False

    startswith = endswith = __contains__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, str) and bool(other) and other in self

    def split(self, separator: str, /) -> "list[Blank]":
        return _give_up() if separator in self else [self]

    def replace(self, old: str, new: Any, /) -> "Blank":
        return _give_up() if old in self or not isinstance(new, str) else self

    def strip(self, characters: str | None = None, /) -> "Blank":
        if len(self._parts) > 1 or type(characters) not in (str, NoneType):
            raise Unknowable
        self._notes.not_at_ends.update(WHITESPACE if characters is None else characters)
        return self

    lstrip = rstrip = strip


class _Written(str):
    """Jinja calls `str` on all that it writes. Any further step would turn this into a plain string."""

    blank: Blank


def found(piece: Any) -> Any:
    """Return the blank that a piece of output was made from, or else the piece."""
    if type(piece) is not _Written:
        return piece
    piece.blank._notes.num_lost -= 1
    return piece.blank


def parts_of(value: Any) -> tuple[Part, ...]:
    if type(value) is Blank:
        return value._parts
    if type(value) is not str:  # Jinja's `Markup`, for one, would escape a text that is added to it.
        raise Unknowable
    return (value,) if value else ()


def concat(pieces: Iterable[Any]) -> Any:
    """Join what a macro or a `set` block writes, or the operands of `~`. If one is a blank, so is the sum."""
    texts = [piece for piece in pieces if type(piece) is not Boundary]
    if _Written in map(type, texts):
        return functools.reduce(operator.add, map(found, texts))
    return "".join(texts)
