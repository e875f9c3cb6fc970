"""Reading the items of benchmarks, from any input that `tokenize` reads."""

import functools
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rayprep.commands.clean.decontaminate.items import Field, Item, Role
from rayprep.errors import RayprepError, require
from rayprep.options import FileOptions
from rayprep.records.encoder import TEXT_FIELD
from rayprep.records.processor import FIX_OR_SKIP, record_error
from rayprep.sources.fields import COMPLETIONS, PROMPTS, SPEAKER_KEYS
from rayprep.sources.files import FileShard
from rayprep.sources.limits import without_deep_values
from rayprep.sources.shard import InputShard, ReadOptions
from rayprep.storage import Location
from rayprep.work.inputs import find_inputs
from rayprep.work.sampler import Sampler

MAX_CHARACTERS = 200_000_000  # Every worker holds the index, which takes about five bytes for each.
TOO_LARGE = f"the benchmarks have more than {MAX_CHARACTERS:,} characters; split them among several runs"

_ANSWER_KEY = re.compile(
    r"^[a-e]$|alias|answer|choice|completion|distractor|ending|label|option|output|response|solution|target"
)
_SENTENCE_ENDS = tuple(".?!。？！।؟")


@dataclass(frozen=True)
class Benchmark:
    name: str
    items: list[Item]
    """A bad record that was skipped has no fields."""


def read_benchmarks(
    inputs: Any,
    fields: tuple[str, ...],
    files: FileOptions,
    output: Location,
) -> tuple[list[Benchmark], list[str]]:
    """Return a benchmark for each file, and the files that were ignored."""
    options = ReadOptions.of(files, fields=(), optional_fields=fields or (TEXT_FIELD,), field_type=None)
    groups = inputs if isinstance(inputs, list | tuple) else [inputs]
    require(groups, "give a `benchmark`")
    found = [find_inputs(group, options, exclude=output) for group in groups]
    shards = [shard for group in found for shard in group.shards]
    benchmarks, room = [], MAX_CHARACTERS
    for shard, name in zip(shards, _names(shards), strict=True):
        items = []
        for item in _items(shard, options, skips_bad=files.on_error == "skip"):
            room -= sum([len(part) for field in item for part in field.parts])
            require(room >= 0, TOO_LARGE)
            items.append(item)
        require(items, f"{shard.label} has no records, so it cannot be a benchmark")
        benchmarks.append(Benchmark(name, items))
    _check_fields(shards, benchmarks, options)
    return benchmarks, [name for group in found for name in group.ignored]


def _items(shard: InputShard, options: ReadOptions, *, skips_bad: bool) -> Iterator[Item]:
    # A whole file of text may be one passage, or a question on each line. This finds both.
    has_lines = isinstance(shard, FileShard) and shard.format == "text" and options.text_unit != "line"
    names = options.all_fields
    questions = {name for name in names if not _is_answer(name)}
    lacking, has_any = 0, False  # A record that has only answers has its question under another name.
    for chunk in (without_deep_values(chunk, names) for chunk in shard.read(options)):
        for position, values in enumerate(zip(*map(chunk.values, names), strict=True)):
            cause = chunk.bad.get(position)
            item = [
                _lines(name, value) if has_lines else _field(name, value)
                for name, value in zip(names, values, strict=True)
                if value is not None
            ]
            if cause and not skips_bad:
                raise record_error(shard, chunk.lines[position], cause, shard.advice or FIX_OR_SKIP)
            if not cause and questions and questions.isdisjoint([field.name for field in item]):
                item, lacking = [], lacking or chunk.lines[position]
            has_any = has_any or bool(item)
            yield tuple([field for field in item if field.parts])
    if lacking and has_any and not skips_bad:
        cause = f'no field "{min(names, key=_is_answer)}"'
        raise record_error(shard, lacking, cause, f"Add its name for that field to `fields`. {FIX_OR_SKIP}")


@functools.lru_cache(1024)
def _is_answer(key: Any) -> bool:
    """A field's own name says what it is, since its role must not depend on which others are named."""
    key = str(key).lower()
    return bool(_ANSWER_KEY.search(key)) and "question" not in key.rpartition(".")[2]


