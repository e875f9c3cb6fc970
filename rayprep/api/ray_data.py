"""`tokenize_dataset`."""

from typing import TYPE_CHECKING

from rayprep.api.types import TokenizerLike
from rayprep.arguments import checks_arguments
from rayprep.errors import require, warn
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
from rayprep.work.inputs import is_ray_dataset, prepare_inputs

if TYPE_CHECKING:
    import ray.data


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
    from rayprep.runtime.stages import add_tokens, rows_to_read

    prepared = prepare_inputs(dataset, tokenizer, options)
    warn(*prepared.warnings)
    return add_tokens(rows_to_read(dataset, prepared), prepared.processor, workers)
