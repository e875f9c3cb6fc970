"""The sandbox of chat templates, changed so that a null passes through a filter and prints as nothing."""

import functools
import json
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from datetime import datetime
from typing import Any, NoReturn, Self

from jinja2 import ChainableUndefined, Undefined
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context
from jinja2.utils import missing

from rayprep.records.chat.sandbox import Sandbox
from rayprep.records.expressions.logic import like_if_possible

DEFAULT_FILTERS = ("default", "d")
CONVERTED = "converted to"  # No template can spell this filter's name.

printed_nulls: ContextVar[set[str | None]] = ContextVar("printed_nulls")
"""Collects the name of each null that this thread prints."""


class Null(ChainableUndefined):
    """A null inside Jinja. Whatever is computed from it is null too, and it is neither large nor small."""

    __slots__ = ()

    def __str__(self) -> str:
        printed_nulls.get(set()).add(self._undefined_name)
        return ""

    def __repr__(self) -> str:
        return "null"

    def _itself(self, *_: Any, **__: Any) -> Self:
        return self

    def _false(self, _: Any) -> bool:
        return False

    __neg__ = __pos__ = __add__ = __radd__ = __sub__ = __rsub__ = _itself  # type: ignore[assignment]
    __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = _itself  # type: ignore[assignment]
    __mod__ = __rmod__ = __pow__ = __rpow__ = _itself  # type: ignore[assignment]
    __lt__ = __le__ = __gt__ = __ge__ = _false  # type: ignore[assignment]


class RecordSandbox(Sandbox):
    def __init__(self) -> None:
        super().__init__(datetime.min)
        self.trim_blocks = self.lstrip_blocks = False
        self.optimized = False  # Jinja's folding of constants takes cubic time in a chain of operators.
        self.keep_trailing_newline = True
        self.undefined, self.finalize = Null, _printable
        # Any other name is a field. A function is told from a field of its name by being called.
        self.functions = {name: self.globals[name] for name in ("range", "dict", "namespace")}
        self.globals.clear()
        self.tests["none"] = _is_null
        self.filters[CONVERTED] = like_if_possible
        self.filters["tojson"] = _to_json
        for name in self.filters.keys() - DEFAULT_FILTERS:
            self.filters[name] = _passing_nulls(self.filters[name])

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(function, Null):
            # The method of a null is null. Any other value that lacks the method is a mistake.
            if function._undefined_obj is not missing:
                raise TypeError(
                    f"{repr(function._undefined_obj)[:40]} has no method {function._undefined_name}()"
                )
            return function
        result = super().call(context, function, *args, **kwargs)
        return Null() if result is None else result

    def unsafe_undefined(self, obj: Any, attribute: str) -> NoReturn:
        raise SecurityError(f"the attribute {attribute!r} is not allowed")


@functools.cache
def sandbox() -> RecordSandbox:
    return RecordSandbox()


def _is_null(value: Any) -> bool:
    return value is None or isinstance(value, Undefined)


def _passing_nulls(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def filter(*args: Any, **kwargs: Any) -> Any:
        for argument in args:
            if isinstance(argument, Undefined):
                return argument
        result = function(*args, **kwargs)
        # An iterator would always count as true, and would print its address.
        return list(result) if isinstance(result, Iterator) else result

    return filter


def _to_json(value: Any, indent: int | None = None, *, ensure_ascii: bool = False, **options: Any) -> str:
    def as_json(item: Any) -> str | None:
        return None if _is_null(item) else str(item)

    return json.dumps(value, indent=indent, ensure_ascii=ensure_ascii, default=as_json, **options)


def _printable(value: Any) -> Any:
    if isinstance(value, bytes):
        raise ValueError("a value is not valid UTF-8")
    if callable(value) and not _is_null(value):
        raise TypeError("a method is printed instead of being called")
    return "" if value is None else value
