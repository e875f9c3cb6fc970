"""How an option is declared, and how a message that names it is spelled for the command line.

An option is declared once, as a field with its type, its `Help` and its default. Its name is the Python
keyword and, with dashes, the flag. `arguments.py` and `cli/flags.py` make both from it.
"""

import dataclasses
import inspect
import re
import shlex
from dataclasses import dataclass
from typing import Any, ClassVar

_MENTION = re.compile(r'`(\w+)(?:=True|=False|="(.*?)"|=(\d+))?`')
_flags = {"tokenizer"}  # Each class of options adds its own.


@dataclass(frozen=True)
class Help:
    """What an option means. The text names other options as messages do."""

    text: str
    placeholder: str = ""
    """What stands for the flag's value. One that ends in "..." may be repeated, and SIZE may be 10M or 2B."""
    is_flag: bool = True


@dataclass(frozen=True)
class Without:
    """A function that annotates a class of options with this takes all of them but these."""

    names: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Options:
    """A field without `Help` is neither a keyword nor a flag."""

    title: ClassVar[str] = "Options"
    """The heading of a class's own fields in the help."""

    def __init_subclass__(cls) -> None:
        helps = {name: help_of(type_) for name, type_ in inspect.get_annotations(cls).items()}
        _flags.update(name for name, help in helps.items() if help and help.is_flag)

    def given(self) -> list[str]:
        """The names of the options that differ from their defaults."""
        values = ((field, getattr(self, field.name)) for field in dataclasses.fields(self))
        return [field.name for field, value in values if value is not None and value != field.default]


def help_of(annotation: Any) -> Help | None:
    return next((note for note in getattr(annotation, "__metadata__", ()) if isinstance(note, Help)), None)


def as_flags(message: str) -> str:
    """Spell a message's options as the command line does.

    Messages name options as Python does, in backticks. `on_error="skip"` becomes --on-error skip, and
    both `prune=True` and `prune` become --prune.
    """

    def as_flag(mention: re.Match[str]) -> str:
        name, value = mention[1], mention[2] or mention[3]
        prefix = "--no-" if mention[0].endswith("=False`") else "--"
        flag = prefix + name.replace("_", "-") + (f" {shlex.quote(value)}" if value else "")
        return flag if name in _flags else mention[0]

    return _MENTION.sub(as_flag, message)
