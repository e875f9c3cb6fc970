"""`tokenize`."""

import time
import uuid
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from rayprep.arguments import InputsLike, TokenizerLike, checks_arguments
from rayprep.commands.tokenize.job import RunTotals, TokenizeJob, count_shards
from rayprep.corpus.counts import TokenCounts
from rayprep.corpus.reader import Corpus, load
from rayprep.corpus.writer import npy_bytes
from rayprep.documents import Tally, describe_warnings
from rayprep.errors import require, warn
from rayprep.options import (
    Compression,
    CountOptions,
    EngineChoice,
    FieldNames,
    Format,
    OnError,
    PathLike,
    RecordFunction,
    RecordOptions,
    ResumeOptions,
    RunOptions,
    TextUnit,
    TrainOn,
    Variables,
    field_names,
)
from rayprep.records.processor import nothing_left
from rayprep.storage import Draft, Location, storage_errors
from rayprep.work.driver import run_job
from rayprep.work.inputs import PreparedInputs, is_ray_dataset, prepare_inputs
from rayprep.work.progress import Progress, displayed
from rayprep.work.running import Runners
from rayprep.work.summary import token_summary

if TYPE_CHECKING:
    import ray.data

# MERGED api/tokenizing


@checks_arguments
def tokenize(
    inputs: InputsLike,
    output: PathLike,
    *,
    tokenizer: TokenizerLike,
    text_field: str | None = RecordOptions.text_field,
    text_template: str | None = RecordOptions.text_template,
    ids_field: str | None = RecordOptions.ids_field,
    mask_field: str | None = RecordOptions.mask_field,
    messages_field: str | None = RecordOptions.messages_field,
    tools_field: str | None = RecordOptions.tools_field,
    system_field: str | None = RecordOptions.system_field,
    chat_template: PathLike | None = RecordOptions.chat_template,
    template_kwargs: Variables | None = RecordOptions.template_kwargs,
    train_on: TrainOn = RecordOptions.train_on,
    prompt_field: str | None = RecordOptions.prompt_field,
    completion_field: str | None = RecordOptions.completion_field,
    as_chat: bool = RecordOptions.as_chat,
    where: str | None = RecordOptions.where,
    min_tokens: int | None = RecordOptions.min_tokens,
    max_tokens: int | None = RecordOptions.max_tokens,
    limit: int | None = RecordOptions.limit,
    transform: RecordFunction | None = RecordOptions.transform,
    transform_fields: FieldNames | None = RecordOptions.transform_fields,
    ignore: FieldNames | None = RecordOptions.ignore,
    no_eos: bool = RecordOptions.no_eos,
    eos_token: str | None = RecordOptions.eos_token,
    split_special_tokens: bool = RecordOptions.split_special_tokens,
    engine: EngineChoice = RecordOptions.engine,
    format: Format | None = RecordOptions.format,
    compression: Compression | None = RecordOptions.compression,
    encoding: str = RecordOptions.encoding,
    text_unit: TextUnit = RecordOptions.text_unit,
    records_field: str | None = RecordOptions.records_field,
    columns: FieldNames | None = RecordOptions.columns,
    no_quoting: bool = RecordOptions.no_quoting,
    max_record_mb: float = RecordOptions.max_record_mb,
    on_error: OnError = RecordOptions.on_error,
    keep: FieldNames | None = None,
    fingerprint: str | None = None,
    overwrite: bool = ResumeOptions.overwrite,
    prune: bool = ResumeOptions.prune,
    repair: bool = ResumeOptions.repair,
    workers: int | None = RunOptions.workers,
    address: str | None = RunOptions.address,
    progress: bool = RunOptions.progress,
    verbose: bool = RunOptions.verbose,
) -> Corpus:
    """Tokenize `inputs` into the folder `output`, with one output shard for each input shard.

    The same call, made again, resumes. The returned corpus has the run's `summary`.

    Args:
        inputs: A file, folder, glob or URI, or a list of those; a Hugging Face or Ray dataset; or a dict
            from a shard's name to a function that yields its texts or records.
        output: The folder to write, as a path or a URI. It must be new, empty or an earlier output.
        tokenizer: A hub name, a folder, a `tokenizer.json` or a tokenizer object.
        text_field: The field that holds the text, or "a.b" for a nested one. The default is "text".
        text_template: Make the text from several fields, with a template such as "{{ title }}: {{ body }}".
        ids_field: Take ready-made token ids from this field, and add nothing to them.
        mask_field: The field with those ids' loss mask or labels, several as "a,b", or "none". By default,
            "labels", "completion_mask" and "assistant_masks" are read. A function's records need it named.
        messages_field: Take a conversation from this field, and put the loss on the assistant's replies.
        tools_field: The field that holds a conversation's tools, if it has any.
        system_field: The field that holds a conversation's system prompt, unless it has a usual name.
        chat_template: A Jinja file to use in place of the tokenizer's chat template.
        template_kwargs: Variables for the chat template, such as `{"enable_thinking": False}`.
        train_on: Put the loss on "all" replies of a conversation, or only on the "last".
        prompt_field: Take a prompt from this field. It gets no loss.
        completion_field: Take the text that follows the prompt from this field. It gets the loss.
            With it, `text_template` builds the prompt.
        as_chat: Put the prompt and the completion in the chat template, as a question and its reply.
        where: Keep only the records that match this condition, such as "score >= 3 and meta.lang == 'en'".
        min_tokens: Drop the documents that have fewer tokens than this, counting the BOS and EOS.
        max_tokens: Drop the documents that have more tokens than this.
        limit: Read only this many records from the start of each shard, for a trial.
        transform: A function that gets a record as a dict, and returns a record, or None to drop it.
        transform_fields: The fields that `transform` needs, besides those that the document is made from.
        ignore: What a record may lose, such as "reasoning", "tools", "system" or a field's name.
            "splits" says that train and test are ordinary names here. The corpus remembers it.
        no_eos: Do not end each document with the EOS token.
        eos_token: End each document with this token instead of the tokenizer's EOS.
        split_special_tokens: Encode text that spells a special token as ordinary text.
        engine: "auto" uses the fastest exact engine. "reference" uses only the tokenizers library.
        format: The format of every file. By default, each file's suffix says. "megatron" reads only
            Megatron's `.bin` and `.idx` files, which are otherwise read where there is no other input.
        compression: The compression of every file. By default, each file's suffix says.
        encoding: The character encoding of text files.
        text_unit: Whether a document of a plain text file is the whole file, a line or a paragraph.
        records_field: The field that holds the list of records in a JSON file such as `{"data": [...]}`.
        columns: The names of the columns, for CSV and TSV files that have no header.
        no_quoting: Read the quotes in CSV and TSV files as ordinary characters.
        max_record_mb: Refuse a record of a text file that is larger than this many megabytes.
        on_error: "fail" stops at a bad record. "skip" counts it and leaves its document empty.
        keep: The fields to store in a Parquet file beside each shard, such as `["id", "meta.url"]`.
        fingerprint: A string that you change whenever a dataset's or function's contents change, or
            `transform` does. A run with any of those resumes only if it has one.
        overwrite: Start again from nothing. Only the files that rayprep wrote are deleted.
        prune: Delete the shards whose inputs are gone, instead of refusing to run.
        repair: Check the finished shards against their checksums, and tokenize the damaged ones again.
        workers: Use at most this many Ray actors, or with 0 only the calling thread. By default, a small
            job on files runs on threads, and any other on one actor for each CPU.
        address: The HOST:PORT of a Ray cluster. The default is a Ray that is running, or this machine.
        progress: Show progress on stderr.
        verbose: Show Ray's own messages.

    Raises:
        RayprepError: Something is wrong that you can fix. The message gives the cause and the remedy.

    Example:
        >>> corpus = rayprep.tokenize("shards", "corpus", tokenizer="openai-community/gpt2", on_error="skip")
        >>> corpus.summary["num_skipped"]
        0
    """
    arguments, started, root = locals(), time.monotonic(), Location.of_output(output)
    options, resume, run = (
        RecordOptions.among(arguments),
        ResumeOptions.among(arguments),
        RunOptions.among(arguments),
    )
    with storage_errors(), Runners(run) as runners:
        prepared = prepare_inputs(
            inputs,
            tokenizer,
            options,
            keep=field_names("keep", keep),
            fingerprint=fingerprint,
            output=root,
            may_be_done=root.is_folder(),
            runners=runners,
        )
        job = TokenizeJob(prepared)
        with displayed(Progress("tokenizing"), progress) as state:
            _, num_reused = run_job(job, root, resume, runners.open, state)
    corpus = load(output)
    corpus.summary = _summary(prepared, job.totals, runners.name, started)
    corpus.summary |= {"output": root.uri, "num_shards_reused": num_reused}
    corpus.summary["warnings"] += nothing_left(job.totals.total())
    warn(*corpus.summary["warnings"])
    return corpus


