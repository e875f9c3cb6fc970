"""The one error type that users see."""


class RayprepError(Exception):
    """A failure that the user can fix. The message gives the cause and the remedy."""

    __module__ = "rayprep"


def require(condition: object, message: str) -> None:
    """Refuse an option or an input unless `condition` holds."""
    if not condition:
        raise RayprepError(message)
