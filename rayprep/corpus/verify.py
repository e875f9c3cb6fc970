"""Checking a corpus against its manifest."""

import io
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rayprep.corpus import index
from rayprep.corpus.counts import add_counts
from rayprep.corpus.manifest import BIN, COUNTS, IDX, ShardEntry
from rayprep.corpus.reader import Corpus, as_corpus
from rayprep.errors import RayprepError
from rayprep.options import PathLike
from rayprep.storage import Checksum, DamagedFileError, Location, storage_errors
from rayprep.terminal import plural

THREADS = 8


class DamagedCorpusError(RayprepError):
    """`problems` has the cause for each damaged shard or file, by name."""

    __module__ = "rayprep"

    def __init__(self, path: str, problems: dict[str, str]) -> None:
        super().__init__(path, problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(
            [
                f"{self.args[0]} is damaged, in {plural(len(self.problems), 'place')}:",
                *(f"  {name}: {cause}" for name, cause in self.problems.items()),
                "To rebuild only these, run the tokenize command that made it again, with `repair=True`.",
            ]
        )


def verify(corpus: Corpus | PathLike) -> Corpus:
    """Read every byte, and check sizes, checksums, indexes and counts. Raises `DamagedCorpusError`."""
    corpus = as_corpus(corpus)
    root, manifest = corpus._root, corpus._manifest
    problems: dict[str, str] = {}
    stop = threading.Event()

    def check_share(shards: list[ShardEntry]) -> NDArray[np.int64]:
        per_id = np.zeros(manifest.tokenizer.vocab_size, np.int64)
        for shard in shards:
            if problem := _problem(_check_shard, root, shard, manifest.tokenizer.dtype, per_id, stop):
                problems[shard.name] = problem
        return per_id

    with storage_errors(), ThreadPoolExecutor(THREADS) as threads:
        try:
            per_id = sum(threads.map(check_share, [manifest.shards[i::THREADS] for i in range(THREADS)]))
        finally:
            stop.set()  # or Ctrl-C would wait for the threads to read the whole corpus
        for name, checksum in manifest.files.items():
            if problem := file_problem(root / name, checksum):
                problems[name] = problem
        if not problems and not np.array_equal(per_id, np.load(io.BytesIO((root / COUNTS).read()))):
            problems[COUNTS] = "differs from a count of the tokens"
    if problems:
        raise DamagedCorpusError(corpus.path, dict(sorted(problems.items())))
    return corpus


def file_problem(file: Location, checksum: Checksum) -> str | None:
    return _problem(lambda: deque(checksum.checked(file), maxlen=0))


def _problem(check: Callable[..., object], *arguments: object) -> str | None:
    try:
        check(*arguments)
    except FileNotFoundError as error:
        return f"a file is missing: {error.filename or error}"
    except DamagedFileError as error:
        return str(error)
    return None


def _check_shard(
    root: Location, shard: ShardEntry, dtype: np.dtype[Any], per_id: NDArray[np.int64], stop: threading.Event
) -> None:
    in_vocabulary = True
    for suffix, checksum in shard.files.items():
        for buffer in checksum.checked(root / (shard.name + suffix)):
            if stop.is_set():
                raise CancelledError
            if suffix == BIN and len(buffer) >= dtype.itemsize:
                ids = np.frombuffer(buffer, dtype, len(buffer) // dtype.itemsize)
                in_vocabulary = in_vocabulary and 0 <= ids.min() <= ids.max() < len(per_id)
                if in_vocabulary:
                    add_counts(per_id, ids)
    if not in_vocabulary:
        raise DamagedFileError("it holds an id outside the vocabulary")
    stored = (root / (shard.name + IDX)).read()
    # As many lengths as the manifest says, whatever the header does.
    section = stored[index.lengths_at(0) : index.lengths_at(shard.num_documents)]
    lengths = np.frombuffer(section, "<i4", len(section) // 4)
    num_stored = shard.files[BIN].size // dtype.itemsize
    if (
        stored != b"".join(index.index_sections(lengths, dtype))
        or len(lengths) != shard.num_documents
        or not lengths.sum() == shard.num_tokens == num_stored
    ):
        raise DamagedFileError("its index, its tokens and the manifest disagree")
