"""Parses a condition or a template, and finds the fields that it names.

Limits on its length and depth keep the time and the stack that it takes in proportion to its length.
"""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from jinja2 import TemplateSyntaxError, meta, nodes
from jinja2.parser import Parser
from jinja2.visitor import NodeTransformer

from rayprep.errors import RayprepError, require
from rayprep.records.expressions.paths import inner_paths
from rayprep.records.expressions.sandbox import sandbox
from rayprep.records.plain import NamedPath

RECORD = "record"
TEST_FOR_NULL = "to test for a null, write `x is none` or `x is not none`"
EXAMPLE = "lang == 'en' and (1 <= score <= 3 or 'word' in title) and record['a b'] is not none"

MAX_CHARACTERS = 1_000_000
MAX_BRACKETS = 40  # Jinja's parser takes more than a dozen of Python's 1,000 frames for each.
MAX_DEPTH = 100
_BRACKETS = dict.fromkeys("([{", 1) | dict.fromkeys(")]}", -1)


@dataclass(frozen=True)
class Parsed:
    """A syntax tree in which each field, such as `meta.lang`, has become one variable."""

    tree: nodes.Template
    variables: dict[str, str]
    """The variable for each field, in the order in which the fields first appear."""
    expected: tuple[str, ...]
    """The fields that the input must have. A field that is read with `record.get('a')` need not exist."""
    paths: tuple[NamedPath, ...]
    """The paths inside those fields, such as `tags[0].name`."""


def parse_condition(source: str) -> Parsed:
    _check_length(source, "where")
    try:
        _check_brackets(sandbox().lexer.tokeniter(source, None, state="variable"), "where")
        parser = Parser(sandbox(), source, state="variable")
        expression = parser.parse_expression()
        if not parser.stream.eos:
            parser.fail(f"unexpected {parser.stream.current.value!r}")
    except TemplateSyntaxError as error:
        cause = (error.message or "").rstrip(".")
        raise invalid("where", f"{cause}; a condition is written like `{EXAMPLE}`") from None
    tree = nodes.Template([nodes.Output([expression])], lineno=1)
    return _with_fields(tree, "where", "score >= 3")


def parse_template(source: str) -> Parsed:
    _check_length(source, "text_template")
    _check_brackets(sandbox().lex(source), "text_template")
    return _with_fields(sandbox().parse(source), "text_template", "{{ title }}: {{ body }}")


@contextmanager
def explaining(option: str) -> Iterator[None]:
    """Explain why Jinja, or Python after it, could not compile the option."""
    try:
        yield
    except (TemplateSyntaxError, ValueError) as error:  # Python refuses a number of thousands of digits.
        raise invalid(option, getattr(error, "message", None) or str(error)) from None
    except (RecursionError, SyntaxError, MemoryError):  # Python's parser raises the last for a full stack.
        raise RayprepError(_too_deep(option)) from None


def invalid(option: str, cause: str) -> RayprepError:
    return RayprepError(f"`{option}` is not valid: {cause}")


def _with_fields(tree: nodes.Template, option: str, example: str) -> Parsed:
    _flatten(tree, option)
    tree.set_environment(sandbox())
    _check_names(tree, option)
    finder = _FieldFinder(tree, option)
    finder.visit(tree)
    if not finder.variables:
        raise invalid(option, f'it names no field; an example is `{option}="{example}"`')
    tree.set_environment(sandbox())
    expected = {finder.variables[field]: NamedPath(option, field) for field in finder.expected}
    return Parsed(tree, finder.variables, tuple(dict.fromkeys(finder.expected)), inner_paths(tree, expected))


def _check_names(tree: nodes.Template, option: str) -> None:
    """Jinja would find some of these mistakes only at the first record that reaches them."""
    for node in tree.find_all((nodes.Filter, nodes.Test)):
        kind, known = (
            ("test", sandbox().tests) if isinstance(node, nodes.Test) else ("filter", sandbox().filters)
        )
        if node.name not in known:
            names = ", ".join(sorted(filter(str.isidentifier, known)))
            raise invalid(option, f"there is no {kind} {node.name!r} (there are: {names})")
    if [*meta.find_referenced_templates(tree)]:
        raise invalid(option, "it cannot load other templates")


def _undeclared(tree: nodes.Template) -> set[str]:
    """Do as `meta.find_undeclared_variables` does, without the optimizer that it always runs."""
    tracker = meta.TrackingCodeGenerator(sandbox())
    tracker.optimizer = None
    tracker.visit(tree)
    return tracker.undeclared_identifiers


