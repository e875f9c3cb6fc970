"""`tokenize`, `count` and `tokenize_dataset`."""

import copy
import functools
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from rayprep.api.running import RecordOptions, RunOptions
from rayprep.api.summary import token_facts
from rayprep.corpus.counts import TokenCounts
from rayprep.corpus.finish import npy_bytes
from rayprep.corpus.folder import OutputFolder
from rayprep.corpus.reader import Corpus, load
from rayprep.errors import require
from rayprep.options import PathLike, ResumeOptions
from rayprep.records.processor import ChunkProcessor
from rayprep.sources.discover import Inputs
from rayprep.storage import Draft, Location, storage_errors
from rayprep.tokenizer.loading import load_tokenizer, saved_files
from rayprep.work.inputs import find_shards, is_ray_dataset, with_ids_if_present, with_masks_if_present
from rayprep.work.preflight import check_fields
from rayprep.work.progress import Progress, displayed
from rayprep.work.tokenizing import count_shards, tokenize_shards
from rayprep.work.totals import RunTotals

if TYPE_CHECKING:
    import ray.data


@storage_errors()
def tokenize(
    inputs: Any,
    output: PathLike,
    *,
    tokenizer: Any,
    keep: str | Sequence[str] | None = None,
    fingerprint: str | None = None,
    overwrite: bool = False,
    prune: bool = False,
    repair: bool = False,
    workers: int | None = None,
    address: str | None = None,
    progress: bool = True,
    verbose: bool = False,
    **options: Any,
) -> Corpus:
    """Tokenize `inputs` into the folder `output`, shard for shard. Called again, it resumes.

    `inputs` is a path, glob or URI, a list of those, a Hugging Face or Ray dataset, or a mapping from
    shard name to a function that yields texts or records. The last three resume only under a
    `fingerprint`, a string that you change whenever their contents change.

    `tokenizer` is a hub name, a folder, a `tokenizer.json` or a tokenizer object. Every flag of
    `rayprep tokenize --help` is a keyword here, such as `text_field="content"` or `on_error="skip"`.
    """
    started = time.monotonic()
    records, run, root = RecordOptions(**options), RunOptions(workers, address, verbose), Location.of(output)
    require(isinstance(fingerprint, str | None), f"fingerprint must be a string, not {fingerprint!r}")
    names = [name.strip() for name in keep.split(",")] if keep and isinstance(keep, str) else keep or ()
    loaded = load_tokenizer(tokenizer)  # first, since finding the shards runs a Ray Dataset's pipeline
    processor = records.processor(loaded, list(dict.fromkeys(names)))
    inputs = inputs.materialize() if is_ray_dataset(inputs) else inputs  # so that it runs only once
    found = find_shards(inputs, records, fingerprint=fingerprint, exclude=root)
    processor = with_masks_if_present(processor, records, inputs, found)
    check_fields(found.shards, processor)
    with displayed(Progress("tokenizing"), progress) as state:
        totals, num_reused = tokenize_shards(
            found.shards,
            processor,
            saved_files(loaded),
            OutputFolder(root),
            ResumeOptions(overwrite=overwrite, prune=prune, repair=repair),
            run.open_runner,
            state,
        )
    corpus = load(output)
    corpus.summary = _summary(found, processor, totals, started)
    corpus.summary |= {"output": root.uri, "num_shards_reused": num_reused}
    return corpus


@storage_errors()
def count(
    inputs: Any,
    *,
    tokenizer: Any,
    save: PathLike | None = None,
    workers: int | None = None,
    address: str | None = None,
    progress: bool = True,
    verbose: bool = False,
    **options: Any,
) -> TokenCounts:
    """Count each token id, and write no tokens. `save` stores the counts as a `.npy` file.

    It takes the inputs and options of `tokenize`. Data with an `input_ids` column is counted as it is.
    """
    started = time.monotonic()
    records, run = RecordOptions(**options), RunOptions(workers, address, verbose)
    target = None if save is None else Location.of(save)
    if target:
        require(not target.is_folder(), f"`save` needs a file's name, and {target} is a folder")
        with Draft(target, target.parent):  # a place that cannot be written must fail before the work
            pass
    loaded = load_tokenizer(tokenizer)
    inputs = inputs.materialize() if is_ray_dataset(inputs) else inputs
    found = find_shards(inputs, records)
    processor = with_ids_if_present(records, inputs, found).processor(loaded)
    check_fields(found.shards, processor)
    with displayed(Progress("counting"), progress) as state:
        totals = count_shards(found.shards, processor, run.open_runner, state)
    if target:
        with Draft(target, target.parent) as draft:
            draft.write(npy_bytes(totals.per_id))
            draft.publish()
    counts = TokenCounts(totals.per_id, totals.total, functools.partial(copy.copy, loaded))
    counts.summary = _summary(found, processor, totals, started)
    return counts


def tokenize_dataset(
    dataset: "ray.data.Dataset", *, tokenizer: Any, workers: int | None = None, **options: Any
) -> "ray.data.Dataset":
    """Add a stage of tokenizing actors to a Ray Dataset. It gives each row an `input_ids` list.

    Fine-tuning data also gets `assistant_masks`. The options are those of `tokenize`.
    """
    require(is_ray_dataset(dataset), f"expected a ray.data.Dataset, not a {type(dataset).__name__}")
    require(workers is None or workers > 0, "a Ray Data stage needs at least one worker")
    from rayprep.runtime.stages import add_tokens

    return add_tokens(dataset, RecordOptions(**options).processor(load_tokenizer(tokenizer)), workers)


def _summary(found: Inputs, processor: ChunkProcessor, totals: RunTotals, started: float) -> dict[str, Any]:
    info, kind = processor.spec.info, processor.encoder.kind
    return {
        **token_facts(totals.per_id, totals.total, len(found.shards), info, kind),
        **totals.facts(found.shards),
        "ids_field": processor.encoder.settings.get("ids_field"),
        "passed_over": found.ignored,
        "seconds": round(time.monotonic() - started, 2),
    }
