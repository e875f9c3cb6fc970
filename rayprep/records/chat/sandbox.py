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
from jinja2 import TemplateError, Undefined, nodes
from jinja2.compiler import CodeGenerator, Frame
from jinja2.exceptions import SecurityError
from jinja2.ext import loopcontrols
from jinja2.runtime import Context, Macro
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

DICT_ATTRIBUTES = frozenset(dir(dict))
_LOOP_ATTRIBUTES = frozenset(["last", "index", "index0"])
# `format` and `format_map` must never be here, because a format string can reach any attribute.
_STR_METHODS = frozenset(["startswith", "endswith", "strip", "lstrip", "rstrip", "split", "replace"])
_PURE_METHODS = _STR_METHODS | {"get", "items"}
_TYPE_TESTS = {"string": ("isinstance(", ", str)"), "defined": ("(not isinstance(", ", Undefined))")}
_ENDS = {0: nodes.Const(0), -1: nodes.Neg(nodes.Const(1))}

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


class ShortcutGenerator(CodeGenerator):
    """Compiles the most common lookups to plain Python, since the sandbox's checks take most of the time.

    A shortcut applies only to one exact type, and to a name that the sandbox always allows for that type.
    All else goes to the sandbox. For example, `message.role` becomes:

        (obj['role'] if 'role' in obj else ...) if type(obj := message) is dict else environment.getattr(...)
    """

    def visit_Getattr(self, node: nodes.Getattr, frame: Frame) -> None:
        name = node.attr
        otherwise = f"environment.getattr(obj, {name!r})"
        if name == "first":
            self._write_shortcut(node.node, frame, "LoopContext", "obj.index0 == 0", otherwise)
        elif name in _LOOP_ATTRIBUTES:
            self._write_shortcut(node.node, frame, "LoopContext", f"obj.{name}", otherwise)
        elif name in _STR_METHODS:
            self._write_shortcut(node.node, frame, "str", f"obj.{name}", otherwise)
        elif name not in DICT_ATTRIBUTES:
            is_set = f"type(obj) is environment.namespace and {name!r} in obj.__dict__"
            self._write_key(node.node, frame, name, f"obj.__dict__[{name!r}] if {is_set} else {otherwise}")
        else:
            super().visit_Getattr(node, frame)

    def visit_Getitem(self, node: nodes.Getitem, frame: Frame) -> None:
        if (
            isinstance(node.arg, nodes.Const)
            and type(key := node.arg.value) is str
            and key not in DICT_ATTRIBUTES
        ):
            self._write_key(node.node, frame, key, f"environment.getitem(obj, {key!r})")
        elif (index := next((at for at, end in _ENDS.items() if node.arg == end), None)) is not None:
            otherwise = f"environment.getitem(obj, {index})"
            self._write_shortcut(node.node, frame, "list and obj", f"obj[{index}]", otherwise)
        else:
            super().visit_Getitem(node, frame)

    def visit_Test(self, node: nodes.Test, frame: Frame) -> None:
        if node.name in _TYPE_TESTS and not (node.args or node.kwargs or node.dyn_args or node.dyn_kwargs):
            self.write(_TYPE_TESTS[node.name][0])
            self.visit(node.node, frame)
            self.write(_TYPE_TESTS[node.name][1])
        else:
            super().visit_Test(node, frame)

    def visit_Call(self, node: nodes.Call, frame: Frame, forward_caller: bool = False) -> None:
        method, arguments = node.node, [arg.value for arg in node.args if isinstance(arg, nodes.Const)]
        is_simple = len(arguments) == len(node.args) and all(type(arg) is str for arg in arguments)
        has_more = node.kwargs or node.dyn_args or node.dyn_kwargs or forward_caller
        if isinstance(method, nodes.Getattr) and method.attr in _PURE_METHODS and is_simple and not has_more:
            listed = ", ".join(map(repr, arguments))
            otherwise = f"environment.call(context, environment.getattr(obj, {method.attr!r}), {listed})"
            kind = "dict" if method.attr in DICT_ATTRIBUTES else "str"
            self._write_shortcut(method.node, frame, kind, f"obj.{method.attr}({listed})", otherwise)
        else:
            super().visit_Call(node, frame, forward_caller=forward_caller)

    def _write_key(self, obj: nodes.Expr, frame: Frame, key: str, otherwise: str) -> None:
        value = f"(obj[{key!r}] if {key!r} in obj else environment.absent_key({key!r}))"
        self._write_shortcut(obj, frame, "dict", value, otherwise)

    def _write_shortcut(self, obj: nodes.Expr, frame: Frame, kind: str, value: str, otherwise: str) -> None:
        """One name serves all shortcuts, since each reads `obj` at once. A template's names get a prefix."""
        self.write(f"({value} if type(obj := ")
        self.visit(obj, frame)
        self.write(f") is {kind} else {otherwise})")