class _FieldFinder(NodeTransformer):
    """Replaces each chain of names, such as `meta.lang` or `record['a b']`, with a variable."""

    def __init__(self, tree: nodes.Template, option: str) -> None:
        self._option = option
        self._outer = _undeclared(tree)
        self._assigned = {name.name for name in tree.find_all(nodes.Name) if name.ctx != "load"}
        self._only_outer = self._outer - self._assigned
        self._both = self._outer & self._assigned
        self.variables: dict[str, str] = {}
        self.expected: list[str] = []

    def visit_Name(self, node: nodes.Name) -> nodes.Node:
        if node.ctx == "load" and node.name in self._both:
            # In `{% set title = title|trim %}`, the field and the template's own variable share a name.
            self.variables[node.name] = node.name
            self.expected.append(node.name)
            return node
        return self._visit_chain(node)

    def visit_Call(self, node: nodes.Call) -> nodes.Node:
        callee, node.node = node.node, nodes.Const(None)
        self.generic_visit(node)  # This visits only the arguments.
        match callee, node.args:
            case nodes.Getattr(node=nodes.Name(name="record"), attr="get"), [
                nodes.Const(value=str(field)),
                *default,
            ]:
                variable = self._variable(field)
                return nodes.Filter(variable, "default", default, [], None, None) if default else variable
            case nodes.Getattr() as method, _:  # `url.startswith('x')` reads `url`.
                method.node = self.visit(method.node)
            case nodes.Name(name=name), _ if name in self._outer:
                if self._option == "where" or name not in sandbox().functions:
                    advice = "use a filter or a method, as in `text|length` or `url.lower()`"
                    raise invalid(self._option, f"there is no function {name}(); {advice}")
            case _:
                callee = self.visit(callee)
        node.node = callee
        return node

    def _visit_chain(self, node: nodes.Node) -> nodes.Node:
        path = self._path(node)
        if path is None:
            return self.generic_visit(node)
        if path == [RECORD]:
            raise invalid(self._option, f"`{RECORD}` needs a field's name in quotes, as in `{RECORD}['a b']`")
        if path in (["null"], ["NULL"]):
            raise invalid(self._option, TEST_FOR_NULL)
        field = ".".join(path[1:] if path[0] == RECORD else path)
        self.expected.append(field)
        return self._variable(field)

    def visit_Neg(self, node: nodes.Neg) -> nodes.Node:
        match node.node:
            case nodes.Const(value=int(number) | float(number)):
                return nodes.Const(-number, lineno=node.lineno)
        return self.generic_visit(node)

    visit_Getattr = visit_Getitem = _visit_chain

    def _path(self, node: nodes.Node) -> list[str] | None:
        match node:
            case nodes.Name(name=name) if name in self._only_outer:
                return [name]
            case (
                nodes.Getattr(node=inner, attr=key)
                | nodes.Getitem(node=inner, arg=nodes.Const(value=str(key)))
            ):
                path = self._path(inner)
                return path and [*path, key]
        return None

    def _variable(self, field: str) -> nodes.Name:
        name = field if field in self._both else f"_field_{len(self.variables)}"
        return nodes.Name(self.variables.setdefault(field, name), "load", lineno=1)


def _check_length(source: str, option: str) -> None:
    require(
        len(source) <= MAX_CHARACTERS,
        f"`{option}` is longer than {MAX_CHARACTERS:,} characters; use a `transform` for so much",
    )


def _check_brackets(tokens: Iterable[tuple[int, str, str]], option: str) -> None:
    depths = itertools.accumulate(_BRACKETS.get(text, 0) for _, kind, text in tokens if kind == "operator")
    require(max(depths, default=0) <= MAX_BRACKETS, _too_deep(option))


def _flatten(tree: nodes.Node, option: str) -> None:
    """Balance each chain of `or` or of `and`, which is parsed as deep as it is long. Refuse other depth."""
    level = [tree]
    for _ in range(MAX_DEPTH):
        for node in level:
            if isinstance(node, nodes.And | nodes.Or):
                _balance(node)
        level = [child for node in level for child in node.iter_child_nodes()]
    require(not level, _too_deep(option))


def _too_deep(option: str) -> str:
    return (
        f"`{option}` is nested too deeply: the limits are {MAX_BRACKETS} brackets inside one another, and "
        f"{MAX_DEPTH} operations on one another's results. Any number of terms can be joined by `or` or `and`"
    )


def terms_of(junction: nodes.And | nodes.Or) -> list[nodes.Expr]:
    terms: list[nodes.Expr] = []
    pending: list[nodes.Expr] = [junction]
    while pending:
        node = pending.pop()
        if isinstance(node, type(junction)):
            pending += [node.right, node.left]
        else:
            terms.append(node)
    return terms


def _balance(junction: nodes.And | nodes.Or) -> None:
    terms, join = terms_of(junction), type(junction)
    while len(terms) > 2:
        pairs = zip(terms[::2], terms[1::2], strict=False)
        odd_one = terms[len(terms) // 2 * 2 :]
        terms = [join(left, right, lineno=junction.lineno) for left, right in pairs] + odd_one
    junction.left, junction.right = terms