# MERGED api/counting
# `count`.


@checks_arguments
def count(
    inputs: InputsLike,
    *,
    tokenizer: TokenizerLike,
    text_field: str | None = RecordOptions.text_field,
    text_template: str | None = RecordOptions.text_template,
    ids_field: str | None = RecordOptions.ids_field,
    mask_field: str | None = RecordOptions.mask_field,
    messages_field: str | None = RecordOptions.messages_field,
    tools_field: str | None = RecordOptions.tools_field,
    system_field: str | None = RecordOptions.system_field,
    chat_template: PathLike | None = RecordOptions.chat_template,
    template_kwargs: Variables | None = RecordOptions.template_kwargs,
    train_on: TrainOn = RecordOptions.train_on,
    prompt_field: str | None = RecordOptions.prompt_field,
    completion_field: str | None = RecordOptions.completion_field,
    as_chat: bool = RecordOptions.as_chat,
    where: str | None = RecordOptions.where,
    min_tokens: int | None = RecordOptions.min_tokens,
    max_tokens: int | None = RecordOptions.max_tokens,
    limit: int | None = RecordOptions.limit,
    transform: RecordFunction | None = RecordOptions.transform,
    transform_fields: FieldNames | None = RecordOptions.transform_fields,
    ignore: FieldNames | None = RecordOptions.ignore,
    no_eos: bool = RecordOptions.no_eos,
    eos_token: str | None = RecordOptions.eos_token,
    split_special_tokens: bool = RecordOptions.split_special_tokens,
    engine: EngineChoice = RecordOptions.engine,
    format: Format | None = RecordOptions.format,
    compression: Compression | None = RecordOptions.compression,
    encoding: str = RecordOptions.encoding,
    text_unit: TextUnit = RecordOptions.text_unit,
    records_field: str | None = RecordOptions.records_field,
    columns: FieldNames | None = RecordOptions.columns,
    no_quoting: bool = RecordOptions.no_quoting,
    max_record_mb: float = RecordOptions.max_record_mb,
    on_error: OnError = RecordOptions.on_error,
    by: str | None = CountOptions.by,
    save: PathLike | None = None,
    workers: int | None = RunOptions.workers,
    address: str | None = RunOptions.address,
    progress: bool = RunOptions.progress,
    verbose: bool = RunOptions.verbose,
) -> TokenCounts:
    """Count how often each token id occurs in `inputs`, without storing any tokens.

    If no field is named and the records have `input_ids`, those ids are counted as they are.

    Args:
        inputs: Any input of `tokenize`: files, a dataset, or a dict of functions that yield records.
        tokenizer: A hub name, a folder, a `tokenizer.json` or a tokenizer object.
        text_field: The field that holds the text, or "a.b" for a nested one. The default is "text".
        text_template: Make the text from several fields, with a template such as "{{ title }}: {{ body }}".
        ids_field: Take ready-made token ids from this field, and add nothing to them.
        mask_field: The field with those ids' loss mask or labels, several as "a,b", or "none". By default,
            "labels", "completion_mask" and "assistant_masks" are read. A function's records need it named.
        messages_field: Take a conversation from this field, and put the loss on the assistant's replies.
        tools_field: The field that holds a conversation's tools, if it has any.
        system_field: The field that holds a conversation's system prompt, unless it has a usual name.
        chat_template: A Jinja file to use in place of the tokenizer's chat template.
        template_kwargs: Variables for the chat template, such as `{"enable_thinking": False}`.
        train_on: Put the loss on "all" replies of a conversation, or only on the "last".
        prompt_field: Take a prompt from this field. It gets no loss.
        completion_field: Take the text that follows the prompt from this field. It gets the loss.
            With it, `text_template` builds the prompt.
        as_chat: Put the prompt and the completion in the chat template, as a question and its reply.
        where: Keep only the records that match this condition, such as "score >= 3 and meta.lang == 'en'".
        min_tokens: Drop the documents that have fewer tokens than this, counting the BOS and EOS.
        max_tokens: Drop the documents that have more tokens than this.
        limit: Read only this many records from the start of each shard, for a trial.
        transform: A function that gets a record as a dict, and returns a record, or None to drop it.
        transform_fields: The fields that `transform` needs, besides those that the document is made from.
        ignore: It is taken as in `tokenize`. Counting reads all splits either way.
        no_eos: Do not end each document with the EOS token.
        eos_token: End each document with this token instead of the tokenizer's EOS.
        split_special_tokens: Encode text that spells a special token as ordinary text.
        engine: "auto" uses the fastest exact engine. "reference" uses only the tokenizers library.
        format: The format of every file. By default, each file's suffix says. "megatron" reads only
            Megatron's `.bin` and `.idx` files, which are otherwise read where there is no other input.
        compression: The compression of every file. By default, each file's suffix says.
        encoding: The character encoding of text files.
        text_unit: Whether a document of a plain text file is the whole file, a line or a paragraph.
        records_field: The field that holds the list of records in a JSON file such as `{"data": [...]}`.
        columns: The names of the columns, for CSV and TSV files that have no header.
        no_quoting: Read the quotes in CSV and TSV files as ordinary characters.
        max_record_mb: Refuse a record of a text file that is larger than this many megabytes.
        on_error: "fail" stops at a bad record. "skip" counts it and leaves its document empty.
        by: Also count the documents and tokens for each value of this field, in `summary["by"]`.
        save: Also store the count of each id in this `.npy` file.
        workers: Use at most this many Ray actors, or with 0 only the calling thread. By default, a small
            job on files runs on threads, and any other on one actor for each CPU.
        address: The HOST:PORT of a Ray cluster. The default is a Ray that is running, or this machine.
        progress: Show progress on stderr.
        verbose: Show Ray's own messages.

    Example:
        >>> counts = rayprep.count("shards", tokenizer="openai-community/gpt2")
        >>> len(counts.per_id)
        50257
    """
    arguments, started = locals(), time.monotonic()
    options, run = RecordOptions.among(arguments), RunOptions.among(arguments)
    CountOptions.among(arguments)
    target = None if save is None else Location.of_output(save)
    with storage_errors(), Runners(run) as runners:
        if target:
            require(not target.is_folder(), f"`save` needs a file's name, and {target} is a folder")
            _try_writing(target.parent / f".{uuid.uuid4().hex}.tmp")
        prepared = prepare_inputs(
            inputs,
            tokenizer,
            options,
            finds_ids="always",
            only_counts=True,
            by=by,
            runners=runners,
        )
        with displayed(Progress("counting"), progress) as state:
            totals = count_shards(prepared, runners.open, state, by)
        if target:
            with Draft(target, target.parent) as draft:
                draft.write(npy_bytes(totals.per_id))
                draft.publish()
    counts = TokenCounts(totals.per_id, totals.total(), prepared.tokenizer.load)
    counts.summary = _summary(prepared, totals, runners.name, started)
    counts.summary["by"] = totals.breakdown.summary() if totals.breakdown else None
    counts.summary["warnings"] += nothing_left(totals.total())
    warn(*counts.summary["warnings"])
    return counts


