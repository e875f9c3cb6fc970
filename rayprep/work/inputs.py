"""The one set-up of inputs, for `tokenize`, `count`, `stream` and `tokenize_dataset`."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from rayprep.errors import RayprepError, require
from rayprep.options import MAIN_FIELDS, SPLITS, RecordOptions
from rayprep.records.chat.dialects import spells_messages
from rayprep.records.choice import (
    encoding_options,
    make_filters,
    make_processor,
    named_fields,
    read_options,
    usual_masks,
)
from rayprep.records.encoder import TEXT_FIELD, TextEncoder
from rayprep.records.id_masks import LABELS_FIELD, SAMPLED_RECORDS, find_mask_fields
from rayprep.records.ids import IDS_FIELD, LIKELY_MASKS, PACKING, IdsEncoder, telling_fields
from rayprep.records.processor import ChunkProcessor
from rayprep.sources.arrow import number_lists
from rayprep.sources.discover import Inputs, discover
from rayprep.sources.fields import COMPLETIONS, NUMBER_LISTS, PROMPTS, value_at
from rayprep.sources.formats import megatron
from rayprep.sources.shard import InputShard
from rayprep.sources.splits import TRAIN
from rayprep.storage import Location
from rayprep.terminal import plural
from rayprep.tokenizer.loading import load_tokenizer
from rayprep.tokenizer.prepared import PreparedTokenizer, prepare_tokenizer
from rayprep.work.preflight import (
    check_fields,
    check_formats,
    check_named_fields,
    filled,
    first_records,
    sampled_records,
)
from rayprep.work.runner import fits_threads

FindsIds = Literal["never", "without text", "always"]


@dataclass(frozen=True)
class PreparedInputs:
    found: Inputs
    options: RecordOptions
    """The caller's options, with the field of the ids filled in if the records have one."""
    tokenizer: PreparedTokenizer
    processor: ChunkProcessor
    check_fields: Callable[[], None]
    """Reads a few records to catch a wrong field name, unless that has been done."""

    @property
    def is_fast(self) -> bool:
        """Whether little of the work is in Python, as for ready-made ids, or text on the fast engine."""
        if self.options.text_template or self.options.transform is not None:
            return False
        if isinstance(self.processor.encoder, IdsEncoder):
            return True
        return isinstance(self.processor.encoder, TextEncoder) and self.processor.engines.verdict.is_fast

    @property
    def warnings(self) -> list[str]:
        warnings = [*self.processor.spec.warnings, *self.found.warnings]
        prompt, completion = self.options.prompt_field, self.options.completion_field
        if prompt in COMPLETIONS and completion in PROMPTS:
            warnings.append(
                f'The loss is on "{completion}", after "{prompt}". If the two are swapped, pass '
                f'`prompt_field="{completion}"` `completion_field="{prompt}"`.'
            )
        if limit := self.options.limit:
            warnings.append(f"This is a trial: `limit` ended each shard after {plural(limit, 'record')}.")
        return warnings

    def fit_threads(self, shards: list[InputShard]) -> bool:
        return fits_threads(shards, is_fast=self.is_fast, limit=self.options.limit)


def is_ray_dataset(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("ray.data"), "Dataset", ()))  # This does not import Ray.


