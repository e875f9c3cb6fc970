"""The options that several functions and commands share, each with its type and its one default.

A field's name is the Python keyword and, with dashes, the flag. The functions' docstrings describe them.
This module imports nothing heavy, so that `rayprep --help` is quick.
"""

import dataclasses
import json
import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

from rayprep.errors import RayprepError, require, whole_number

PathLike = str | os.PathLike[str]
FieldNames = str | Iterable[str]
RecordFunction = Callable[[dict[str, Any]], Mapping[str, Any] | None]
Variables = Mapping[str, Any] | str

Format = Literal["jsonl", "json", "parquet", "arrow", "csv", "tsv", "text", "megatron"]
Compression = Literal["gzip", "zstd", "bzip2", "xz", "none"]
TextUnit = Literal["file", "line", "paragraph"]
TrainOn = Literal["all", "last"]
OnError = Literal["fail", "skip"]
EngineChoice = Literal["auto", "reference"]
ExportFormat = Literal["parquet", "datatrove", "megatron", "llmc", "olmo"]

TOOLS_FIELD = "tools"
SYSTEM_FIELD = "system"
# transformers takes these beside a template's variables, but here they would break the mask or be ignored.
RESERVED_VARIABLES = frozenset(
    {"messages", "add_generation_prompt", "continue_final_message", "chat_template"}
)
CHAT_OPTIONS = ("chat_template", "template_kwargs", "system_field", "train_on")
MAX_RECORD_MB = 1 << 20
MAIN_FIELDS = ("text_field", "text_template", "ids_field", "messages_field", "prompt_field")
CONTRADICTIONS = {
    ("no_eos", "eos_token"): "one leaves the EOS out, and the other names it",
    ("ids_field", "eos_token"): "ready-made ids are stored as they are, with nothing added",
    ("messages_field", "eos_token"): "a conversation ends as its chat template ends it",
    ("messages_field", "split_special_tokens"): "the conversation's markers would be taken apart",
    ("as_chat", "eos_token"): "a conversation ends as its chat template ends it",
    ("as_chat", "split_special_tokens"): "the conversation's markers would be taken apart",
}
PREREQUISITES = {
    "prompt_field": ("completion_field",),
    "completion_field": ("prompt_field", "text_template"),
    **dict.fromkeys([*CHAT_OPTIONS, "as_chat"], ("messages_field", "completion_field")),
    "mask_field": ("ids_field",),
    "transform_fields": ("transform",),
}
SPLITS = "splits"
CHAT_PARTS = ("reasoning", TOOLS_FIELD, SYSTEM_FIELD, "call_text", "parts", "roles", "blocks")
"""The parts of a conversation that `ignore` can name. Any other name but "splits" is a field's."""
MINIMUMS = {"min_tokens": 0, "max_tokens": 1, "limit": 1}


def field_names(option: str, value: FieldNames | None) -> tuple[str, ...]:
    """Read a list of fields, or a string of them with commas between."""
    is_string = value and isinstance(value, str)
    names = [name.strip() for name in str(value).split(",")] if is_string else list(value or ())
    require(
        all(name and isinstance(name, str) for name in names),
        f"`{option}` must list field names, not {value!r}",
    )
    return tuple(dict.fromkeys(names))


def ignored_names(value: FieldNames | None) -> tuple[str, ...]:
    """Read the `ignore` of a function that takes a stored corpus, whose records are already tokenized."""
    names = field_names("ignore", value)
    unknown = [name for name in names if name != SPLITS]
    require(not unknown, f"`ignore` takes {SPLITS}, not {''.join(unknown[:1])!r}")
    return names


def template_variables(given: Variables | None) -> dict[str, Any]:
    """Read `template_kwargs`. They must fit in JSON, since a corpus records them."""
    wanted = '`template_kwargs` must be a JSON object, such as {"enable_thinking": false}'
    try:
        variables = json.loads(given if isinstance(given, str) else json.dumps(dict(given or {})))
    except (TypeError, ValueError, RecursionError) as error:
        raise RayprepError(f"{wanted}: {error}") from None
    require(isinstance(variables, dict), wanted)
    reserved = RESERVED_VARIABLES.intersection(variables)
    require(not reserved, f'`template_kwargs` cannot set "{min(reserved, default="")}"')
    return dict(variables)


