"""The Jinja environment in which chat templates run.

It offers what transformers offers, except the real time and randomness, so that every run gives the same ids.
A template comes from a hub and is not trusted, so it only ever runs in Jinja's sandbox.
"""

import contextlib
import functools
import json
from _json import encode_basestring, make_encoder
from datetime import datetime
from types import BuiltinMethodType
from typing import Any, NoReturn

import msgspec
from jinja2 import TemplateError, Undefined
from jinja2.exceptions import SecurityError
from jinja2.ext import loopcontrols
from jinja2.runtime import Context, Macro
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

from rayprep.chat.shortcuts import DICT_ATTRIBUTES

# `json.dumps` builds this anew for each call, which takes as long as to encode a small object.
_json_pieces = make_encoder(
    None, json.JSONEncoder().default, encode_basestring, None, ": ", ", ", False, False, True
)


class Sandbox(ImmutableSandboxedEnvironment):
    def __init__(self, now: datetime) -> None:
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols])
        self.namespace = _Namespace
        del self.filters["random"], self.globals["lipsum"]
        self.filters["tojson"] = _to_json
        self.globals.update(
            dict=_Dict(),
            namespace=_Namespace,
            raise_exception=_raise_exception,
            strftime_now=lambda format: now.strftime(format),
        )

    def getattr(self, obj: Any, attribute: str) -> Any:
        """Skip Jinja's slow checks for a dict's keys and a namespace's names, which it always allows."""
        if type(obj) is dict and attribute not in DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.absent_key(attribute)
        if type(obj) is _Namespace and attribute in obj.__dict__:
            return obj.__dict__[attribute]
        return super().getattr(obj, attribute)

    @staticmethod
    @functools.lru_cache(maxsize=256)
    def absent_key(name: str) -> Undefined:
        return Undefined(obj={}, name=name)

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Skip the search for Jinja's marks, which these cannot have. `getattr` withholds unsafe methods."""
        if type(function) is Macro:
            args = context.eval_ctx, *args
        elif function is not _Namespace and not _is_method(function):
            return super().call(context, function, *args, **kwargs)
        kwargs.pop("_loop_vars", None)
        kwargs.pop("_block_vars", None)
        return function(*args, **kwargs)


def _is_method(function: Any) -> bool:
    return type(function) is BuiltinMethodType and type(function.__self__) in (str, dict)


class _Dict:
    """Stands in for `dict`, which would let a template change a message with `dict.update(message, ...)`."""

    fromkeys = staticmethod(dict.fromkeys)

    def __call__(self, /, *args: Any, **kwargs: Any) -> dict[Any, Any]:
        return dict(*args, **kwargs)


class _Namespace(Namespace):
    """A namespace that refuses names with a leading underscore, since Python and Jinja call those."""

    __getattribute__ = object.__getattribute__  # Jinja's own runs in Python, even for each `isinstance`.

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        for name, value in dict(*args, **kwargs).items():
            self[name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        if str(name)[:1] == "_":
            raise SecurityError(f"a namespace cannot hold {name!r}")
        self.__dict__[name] = value

    def __repr__(self) -> str:
        return f"<Namespace {self.__dict__!r}>"


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: Any = None,
    separators: Any = None,
    sort_keys: bool = False,
) -> str:
    """Replace Jinja's `tojson` as transformers does, because Jinja's sorts keys and escapes HTML."""
    if separators is None and not sort_keys and not ensure_ascii:
        text = "".join(_json_pieces(value, 0))
        if indent is None:
            return text
        if type(indent) is int and indent > 0:
            with contextlib.suppress(ValueError):  # Python indents slowly, but only it can indent NaN.
                return msgspec.json.format(text, indent=indent)
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)
