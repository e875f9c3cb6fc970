"""The one error type that users see, and the checks of arguments that raise it."""

from numbers import Integral
from typing import Any, get_args


class RayprepError(Exception):
    """A failure that the user can fix. The message gives the cause and the remedy."""

    __module__ = "rayprep"


def require(condition: object, message: str) -> None:
    """Refuse an option or an input unless `condition` holds."""
    if not condition:
        raise RayprepError(message)


def whole_number(name: str, value: Any, *, minimum: int) -> int:
    """The option as a Python int, which neither overflows nor upsets JSON as NumPy's do."""
    require(
        isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= minimum,
        f"`{name}` must be a whole number, {minimum} or more, not {value!r}",
    )
    return int(value)


def require_choice(name: str, value: object, literal: Any) -> None:
    choices = get_args(literal)
    require(value in choices, f"`{name}` must be one of {', '.join(map(repr, choices))}, not {value!r}")


def require_flag(name: str, value: object) -> None:
    require(value in (True, False), f"`{name}` must be True or False, not {value!r}")
