"""`count`."""

import time
import uuid
from contextlib import suppress

from rayprep.api.running import Runners, shard_ray_dataset
from rayprep.api.summary import run_summary
from rayprep.api.types import InputsLike, TokenizerLike
from rayprep.arguments import checks_arguments
from rayprep.corpus.counts import TokenCounts
from rayprep.corpus.finish import npy_bytes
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
    RunOptions,
    TextUnit,
    TrainOn,
    Variables,
)
from rayprep.records.filters import nothing_left
from rayprep.storage import Draft, Location, storage_errors
from rayprep.work.inputs import prepare_inputs
from rayprep.work.progress import Progress, displayed
from rayprep.work.tokenizing import count_shards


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
            shard_ray_dataset=shard_ray_dataset,
            start_ray_during=runners.start_during,
        )
        with displayed(Progress("counting"), progress) as state:
            totals = count_shards(prepared, runners.open, state, by)
        if target:
            with Draft(target, target.parent) as draft:
                draft.write(npy_bytes(totals.per_id))
                draft.publish()
    counts = TokenCounts(totals.per_id, totals.total(), prepared.tokenizer.load)
    counts.summary = run_summary(prepared, totals, runners.name, started)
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
