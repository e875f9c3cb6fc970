"""Corpora to export, and the export itself."""

import numpy as np

import rayprep
from rayprep.corpus.folder import STATE


def export(corpus, destination, to, **options):
    rayprep.export(corpus, destination, to=to, workers=0, **options)
    return destination


def random_shards(sizes, *, vocab_size=50_000, longest=40, seed=0):
    """A list of documents for each size. About one document in five is empty."""
    rng = np.random.default_rng(seed)
    lengths = [rng.integers(1, longest, size) * (rng.random(size) > 0.2) for size in sizes]
    return [[rng.integers(vocab_size, size=length).tolist() for length in shard] for shard in lengths]


def documents_of(shards):
    return [document for shard in shards for document in shard]


def names_in(folder):
    paths = [path.relative_to(folder) for path in folder.rglob("*") if path.is_file()]
    return sorted(path.as_posix() for path in paths if path.parts[0] != STATE)
