"""The signature of a public function, which is made from its classes of options, and the check of each call.

In the source, `dedup` takes `options: DedupOptions`. `@public` turns each field of that class into a keyword,
and adds its help to the docstring. Editors and mypy read the same from `__init__.pyi`, which is generated.
"""

import dataclasses
import difflib
import functools
import inspect
import os
import re
import reprlib
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from inspect import Parameter
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, Union, get_args, get_origin

from rayprep.declarations import Help, Options, Without, help_of
from rayprep.errors import RayprepError
from rayprep.options import DESTRUCTIVE

Result = TypeVar("Result")
Class = TypeVar("Class", bound=type)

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


class Argument(NamedTuple):
    parameter: Parameter
    """Its annotation is the bare type."""
    help: Help | None
    title: str = Options.title
    group: tuple[str, type[Options]] | None = None
    """If it is a field of a class of options, the name of the parameter that takes one, and that class."""


def arguments_of(function: Callable[..., Any]) -> Iterator[Argument]:
    """Yield a function's parameters, with its classes of options replaced by their fields."""
    for name, parameter in inspect.signature(function).parameters.items():
        type_, *notes = _parts(parameter.annotation)
        if not (isinstance(type_, type) and issubclass(type_, Options)):
            yield Argument(parameter.replace(annotation=type_), help_of(parameter.annotation))
            continue
        left_out = {field for note in notes if isinstance(note, Without) for field in note.names}
        fields = {field.name: field for field in dataclasses.fields(type_) if field.name not in left_out}
        for owner in (base for base in type_.__mro__ if issubclass(base, Options)):
            for field in filter(None, map(fields.get, inspect.get_annotations(owner))):
                if help := help_of(field.type):
                    default = Parameter.empty if field.default is dataclasses.MISSING else field.default
                    own = Parameter(field.name, Parameter.KEYWORD_ONLY, default=default)
                    yield Argument(
                        own.replace(annotation=_parts(field.type)[0]), help, owner.title, (name, type_)
                    )


def grouped(arguments: Iterable[Argument], values: Mapping[str, Any]) -> dict[str, Any]:
    """Gather the values of a function's options into instances of their classes, which check them."""
    groups: dict[tuple[str, type[Options]], dict[str, Any]] = {}
    rest = dict(values)
    for parameter, _, _, group in arguments:
        if group:
            fields = groups.setdefault(group, {})
            if parameter.name in rest:
                fields[parameter.name] = rest.pop(parameter.name)
    return rest | {name: class_(**given) for (name, class_), given in groups.items()}


def public(function: Callable[..., Result]) -> Callable[..., Result]:
    """Give a function its options as keywords. Refuse unknown ones, and values that do not fit their type."""
    arguments, title = list(arguments_of(function)), function.__qualname__.removesuffix(".__init__")
    signature = inspect.signature(function).replace(parameters=[it.parameter for it in arguments])
    known = [name for name in signature.parameters if name != "self"]

    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Result:
        if unknown := next((name for name in kwargs if name not in known), None):
            raise ArgumentError(_unknown(title, unknown, known))
        try:
            values = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise ArgumentError(f"{title}(): {error}") from None
        for name, value in values.items():
            _check(name, value, signature.parameters[name].annotation)
        return function(**grouped(arguments, values))

    checked.__signature__ = signature  # type: ignore[attr-defined]
    checked.__annotations__ = {name: signature.parameters[name].annotation for name in known}
    checked.__doc__ = _documented(function.__doc__ or "", arguments)
    return checked


def public_class(class_: Class) -> Class:
    """Do as `public` does, for a class whose docstring describes its constructor."""
    constructor = vars(class_)["__init__"]
    class_.__doc__ = _documented(class_.__doc__ or "", list(arguments_of(constructor)))
    class_.__init__ = public(constructor)  # type: ignore[misc]
    return class_


def _parts(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) is Annotated else (annotation,)


def _documented(docstring: str, arguments: list[Argument]) -> str:
    """List every argument under "Args:", where the docstring has only those that have no `Help`."""
    text = inspect.cleandoc(docstring)
    block = re.search(r"^Args:\n.*?\n\n|^(?=Raises:|Example:)|\Z", text, re.MULTILINE | re.DOTALL)
    assert block
    texts = dict(re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", block[0], re.MULTILINE))
    texts |= {it.parameter.name: it.help.text for it in arguments if it.help}
    names = [it.parameter.name for it in arguments if it.parameter.name in texts]
    lines = [" ".join([f"{name}:", *texts[name].split()]) for name in names]
    wrapped = [textwrap.fill(line, 100, initial_indent=" " * 4, subsequent_indent=" " * 8) for line in lines]
    return "\n".join([f"{text[: block.start()]}Args:", *wrapped, "", text[block.end() :]])


def _check(name: str, value: Any, annotation: Any) -> None:
    types = _alternatives(annotation)
    if not any(_fits(value, type_) for type_ in types):
        *others, last = (text for type_ in types for text in _described(type_))
        wanted = f"{', '.join(others)} or {last}" if others else last
        raise ArgumentError(f"`{name}` must be {wanted}, not {_shown(value)}")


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
    is_open = origin in (Any, Parameter.empty) or isinstance(origin, str)
    return is_open or getattr(origin, "_is_protocol", False) or isinstance(value, origin)


def _described(type_: Any) -> list[str]:
    origin = get_origin(type_) or type_
    if origin is Literal:
        return [f'"{choice}"' for choice in get_args(type_)]
    article = "an" if origin.__name__[0] in "AEIOU" else "a"
    return [TYPE_NAMES.get(origin) or f"{article} {origin.__name__}"]


def _shown(value: Any) -> str:
    is_plain = isinstance(value, str | Real | None)
    return reprlib.repr(value) if is_plain else f"a value of type {type(value).__name__}"
