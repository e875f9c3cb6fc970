"""How a command explains its use: its help, and its answer to a flag that it does not know."""

from collections import defaultdict
from typing import Any

from typer import BadParameter
from typer.core import TyperCommand

from rayprep.options import DESTRUCTIVE
from rayprep.terminal import printable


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
