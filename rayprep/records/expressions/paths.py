"""Finds the paths that an expression follows inside its fields, such as `tags[0].name`.

It follows a value through loops, variables and the filters that pick from a list. What it cannot follow is
left unchecked, so it never reports a path that the expression does not read.
"""

from collections import Counter
from dataclasses import replace

from jinja2 import nodes

from rayprep.records.expressions.sandbox import DEFAULT_FILTERS
from rayprep.records.plain import NamedPath, Step

PICK_AN_ITEM = ("first", "last", "min", "max")
KEEP_THE_ITEMS = ("list", "reverse", "sort", "unique", "select", "reject", "selectattr", "rejectattr")
TAKE_A_KEY_FIRST = ("selectattr", "rejectattr", "groupby")
EXPECT_A_NULL = ("none", "defined", "undefined", *DEFAULT_FILTERS)


def inner_paths(tree: nodes.Template, fields: dict[str, NamedPath]) -> tuple[NamedPath, ...]:
    """`fields` has the field that each of the tree's variables stands for."""
    finder = _PathFinder(tree, fields)
    finder.visit(tree)
    return tuple(finder.found)


class _PathFinder:
    def __init__(self, tree: nodes.Template, fields: dict[str, NamedPath]) -> None:
        # A variable that is set in several places could stand for any of those values.
        self._times_set = Counter(name.name for name in tree.find_all(nodes.Name) if name.ctx != "load")
        self._times_set.subtract(_name_of(loop.target) for loop in tree.find_all(nodes.For))
        self._variables: dict[str, NamedPath | None] = {
            name: path for name, path in fields.items() if name not in self._times_set
        }
        self.found: dict[NamedPath, None] = {}

    def visit(self, node: nodes.Node, *, may_be_null: bool = False) -> None:
        self._note(self._path(node), may_be_null)

    def _note(self, path: NamedPath | None, may_be_null: bool = False) -> None:
        """Where a null is expected, every list may be too short. Only the names are checked there."""
        steps = [
            None if may_be_null and isinstance(step, int) else step for step in (path.steps if path else ())
        ]
        while steps and steps[-1] is None:
            steps.pop()
        if path and steps:
            self.found[replace(path, steps=tuple(steps))] = None

    def _path(self, node: nodes.Node) -> NamedPath | None:
        """Return the path of the node's value, if it has one, and visit the node's other parts."""
        match node:
            case nodes.Name(name=name):
                return self._variables.get(name)
            case nodes.Getattr(node=inner, attr=key):
                return _longer(self._path(inner), key)
            case nodes.Getitem(node=inner, arg=argument):
                self.visit(argument)
                if isinstance(argument, nodes.Slice):
                    return self._path(inner)
                step = argument.value if isinstance(argument, nodes.Const) else None
                return _longer(self._path(inner), step if isinstance(step, str | int) else None)
            case nodes.Filter(node=nodes.Expr() as inner) | nodes.Test(node=inner):
                self._visit_all(node, but="node")
                return self._filtered(node, self._path(inner))
            case nodes.Call(node=nodes.Getattr(node=inner, attr=method)):
                self.visit(inner, may_be_null=method == "get")
                self._visit_all(node, but="node")
            case nodes.For(target=target, iter=items):
                path, outer = self._path(items), dict(self._variables)
                self._note(path)
                self._variables |= dict.fromkeys(name.name for name in target.find_all(nodes.Name))
                self._variables[_name_of(target)] = (
                    None if self._times_set[_name_of(target)] else _longer(path, None)
                )
                self._visit_all(node, but="iter")
                self._variables = outer
            case nodes.Assign(target=nodes.Name(name=name), node=value) if self._times_set[name] == 1:
                self._variables[name] = path = self._path(value)
                self._note(path, may_be_null=True)
            case nodes.If(test=test) | nodes.CondExpr(test=test):
                self.visit(test, may_be_null=True)
                self._visit_all(node, but="test")
            case _:
                self._visit_all(node)
        return None

    def _visit_all(self, node: nodes.Node, but: str = "") -> None:
        for child in node.iter_child_nodes(exclude=[but]):
            self.visit(child)

    def _filtered(self, node: nodes.Filter | nodes.Test, subject: NamedPath | None) -> NamedPath | None:
        self._note(subject, may_be_null=node.name in EXPECT_A_NULL)
        keys = [pair.value for pair in node.kwargs if pair.key == "attribute"]
        keys += node.args[:1] if node.name in TAKE_A_KEY_FIRST else []
        item = at_key = _longer(subject, None)
        for key in keys[:1]:
            for step in str(key.value).split(",")[0].split(".") if isinstance(key, nodes.Const) else [None]:
                at_key = _longer(at_key, int(step) if step and step.isdecimal() else step)
            self._note(at_key)
        if isinstance(node, nodes.Test):
            return None
        return item if node.name in PICK_AN_ITEM else subject if node.name in KEEP_THE_ITEMS else None


def _longer(path: NamedPath | None, step: Step) -> NamedPath | None:
    return path and replace(path, steps=(*path.steps, step))


def _name_of(target: nodes.Node) -> str:
    return target.name if isinstance(target, nodes.Name) else ""
