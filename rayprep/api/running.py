"""The keyword options that `tokenize`, `count`, `tokenize_dataset` and `stream` share."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, get_args

from rayprep.errors import require, whole_number
from rayprep.options import Format, PathLike
from rayprep.records.completion import CompletionEncoder
from rayprep.records.encoder import RecordEncoder
from rayprep.records.ids import IdsEncoder
from rayprep.records.processor import ChunkProcessor
from rayprep.records.text import TextEncoder
from rayprep.sources.shard import ReadOptions
from rayprep.tokenizer.spec import EncodingOptions, TokenizerSpec, describe, unnamed_tokenizer
from rayprep.work.runner import Runner, SerialRunner


@dataclass(frozen=True, kw_only=True)
class RecordOptions:
    """How records are read and encoded. Each is the command-line flag of the same name."""

    text_field: str | None = None
    ids_field: str | None = None
    messages_field: str | None = None
    tools_field: str = "tools"
    chat_template: PathLike | None = None
    prompt_field: str | None = None
    completion_field: str | None = None

    no_eos: bool = False
    eos_token: str | None = None
    split_special_tokens: bool = False
    engine: str = "auto"

    format: str | None = None
    encoding: str = "utf-8"
    text_unit: str = "file"
    max_record_mb: float = 64
    on_error: str = "fail"

    def __post_init__(self) -> None:
        flags = self._field_flags()
        require(len(flags) <= 1, f"{' and '.join(flags)} exclude each other")
        require(
            (self.prompt_field is None) == (self.completion_field is None),
            "--prompt-field and --completion-field go together",
        )
        require(self.on_error in ("fail", "skip"), f'--on-error must be fail or skip, not "{self.on_error}"')
        require(0 < self.max_record_mb <= 1 << 20, "--max-record-mb must be above 0, and at most 1048576")
        if self.messages_field is None:
            require(self.chat_template is None, "--chat-template needs --messages-field")
        else:
            require(
                not self.split_special_tokens,
                "--split-special-tokens would take a conversation's markers apart; leave it out",
            )
            require(self.eos_token is None, "a conversation ends as its template does; leave out --eos-token")
        require(not (self.no_eos and self.eos_token), "--no-eos and --eos-token contradict each other")
        require(self.format in (None, *get_args(Format)), "--format names no format")

    @property
    def names_a_field(self) -> bool:
        return bool(self._field_flags())

    def read_options(self, keep: Sequence[str] = ()) -> ReadOptions:
        """Known without the tokenizer, so that the inputs are checked before it is loaded."""
        flags = self._field_flags() or {"--text-field": "text"}
        fields = [*flags.values(), *([] if self.completion_field is None else [self.completion_field])]
        return ReadOptions(
            fields=tuple(fields),
            optional_fields=(*([self.tools_field] if self.messages_field else []), *keep),
            field_type=None if self.ids_field or self.prompt_field else list if self.messages_field else str,
            field_option="messages_field" if self.messages_field else "text_field",
            format=self.format,  # type: ignore[arg-type]
            encoding=self.encoding,
            text_unit=self.text_unit,  # type: ignore[arg-type]
            max_record_bytes=int(self.max_record_mb * (1 << 20)),
        )

    def processor(self, tokenizer: Any, keep: Sequence[str] = ()) -> ChunkProcessor:
        """`tokenizer` is a loaded, private copy; None will do for records that hold ids."""
        require(all(keep), "a field's name is empty")
        spec = unnamed_tokenizer() if tokenizer is None else describe(tokenizer, self._encoding_options())
        encoder = self._encoder(tokenizer, spec)
        return ChunkProcessor(spec, encoder, self.read_options(keep), tuple(keep), self.on_error == "skip")

    def _field_flags(self) -> dict[str, str]:
        fields = {
            "--text-field": self.text_field,
            "--ids-field": self.ids_field,
            "--messages-field": self.messages_field,
            "--prompt-field": self.prompt_field,
        }
        return {flag: field for flag, field in fields.items() if field is not None}

    def _encoding_options(self) -> EncodingOptions:
        eos = not (self.no_eos or self.messages_field or self.ids_field)
        return EncodingOptions(eos, self.eos_token, self.split_special_tokens, self.engine)  # type: ignore[arg-type]

    def _encoder(self, tokenizer: Any, spec: TokenizerSpec) -> RecordEncoder:
        if self.ids_field is not None:
            return IdsEncoder(self.ids_field, spec.info.vocab_size)
        if self.messages_field is not None:
            from rayprep.records.conversation import ConversationEncoder

            require(not spec.split_special_tokens, "this tokenizer is set to take the chat markers apart")
            return ConversationEncoder.of(
                tokenizer,
                messages_field=self.messages_field,
                tools_field=self.tools_field,
                chat_template=self.chat_template,
            )
        if self.prompt_field is not None and self.completion_field is not None:
            return CompletionEncoder(self.prompt_field, self.completion_field)
        return TextEncoder(self.read_options().fields[0])


@dataclass(frozen=True)
class RunOptions:
    """Where a job runs."""

    workers: int | None
    address: str | None
    verbose: bool

    def __post_init__(self) -> None:
        if self.workers is not None:
            whole_number("--workers", self.workers, minimum=0)

    def open_runner(self) -> AbstractContextManager[Runner]:
        if self.workers == 0:
            return nullcontext(SerialRunner())
        from rayprep.runtime.pool import open_pool

        return open_pool(self.address, self.workers, self.verbose)
