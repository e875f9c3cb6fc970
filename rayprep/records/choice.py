"""From the user's options to the fields that are read, and the encoder for that kind of record."""

from rayprep.options import TOOLS_FIELD, RecordOptions
from rayprep.records.completion import CompletionEncoder
from rayprep.records.encoder import RecordEncoder
from rayprep.records.ids import MASK_FIELD, PADDING_FIELD, IdsEncoder
from rayprep.records.processor import ChunkProcessor
from rayprep.records.text import TEXT_FIELD, TextEncoder
from rayprep.sources.shard import ReadOptions
from rayprep.tokenizer.prepared import PreparedTokenizer
from rayprep.tokenizer.spec import EncodingOptions


def read_options(options: RecordOptions, keep: tuple[str, ...] = ()) -> ReadOptions:
    main_option = options.main_field_option or "text_field"
    fields = (getattr(options, main_option) or TEXT_FIELD, options.completion_field)
    optional: tuple[str, ...] = ()
    if options.ids_field:
        optional = options.mask_field or MASK_FIELD, PADDING_FIELD
    elif options.messages_field:
        optional = (options.tools_field or TOOLS_FIELD,)
    integer_lists = (options.ids_field, *optional) if options.ids_field else ()
    return ReadOptions(
        fields=tuple(filter(None, fields)),
        optional_fields=(*optional, *keep),
        field_type=list if options.messages_field else None if options.ids_field or fields[1] else str,
        field_option=main_option,
        integer_lists=tuple(name for name in integer_lists if name and name not in keep),
        partition_fields=tuple(name for name in keep if name not in (*fields, *optional)),
        format=options.format,
        compression=options.compression,
        encoding=options.encoding,
        text_unit=options.text_unit,
        records_field=options.records_field,
        no_quoting=bool(options.no_quoting),
        max_record_bytes=max(int(options.max_record_mb * (1 << 20)), 1),
    )


def encoding_options(options: RecordOptions) -> EncodingOptions:
    adds_eos = not (options.no_eos or options.messages_field or options.ids_field)
    return EncodingOptions(adds_eos, options.eos_token, bool(options.split_special_tokens), options.engine)


def make_processor(
    options: RecordOptions, tokenizer: PreparedTokenizer, keep: tuple[str, ...], *, only_counts: bool
) -> ChunkProcessor:
    engines, encoder = tokenizer.engines, _encoder(options, tokenizer, only_counts)
    if not options.ids_field:
        _ = engines.verdict  # Probing here spares every worker from doing it.
    return ChunkProcessor(engines, encoder, read_options(options, keep), keep, options.on_error == "skip")


def _encoder(options: RecordOptions, tokenizer: PreparedTokenizer, only_counts: bool) -> RecordEncoder:
    if options.ids_field:
        return IdsEncoder(
            options.ids_field, tokenizer.engines.spec.info.vocab_size, options.mask_field, only_counts
        )
    if options.messages_field:
        from rayprep.records.conversation import ConversationEncoder  # Jinja is slow to import.

        return ConversationEncoder.of(
            tokenizer.chat,
            messages_field=options.messages_field,
            tools_field=options.tools_field or TOOLS_FIELD,
            chat_template=options.chat_template,
        )
    if options.prompt_field and options.completion_field:
        return CompletionEncoder(options.prompt_field, options.completion_field)
    return TextEncoder(options.text_field or TEXT_FIELD)
