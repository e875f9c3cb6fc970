"""Makes a command's flags from the options that its function takes, and explains their use."""

import inspect
import re
from collections import defaultdict
from collections.abc import Callable
from fractions import Fraction
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from typer import BadParameter
from typer.core import TyperCommand

from rayprep.arguments import Argument, arguments_of, grouped
from rayprep.declarations import Help, as_flags
from rayprep.errors import RayprepError
from rayprep.options import DESTRUCTIVE
from rayprep.terminal import printable

SIZE = re.compile(r"\s*\+?([0-9]{1,20}(?:\.[0-9]{1,20})?(?:E[0-9]{1,2})?) ?([KMBGT]?)\s*")
ZEROS = {"": 0, "K": 3, "M": 6, "B": 9, "G": 9, "T": 12}
NAMES = {"output": ["--output", "-o"], "as_json": ["--json"]}


def with_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer a command's arguments and options.

    The command gets its classes of options as instances, and passes on `keywords(...)` of them.
    """
    declared = list(arguments_of(command))
    flags = [it for it in declared if not it.help or it.help.is_flag]

    def run(**values: Any) -> None:
        try:
            arguments = grouped(declared, values)
        except RayprepError as error:  # A flag that is wrong whatever the data is has its own exit status.
            raise BadParameter(printable(as_flags(str(error)))) from None
        command(**arguments)

    parameters = [_for_typer(it, it.help) if it.help else it.parameter for it in flags]
    run.__name__, run.__doc__ = command.__name__, command.__doc__
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _for_typer(argument: Argument, help: Help) -> inspect.Parameter:
    parameter, text = argument.parameter, as_flags(help.text)
    types = [it for it in get_args(parameter.annotation) if it is not type(None)]
    is_optional = len(types) == 1 and parameter.default is None
    # Of a union of names and objects, a flag takes the names.
    literals = [it for it in types if get_origin(it) is Literal]
    type_: Any = types[0] if is_optional else next(iter(literals), parameter.annotation)
    choices = get_args(type_) if get_origin(type_) is Literal else ()
    parser = {"SIZE": size, "W,W": numbers}.get(help.placeholder)
    if help.placeholder.endswith("..."):
        type_, text = list[str], text + " May be repeated." * (parameter.kind is parameter.KEYWORD_ONLY)
    elif not choices and type_ not in (bool, int, float):
        type_ = str
    placeholder = help.placeholder.rstrip(".") or "|".join(choices) or None
    if parameter.kind is not parameter.KEYWORD_ONLY:
        note = typer.Argument(metavar=placeholder, help=text)
    else:
        # typer gives a switch a --no- form unless it is named. Only one that is off by default needs none.
        own = [f"--{parameter.name.replace('_', '-')}"] if parameter.default is False else []
        names = NAMES.get(parameter.name, own)
        note = typer.Option(
            *names, metavar=placeholder, help=text, parser=parser, rich_help_panel=argument.title
        )
    return parameter.replace(annotation=Annotated[type_, note])


def size(text: str) -> int:
    """Read 1500000, 1_500_000, 1.5e6 or 1.5M. A comma is refused, since it may be a decimal point."""
    found = SIZE.fullmatch(text.upper().replace("_", ""))
    value = Fraction(found[1]) * 10 ** ZEROS[found[2]] if found else Fraction(0)
    if value < 1 or value.denominator != 1:
        raise BadParameter(printable(f"give a whole number above 0, such as 5000, 10M or 1.5B, not {text!r}"))
    return int(value)


def numbers(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise BadParameter(
            printable(f"give numbers with commas between, as in 0.7,0.3, not {text!r}")
        ) from None


class PlainCommand(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        """List the flags by section. typer does that only in tables, which cut names short at 80 columns."""
        sections = defaultdict(list)
        for parameter in self.get_params(ctx):
            name, help = parameter.get_help_record(ctx) or ("", "")
            if parameter.param_type_name == "argument":
                sections["Arguments"].append((parameter.metavar or name, help))
            else:
                sections[getattr(parameter, "rich_help_panel", None) or "Options"].append((name, help))
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Never suggest a flag that deletes data, as typer would suggest --prune for --dry-run."""
        try:
            return super().parse_args(ctx, args)
        except Exception as error:  # typer does not make the class of this error public.
            if suggested := getattr(error, "possibilities", None):
                suggested[:] = [flag for flag in suggested if flag.lstrip("-") not in DESTRUCTIVE]
            raise


class BlendCommand(PlainCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """`--exclude val-*` would exclude the first match, and put the others into the training data."""
        for flag, following in zip(args, args[2:], strict=False):
            if flag == "--exclude" and not following.startswith("-"):
                message = (
                    f"it takes one corpus, so {following!r} would be blended in; repeat --exclude for each "
                    "corpus, and give the sources before it"
                )
                raise BadParameter(printable(message), ctx, param_hint="'--exclude'")
        return super().parse_args(ctx, args)
