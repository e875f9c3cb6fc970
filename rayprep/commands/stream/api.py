"""`stream`."""

import os
from contextlib import suppress
from functools import partial
from typing import Any

from rayprep.arguments import InputsLike, TokenizerLike, checks_arguments
from rayprep.commands.stream.input import StreamInput
from rayprep.commands.stream.packer import BatchingOptions
from rayprep.commands.stream.stream import Stream
from rayprep.corpus.folder import JOB
from rayprep.corpus.manifest import COUNTS, MANIFEST
from rayprep.corpus.reader import Corpus, Subfolder, stored_corpus
from rayprep.errors import RayprepError
from rayprep.options import (
    Compression,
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
from rayprep.packing.options import BatchFormat, LongDocuments, PackingOptions, Strategy, Tensors
from rayprep.storage import Location, storage_errors
from rayprep.work.inputs import is_ray_dataset, prepare_inputs


@checks_arguments
def stream(
    source: InputsLike | Corpus,
    *,
    seq_len: int,
    batch_size: int,
    tokenizer: TokenizerLike | None = None,
    world_size: int | None = None,
    start_batch: int = 0,
    strategy: Strategy | None = PackingOptions.strategy,
    long_documents: LongDocuments | None = PackingOptions.long_documents,
    drop_unlabeled: bool | None = PackingOptions.drop_unlabeled,
    reset_positions: bool = BatchFormat.reset_positions,
    segment_ids: bool = BatchFormat.segment_ids,
    return_tensors: Tensors = BatchFormat.return_tensors,
    flatten: bool = BatchFormat.flatten,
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
    workers: int | None = RunOptions.workers,
    address: str | None = RunOptions.address,
    verbose: bool = RunOptions.verbose,
) -> Stream:
    """Tokenize and pack while training runs, with no files in between.

    The batches come in the input's order. To shuffle, `tokenize` the input and use a `Loader`.

    Args:
        source: Any input of `tokenize`, or a stored corpus.
        batch_size: The number of rows in each rank's batch.
        tokenizer: A hub name, a folder, a `tokenizer.json` or a tokenizer object. A stored corpus needs
            none, and neither do records that have `input_ids`.
        world_size: The number of ranks. With more than one, each reads its own `Stream.shard(rank)`. It is
            needed under a launcher such as torchrun.
        start_batch: Leave out this many batches of each rank, to resume a training run.
        seq_len: The number of tokens in a row.
        strategy: "concat" joins all documents and cuts them into rows. It is the default for text.
            "best-fit" cuts no document that fits in a row. It is the default for fine-tuning data.
        long_documents: What best-fit does with a document that is longer than a row: "split" (the default
            for text), "truncate" (the default for fine-tuning data) or "drop".
        drop_unlabeled: Drop each document of fine-tuning data that would have no label in its row. By
            default, they are dropped only if a whole row would otherwise have no label.
        reset_positions: Start `position_ids` again at each document, instead of only at each row.
        segment_ids: Add a field that numbers a row's documents from 1, with 0 on padding.
        return_tensors: "np" gives NumPy arrays, and "pt" gives torch tensors.
        flatten: Join each batch into one row, and add the `cu_seq_lens` that FlashAttention takes.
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
            "splits" says that train and test are ordinary names here, so both are trained on.
        no_eos: Do not end each document with the EOS token.
        eos_token: End each document with this token instead of the tokenizer's EOS.
        split_special_tokens: Encode text that spells a special token as ordinary text.
        engine: "auto" uses the fastest exact engine. "reference" uses only the tokenizers library.
        format: The format of every file. By default, each file's suffix says.
        compression: The compression of every file. By default, each file's suffix says.
        encoding: The character encoding of text files.
        text_unit: Whether a document of a plain text file is the whole file, a line or a paragraph.
        records_field: The field that holds the list of records in a JSON file such as `{"data": [...]}`.
        columns: The names of the columns, for CSV and TSV files that have no header.
        no_quoting: Read the quotes in CSV and TSV files as ordinary characters.
        max_record_mb: Refuse a record of a text file that is larger than this many megabytes.
        on_error: "fail" stops at a bad record. "skip" counts it and leaves its document empty.
        workers: Use this many Ray actors. The default is one for each CPU, up to 8, and 0 runs without Ray.
        address: The HOST:PORT of a Ray cluster. The default is a Ray that is running, or else a new one.
        verbose: Show Ray's own messages.

    Example:
        >>> batches = rayprep.stream("shards", tokenizer="openai-community/gpt2", seq_len=128, batch_size=4)
        >>> {batch["input_ids"].shape for batch in batches}
        {(4, 128)}
    """
    arguments = locals()
    packing, batch_format = PackingOptions.among(arguments), BatchFormat.among(arguments)
    options, run = RecordOptions.among(arguments), RunOptions.among(arguments)
    with storage_errors():
        input = _stream_input(source, tokenizer, options, workers)
    num_ranks = 1 if world_size is None else world_size
    batching = BatchingOptions(packing, input.tokenizer, input.has_masks, batch_size, num_ranks, start_batch)
    start_session = None
    if workers != 0:
        from rayprep.commands.stream.session import StreamSession

        start_session = partial(StreamSession, input, batching, run)
    return Stream(input, batching, batch_format, start_session, knows_ranks=world_size is not None)


def _stream_input(source: Any, tokenizer: Any, options: RecordOptions, workers: int | None) -> StreamInput:
    if isinstance(source, Corpus) or _is_stored(source):
        return StreamInput.of_corpus(stored_corpus(source), tokenizer, options)
    # With a tokenizer, text is read as in `tokenize`. But a pipeline's ids come from `tokenize_dataset`.
    prefers_text = tokenizer is not None and not is_ray_dataset(source)
    prepared = prepare_inputs(
        source, tokenizer, options, finds_ids="without text" if prefers_text else "always"
    )
    if prepared.found.mixing:
        raise RayprepError(prepared.found.mixing)
    return StreamInput.of_inputs(source, prepared, workers)


def _is_stored(source: Any) -> bool:
    """An unfinished corpus counts too, so that `load` explains it. Raw inputs may have a manifest.json."""
    if not isinstance(source, str | os.PathLike):
        return False
    root = Location.of(source).pinned()
    if (root / JOB).stat() or all((root / name).stat() for name in (MANIFEST, COUNTS)):
        return True
    with suppress(RayprepError):
        return isinstance(stored_corpus(source), Subfolder)
    return False
