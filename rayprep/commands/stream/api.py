"""`stream`."""

import os
from contextlib import suppress
from typing import Annotated, Any

from rayprep.arguments import public
from rayprep.commands.stream.input import StreamInput
from rayprep.commands.stream.packer import BatchingOptions
from rayprep.commands.stream.stream import Stream
from rayprep.corpus.folder import JOB
from rayprep.corpus.manifest import COUNTS, MANIFEST
from rayprep.corpus.reader import Corpus, Subfolder, stored_corpus
from rayprep.declarations import Without
from rayprep.errors import RayprepError
from rayprep.options import InputsLike, RecordOptions, RunOptions, TokenizerLike
from rayprep.packing.options import BatchFormat, PackingOptions
from rayprep.storage import Location, storage_errors
from rayprep.training.schedule import Schedule
from rayprep.work.inputs import is_ray_dataset, prepare_inputs


@public
def stream(
    source: InputsLike | Corpus,
    *,
    batch_size: int,
    tokenizer: TokenizerLike | None = None,
    world_size: int | None = None,
    start_batch: int = 0,
    packing: PackingOptions,
    batch_format: BatchFormat,
    options: RecordOptions,
    run: Annotated[RunOptions, Without(("progress",))],
) -> Stream:
    """Tokenize and pack while training runs, with no files in between.

    The batches come in the input's order. To shuffle, `tokenize` the input and use a `Loader`. By
    default, a stream has an actor for each CPU, up to 8.

    Args:
        source: Any input of `tokenize`, or a stored corpus.
        batch_size: The number of rows in each rank's batch.
        tokenizer: As for `tokenize`. A stored corpus needs none, and neither do records with `input_ids`.
        world_size: The number of ranks. With more than one, each reads its own `Stream.shard(rank)`. It is
            needed under a launcher such as torchrun.
        start_batch: Leave out this many batches of each rank, to resume a training run.

    Example:
        >>> batches = rayprep.stream("shards", tokenizer="openai-community/gpt2", seq_len=128, batch_size=4)
        >>> {batch["input_ids"].shape for batch in batches}
        {(4, 128)}
    """
    with storage_errors():
        input = _stream_input(source, tokenizer, options, run.workers)
    num_ranks = 1 if world_size is None else world_size
    schedule = Schedule(
        num_rows=0, seq_len=packing.seq_len, batch_size=batch_size, rank=0, world_size=num_ranks, tail="pad"
    )
    batching = BatchingOptions(packing, input.tokenizer, input.has_masks, schedule, start_batch)
    return Stream(input, batching, batch_format, run, knows_ranks=world_size is not None)


def _stream_input(source: Any, tokenizer: Any, options: RecordOptions, workers: int | None) -> StreamInput:
    if isinstance(source, Corpus) or _is_stored(source):
        return StreamInput.of_corpus(stored_corpus(source), tokenizer, options)
    # With a tokenizer, text is read as in `tokenize`. But a pipeline's ids come from `tokenize_dataset`.
    prefers_text = tokenizer is not None and not is_ray_dataset(source)
    prepared = prepare_inputs(
        source, tokenizer, options, finds_ids="without text" if prefers_text else "always"
    )
    if prepared.found.mixing:
        raise RayprepError(prepared.found.mixing)
    return StreamInput.of_inputs(source, prepared, workers)


def _is_stored(source: Any) -> bool:
    """An unfinished corpus counts too, so that `load` explains it. Raw inputs may have a manifest.json."""
    if not isinstance(source, str | os.PathLike):
        return False
    root = Location.of(source).pinned()
    if (root / JOB).stat() or all((root / name).stat() for name in (MANIFEST, COUNTS)):
        return True
    with suppress(RayprepError):
        return isinstance(stored_corpus(source), Subfolder)
    return False
