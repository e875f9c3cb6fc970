"""`survey` reads the indexes and masks once, to find the documents' lengths and how they would pack."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rayprep.corpus.manifest import ShardEntry
from rayprep.corpus.scanner import CorpusScanner
from rayprep.corpus.stored import StoredCorpus
from rayprep.documents import offsets_of
from rayprep.packing.options import PackingOptions
from rayprep.packing.plan import plan_rows
from rayprep.packing.stats import PackingStats, Supervision
from rayprep.training.token_view import read_supervision

SEQ_LENS = (512, 1024, 2048, 4096, 8192, 32768)
SHARDS_AT_ONCE = 32
# If a corpus exceeds either limit, best-fit is estimated from an evenly spaced sample of its documents.
SAMPLE_DOCUMENTS = 500_000
SAMPLE_TOKENS = 500_000_000


@dataclass(frozen=True)
class Fit:
    """A fit says what packing into rows of `seq_len` tokens does to the documents."""

    seq_len: int
    concat: PackingStats
    concat_cut: int
    """The number of documents that concat spreads over more than one row."""
    best_fit: PackingStats
    """The result of best-fit on the sample, which may be smaller than the corpus."""
    num_long: int
    """The number of documents that are longer than a row."""
    excess_tokens: int
    """The number of tokens that truncating those documents would lose."""
    losses: PackingStats
    """The supervised tokens among those, and the first document that has any."""


@dataclass(frozen=True)
class Lengths:
    """`counts[i]` documents have `values[i]` tokens. The values are sorted, and 0 is left out."""

    values: NDArray[np.int64]
    counts: NDArray[np.int64]
    fits: list[Fit]
    stride: int
    """The sample for best-fit takes one document in every `stride`."""

    def quantile(self, share: float) -> int:
        """Return the smallest length that this share of the documents does not exceed."""
        return int(self.values[self.counts.cumsum().searchsorted(share * self.counts.sum())])


def survey(corpus: StoredCorpus) -> Lengths:
    total = corpus.manifest.total
    stride = max(1, -(-total.num_documents // SAMPLE_DOCUMENTS), -(-total.num_tokens // SAMPLE_TOKENS))
    values = counts = np.empty(0, np.int64)
    samples, cut, num_documents, num_tokens = [values], dict.fromkeys(SEQ_LENS, 0), 0, 0
    losses = dict.fromkeys(SEQ_LENS, PackingStats())
    sampled: dict[int, list[Supervision]] = {seq_len: [] for seq_len in SEQ_LENS}
    for lengths, supervision in _read(corpus):
        values, counts = _merged(values, counts, lengths)
        offsets = offsets_of(lengths) + num_tokens
        for seq_len in SEQ_LENS:
            cut[seq_len] += int(np.count_nonzero(offsets[:-1] % seq_len + lengths > seq_len))
        is_sampled = np.zeros(len(lengths), bool)
        is_sampled[-num_documents % stride :: stride] = True
        samples.append(lengths[is_sampled])
        for seq_len, found in supervision.items():
            losses[seq_len] += found.losses(is_dropped=np.zeros(len(lengths), bool))
            sampled[seq_len].append(found[is_sampled])
        num_documents, num_tokens = num_documents + len(lengths), int(offsets[-1])

    sample = offsets_of(np.concatenate(samples))
    fits = []
    for seq_len in SEQ_LENS:
        packing = PackingOptions(seq_len=seq_len, strategy="best-fit", drop_unlabeled=False).resolved(
            has_masks=corpus.manifest.has_masks
        )
        excess = np.maximum(values - seq_len, 0)
        labels = Supervision.join(sampled[seq_len]) if corpus.manifest.has_masks else None
        fit = Fit(
            seq_len=seq_len,
            concat=PackingStats.of_concat(num_tokens, seq_len),
            concat_cut=cut[seq_len],
            best_fit=plan_rows(sample, packing, int(sample[-1]) + 1, labels).stats,
            num_long=int(counts[excess > 0].sum()),
            excess_tokens=int(excess @ counts),
            losses=losses[seq_len],
        )
        fits.append(fit)
    return Lengths(values, counts, fits, stride)


def _read(corpus: StoredCorpus) -> Iterator[tuple[NDArray[np.int64], dict[int, Supervision]]]:
    """Describe the documents that have tokens, in order, for several shards at a time."""
    seq_lens = SEQ_LENS if corpus.manifest.has_masks else ()

    def read(shard: ShardEntry) -> tuple[NDArray[np.int32], list[Supervision]]:
        lengths = CorpusScanner(corpus).lengths(shard)
        first = int(corpus.first_documents[corpus.shard_numbers[shard.name]])
        found = read_supervision(corpus.files, shard, first, lengths, seq_lens) if seq_lens else []
        return lengths[lengths > 0], [each[lengths > 0] for each in found]

    shards = [shard for shard in corpus.shards if shard.num_tokens]
    for first in range(0, len(shards), SHARDS_AT_ONCE):
        lengths, found = zip(*corpus.root.each(read, shards[first : first + SHARDS_AT_ONCE]), strict=True)
        joined = map(Supervision.join, zip(*found, strict=True))
        yield np.concatenate(lengths, dtype=np.int64), dict(zip(seq_lens, joined, strict=True))


def _merged(
    values: NDArray[np.int64], counts: NDArray[np.int64], lengths: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    new_values, new_counts = np.unique(lengths, return_counts=True)
    all_values = np.union1d(values, new_values)
    all_counts = np.zeros_like(all_values)
    all_counts[all_values.searchsorted(values)] = counts
    all_counts[all_values.searchsorted(new_values)] += new_counts
    return all_values, all_counts
