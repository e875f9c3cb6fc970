"""The commands. Each calls the Python function of the same name, and prints its summary."""

import dataclasses
import functools
from typing import Annotated, Any

import typer
from typer import Argument, Option

import rayprep
from rayprep.cli import summaries
from rayprep.cli.flags import (
    BlendCommand,
    CorpusPath,
    Ignore,
    Inputs,
    Json,
    Output,
    PlainCommand,
    Tokenizer,
    numbers,
    size,
    with_flags,
)
from rayprep.cli.summaries import print_summary
from rayprep.errors import require
from rayprep.options import (
    BlendOptions,
    CountOptions,
    DecontaminationOptions,
    DedupOptions,
    ExportFormat,
    FileOptions,
    RecordOptions,
    ResumeOptions,
    RunOptions,
    as_flags,
)
from rayprep.packing.options import BatchFormat, PackingOptions
from rayprep.terminal import plural, printable

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
command = functools.partial(app.command, cls=PlainCommand)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"rayprep {rayprep.__version__}")
        raise typer.Exit


@app.callback()
def rayprep_command(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Turn text corpora into training-ready tokens, on Ray Data."""


@command()
@with_flags(RecordOptions, ResumeOptions, RunOptions)
def tokenize(
    inputs: Inputs,
    output: Output,
    tokenizer: Tokenizer,
    keep: Annotated[
        str | None, Option(metavar="A,B", help="Store these fields in a Parquet file beside each shard.")
    ] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Tokenize the inputs into a corpus. Run it again to resume."""
    _check_usage(options)
    summary = rayprep.tokenize(inputs, output, tokenizer=tokenizer, keep=keep, **options).summary
    print_summary(summary, summaries.of_run(summary), as_json)


@command()
@with_flags(RecordOptions, CountOptions, RunOptions)
def count(
    inputs: Inputs,
    tokenizer: Tokenizer,
    save: Annotated[str | None, Option(metavar="FILE.npy", help="Store the count of each id.")] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Count how often each token id occurs, and store no tokens."""
    _check_usage(options)
    summary = rayprep.count(inputs, tokenizer=tokenizer, save=save, **options).summary
    print_summary(summary, summaries.of_run(summary), as_json)


@command()
@with_flags(DedupOptions, ResumeOptions, RunOptions)
def dedup(
    corpus: CorpusPath,
    output: Output,
    against: Annotated[
        list[str] | None, Option(metavar="CORPUS", help="Also remove what this corpus has. May be repeated.")
    ] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Copy a corpus without its duplicates. Run it again to resume."""
    _check_usage(options)
    summary = rayprep.dedup(corpus, output, against=against, **options).summary
    print_summary(summary, summaries.of_cleaning(summary), as_json)


@command(context_settings={"allow_extra_args": True})  # This lets a shell's glob follow --benchmark.
@with_flags(DecontaminationOptions, FileOptions, ResumeOptions, RunOptions)
def decontaminate(
    context: typer.Context,
    corpus: CorpusPath,
    output: Output,
    benchmark: Annotated[
        list[str], Option(metavar="PATH...", help="The benchmarks: files, folders or URIs.")
    ],
    fields: Annotated[
        str | None, Option(metavar="A,B", help="The fields that hold an item's text. Default: text.")
    ] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Copy a corpus without the documents that quote a benchmark. Run it again to resume."""
    _check_usage(options)
    summary = rayprep.decontaminate(
        corpus,
        output,
        benchmark=[*benchmark, *context.args],
        fields=fields,
        **options,
    ).summary
    print_summary(summary, summaries.of_cleaning(summary), as_json)


@command(cls=BlendCommand)
@with_flags(ResumeOptions, RunOptions, without=("prune",))
def blend(
    corpora: Annotated[list[str], Argument(metavar="CORPUS", help="Corpora, or folders inside them.")],
    output: Output,
    weights: Annotated[
        Any,
        Option(metavar="W,W", parser=numbers, help="Each source's share of the tokens. Default: its size."),
    ] = None,
    tokens: Annotated[
        int | None, Option(metavar="N", parser=size, help="Take N tokens at random, as in 10M or 20B.")
    ] = None,
    exclude: Annotated[
        list[str] | None, Option(metavar="CORPUS", help="Leave out what this corpus has. May be repeated.")
    ] = None,
    seed: Annotated[
        int, Option(metavar="N", min=0, help="The seed of the subset and the order.")
    ] = BlendOptions.seed,
    no_shuffle: Annotated[bool, Option("--no-shuffle", help="Keep the documents in their order.")] = False,
    shard_tokens: Annotated[
        int | None,
        Option(metavar="N", parser=size, help="Put about N tokens in a shard. Default: 100M to 1B."),
    ] = None,
    ignore: Ignore = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Shuffle, sample and combine corpora into one. Run it again to resume."""
    _check_usage(options)
    summary = rayprep.blend(
        corpora,
        output,
        weights=weights,
        tokens=tokens,
        exclude=exclude,
        seed=seed,
        no_shuffle=no_shuffle,
        shard_tokens=shard_tokens,
        ignore=ignore,
        **options,
    ).summary
    print_summary(summary, summaries.of_blend(summary), as_json)


@command()
def info(corpus: CorpusPath, ignore: Ignore = None, as_json: Json = False) -> None:
    """Say what a corpus holds, and how to give it to Megatron."""
    from rayprep.commands.inspect.summaries import corpus_summary

    summary = corpus_summary(rayprep.load(corpus), ignore)
    print_summary(summary, summaries.of_corpus(summary), as_json)


@command(context_settings={"ignore_unknown_options": True})  # This lets -1 be an index.
def show(
    corpus: CorpusPath,
    index: Annotated[int, Argument(metavar="INDEX", help="The document's number, from 0.")],
    full: Annotated[bool, Option("--full", help="Print all of a long document, not only its start.")] = False,
    as_json: Json = False,
) -> None:
    """Print one document as text and as ids, and where it came from."""
    from rayprep.commands.inspect.summaries import document_summary

    loaded = rayprep.load(corpus)
    require(
        -len(loaded) <= index < len(loaded), f"no document {index} among {plural(len(loaded), 'document')}"
    )
    summary = document_summary(loaded, index % len(loaded))
    print_summary(summary, summaries.of_document(summary, full), as_json)


@command()
@with_flags(RunOptions)
def verify(corpus: CorpusPath, as_json: Json = False, **options: Any) -> None:
    """Check every byte of a corpus. Exits with 1 if anything is damaged.

    It uses Ray only if --workers or --address is given.
    """
    from rayprep.work.summary import totals_summary

    _check_usage(options)
    loaded = rayprep.load(corpus)
    summary: dict[str, Any] = totals_summary(loaded) | {"problems": {}}
    try:
        rayprep.verify(loaded, **options)
    except rayprep.DamagedCorpusError as error:
        print_summary(summary | {"problems": error.problems}, [], as_json)
        raise
    print_summary(summary, [f"{loaded.path} is whole: {summaries.totals(summary)}."], as_json)


@command()
def report(corpus: CorpusPath, output: Output = "report.html") -> None:
    """Write one HTML page about what is in a corpus."""
    rayprep.report(corpus, output)
    print(printable(f"Wrote {output}"))


@command()
def untrained(
    corpus: CorpusPath,
    model: Annotated[str, Option(metavar="NAME_OR_PATH", help="A hub name, or safetensors weights.")],
    fix: Annotated[
        str | None, Option(metavar="DIR", help="Write a copy of the model here, with those ids' rows reset.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List the ids in a corpus that a model never trained. Exits with 1 if any is not yet reset."""
    tokens = [dataclasses.asdict(token) for token in rayprep.untrained(corpus, model=model, fix=fix)]
    summary = {"model": model, "fix": fix, "tokens": tokens}
    print_summary(summary, summaries.of_untrained(summary), as_json)
    raise typer.Exit(0 if all(token["is_reset"] for token in tokens) else 1)


@command()
@with_flags(ResumeOptions, RunOptions, without=("prune", "repair"))
def export(
    corpus: CorpusPath,
    output: Output,
    to: Annotated[ExportFormat, Option(help="The format to write.")],
    shard_tokens: Annotated[
        int | None,
        Option(metavar="N", parser=size, help="The most tokens in a file. Not for parquet."),
    ] = None,
    tokenizer_name: Annotated[
        str | None, Option(metavar="NAME_OR_PATH", help="For datatrove: where nanotron loads the tokenizer.")
    ] = None,
    ignore: Annotated[
        str | None,
        Option(metavar="A,B", help="splits, or for parquet the kept columns that a trainer would act on."),
    ] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Write a corpus in another trainer's format. Run it again to resume."""
    _check_usage(options)
    summary = rayprep.export(
        corpus,
        output,
        to=to,
        shard_tokens=shard_tokens,
        tokenizer_name=tokenizer_name,
        ignore=ignore,
        **options,
    )
    print_summary(summary, summaries.of_export(summary), as_json)


@command()
@with_flags(PackingOptions, BatchFormat, ResumeOptions, RunOptions, without=("prune", "repair"))
def pack(
    corpus: CorpusPath,
    output: Output,
    ignore: Ignore = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Write packed rows of one length as Parquet. Run it again to resume."""
    _check_usage(options)
    summary = rayprep.pack(corpus, output, ignore=ignore, **options)
    print_summary(summary, summaries.of_packing(summary), as_json)


def _check_usage(options: dict[str, Any]) -> None:
    """Flags that are wrong whatever the data is are bad usage, which has its own exit status."""
    try:
        for group in RecordOptions, CountOptions, DedupOptions, DecontaminationOptions, RunOptions:
            group.among(options)
        if "seq_len" in options:
            PackingOptions.among(options)
    except rayprep.RayprepError as error:
        raise typer.BadParameter(printable(as_flags(str(error)))) from None
