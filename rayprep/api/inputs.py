"""From any input to its shards."""

import sys
from dataclasses import replace
from typing import Any

from rayprep.api.options import RecordOptions
from rayprep.encoding.tokenized import IDS_FIELD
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


def with_ids_if_present(options: RecordOptions, inputs: Any, found: Inputs) -> RecordOptions:
    """Data with an `input_ids` column is taken as tokenized, unless the caller names a field."""
    if options.names_a_field:
        return options
    if is_ray_dataset(inputs):
        has_ids = IDS_FIELD in (inputs.columns() or [])
    elif is_dataset(inputs):
        has_ids = IDS_FIELD in (inputs.column_names or next(iter(inputs), {}))
    else:
        has_ids = has_field(found.shards, options.read_options(), IDS_FIELD)
    return replace(options, ids_field=IDS_FIELD) if has_ids else options
