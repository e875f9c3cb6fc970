"""`verify`: checking a whole corpus against its manifest."""

import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from rayprep.arguments import checks_arguments
from rayprep.corpus.counts import add_counts
from rayprep.corpus.damage import DamagedCorpusError
from rayprep.corpus.manifest import COUNTS, ShardEntry
from rayprep.corpus.reader import Corpus, load, stored_corpus
from rayprep.corpus.scanner import CorpusScanner
from rayprep.options import PathLike

THREADS = 8


@checks_arguments
def verify(corpus: Corpus | PathLike) -> Corpus:
    """Read every byte of a corpus, check its sizes, checksums, indexes and counts, and return the corpus.

    Args:
        corpus: A corpus, or its folder.

    Raises:
        DamagedCorpusError: Something is damaged. Its `problems` names every damaged shard.

    Example:
        >>> corpus = rayprep.verify("tokens")
    """
    corpus = corpus if isinstance(corpus, Corpus) else load(corpus)
    stored, stop = stored_corpus(corpus), threading.Event()
    problems: dict[str, str] = {}

    @contextmanager
    def noting_damage() -> Iterator[None]:
        try:
            yield
        except DamagedCorpusError as error:
            problems.update(error.problems)

    def count_share(shards: list[ShardEntry]) -> NDArray[np.int64]:
        per_id = np.zeros(stored.manifest.tokenizer.vocab_size, np.int64)
        for shard in shards:
            with noting_damage():
                if not _count(CorpusScanner(stored), shard, per_id, stop):
                    problems[shard.name] = "it holds an id outside the vocabulary"
        return per_id

    with ThreadPoolExecutor(THREADS) as threads:
        try:
            per_id = sum(threads.map(count_share, [stored.shards[i::THREADS] for i in range(THREADS)]))
        finally:
            stop.set()  # Otherwise Ctrl-C would wait for the threads to read the whole corpus.
    for name in stored.manifest.files:
        with noting_damage():
            stored.read(name)
    if not problems and not np.array_equal(per_id, stored.read_counts()):
        problems[COUNTS] = "differs from a count of the tokens"
    if problems:
        raise DamagedCorpusError(corpus.path, dict(sorted(problems.items())))
    return corpus


def _count(
    scanner: CorpusScanner, shard: ShardEntry, per_id: NDArray[np.int64], stop: threading.Event
) -> bool:
    """Check all of a shard's files and count its ids. Return whether they are all in the vocabulary."""
    in_vocabulary = True
    for documents, _ in scanner.shard_chunks(shard, range(shard.num_documents)):
        if stop.is_set():
            raise CancelledError
        ids = documents.ids
        in_vocabulary = in_vocabulary and 0 <= ids.min(initial=0) <= ids.max(initial=0) < len(per_id)
        if in_vocabulary:
            add_counts(per_id, ids)
    scanned = scanner.suffixes if shard.num_documents else []
    scanner.check(shard, [suffix for suffix in shard.files if suffix not in scanned])
    return in_vocabulary
