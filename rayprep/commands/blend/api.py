"""`blend`."""

from collections import Counter
from collections.abc import Mapping, Set

from rayprep.arguments import public
from rayprep.commands.blend import BlendOptions, BlendResuming, SourceCorpora
from rayprep.commands.blend.job import BlendJob
from rayprep.commands.blend.sources import Sources
from rayprep.corpus.reader import Corpus, stored_corpus
from rayprep.corpus.splits import require_unmixed
from rayprep.errors import require
from rayprep.options import (
    Ignore,
    Output,
    RunOptions,
)
from rayprep.storage import Location, storage_errors
from rayprep.work.running import derive, stored_corpora
from rayprep.work.summary import sources_summary


@public
def blend(
    corpora: SourceCorpora,
    output: Output,
    *,
    options: BlendOptions,
    ignore: Ignore = None,
    resume: BlendResuming,
    run: RunOptions,
) -> Corpus:
    """Write one shuffled corpus, of evenly sized shards, from the documents of one or more.

    The same call, made again, resumes. The returned corpus has the run's `summary`, with each source's
    tokens and epochs.

    Example:
        >>> validation = rayprep.blend("tokens", "val", tokens=100)
        >>> training = rayprep.blend("tokens", "train", exclude=validation)
        >>> training.summary["dropped"]["excluded"] >= len(validation)
        True
    """
    # A dict's values would be lost, and a set's order changes from one process to the next.
    require(
        not any(isinstance(it, Mapping | Set) for it in (corpora, options.weights)),
        "give `corpora` and `weights` as lists in the same order, not as a dict or a set",
    )
    root = Location.of_output(output)
    with storage_errors():
        sources = Sources(stored_corpora(corpora), stored_corpora(options.exclude))
        require_unmixed(sources.corpora, ignore)
    blended = derive(
        BlendJob(sources, options, root), [*sources.corpora, *sources.excluded], root, resume, run
    )
    # The dropped documents are those of the sources that the blend does not have.
    uses = sources_summary(stored_corpus(blended))
    dropped = sum((Counter(use["dropped"]) for use in uses), Counter[str]())
    blended.summary |= {
        "num_dropped": dropped.total(),
        "dropped": dict(sorted(dropped.items())),
        "sources": uses,
    }
    return blended
