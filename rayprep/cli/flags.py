"""The flags that several commands share. Each is a keyword of the Python function."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

from typer import Argument, Option

Command = TypeVar("Command", bound=Callable[..., None])

Inputs = Annotated[list[str], Argument(metavar="INPUT...", help="Files, folders, globs or URIs.")]
CorpusPath = Annotated[str, Argument(metavar="CORPUS", help="The output folder of rayprep tokenize.")]
Output = Annotated[str, Option("--output", "-o", metavar="PATH", help="Where to write: a path or a URI.")]
Tokenizer = Annotated[str, Option(metavar="NAME_OR_PATH", help="A hub name, a folder or a tokenizer.json.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Start anew. Removes only what rayprep wrote.")]
Json = Annotated[bool, Option("--json", help="Print the facts as one JSON object.")]


def flag(panel: str, help: str, *names: str, **settings: Any) -> Any:
    return Option(*names, help=help, rich_help_panel=panel, **settings)


@dataclass
class RecordFlags:
    text_field: Annotated[str | None, flag("Records", "The text's field, a.b if nested. Default: text.")] = (
        None
    )
    ids_field: Annotated[str | None, flag("Records", "Take ready-made ids from this field.")] = None
    format: Annotated[
        str | None, flag("Records", "jsonl, json, parquet, arrow, csv, tsv or text. Default: by suffix.")
    ] = None
    encoding: Annotated[str, flag("Records", "The character encoding of text formats.")] = "utf-8"
    text_unit: Annotated[
        Literal["file", "line", "paragraph"], flag("Records", "What one document of a plain text file is.")
    ] = "file"
    max_record_mb: Annotated[float, flag("Records", "Refuse a larger record in a text format.")] = 64
    on_error: Annotated[
        Literal["fail", "skip"], flag("Records", "Stop at a bad record, or list it and leave it empty.")
    ] = "fail"

    no_eos: Annotated[bool, flag("Encoding", "Append no EOS token.", "--no-eos")] = False
    eos_token: Annotated[str | None, flag("Encoding", "End each document with this token.")] = None
    split_special_tokens: Annotated[
        bool, flag("Encoding", "Encode text that spells a special token as text.", "--split-special-tokens")
    ] = False
    engine: Annotated[
        Literal["auto", "reference"], flag("Encoding", "The fastest exact engine, or only tokenizers.")
    ] = "auto"

    messages_field: Annotated[str | None, flag("Fine-tuning data", "Each record's conversation.")] = None
    tools_field: Annotated[str, flag("Fine-tuning data", "A conversation's tools, if it has any.")] = "tools"
    chat_template: Annotated[
        str | None, flag("Fine-tuning data", "A Jinja file to use as the template.", metavar="FILE")
    ] = None
    prompt_field: Annotated[str | None, flag("Fine-tuning data", "The text that takes no loss.")] = None
    completion_field: Annotated[str | None, flag("Fine-tuning data", "The text that follows it.")] = None


@dataclass
class RunFlags:
    workers: Annotated[
        int | None,
        flag("Running", "At most so many actors; 0 runs without Ray. Default: one per CPU.", min=0),
    ] = None
    address: Annotated[str | None, flag("Running", "A Ray cluster's HOST:PORT. Default: RAY_ADDRESS.")] = None
    progress: Annotated[bool, flag("Running", "Show progress on stderr.")] = True
    verbose: Annotated[bool, flag("Running", "Show Ray's own messages.", "--verbose")] = False


def with_flags(*groups: type) -> Callable[[Command], Command]:
    """Show typer these groups' fields in place of a command's `**options`."""

    def decorate(command: Command) -> Command:
        *own, _ = inspect.signature(command).parameters.values()
        shared = [parameter for group in groups for parameter in inspect.signature(group).parameters.values()]
        parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in own + shared]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return decorate