def prepare_inputs(
    inputs: Any,
    tokenizer: Any,
    options: RecordOptions,
    *,
    finds_ids: FindsIds = "never",
    only_counts: bool = False,
    may_be_done: bool = False,
    keep: tuple[str, ...] = (),
    by: str | None = None,
    fingerprint: str | None = None,
    output: Location | None = None,
    shard_ray_dataset: Callable[[Any, str | None], list[InputShard]] | None = None,
    start_ray_during: Callable[[bool, Callable[[], PreparedTokenizer]], PreparedTokenizer] | None = None,
) -> PreparedInputs:
    """Find the shards, settle what kind of record they hold, check the field names, and load the tokenizer.

    `finds_ids` says when records with `input_ids` are taken as tokenized, if the options name no field.
    Without `shard_ray_dataset`, a Ray Dataset has no shards: the caller adds a stage to its pipeline instead.
    `start_ray_during` is given the slow loading of a tokenizer, and whether the job may be small.
    A job that `may_be_done` already starts Ray and checks the field names by itself, if it has work to do.
    """
    read_options(options)  # A mistake in a condition or a template must fail before anything slow.
    if is_ray_dataset(inputs) and tokenizer is not None:
        tokenizer = load_tokenizer(tokenizer)  # A wrong name must fail before the pipeline runs.

    @functools.cache  # Finding the shards may run a long pipeline, so it waits until they are needed.
    def found() -> Inputs:
        if is_ray_dataset(inputs):
            return Inputs(shard_ray_dataset(inputs, fingerprint) if shard_ray_dataset else [], [])
        discovered = discover(inputs, read_options(options), fingerprint=fingerprint, exclude=output)
        if discovered.ambiguity:
            raise RayprepError(discovered.ambiguity)
        if SPLITS in (options.ignore or ()):  # This is how a corpus remembers it.
            return replace(discovered, splits={shard.name: TRAIN for shard in discovered.shards}, mixing=None)
        return discovered

    def leading_records(*fields: str) -> Iterator[dict[str, Any]]:
        if is_ray_dataset(inputs) and not shard_ray_dataset:
            return _dataset_records(inputs, fields)
        return first_records(found().shards, read_options(options), fields)

    if not is_ray_dataset(inputs) and found().is_megatron:
        options = _for_megatron(options)
    if finds_ids != "never" and options.main_field_option is None:
        first = next(filter(None, leading_records(TEXT_FIELD, IDS_FIELD)), {})
        if IDS_FIELD in first and (finds_ids == "always" or TEXT_FIELD not in first):
            options = replace(options, ids_field=IDS_FIELD)
    if options.completion_field and not options.as_chat and options.transform is None:
        pair = filter(None, [options.prompt_field, options.completion_field])
        first = next(filter(None, leading_records(*pair)), {})
        options = replace(options, pairs_hold_messages=any(map(_holds_messages, first.values())))
    require(
        tokenizer is not None or (options.ids_field and finds_ids != "never" and not only_counts),
        f"give a `tokenizer`; only a stream of a stored corpus or of {IDS_FIELD} can do without one",
    )
    masks: tuple[str, ...] = ()
    if (ids_field := options.ids_field) and options.format != megatron.NAME:
        if usual := usual_masks(options):
            # If the first good record has a mask, all must have one. If not, none may.
            masks = find_mask_fields(leading_records(ids_field, *usual), ids_field, usual)
        if is_ray_dataset(inputs) and not shard_ray_dataset:
            sampled = list(number_lists(_dataset_columns(inputs)))
        else:
            sample = sampled_records(found().shards, read_options(options), (ids_field, NUMBER_LISTS))
            sampled = telling_fields(sample, ids_field)
        # Records that cannot be sampled are searched for the likeliest names.
        options = replace(options, sampled_fields=tuple(dict.fromkeys(sampled or [*PACKING, *LIKELY_MASKS])))

    carried = (*keep, by) if by else keep
    filters = make_filters(options, carried, fingerprint)

    @functools.cache
    def check() -> None:
        shards, reading = found().shards, read_options(options, carried)
        if not is_ray_dataset(inputs):
            from_input = keep if options.transform is None else ()
            as_stored = options.transform is None and options.where is None
            with _advising(found().advice):
                check_fields(
                    shards, reading, from_input, skip_bad=options.on_error == "skip", checks_shapes=as_stored
                )
            check_formats(found(), reading)
        check_named_fields(shards, reading, named_fields(options, filters, by), filters)

    overlap = None
    if not is_ray_dataset(inputs):
        shards = found().shards
        if not may_be_done:
            check()
            overlap = start_ray_during and functools.partial(
                start_ray_during, fits_threads(shards, is_fast=True, limit=options.limit)
            )
    elif shard_ray_dataset and not may_be_done:
        check()
    prepared = prepare_tokenizer(tokenizer, encoding_options(options), overlap)
    processor = make_processor(
        options, prepared, carried, filters, only_counts=only_counts, found_masks=masks
    )
    return PreparedInputs(found(), options, prepared, processor, check)


def _dataset_records(dataset: Any, fields: tuple[str, ...]) -> Iterator[dict[str, Any]]:
    """A Ray Dataset's columns stand in for its first record, so that its pipeline need not run.

    It does run for labels, which may or may not be a mask, for nested fields, and for pandas's `object`.
    """
    schema = dataset.schema()
    types = dict(zip(schema.names, schema.types, strict=True)) if schema else {}
    stand_ins = {name: _stand_in(types[name]) for name in fields if name in types}
    is_nested = any("." in name for name in fields)
    if LABELS_FIELD not in stand_ins and all(stand_ins.values()) and not is_nested:
        return iter([stand_ins])
    rows = dataset.take(SAMPLED_RECORDS)
    return (filled({name: value_at(row, name) for name in fields}) for row in rows)


def _dataset_columns(dataset: Any) -> list[pa.Field]:
    schema = dataset.schema()
    columns = zip(schema.names, schema.types, strict=True) if schema else ()
    return [pa.field(name, kind) for name, kind in columns if isinstance(kind, pa.DataType)]


def _holds_messages(value: Any) -> bool:
    return spells_messages(value) if isinstance(value, str) else isinstance(value, list | dict | np.ndarray)


def _stand_in(column_type: Any) -> str | list[int] | None:
    if column_type in (pa.string(), pa.large_string()):
        return "text"
    return [0] if isinstance(column_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType) else None


def _for_megatron(options: RecordOptions) -> RecordOptions:
    for name in options.given():
        require(
            name not in (*MAIN_FIELDS, "mask_field", "eos_token") or getattr(options, name) == megatron.FIELD,
            f"Megatron's files hold only ready-made ids, which are stored as they are; leave out `{name}`",
        )
    return replace(options, ids_field=megatron.FIELD, format="megatron")


@contextmanager
def _advising(advice: list[str]) -> Iterator[None]:
    try:
        yield
    except RayprepError as error:
        if not advice:
            raise
        raise RayprepError("\n".join([str(error), *advice])) from error