def _try_writing(probe: Location) -> None:
    """A place that cannot be written must fail before the work."""
    with Draft(probe, probe.parent) as draft:
        draft.publish()
    with suppress(OSError):  # Saving needs no right to delete.
        probe.delete()


# MERGED api/ray_data
# `tokenize_dataset`.


@checks_arguments
def tokenize_dataset(
    dataset: "ray.data.Dataset",
    *,
    tokenizer: TokenizerLike,
    text_field: str | None = RecordOptions.text_field,
    text_template: str | None = RecordOptions.text_template,
    ids_field: str | None = RecordOptions.ids_field,
    mask_field: str | None = RecordOptions.mask_field,
    messages_field: str | None = RecordOptions.messages_field,
    tools_field: str | None = RecordOptions.tools_field,
    system_field: str | None = RecordOptions.system_field,
    chat_template: PathLike | None = RecordOptions.chat_template,
    template_kwargs: Variables | None = RecordOptions.template_kwargs,
    train_on: TrainOn = RecordOptions.train_on,
    prompt_field: str | None = RecordOptions.prompt_field,
    completion_field: str | None = RecordOptions.completion_field,
    as_chat: bool = RecordOptions.as_chat,
    where: str | None = RecordOptions.where,
    min_tokens: int | None = RecordOptions.min_tokens,
    max_tokens: int | None = RecordOptions.max_tokens,
    limit: int | None = RecordOptions.limit,
    transform: RecordFunction | None = RecordOptions.transform,
    transform_fields: FieldNames | None = RecordOptions.transform_fields,
    ignore: FieldNames | None = RecordOptions.ignore,
    no_eos: bool = RecordOptions.no_eos,
    eos_token: str | None = RecordOptions.eos_token,
    split_special_tokens: bool = RecordOptions.split_special_tokens,
    engine: EngineChoice = RecordOptions.engine,
    format: Format | None = RecordOptions.format,
    compression: Compression | None = RecordOptions.compression,
    encoding: str = RecordOptions.encoding,
    text_unit: TextUnit = RecordOptions.text_unit,
    records_field: str | None = RecordOptions.records_field,
    no_quoting: bool = RecordOptions.no_quoting,
    max_record_mb: float = RecordOptions.max_record_mb,
    on_error: OnError = RecordOptions.on_error,
    workers: int | None = RunOptions.workers,
) -> "ray.data.Dataset":
    """Add a stage of tokenizing actors to a Ray Dataset, which gives each row an `input_ids` list.

    Fine-tuning data also gets `assistant_masks`. The other columns stay as they are, even if `transform`
    changes them. A row that is dropped gets an empty list.

    Args:
        dataset: The `ray.data.Dataset` to add the stage to.
        tokenizer: A hub name, a folder, a `tokenizer.json` or a tokenizer object.
        text_field: The field that holds the text, or "a.b" for a nested one. The default is "text".
        text_template: Make the text from several fields, with a template such as "{{ title }}: {{ body }}".
        ids_field: Take ready-made token ids from this field, and add nothing to them.
        mask_field: The field with those ids' loss mask or labels, several as "a,b", or "none". By default,
            "labels", "completion_mask" and "assistant_masks" are read. A function's records need it named.
        messages_field: Take a conversation from this field, and put the loss on the assistant's replies.
        tools_field: The field that holds a conversation's tools, if it has any.
        system_field: The field that holds a conversation's system prompt, unless it has a usual name.
        chat_template: A Jinja file to use in place of the tokenizer's chat template.
        template_kwargs: Variables for the chat template, such as `{"enable_thinking": False}`.
        train_on: Put the loss on "all" replies of a conversation, or only on the "last".
        prompt_field: Take a prompt from this field. It gets no loss.
        completion_field: Take the text that follows the prompt from this field. It gets the loss.
            With it, `text_template` builds the prompt.
        as_chat: Put the prompt and the completion in the chat template, as a question and its reply.
        where: Keep only the records that match this condition, such as "score >= 3 and meta.lang == 'en'".
        min_tokens: Drop the documents that have fewer tokens than this, counting the BOS and EOS.
        max_tokens: Drop the documents that have more tokens than this.
        limit: Read only this many rows from the start of the dataset, for a trial.
        transform: A function that gets a record as a dict, and returns a record, or None to drop it.
        transform_fields: The fields that `transform` needs, besides those that the document is made from.
        ignore: It is taken as in `tokenize`. A Ray Dataset has no splits.
        no_eos: Do not end each document with the EOS token.
        eos_token: End each document with this token instead of the tokenizer's EOS.
        split_special_tokens: Encode text that spells a special token as ordinary text.
        engine: "auto" uses the fastest exact engine. "reference" uses only the tokenizers library.
        format, compression, encoding, text_unit, records_field, no_quoting, max_record_mb: These say how
            files are read, so they have no effect on a dataset.
        on_error: "fail" fails the pipeline at a bad record. "skip" gives it an empty list.
        workers: Use at most this many actors. By default, Ray Data decides.

    Example:
        >>> texts = ray.data.from_items([{"text": "Hello"}])
        >>> rayprep.tokenize_dataset(texts, tokenizer="openai-community/gpt2").take_all()
        [{'text': 'Hello', 'input_ids': [15496, 50256]}]
    """
    options = RecordOptions.among(locals())
    require(is_ray_dataset(dataset), f"`dataset` must be a ray.data.Dataset, not a {type(dataset).__name__}")
    require(
        workers is None or workers > 0, "`workers` must be 1 or more, since a Ray Data stage runs on actors"
    )
    from rayprep.work.ray.stages import add_tokens

    prepared = prepare_inputs(dataset, tokenizer, options)
    warn(*prepared.warnings)
    return add_tokens(dataset, prepared.processor, workers)


def _summary(inputs: PreparedInputs, totals: RunTotals, runner: str | None, started: float) -> dict[str, Any]:
    processor, tallies = inputs.processor, totals.tallies()
    total = sum(tallies.values(), Tally())
    return {
        **total.summary(),
        "num_shards": len(tallies),
        "warnings": [*inputs.warnings, *describe_warnings(tallies)],
        **token_summary(totals.per_id, total, processor.spec.info, processor.encoder.kind),
        **totals.summary(inputs.found.shards),
        "ids_field": inputs.options.ids_field,
        "passed_over": inputs.found.ignored,
        "runner": runner,
        "seconds": round(time.monotonic() - started, 2),
    }
