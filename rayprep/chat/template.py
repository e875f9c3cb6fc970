"""Render a conversation once, and record which part of the text came from each message.

Jinja yields its output piece by piece. We edit the template's syntax tree so that it also yields *boundaries*
at each pass of a loop and around `{% generation %}` blocks. A boundary is an empty string of a special class,
so it changes no text, and no text can imitate it.
"""

import functools
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

import jinja2
import msgspec
from jinja2 import nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.visitor import NodeTransformer

from rayprep.chat.messages import RESULT_ROLES, BadConversation, Message
from rayprep.chat.sandbox import Sandbox
from rayprep.terminal import printable
from rayprep.tokenizer.spans import Span


class Turn(msgspec.Struct, frozen=True, gc=False):
    """The text that one pass of a loop over the messages wrote, or that a `{% generation %}` block wrote."""

    role: str
    previous_role: str | None
    start: int
    end: int
    results: tuple[Span, ...] = ()
    """The tools' results that an inner loop wrote within this turn, as Gemma 4's template does."""


class Rendering(NamedTuple):
    text: str
    turns: list[Turn]


@dataclass(frozen=True)
class Template:
    text: str
    special_tokens: tuple[tuple[str, str], ...]
    """The tokens that the template can use by name, such as `("eos_token", "</s>")`."""
    now: datetime
    variables: dict[str, Any] = field(default_factory=dict, compare=False)
    """The user's own variables. They are left out of the hash, so that one compilation serves all values."""

    def reads(self, variable: str) -> bool:
        return variable in _compile(self).names

    def has_generation_blocks(self) -> bool:
        """Tell whether the template marks its replies. Raise `jinja2.TemplateError` if it is broken."""
        return _compile(self).has_generation_blocks

    def render(
        self, messages: list[Message], tools: Any, *, add_generation_prompt: bool = False
    ) -> Rendering:
        compiled, constants, _, _ = _compile(self)
        variables = {**constants, **self.variables, "messages": messages, "tools": tools}
        variables["add_generation_prompt"] = add_generation_prompt
        context = Context(compiled.environment, variables, None, compiled.blocks)
        try:
            pieces = list(compiled.root_render_func(context))
        except Exception as error:  # a template is a program, and can fail in any way
            cause = printable(str(error)[:300], keep="")
            raise BadConversation(f"the chat template refuses this conversation: {cause}") from error
        return Rendering("".join(pieces), _turns(pieces))


class _Boundary(str):
    """Ends the current turn of the Jinja block with this number. If `role` is set, a new turn starts."""

    block: int
    role: str | None

    def __str__(self) -> str:
        return self  # Jinja calls `str` on every piece, which would lose the class.


@functools.lru_cache(maxsize=1024)
def _boundary(block: int, role: str | None) -> _Boundary:
    boundary = _Boundary()
    boundary.block, boundary.role = block, role
    return boundary


@jinja2.pass_context  # This keeps Jinja from folding the call into a constant.
def _boundary_filter(context: Any, item: Any, block: int) -> _Boundary:
    role = item.get("role") if type(item) is dict else None
    return _boundary(block, role if type(role) is str else None)


def _turns(pieces: list[str]) -> list[Turn]:
    turns = []
    place = start = block = 0
    role = previous_role = None
    results: tuple[Span, ...] = ()
    result: tuple[int, int] | None = None  # The block and the start of a result that is being written.
    for piece in pieces:
        if type(piece) is not _Boundary:
            place += len(piece)
        elif role is None or piece.block == block:
            if role is not None and place > start:
                turns.append(Turn(role, previous_role, start, place, results))
            previous_role, role, block, start = role, piece.role, piece.block, place
            results, result = (), None
        elif result is None or piece.block == result[0]:  # Other loops within a turn belong to it.
            if result is not None and place > result[1]:
                results += ((result[1], place),)
            result = (piece.block, place) if piece.role in RESULT_ROLES else None
    return turns


def _write_boundary(item: nodes.Expr, block: int) -> nodes.Output:
    return nodes.Output([nodes.Filter(item, "rayprep boundary", [nodes.Const(block)], [], None, None)])


class _Generation(Extension):
    """Parses each `{% generation %}` block as an assistant's turn."""

    tags = {"generation"}  # noqa: RUF012

    def __init__(self, environment: jinja2.Environment) -> None:
        super().__init__(environment)
        self.blocks: list[nodes.Scope] = []

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        block = len(self.blocks)
        start, end = (_write_boundary(nodes.Const(item), block) for item in ({"role": "assistant"}, None))
        self.blocks.append(nodes.Scope([start, *body, end], lineno=line))
        return self.blocks[-1]


_WRITING = (nodes.Output, nodes.CallBlock, nodes.FilterBlock, nodes.Block)


class _AddLoopBoundaries(NodeTransformer):
    """Adds boundaries to every loop that writes, since only rendering shows which loops go over messages."""

    def __init__(self) -> None:
        self.num_loops = 0

    def visit_For(self, loop: nodes.For) -> list[nodes.Node]:
        self.generic_visit(loop)
        if not isinstance(loop.target, nodes.Name) or not any(loop.find_all(_WRITING)):
            return [loop]
        self.num_loops += 1
        item: nodes.Expr = nodes.Name(loop.target.name, "load")
        if isinstance(loop.iter, nodes.Call) and loop.iter.node == nodes.Name("range", "load"):
            item = next((use for use in loop.find_all(nodes.Getitem) if _is_message(use, item)), item)
        elif "'tool_responses'" in repr(loop.iter):  # Gemma 4 takes results as a key of the reply, too.
            item = nodes.Const({"role": "tool"})
        loop.body.insert(0, _write_boundary(item, self.num_loops))
        return [loop, _write_boundary(nodes.Const(None), self.num_loops)]


def _is_message(use: nodes.Getitem, index: nodes.Expr) -> bool:
    return use.arg == index and isinstance(use.node, nodes.Name) and use.node.name.endswith("messages")


class _Compiled(NamedTuple):
    template: jinja2.Template
    constants: dict[str, Any]
    has_generation_blocks: bool
    names: frozenset[str]


@functools.lru_cache(maxsize=16)
def _compile(template: Template) -> _Compiled:
    sandbox = Sandbox(template.now)
    sandbox.filters["rayprep boundary"] = _boundary_filter
    sandbox.extensions[_Generation.identifier] = extension = _Generation(sandbox)
    tree = sandbox.parse(template.text)
    for capture in tree.find_all((nodes.Macro, nodes.CallBlock, nodes.AssignBlock, nodes.FilterBlock)):
        for block in capture.find_all(nodes.Scope):
            if block in extension.blocks:
                cause = "a {% generation %} block cannot be in a macro, set or filter block; move it out"
                raise jinja2.TemplateSyntaxError(cause, block.lineno)
    names = frozenset(name.name for name in tree.find_all(nodes.Name))
    if not extension.blocks:
        _AddLoopBoundaries().visit(tree)
    tree.set_lineno(1).set_environment(sandbox)
    compiled = sandbox.from_string(tree)
    constants = {**sandbox.globals, **dict(template.special_tokens), "documents": None}
    return _Compiled(compiled, constants, bool(extension.blocks), names)