@dataclass(frozen=True, kw_only=True)
class Options:
    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Self:
        """Pick this class's options out of all the arguments of a call."""
        names = {field.name for field in dataclasses.fields(cls)}
        return cls(**{name: value for name, value in arguments.items() if name in names})

    def given(self) -> list[str]:
        """The names of the options that differ from their defaults."""
        values = ((field, getattr(self, field.name)) for field in dataclasses.fields(self))
        return [field.name for field, value in values if value is not None and value != field.default]


@dataclass(frozen=True, kw_only=True)
class FileOptions(Options):
    """How files are read as records."""

    format: Format | None = None
    compression: Compression | None = None
    encoding: str = "utf-8"
    text_unit: TextUnit = "file"
    records_field: str | None = None
    columns: FieldNames | None = None
    no_quoting: bool = False
    max_record_mb: float = 64
    on_error: OnError = "fail"

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", field_names("columns", self.columns) or None)
        require(self.records_field != "", "`records_field` is empty")
        require(
            0 < self.max_record_mb <= MAX_RECORD_MB,
            f"`max_record_mb` must be above 0 and at most {MAX_RECORD_MB}, not {self.max_record_mb}",
        )
        try:
            "".encode(self.encoding)
        except (LookupError, ValueError):
            raise RayprepError(
                f"`encoding` must be a text encoding, such as utf-8, utf-16 or cp1252, not {self.encoding!r}"
            ) from None


@dataclass(frozen=True, kw_only=True)
class RecordOptions(FileOptions):
    """How records are read and turned into documents."""

    text_field: str | None = None
    text_template: str | None = None
    ids_field: str | None = None
    mask_field: str | None = None
    messages_field: str | None = None
    tools_field: str | None = TOOLS_FIELD
    system_field: str | None = None
    chat_template: PathLike | None = None
    template_kwargs: Variables | None = None
    train_on: TrainOn = "all"
    prompt_field: str | None = None
    completion_field: str | None = None
    as_chat: bool = False
    pairs_hold_messages: bool = False
    """This is no keyword. It is set once the first prompt or completion is found to be messages."""
    sampled_fields: tuple[str, ...] = ()
    """This is no keyword. It has the fields that a sample of ready-made ids shows to be worth reading."""

    where: str | None = None
    min_tokens: int | None = None
    max_tokens: int | None = None
    limit: int | None = None
    transform: RecordFunction | None = None
    transform_fields: FieldNames | None = None
    ignore: FieldNames | None = None

    no_eos: bool = False
    eos_token: str | None = None
    split_special_tokens: bool = False
    engine: EngineChoice = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        # The names may come as an iterator, which can be read only once.
        object.__setattr__(
            self, "transform_fields", field_names("transform_fields", self.transform_fields) or None
        )
        object.__setattr__(self, "template_kwargs", template_variables(self.template_kwargs) or None)
        object.__setattr__(self, "ignore", field_names("ignore", self.ignore) or None)
        given = self.given()
        for name in given:
            value = getattr(self, name)
            require(
                value != "" or not name.endswith(("_field", "where", "text_template")), f"`{name}` is empty"
            )
            if name in MINIMUMS:
                object.__setattr__(self, name, whole_number(name, value, minimum=MINIMUMS[name]))
        require(
            self.max_tokens is None or (self.min_tokens or 0) <= self.max_tokens,
            "`min_tokens` is above `max_tokens`, so every record would be dropped",
        )
        main_fields = [f"`{name}`" for name in MAIN_FIELDS if name in given]
        require(len(main_fields) <= 1, f"{' and '.join(main_fields)} exclude each other; give only one")
        for (first, second), reason in CONTRADICTIONS.items():
            require(
                not {first, second} <= {*given}, f"`{first}` and `{second}` contradict each other: {reason}"
            )
        require(
            not (self.pairs_hold_messages and (self.eos_token or self.split_special_tokens)),
            "the records hold messages, so `eos_token` and `split_special_tokens` cannot be used",
        )
        for name, needed in PREREQUISITES.items():
            require(
                name not in given or set(needed).intersection(given),
                f"`{name}` works only together with `{'` or `'.join(needed)}`",
            )
        for name in (*MAIN_FIELDS, "completion_field", "mask_field"):
            require(getattr(self, name) not in self.ignored, f"`ignore` and `{name}` name the same field")
        require(
            not self.prompt_field or self.prompt_field != self.completion_field,
            f'`prompt_field` and `completion_field` are both "{self.prompt_field}"; name two fields',
        )

    @property
    def is_chat(self) -> bool:
        return bool(self.messages_field or self.as_chat or self.pairs_hold_messages)

    @property
    def ignored(self) -> frozenset[str]:
        """What a record may lose: parts of its conversation, or fields."""
        return frozenset(self.ignore or ()) - {SPLITS}

    @property
    def mask_fields(self) -> tuple[str, ...]:
        """The fields that `mask_field` names."""
        return () if self.mask_field == "none" else field_names("mask_field", self.mask_field)

    @property
    def main_field_option(self) -> str | None:
        """The option that says what kind of record this is, if one was given."""
        return next((name for name in MAIN_FIELDS if getattr(self, name) is not None), None)


