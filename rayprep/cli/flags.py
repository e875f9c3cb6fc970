"""The flags that several commands share. Their types and defaults come from the classes of options."""

import dataclasses
import inspect
import re
from collections import defaultdict
from collections.abc import Callable
from fractions import Fraction
from typing import Annotated, Any, TypeVar, get_args

from typer import Argument, BadParameter, Option
from typer.core import TyperCommand

from rayprep.options import DESTRUCTIVE, FieldNames, PathLike, Variables
from rayprep.terminal import printable

# MERGED cli/flags

Command = TypeVar("Command", bound=Callable[..., None])

Inputs = Annotated[list[str], Argument(metavar="INPUT", help="Files, folders, globs or URIs.")]
CorpusPath = Annotated[str, Argument(metavar="CORPUS", help="The folder of a corpus.")]
Output = Annotated[str, Option("--output", "-o", metavar="PATH", help="Where to write: a path or a URI.")]
Tokenizer = Annotated[str, Option(metavar="NAME_OR_PATH", help="A hub name, a folder or a tokenizer.json.")]
Json = Annotated[bool, Option("--json", help="Print the summary as one JSON object.")]
Ignore = Annotated[str | None, Option(metavar="splits", help="Take train and test as ordinary names.")]

WRITTEN_AS_TEXT = (PathLike | None, Variables | None, FieldNames | None)

# For each section of the help, each flag's placeholder and description.
SECTIONS: dict[str, dict[str, tuple[str | None, str]]] = {
    "Records": {
        "text_field": ("FIELD", "The field that holds the text; a.b if nested. Default: text."),
        "text_template": ("TEMPLATE", "Make the text from fields, as in '{{{{ title }}}}: {{{{ body }}}}'."),
        "ids_field": ("FIELD", "Take ready-made ids from this field."),
        "mask_field": ("FIELD", "Their mask, or none. Default: labels, completion_mask, assistant_masks."),
        "on_error": ("fail|skip", "Stop at a bad record, or list it and leave its document empty."),
        "ignore": ("A,B", "What may be lost: reasoning, tools, system, a field, or the splits."),
    },
    "Filtering": {
        "where": ("CONDITION", "Keep only the records that match, as in \"score >= 3 and lang == 'en'\"."),
        "min_tokens": ("N", "Drop the documents of fewer than N tokens."),
        "max_tokens": ("N", "Drop the documents of more than N tokens."),
        "limit": ("N", "Read only the first N records of each shard, for a trial."),
    },
    "Counting": {
        "by": ("FIELD", "Also count the documents and tokens for each value of this field."),
    },
    "Fine-tuning data": {
        "messages_field": ("FIELD", "Take a conversation from this field."),
        "tools_field": ("FIELD", "The field that holds a conversation's tools."),
        "system_field": ("FIELD", "The field that holds its system prompt. Default: system, and the like."),
        "chat_template": ("FILE", "Use this Jinja file as the chat template."),
        "template_kwargs": ("JSON", "Variables for the template, as in '{{\"enable_thinking\": false}}'."),
        "train_on": ("all|last", "Put the loss on all replies, or only on the last."),
        "prompt_field": ("FIELD", "Take a prompt, which gets no loss, from this field."),
        "completion_field": ("FIELD", "Take the text that follows the prompt from this field."),
        "as_chat": (None, "Put the prompt and the completion in the chat template."),
    },
    "Files": {
        "format": ("FORMAT", "One of {choices}. Default: by suffix."),
        "compression": ("NAME", "One of {choices}. Default: by suffix."),
        "encoding": ("NAME", "The character encoding of text files."),
        "text_unit": ("UNIT", "What a document of a plain text file is: {choices}."),
        "records_field": ("FIELD", "The field of a JSON file that holds the list of records."),
        "columns": ("A,B", "Name the columns of CSV and TSV files that have no header."),
        "no_quoting": (None, "Read quotes in CSV and TSV as ordinary characters."),
        "max_record_mb": ("N", "Refuse a record above N megabytes."),
    },
    "Tokenizing": {
        "no_eos": (None, "Do not end each document with the EOS token."),
        "eos_token": ("TOKEN", "End each document with this token."),
        "split_special_tokens": (None, "Encode text that spells a special token as ordinary text."),
        "engine": ("auto|reference", "Use the fastest exact engine, or only the tokenizers library."),
    },
    "Cleaning": {
        "exact": (None, "Remove only documents whose tokens are identical."),
        "threshold": ("X", "The least similarity of a duplicate."),
        "ngram": ("N", "Remove a document that shares N words in a row with an item."),
        "boilerplate": ("N", "Ignore a part of an item that over N documents have. Default: up to 1000."),
    },
    "Packing": {
        "seq_len": ("N", "The number of tokens in a row."),
        "strategy": ("NAME", "concat (the default for text) or best-fit (for fine-tuning data)."),
        "long_documents": ("ACTION", "What best-fit does with a document longer than a row: {choices}."),
        "drop_unlabeled": (None, "Drop the documents that would have no label in their row."),
        "reset_positions": (None, "Start the positions again at each document."),
        "segment_ids": (None, "Add a column that numbers each row's documents."),
    },
    "Resuming": {
        "overwrite": (None, "Start again from nothing. Deletes only what rayprep wrote."),
        "prune": (None, "Delete the shards whose inputs are gone."),
        "repair": (None, "Write the shards that fail their checksums again."),
    },
    "Running": {
        "workers": (
            "N",
            "Use at most N Ray actors; 0 uses one thread. By default, small jobs use no Ray.",
        ),
        "address": ("HOST:PORT", "The Ray cluster to use. Default: RAY_ADDRESS."),
        "progress": (None, "Show progress on stderr."),
        "verbose": (None, "Show Ray's own messages."),
    },
}


def with_flags(*classes: Any, without: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """Show typer the fields of these classes of options, in place of a command's `**options`."""
    fields = {field.name: field for class_ in classes for field in dataclasses.fields(class_)}
    shared = [
        _parameter(fields[name], section, *texts)
        for section, flags in SECTIONS.items()
        for name, texts in flags.items()
        if name in fields and name not in without
    ]

    def decorate(command: Command) -> Command:
        *own, _ = inspect.signature(command).parameters.values()
        parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in own] + shared
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return decorate


def _parameter(field: Any, section: str, placeholder: str | None, help: str) -> inspect.Parameter:
    names = [f"--{field.name.replace('_', '-')}"] if field.default is False else []  # It has no --no- form.
    option = Option(
        *names,
        metavar=placeholder,
        help=help.format(choices=", ".join(_choices(field.type))),
        rich_help_panel=section,
    )
    return inspect.Parameter(
        field.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=inspect.Parameter.empty if field.default is dataclasses.MISSING else field.default,
        annotation=Annotated[str | None if field.type in WRITTEN_AS_TEXT else field.type, option],
    )


def _choices(type_: Any) -> list[str]:
    return (
        [type_] if isinstance(type_, str) else [name for part in get_args(type_) for name in _choices(part)]
    )


# MERGED cli/values
# Reading the values of flags that are lists or sizes.

SIZE = re.compile(r"\s*\+?([0-9]{1,20}(?:\.[0-9]{1,20})?(?:E[0-9]{1,2})?) ?([KMBGT]?)\s*")
ZEROS = {"": 0, "K": 3, "M": 6, "B": 9, "G": 9, "T": 12}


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


# MERGED cli/usage
# How a command explains its use: its help, and its answer to a flag that it does not know.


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
