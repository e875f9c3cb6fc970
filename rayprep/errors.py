"""The error and the warning that users see, and the functions that raise them."""

import sys
import warnings
from numbers import Integral
from typing import Any

from rayprep.terminal import printable


class RayprepError(Exception):
    """A failure that the user can fix. The message gives the cause and the remedy."""

    __module__ = "rayprep"


class RayprepWarning(UserWarning):
    """Something looks wrong, but the call went on. A summary lists the same messages under "warnings"."""

    __module__ = "rayprep"


def warn(*messages: str) -> None:
    """Raise each message once, as a warning about the line that called rayprep."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "rayprep":
        frame, level = frame.f_back, level + 1
    for message in dict.fromkeys(messages):
        warnings.warn(printable(message), RayprepWarning, stacklevel=level)


def require(condition: object, message: str) -> None:
    """Refuse an option or an input unless `condition` holds."""
    if not condition:
        raise RayprepError(message)


def whole_number(name: str, value: Any, *, minimum: int) -> int:
    """Return the option as a Python int. NumPy's integers can overflow, and JSON does not take them."""
    require(
        isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= minimum,
        f"`{name}` must be a whole number, {minimum} or more, not {value!r}",
    )
    return int(value)


def require_flag(name: str, value: object) -> None:
    """Refuse None for a switch that is on by default, where it would silently mean "off"."""
    require(value in (True, False), f"`{name}` must be True or False, not {value!r}")
