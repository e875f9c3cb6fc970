"""`blend`."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping, Set
from typing import Any

from rayprep.arguments import checks_arguments
from rayprep.commands.blend.job import BlendJob
from rayprep.commands.blend.sources import Sources
from rayprep.corpus.reader import Corpus, stored_corpus
from rayprep.corpus.splits import require_unmixed
from rayprep.errors import require
from rayprep.options import BlendOptions, FieldNames, PathLike, ResumeOptions, RunOptions
from rayprep.storage import Location, storage_errors
from rayprep.work.running import Corpora, derive, stored_corpora
from rayprep.work.summary import sources_summary, token_summary, totals_summary


@checks_arguments
def blend(
    corpora: Corpora,
    output: PathLike,
    *,
    weights: Iterable[float] | None = BlendOptions.weights,
    tokens: int | None = BlendOptions.tokens,
    exclude: Corpora | None = None,
    seed: int = BlendOptions.seed,
    no_shuffle: bool = BlendOptions.no_shuffle,
    shard_tokens: int | None = BlendOptions.shard_tokens,
    ignore: FieldNames | None = None,
    overwrite: bool = ResumeOptions.overwrite,
    repair: bool = ResumeOptions.repair,
    workers: int | None = RunOptions.workers,
    address: str | None = RunOptions.address,
    progress: bool = RunOptions.progress,
    verbose: bool = RunOptions.verbose,
) -> Corpus:
    """Write one shuffled corpus, of evenly sized shards, from the documents of one or more.

    The same call, made again, resumes. The returned corpus has the run's `summary`, with each source's
    tokens and epochs.

    Args:
        corpora: The sources: a corpus, its folder or a folder inside it, or a list of them.
        output: The folder to write, as a path or a URI.
        weights: Each source's share of the tokens. Only their proportions matter. The default is their sizes.
        tokens: The size of the blend. Each source gives a random subset, or is repeated evenly if it is too
            small. The default is as many as can be taken without repeating a document.
        exclude: Other corpora. A document is left out if one of theirs has the same tokens.
        seed: The seed of the subset and of the order.
        no_shuffle: Keep the documents in their order, one source after another.
        shard_tokens: Put about this many tokens in a shard. The default is from 100 million to a billion.
        ignore: "splits" says that train and test are ordinary names here, so both are blended.
        overwrite: Start again from nothing. Only the files that rayprep wrote are deleted.
        repair: Check the finished files against their checksums, and write the damaged ones again.
        workers: Use at most this many Ray actors, or with 0 only the calling thread. By default, a small
            job runs on threads, and any other on one actor for each CPU.
        address: The HOST:PORT of a Ray cluster. The default is a Ray that is running, or this machine.
        progress: Show progress on stderr.
        verbose: Show Ray's own messages.

    Example:
        >>> validation = rayprep.blend("tokens", "val", tokens=100)
        >>> training = rayprep.blend("tokens", "train", exclude=validation)
        >>> training.summary["dropped"]["excluded"] >= len(validation)
        True
    """
    arguments, started, root = locals(), time.monotonic(), Location.of_output(output)
    options = BlendOptions.among(arguments)
    # A dict's values would be lost, and a set's order changes from one process to the next.
    require(
        not any(isinstance(it, Mapping | Set) for it in (corpora, weights)),
        "give `corpora` and `weights` as lists in the same order, not as a dict or a set",
    )
    with storage_errors():
        sources = Sources(stored_corpora(corpora), stored_corpora(exclude))
        require_unmixed(sources.corpora, ignore)
    job = BlendJob(sources, options, root)
    return derive(job, [*sources.corpora, *sources.excluded], root, arguments, started, _summary)


def _summary(blended: Corpus) -> dict[str, Any]:
    """The dropped documents are those of the sources that the blend does not have."""
    stored = stored_corpus(blended)
    manifest, sources = stored.manifest, sources_summary(stored)
    dropped = sum((Counter(source["dropped"]) for source in sources), Counter[str]())
    return {
        **totals_summary(blended),
        **token_summary(blended.counts.per_id, manifest.total, manifest.tokenizer, manifest.kind),
        "output": blended.path,
        "num_dropped": dropped.total(),
        "dropped": dict(sorted(dropped.items())),
        "sources": sources,
    }