def _lines(name: str, text: str) -> Field:
    lines = tuple(filter(str.strip, text.splitlines()))
    roles = (Role.LINE if len(lines) > 1 and it.rstrip()[-1] not in "?？" else Role.TEXT for it in lines)
    return Field(name, lines, bytes(roles))


def _field(name: str, value: Any) -> Field:
    parts: list[str] = []
    roles = bytearray()
    _add_parts(parts, roles, value, _is_answer(name))
    return Field(name, tuple(parts), bytes(roles))


def _add_parts(
    parts: list[str], roles: bytearray, value: Any, is_answer: bool, is_choice: bool = False
) -> None:
    """Add a value's texts, without speakers. An answer is a choice if it is a name, or one of many."""
    if isinstance(value, str):
        if value:
            parts.append(value)
            roles.append(Role.CHOICE if is_choice or (is_answer and _may_be_name(value)) else Role.TEXT)
    elif isinstance(value, Mapping | list | tuple):
        has_choices = is_choice or (is_answer and len(value) > 1)
        for key, inner in value.items() if isinstance(value, Mapping) else (("", it) for it in value):
            if key not in SPEAKER_KEYS:
                _add_parts(parts, roles, inner, is_answer or _is_answer(key), has_choices)
    elif value is not None:
        text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        _add_parts(parts, roles, text, is_answer, is_choice)


def _may_be_name(text: str) -> bool:
    """A name is no sentence, and has capitals within it if its script has any."""
    return not text[1:].islower() and not text.rstrip().endswith(_SENTENCE_ENDS)


def _check_fields(shards: list[InputShard], benchmarks: list[Benchmark], options: ReadOptions) -> None:
    """Benchmarks may have different fields. But refuse one that seems to have a field under another name."""
    held = [frozenset(field.name for item in it.items for field in item) for it in benchmarks]
    kinds = [[name for name in options.all_fields if name in kind] for kind in dict.fromkeys(held)]
    for shard, names in zip(shards, held, strict=True):
        if not names:
            raise _missing(shard, options, min(options.all_fields, key=_is_answer))
        for other in (kind for kind in kinds if names < set(kind)):
            if _has_other_text(shard, options):
                remedy = "Add its name for that field to `fields`. If it has none, give it a run of its own."
                raise _missing(shard, options, next(name for name in other if name not in names), remedy)
    for name in options.all_fields:
        if not any(name in kind for kind in kinds):
            raise _missing(shards[0], options, name)


def _has_other_text(shard: InputShard, options: ReadOptions) -> bool:
    others = tuple(name for name in (*PROMPTS, *COMPLETIONS) if name not in options.all_fields)
    previews = Sampler([shard], options).reading(optional_fields=others).previews()
    return any(
        isinstance(it, str) and it for _, chunk in previews for name in others for it in chunk.values(name)
    )


def _missing(
    shard: InputShard, options: ReadOptions, field: str, remedy: str = "Name the items' fields with `fields`."
) -> RayprepError:
    """A reader says which fields it found, if it is asked for one that it must have."""
    try:
        previews = Sampler([shard], options).reading(fields=(field,), optional_fields=()).previews()
    except RayprepError as error:
        return RayprepError(f"{error}\n{remedy}")
    causes = [
        *(cause for _, chunk in previews for cause in chunk.bad.values()),
        f'no item has text in "{field}"',
    ]
    return RayprepError(f"{shard.label}: {causes[0]}\n{shard.advice or remedy}")


def _names(shards: Sequence[InputShard]) -> list[str]:
    """Many benchmarks' files are named "test". If two names clash, they get the folders that differ."""
    names = [shard.name for shard in shards]
    if len(set(names)) == len(names):
        return names
    labels = [shard.label for shard in shards]
    require(len(set(labels)) == len(labels), "a benchmark is given twice; give each once")
    paths = [label.lstrip("/").replace("://", "/") for label in labels]
    above = posixpath.commonpath(paths)
    return [path.removeprefix(above).lstrip("/") for path in paths]
