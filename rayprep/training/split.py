"""Validation documents are chosen from a seed. Saved loader states depend on the exact choice."""

import functools
import re
from collections.abc import Iterator
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from rayprep.corpus.draws import Hashes, scrambled
from rayprep.corpus.manifest import ORIGINS
from rayprep.corpus.provenance import read_origins
from rayprep.corpus.stored import StoredCorpus
from rayprep.documents import Ids
from rayprep.errors import require
from rayprep.training.order import Permutation
from rayprep.training.token_view import Span, TokenView

Sides = tuple[TokenView, TokenView]
"""The training and the validation documents, each in their stored order."""

# A shard's first records are drawn alone. Later ones are drawn in groups, so that memory stays small.
# A group holds at most a thousandth of its shard.
ALONE = 1 << 12
GROUPS_PER_DOUBLING = 1 << 10
MAX_RUNS = 1 << 22
# The first version of the draws made groups of one size for the whole corpus.
MIN_GROUPS_PER_SIDE = 1024
MAX_GROUPS = 1 << 20

NUM_FILES = re.compile(r"(?<=\d)-of-\d+")  # This part of a file's name changes when files are added.
BLEND = "hold out a corpus of its own with `blend`, and `exclude` it from the training blend"


def split_by_origin(corpus: StoredCorpus, tokens: TokenView, share: float, key: str) -> Sides:
    """A document's side depends only on the record that it was made from, and not on any other document."""
    names = (NUM_FILES.sub("", first.shard) for first in corpus.first_shards)
    keys = np.array([xxh3_64_intdigest(name.encode()) for name in names], np.uint64)

    @functools.lru_cache(1)
    def choose(shard: str) -> NDArray[np.bool]:
        origins = _origins(corpus, shard)
        return _is_drawn(keys[origins["shard"]], _group_of(origins["record"]), share, key)

    tokens.load_indexes()
    sides: tuple[list[Span], list[Span]] = [], []
    for shard, first, edges in tokens.document_edges():
        is_validation = choose(shard)[first : first + len(edges) - 1]
        sides[0].extend(_spans(edges, ~is_validation))
        sides[1].extend(_spans(edges, is_validation))
        require(
            len(sides[1]) <= MAX_RUNS, f"this corpus is too large to split so; lower `validation`, or {BLEND}"
        )
    train, validation = map(tokens.select, sides)
    require(
        train.num_tokens and validation.num_tokens,
        f"there are too few documents to hold out {share:.4g} of them, so one side would be empty; choose "
        "a `validation` nearer to 0.5, or another `seed`",
    )
    return train, validation


def split_by_position(tokens: TokenView, share: float, seed: int) -> Sides:
    """Choose as the first version of the draws does. A corpus that was made with that version keeps it."""
    tokens.load_indexes()
    wanted = int(min(MIN_GROUPS_PER_SIDE / min(share, 1 - share), MAX_GROUPS))
    edges = np.unique(tokens.offsets(every=max(tokens.count_documents() // wanted, 1)))
    num_groups = len(edges) - 1
    require(num_groups >= 2, "a split needs at least two documents that have tokens")

    order = Permutation(num_groups, f"split {seed}")
    count = min(max(round(share * num_groups), 1), num_groups - 1)
    is_validation = np.zeros(num_groups, bool)
    is_validation[[order[index] for index in range(count)]] = True

    return tokens.select(_spans(edges, ~is_validation)), tokens.select(_spans(edges, is_validation))


def without_trained(corpus: StoredCorpus, train: TokenView, validation: TokenView) -> TokenView:
    """A split by position may put a blend's copies of a document on both sides. Validation gives way."""
    if not any(ORIGINS in shard.files for shard in corpus.shards):
        return validation
    origins = functools.lru_cache(1)(functools.partial(_origins, corpus))

    def records(tokens: TokenView) -> Iterator[Ids]:
        for shard, first, edges in tokens.document_edges():
            own = origins(shard)[first : first + len(edges) - 1]
            yield own["record"] * len(corpus.first_shards) + own["shard"]

    held_out, places = np.unique(np.concatenate(list(records(validation))), return_inverse=True)
    is_trained = np.zeros(len(held_out), bool)
    for trained in records(train):
        found = held_out.searchsorted(trained) % len(held_out)
        is_trained[found[held_out[found] == trained]] = True
    return (
        validation.select(_spans(validation.offsets(), ~is_trained[places]))
        if is_trained.any()
        else validation
    )


def _origins(corpus: StoredCorpus, shard: str) -> NDArray[np.void]:
    number = corpus.shard_numbers[shard]
    return read_origins(corpus, range(*corpus.first_documents[number : number + 2]))


def _group_of(records: Ids) -> Ids:
    """A group grows with the number of its records, so adding records to a shard changes no earlier group."""
    width = GROUPS_PER_DOUBLING.bit_length()
    shifts = np.maximum(np.frexp(records)[1] - width, 0)
    doublings = shifts - (ALONE.bit_length() - width)
    groups = ALONE + (doublings - 1) * GROUPS_PER_DOUBLING + (records >> shifts)
    return np.where(records < ALONE, records, groups)


def _is_drawn(shards: Hashes, groups: Ids, share: float, key: str) -> NDArray[np.bool]:
    """Draw one group from each run of 1 / `share` groups, so that even a small shard gives its share."""
    if share > 0.5:
        return ~_is_drawn(shards, groups, 1 - share, key)
    drawn, among = max(Fraction(share).limit_denominator(10**9), Fraction(1, 10**9)).as_integer_ratio()
    runs = groups * drawn // among
    first, end = (-(-number * among // drawn) for number in (runs, runs + 1))
    tickets = scrambled(shards + runs.astype(np.uint64), key) % (end - first).astype(np.uint64)
    return np.asarray(groups == first + tickets.astype(np.int64))


def _spans(edges: NDArray[np.int64], chosen: NDArray[np.bool]) -> Iterator[Span]:
    """Return the start and the end of each run of chosen groups."""
    bounds = edges[np.diff(chosen, prepend=False, append=False)].tolist()
    return zip(bounds[::2], bounds[1::2], strict=True)
