"""What a stream reads, from each kind of source."""

import os
from dataclasses import dataclass, field, replace
from typing import Any

from rayprep.api.inputs import find_shards, is_ray_dataset, with_ids_if_present
from rayprep.api.options import RecordOptions
from rayprep.corpus.folder import JOB
from rayprep.corpus.manifest import COUNTS
from rayprep.corpus.reader import Corpus, as_corpus
from rayprep.corpus.tally import Tally
from rayprep.encoding.info import TokenizerInfo
from rayprep.encoding.loading import load_tokenizer
from rayprep.encoding.spec import EncodingOptions, describe
from rayprep.encoding.tokenized import IDS_FIELD, MASK_FIELD, IdsRecipe
from rayprep.errors import require
from rayprep.exports.source import Source
from rayprep.sources.shard import Shard
from rayprep.storage import Location
from rayprep.work.preflight import check_fields
from rayprep.work.reading import Tokenizing
from rayprep.work.streaming import DocumentSource, StoredSource, StreamTask, TokenizingSource, stream_tasks

NO_TOKENIZER = f"give a tokenizer: this source is not a stored corpus, and has no {IDS_FIELD}"


@dataclass(frozen=True)
class Supply:
    source: DocumentSource
    tasks: list[StreamTask]
    tokenizer: TokenizerInfo
    has_masks: bool
    parallel: bool
    """False where the tokens are ready, and the driver only passes them on."""
    known: Tally = field(default_factory=Tally)
    """The totals that reading will not report."""


def supply_of(source: Any, tokenizer: Any, records: RecordOptions, workers: int | None) -> Supply:
    loaded = None if tokenizer is None else load_tokenizer(tokenizer)
    if isinstance(source, Corpus) or _is_stored(source):
        return _stored(as_corpus(source), loaded, records)
    if is_ray_dataset(source):
        return _from_ray_dataset(source, loaded, records, workers)
    found = find_shards(source, records)
    records = with_ids_if_present(records, source, found)
    require(loaded is not None or records.ids_field, NO_TOKENIZER)
    tokenizing = records.tokenizing(loaded)
    check_fields(found.shards, tokenizing)
    return _tokenized(found.shards, tokenizing, parallel=True)


def _is_stored(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and any(
        (Location.of(source) / n).stat() for n in (JOB, COUNTS)
    )


def _stored(corpus: Corpus, tokenizer: Any, records: RecordOptions) -> Supply:
    manifest = corpus._manifest
    require(
        records == RecordOptions(), "a stored corpus is tokenized already; leave out the options for that"
    )
    if tokenizer is not None:
        given = describe(tokenizer, EncodingOptions(eos=False)).info
        require(
            given.fingerprint == manifest.tokenizer.fingerprint,
            f"{corpus.path} was made with {manifest.tokenizer.name}, not {given.name}",
        )
    source, task = StoredSource(Source(corpus)), StreamTask(0, corpus.path, None)
    return Supply(source, [task], manifest.tokenizer, manifest.has_masks, False, manifest.total)


def _from_ray_dataset(dataset: Any, tokenizer: Any, records: RecordOptions, workers: int | None) -> Supply:
    from rayprep.runtime.datasets import Batches, TablesShard, add_tokens

    columns = dataset.columns() or []
    if not records.names_a_field and IDS_FIELD in columns:
        records = replace(records, ids_field=IDS_FIELD)
    require(tokenizer is not None or records.ids_field, NO_TOKENIZER)
    tokenizing, has_masks = records.tokenizing(tokenizer), MASK_FIELD in columns
    if not records.ids_field:
        dataset, has_masks = add_tokens(dataset, tokenizing, workers), tokenizing.recipe.kind != "text"
    recipe = IdsRecipe(records.ids_field or IDS_FIELD, tokenizing.spec.info.vocab_size, has_masks)
    reading = replace(tokenizing.read_options, fields=recipe.fields, optional_fields=recipe.optional_fields)
    tokenizing = replace(tokenizing, recipe=recipe, read_options=reading)
    return _tokenized([TablesShard(Batches(dataset))], tokenizing, parallel=False)


def _tokenized(shards: list[Shard], tokenizing: Tokenizing, *, parallel: bool) -> Supply:
    has_masks = tokenizing.recipe.kind != "text"
    return Supply(
        TokenizingSource(tokenizing), stream_tasks(shards), tokenizing.spec.info, has_masks, parallel
    )
