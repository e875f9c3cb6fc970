"""From any input to its shards."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rayprep.api.running import RecordOptions
from rayprep.records.ids import IDS_FIELD, MASK_FIELD, PADDING_FIELD, IdsEncoder
from rayprep.records.processor import ChunkProcessor
from rayprep.sources.discover import Inputs, discover
from rayprep.sources.huggingface import is_dataset
from rayprep.storage import Location
from rayprep.work.preflight import has_field


def is_ray_dataset(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("ray.data"), "Dataset", ()))  # without importing Ray


def find_shards(
    inputs: Any, options: RecordOptions, *, fingerprint: str | None = None, exclude: Location | None = None
) -> Inputs:
    if is_ray_dataset(inputs):
        from rayprep.runtime.datasets import materialized_shards

        return Inputs(list(materialized_shards(inputs, fingerprint)), [])
    return discover(inputs, options.read_options(), fingerprint=fingerprint, exclude=exclude)


def has_column(inputs: Any, found: Inputs, options: RecordOptions, name: str) -> bool:
    if is_ray_dataset(inputs):
        return name in (inputs.columns() or [])
    first = next(iter(inputs.values())) if isinstance(inputs, Mapping) else inputs  # of a dict of splits
    if is_dataset(first):
        return name in (first.column_names or next(iter(first), {}))
    return has_field(found.shards, options.read_options(), name)


def with_ids_if_present(options: RecordOptions, inputs: Any, found: Inputs) -> RecordOptions:
    """Data with an `input_ids` column is taken as tokenized, unless the caller names a field."""
    if options.names_a_field or not has_column(inputs, found, options, IDS_FIELD):
        return options
    return replace(options, ids_field=IDS_FIELD)


def with_masks_if_present(
    processor: ChunkProcessor, options: RecordOptions, inputs: Any, found: Inputs
) -> ChunkProcessor:
    """Tokenized data keeps its loss masks and must have no padding, or a model would train on both."""
    if not isinstance(processor.encoder, IdsEncoder):
        return processor
    present = tuple(name for name in (MASK_FIELD, PADDING_FIELD) if has_column(inputs, found, options, name))
    reading = processor.read_options
    return replace(
        processor,
        encoder=replace(processor.encoder, optional_fields=present),
        read_options=replace(reading, optional_fields=(*reading.optional_fields, *present)),
    )
