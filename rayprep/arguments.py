"""Checking a call of a public function against its signature, so that a slip gets a clear error."""

import difflib
import functools
import inspect
import os
import reprlib
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, Literal, ParamSpec, Protocol, TypeVar, Union, get_args, get_origin

from rayprep.errors import RayprepError
from rayprep.options import DESTRUCTIVE, PathLike

# MERGED arguments

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

TYPE_NAMES: dict[Any, str] = {
    NoneType: "None",
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "a string",
    os.PathLike: "a path",
    Iterable: "a list",
    Mapping: "a dict",
    Callable: "a function",
}


class ArgumentError(RayprepError, TypeError):
    """An argument is unknown or has the wrong type. It is also a TypeError, as Python's own would be."""


def checks_arguments(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Refuse unknown keywords, and values that do not fit their parameter's annotation."""
    parameters = inspect.signature(function).parameters
    title = function.__qualname__.removesuffix(".__init__")

    @functools.wraps(function)
    def checked(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        positional = (name for name, known in parameters.items() if known.kind is not known.KEYWORD_ONLY)
        for name, value in [*zip(positional, args, strict=False), *kwargs.items()]:
            if name not in parameters:
                raise ArgumentError(_unknown(title, name, [known for known in parameters if known != "self"]))
            types = _alternatives(parameters[name].annotation)
            if not any(_fits(value, type_) for type_ in types):
                *others, last = (text for type_ in types for text in _described(type_))
                wanted = f"{', '.join(others)} or {last}" if others else last
                raise ArgumentError(f"`{name}` must be {wanted}, not {_shown(value)}")
        return function(*args, **kwargs)

    return checked


def _unknown(title: str, name: str, known: list[str]) -> str:
    close = difflib.get_close_matches(name, set(known) - set(DESTRUCTIVE), n=1, cutoff=0.7)
    guess = f" Did you mean `{close[0]}`?" if close else ""
    return f"{title}() has no argument `{name}`.{guess} It takes {', '.join(known)}."


def _alternatives(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def _fits(value: Any, type_: Any) -> bool:
    """NumPy's numbers count as Python's, and so do 0, 1 and None where a switch is expected."""
    origin = get_origin(type_) or type_
    if origin is Literal:
        return isinstance(value, str) and value in get_args(type_)
    if origin is bool:
        return not isinstance(value, Iterable) and value in (True, False, None)
    if origin in (int, float):
        return isinstance(value, Integral if origin is int else Real)
    # Whatever takes a protocol or a type named in quotes does its own check.
    is_open = origin in (Any, inspect.Parameter.empty) or isinstance(origin, str)
    return is_open or getattr(origin, "_is_protocol", False) or isinstance(value, origin)


def _described(type_: Any) -> list[str]:
    origin = get_origin(type_) or type_
    if origin is Literal:
        return [f'"{choice}"' for choice in get_args(type_)]
    return [TYPE_NAMES.get(origin) or f"a {origin.__name__}"]


def _shown(value: Any) -> str:
    is_plain = isinstance(value, str | Real | None)
    return reprlib.repr(value) if is_plain else f"a value of type {type(value).__name__}"


# MERGED api/types
# What the public functions take as inputs and as a tokenizer, without importing those libraries.


class RayDataset(Protocol):
    """A `ray.data.Dataset`."""

    def materialize(self) -> Any: ...


class TokenizerObject(Protocol):
    """A tokenizer of the transformers or the tokenizers library."""

    def get_vocab(self) -> dict[str, int]: ...


InputsLike = PathLike | Iterable[Any] | RayDataset
TokenizerLike = PathLike | TokenizerObject
