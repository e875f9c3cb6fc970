"""The commands. Each calls the Python function of its name, and prints the result."""

import dataclasses
import json
import sys
from collections.abc import Iterable
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

import rayprep
from rayprep.cli import summaries
from rayprep.cli.flags import (
    CorpusPath,
    Inputs,
    Json,
    Output,
    Overwrite,
    RecordFlags,
    RunFlags,
    Tokenizer,
    with_flags,
)
from rayprep.errors import require
from rayprep.terminal import plural, printable

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"rayprep {rayprep.__version__}")
        raise typer.Exit


@app.callback()
def rayprep_command(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Turn text corpora into training-ready tokens, on Ray Data."""


@app.command()
@with_flags(RecordFlags, RunFlags)
def tokenize(
    inputs: Inputs,
    output: Output,
    tokenizer: Tokenizer,
    keep: Annotated[str | None, Option(metavar="A,B", help="Store these columns beside each shard.")] = None,
    overwrite: Overwrite = False,
    prune: Annotated[bool, Option("--prune", help="Delete the shards whose inputs are gone.")] = False,
    repair: Annotated[bool, Option("--repair", help="Redo the shards that fail their checksums.")] = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Tokenize and count, shard for shard. Run it again to resume."""
    _check_usage(options)
    options |= {"keep": keep, "overwrite": overwrite, "prune": prune, "repair": repair}
    facts = rayprep.tokenize(inputs, output, tokenizer=tokenizer, **options).summary
    _print(facts, summaries.of_run(facts), as_json)


@app.command()
@with_flags(RecordFlags, RunFlags)
def count(
    inputs: Inputs,
    tokenizer: Tokenizer,
    save: Annotated[str | None, Option(metavar="FILE.npy", help="Store the count of each id.")] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Count every token id, and write no tokens."""
    _check_usage(options)
    facts = rayprep.count(inputs, tokenizer=tokenizer, save=save, **options).summary
    _print(facts, summaries.of_run(facts), as_json)


@app.command()
def info(corpus: CorpusPath, as_json: Json = False) -> None:
    """Say what a corpus holds, and how to give it to Megatron."""
    from rayprep.api.summary import corpus_facts

    facts = corpus_facts(rayprep.load(corpus))
    _print(facts, summaries.of_corpus(facts), as_json)


@app.command(context_settings={"ignore_unknown_options": True})  # so that -1 is an index
def show(
    corpus: CorpusPath,
    index: Annotated[int, Argument(metavar="INDEX", help="The document's number, from 0.")],
    as_json: Json = False,
) -> None:
    """Print one document, as text and as ids."""
    from rayprep.api.summary import document_facts

    loaded = rayprep.load(corpus)
    require(
        -len(loaded) <= index < len(loaded), f"no document {index} among {plural(len(loaded), 'document')}"
    )
    facts = document_facts(loaded, index % len(loaded))
    _print(facts, summaries.of_document(facts), as_json)


@app.command()
def verify(corpus: CorpusPath, as_json: Json = False) -> None:
    """Check sizes, checksums, indexes and counts. Exits with 1 if anything is damaged."""
    from rayprep.api.summary import total_facts

    loaded = rayprep.load(corpus)
    facts: dict[str, Any] = total_facts(loaded) | {"problems": {}}
    try:
        rayprep.verify(loaded)
    except rayprep.DamagedCorpusError as error:
        _print(facts | {"problems": error.problems}, [], as_json)
        raise
    _print(facts, [f"{loaded.path} is whole: {summaries.totals(facts)}."], as_json)


@app.command()
def report(corpus: CorpusPath, output: Output = "report.html") -> None:
    """Write one HTML page about what is in a corpus."""
    rayprep.report(corpus, output)
    print(printable(f"Wrote {output}"))


@app.command()
def untrained(
    corpus: CorpusPath,
    model: Annotated[str, Option(metavar="NAME_OR_PATH", help="A hub name, or safetensors weights.")],
    as_json: Json = False,
) -> None:
    """List the ids in a corpus that a model never trained. Exits with 1 if there are any."""
    tokens = [dataclasses.asdict(token) for token in rayprep.untrained(corpus, model=model)]
    _print({"model": model, "tokens": tokens}, summaries.of_untrained(tokens, model), as_json)
    raise typer.Exit(1 if tokens else 0)


@app.command()
@with_flags(RunFlags)
def export(
    corpus: CorpusPath,
    output: Output,
    to: Annotated[Literal["parquet", "datatrove", "megatron"], Option(help="The format to write.")],
    shard_tokens: Annotated[int | None, Option(help="For megatron: the most tokens in a file.")] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Write a corpus in another trainer's format. Run it again to resume."""
    facts = rayprep.export(corpus, output, to=to, shard_tokens=shard_tokens, overwrite=overwrite, **options)
    _print(facts, [f"Wrote {summaries.totals(facts)} to {facts['output']}"], as_json)


@app.command()
@with_flags(RunFlags)
def pack(
    corpus: CorpusPath,
    output: Output,
    seq_len: Annotated[int, Option(min=1, help="The tokens in a row.")],
    strategy: Annotated[
        Literal["concat", "best-fit"] | None, Option(help="Default: concat; best-fit for fine-tuning data.")
    ] = None,
    long_documents: Annotated[
        Literal["split", "truncate", "drop"] | None, Option(help="For best-fit: if longer than a row.")
    ] = None,
    reset_positions: Annotated[bool, Option(help="Restart the positions at each document.")] = True,
    segment_ids: Annotated[bool, Option("--segment-ids", help="Number each row's documents.")] = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Write packed rows of one length as Parquet. Run it again to resume."""
    options |= {"strategy": strategy, "long_documents": long_documents, "overwrite": overwrite}
    options |= {"reset_positions": reset_positions, "segment_ids": segment_ids}
    facts = rayprep.pack(corpus, output, seq_len=seq_len, **options)
    _print(facts, summaries.of_packing(facts), as_json)


def _check_usage(options: dict[str, Any]) -> None:
    """Flags that are wrong whatever the data is are bad usage, with its own exit status."""
    from rayprep.api.running import RecordOptions

    try:
        RecordOptions(**{flag.name: options[flag.name] for flag in dataclasses.fields(RecordFlags)})
    except rayprep.RayprepError as error:
        raise typer.BadParameter(printable(str(error))) from None


def _print(facts: dict[str, Any], lines: Iterable[str], as_json: bool) -> None:
    if as_json:
        json.dump(facts, sys.stdout)
        print()
    else:
        for line in lines:
            print(printable(line))
    sys.stdout.flush()  # here a closed pipe or a full disk can still be reported
