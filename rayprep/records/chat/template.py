"""Render a conversation once, and record which part of the text came from each message.

Jinja yields its output piece by piece. We edit the template's syntax tree so that it also yields *boundaries*
at each pass of a loop and around `{% generation %}` blocks. A boundary is not a string, so it changes no
text, and no text can imitate it.
"""

import functools
import os
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

import jinja2
from jinja2 import meta, nodes
from jinja2.compiler import Frame
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.visitor import NodeTransformer

from rayprep.records.chat.blanks import concat
from rayprep.records.chat.forms import Forms
from rayprep.records.chat.loss_mask import ReplyFinder, Stops
from rayprep.records.chat.messages import BadConversation, Message
from rayprep.records.chat.sandbox import Sandbox, ShortcutGenerator
from rayprep.records.chat.turns import Boundary, Rendering, text_and_turns
from rayprep.terminal import printable
from rayprep.tokenizer.spans import Span

_WRITING = (nodes.Output, nodes.CallBlock, nodes.FilterBlock, nodes.Block)


@dataclass(frozen=True)
class Template:
    text: str
    special_tokens: tuple[tuple[str, str], ...]
    """The tokens that the template can use by name, such as `("eos_token", "</s>")`."""
    now: datetime
    variables: dict[str, Any] = field(default_factory=dict, compare=False)
    """The user's own variables. They are left out of the hash, so that one compilation serves all values."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Template, (self.text, self.special_tokens, self.now, self.variables)  # Code cannot be pickled.

    @functools.cached_property
    def _compiled(self) -> "_Compiled":
        return _compile(self)

    @functools.cached_property
    def variable_names(self) -> set[str]:
        """The variables that the template reads, other than those that it sets itself."""
        sandbox = Sandbox(self.now)
        sandbox.add_extension(_Generation)
        return meta.find_undeclared_variables(sandbox.parse(self.text))

    def mentions(self, name: str) -> bool:
        return f"'{name}'" in self.text or f'"{name}"' in self.text

    def has_generation_blocks(self) -> bool:
        """Tell whether the template marks its replies. Raise `jinja2.TemplateError` if it is broken."""
        return self._compiled.has_generation_blocks

    def render(
        self, messages: list[Message], tools: Any, *, add_generation_prompt: bool = False
    ) -> Rendering:
        return text_and_turns(self.pieces(messages, tools, add_generation_prompt))

    def pieces(
        self, messages: list[Message], tools: Any = None, add_generation_prompt: bool = False
    ) -> list[Any]:
        compiled, constants, _ = self._compiled
        variables = constants | self.variables
        variables.update(messages=messages, tools=tools, add_generation_prompt=add_generation_prompt)
        context = Context(compiled.environment, variables, None, compiled.blocks)
        try:
            return list(compiled.root_render_func(context))
        except Exception as error:  # a template is a program, and can fail in any way
            cause = printable(str(error)[:300], keep="")
            raise BadConversation(f"the chat template refuses this conversation: {cause}") from error


@dataclass(frozen=True)
class ChatFormat:
    """A chat template, together with what has been learned about it."""

    template: Template
    forms: Forms
    reply_finder: ReplyFinder | None = None
    """This is None if the template marks its replies with `{% generation %}` blocks."""
    stops: Stops = field(default_factory=Stops)

    def render(self, messages: list[Message], tools: Any) -> Rendering:
        return self.template.render(self.forms.adapt(messages), self.forms.adapt_tools(tools))

    def spans(self, rendering: Rendering, messages: list[Message]) -> list[Span]:
        """Return the spans of all replies, whose ends are not yet at their stop tokens."""
        if self.reply_finder is None:
            return [(turn.start, turn.end) for turn in rendering.turns]
        return self.reply_finder.spans(rendering, messages)

    def after_prompt(self, prompt: list[Message], tools: Any, text: str, spans: list[Span]) -> list[Span]:
        """Begin a completion's loss where its prompt and the generation prompt end, as TRL does."""
        try:
            opening = self.template.render(prompt, tools, add_generation_prompt=True).text
        except BadConversation:
            return spans
        start, end = spans[0]
        if text.startswith(opening):
            start = len(opening)
        else:  # The prompt is written differently when it stands alone. Still, none of it may be supervised.
            start = max(start, len(os.path.commonprefix([opening, text])))  # noqa: RUF071
        return [(start, end), *spans[1:]] if start < end else spans


def _write_boundary(item: nodes.Expr, block: int) -> nodes.ExprStmt:
    """Only `{% do %}` parses to this kind of node, and the sandbox has no such tag."""
    return nodes.ExprStmt(nodes.Tuple([nodes.Const(block), item], "load"))


class _BoundaryGenerator(ShortcutGenerator):
    def visit_ExprStmt(self, node: nodes.ExprStmt, frame: Frame) -> None:
        self.start_write(frame, node)
        self.write("environment.boundary")
        self.visit(node.node, frame)
        self.end_write(frame)

    def visit_Concat(self, node: nodes.Concat, frame: Frame) -> None:
        """Make `~` use our `concat`, which keeps blanks."""
        if frame.eval_ctx.autoescape or frame.eval_ctx.volatile:
            super().visit_Concat(node, frame)
        else:
            self.write("environment.concat(map(str, ")
            self.visit(nodes.Tuple(node.nodes, "load"), frame)
            self.write("))")


class _BoundarySandbox(Sandbox):
    code_generator_class = _BoundaryGenerator
    boundary = Boundary
    concat = staticmethod(concat)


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


@functools.lru_cache(maxsize=16)
def _compile(template: Template) -> _Compiled:
    sandbox = _BoundarySandbox(template.now)
    sandbox.extensions[_Generation.identifier] = extension = _Generation(sandbox)
    tree = sandbox.parse(template.text)
    for capture in tree.find_all((nodes.Macro, nodes.CallBlock, nodes.AssignBlock, nodes.FilterBlock)):
        for block in capture.find_all(nodes.Scope):
            if block in extension.blocks:
                cause = "a {% generation %} block cannot be in a macro, set or filter block; move it out"
                raise jinja2.TemplateSyntaxError(cause, block.lineno)
    if not extension.blocks:
        _AddLoopBoundaries().visit(tree)
    tree.set_lineno(1).set_environment(sandbox)
    compiled = sandbox.from_string(tree)
    constants = {**sandbox.globals, **dict(template.special_tokens), "documents": None}
    return _Compiled(compiled, constants, bool(extension.blocks))