@dataclass(frozen=True, kw_only=True)
class CountOptions(Options):
    """What `count` reports beyond its totals."""

    by: str | None = None

    def __post_init__(self) -> None:
        require(self.by != "", "`by` is empty")


@dataclass(frozen=True, kw_only=True)
class DedupOptions(Options):
    exact: bool = False
    threshold: float = 0.8

    def __post_init__(self) -> None:
        require(len(self.given()) < 2, "`exact` and `threshold` contradict each other; give only one")
        require(0.1 <= self.threshold <= 1, f"`threshold` must be from 0.1 to 1, not {self.threshold:g}")


@dataclass(frozen=True, kw_only=True)
class DecontaminationOptions(Options):
    ngram: int = 13
    boilerplate: int | None = None

    def __post_init__(self) -> None:
        require(whole_number("ngram", self.ngram, minimum=1) <= 1000, "`ngram` must be at most 1000")
        if self.boilerplate is not None:
            whole_number("boilerplate", self.boilerplate, minimum=1)


@dataclass(frozen=True, kw_only=True)
class BlendOptions(Options):
    weights: Iterable[float] | None = None
    tokens: int | None = None
    seed: int = 0
    no_shuffle: bool = False
    shard_tokens: int | None = None

    def __post_init__(self) -> None:
        for name, minimum in ("tokens", 1), ("seed", 0), ("shard_tokens", 1):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, whole_number(name, value, minimum=minimum))


@dataclass(frozen=True, kw_only=True)
class RunOptions(Options):
    """Where a job runs, and what it prints meanwhile."""

    workers: int | None = None
    address: str | None = None
    progress: bool = True
    verbose: bool = False

    def __post_init__(self) -> None:
        if self.workers is not None:
            whole_number("workers", self.workers, minimum=0)


@dataclass(frozen=True, kw_only=True)
class ResumeOptions(Options):
    """What a run may do to the output of an earlier one."""

    overwrite: bool = False
    prune: bool = False
    repair: bool = False


DESTRUCTIVE = ("overwrite", "prune")
"""These options delete data, so they are never suggested in place of a mistyped one."""

_FLAGS = [
    *(
        field.name
        for group in (RecordOptions, CountOptions, RunOptions, ResumeOptions)
        for field in dataclasses.fields(group)
        if field.name not in ("transform", "transform_fields")  # Only Python has these.
    ),
    *("tokenizer", "keep", "save", "to", "shard_tokens", "seq_len", "strategy", "long_documents"),
    *("drop_unlabeled", "model", "fix", "tokenizer_name"),
    *("threshold", "exact", "against", "benchmark", "fields", "ngram", "boilerplate"),
    *("weights", "tokens", "exclude", "seed", "no_shuffle"),
]
_MENTION = re.compile(rf'`({"|".join(_FLAGS)})(?:=True|="(.*?)"|=(\d+))?`')


def as_flags(message: str) -> str:
    """Spell a message's options as the command line does.

    Messages name options as Python does, in backticks. `on_error="skip"` becomes --on-error skip, and
    both `prune=True` and `prune` become --prune.
    """

    def as_flag(mention: re.Match[str]) -> str:
        name, value = mention[1], mention[2] or mention[3]
        return f"--{name.replace('_', '-')}" + (f" {shlex.quote(value)}" if value else "")

    return _MENTION.sub(as_flag, message)
