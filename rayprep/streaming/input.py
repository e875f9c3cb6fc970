"""What a stream reads, from each kind of source."""

import os
from dataclasses import dataclass, field
from typing import Any

from rayprep.api.running import RecordOptions
from rayprep.corpus.folder import JOB
from rayprep.corpus.manifest import COUNTS, MANIFEST
from rayprep.corpus.reader import Corpus, as_corpus
from rayprep.documents import Tally, TokenizerInfo
from rayprep.errors import require
from rayprep.records.ids import IDS_FIELD
from rayprep.sources.discover import Inputs
from rayprep.storage import Location
from rayprep.streaming.batching import (
    DocumentSource,
    StoredSource,
    StreamTask,
    TokenizingSource,
    stream_tasks,
)
from rayprep.tokenizer.loading import load_tokenizer
from rayprep.tokenizer.spec import EncodingOptions, describe
from rayprep.work.inputs import (
    find_shards,
    has_column,
    is_ray_dataset,
    with_ids_if_present,
    with_masks_if_present,
)
from rayprep.work.preflight import check_fields

NO_TOKENIZER = f"give a tokenizer: this source is not a stored corpus, and has no {IDS_FIELD}"


@dataclass(frozen=True)
class StreamInput:
    source: DocumentSource
    tasks: list[StreamTask]
    tokenizer: TokenizerInfo
    has_masks: bool
    parallel: bool
    """False where the driver reads the source, and passes its tokens on."""
    known: Tally = field(default_factory=Tally)
    """The totals that reading will not report."""


def supply_of(source: Any, tokenizer: Any, records: RecordOptions, workers: int | None) -> StreamInput:
    loaded = None if tokenizer is None else load_tokenizer(tokenizer)
    if isinstance(source, Corpus) or _is_stored(source):
        return _stored(as_corpus(source), loaded, records)
    found = Inputs([], []) if is_ray_dataset(source) else find_shards(source, records)
    # Given a tokenizer, text is read as `tokenize` reads it. A pipeline's ids come from `tokenize_dataset`.
    if loaded is None or is_ray_dataset(source) or not has_column(source, found, records, "text"):
        records = with_ids_if_present(records, source, found)
    require(loaded is not None or records.ids_field, NO_TOKENIZER)
    processor = with_masks_if_present(records.processor(loaded), records, source, found)
    info, has_masks = processor.spec.info, processor.encoder.kind != "text"
    if is_ray_dataset(source):
        from rayprep.runtime.stages import DatasetSource

        reader = DatasetSource(source, processor, 0 if records.ids_field else workers)
        return StreamInput(reader, [StreamTask(0, "dataset", None)], info, has_masks, parallel=False)
    check_fields(found.shards, processor)
    return StreamInput(
        TokenizingSource(processor), stream_tasks(found.shards), info, has_masks, parallel=True
    )


def _is_stored(source: Any) -> bool:
    """Also if it is unfinished, for `load` to say so. Inputs may have a manifest of their own."""
    if not isinstance(source, str | os.PathLike):
        return False
    root = Location.of(source)
    return bool((root / JOB).stat() or all((root / name).stat() for name in (MANIFEST, COUNTS)))


def _stored(corpus: Corpus, tokenizer: Any, records: RecordOptions) -> StreamInput:
    manifest = corpus._manifest
    require(
        records == RecordOptions(), "a stored corpus is tokenized already; leave out the options for that"
    )
    if tokenizer is not None:
        given = describe(tokenizer, EncodingOptions(eos=False)).info
        require(
            given.vocabulary_digest == manifest.tokenizer.vocabulary_digest,
            f"{corpus.path} was made with {manifest.tokenizer.name}, not {given.name}",
        )
    source, task = StoredSource(corpus), StreamTask(0, corpus.path, None)
    return StreamInput(source, [task], manifest.tokenizer, manifest.has_masks, False, manifest.total)
