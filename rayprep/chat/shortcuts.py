"""Compile a template's most common lookups to plain Python, since the sandbox's checks take most of its time.

A shortcut applies only to one exact type and to a name that the sandbox always allows for that type. All else
goes to the sandbox. For example, `message.role` becomes:

    (obj['role'] if 'role' in obj else ...) if type(obj := message) is dict else environment.getattr(...)
"""

from jinja2 import nodes
from jinja2.compiler import CodeGenerator, Frame

DICT_ATTRIBUTES = frozenset(dir(dict))
_LOOP_ATTRIBUTES = frozenset(["last", "index", "index0"])
# `format` and `format_map` must never be here, because a format string can reach any attribute.
_STR_METHODS = frozenset(["startswith", "endswith", "strip", "lstrip", "rstrip", "split", "replace"])
_PURE_METHODS = _STR_METHODS | {"get", "items"}
_TYPE_TESTS = {"string": ("isinstance(", ", str)"), "defined": ("(not isinstance(", ", Undefined))")}
_ENDS = {0: nodes.Const(0), -1: nodes.Neg(nodes.Const(1))}


class ShortcutGenerator(CodeGenerator):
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
