from collections import Counter
from itertools import accumulate

import numpy as np
import pytest

import rayprep
from rayprep.commands.inspect.lengths import survey
from tests.corpora import write_corpus


def corpus_of(path, lengths, *, masked=False):
    shards = [[np.ones(length, int) for length in part] for part in np.array_split(lengths, 70)]
    return write_corpus(path, shards, masks=shards if masked else None)


@pytest.fixture(scope="module")
def lengths():
    return [
        0,
        512,
        512,
        513,
        0,
        40_000,
        *np.random.default_rng(0).lognormal(5, 1.3, 3000).astype(int).tolist(),
    ]


@pytest.mark.parametrize("masked", [False, True])
def test_the_survey_agrees_with_plain_counting_and_with_the_packer(tmp_path, lengths, masked):
    corpus = corpus_of(tmp_path, lengths, masked=masked)
    found, lengths = survey(corpus._stored), [length for length in lengths if length]
    assert dict(zip(found.values.tolist(), found.counts.tolist(), strict=True)) == Counter(lengths)
    for share in 0, 0.5, 0.99, 1:
        assert found.quantile(share) == np.quantile(lengths, share, method="inverted_cdf")
    for fit in found.fits:
        size, spans = fit.seq_len, zip(lengths, accumulate(lengths), strict=True)
        assert fit.concat_cut == sum((end - length) // size != (end - 1) // size for length, end in spans)
        assert fit.num_long == sum(length > size for length in lengths)
        assert fit.excess_tokens == sum(max(length - size, 0) for length in lengths)
        assert fit.best_fit == rayprep.PackedDataset(corpus, seq_len=size, strategy="best-fit").stats


def test_a_large_corpus_is_sampled_evenly_for_best_fit_alone(tmp_path, monkeypatch, lengths):
    monkeypatch.setattr("rayprep.commands.inspect.lengths.SAMPLE_DOCUMENTS", 500)
    found, lengths = survey(corpus_of(tmp_path, lengths)._stored), [length for length in lengths if length]
    assert found.stride == 7
    assert found.fits[0].best_fit.kept_tokens == sum(lengths[::7])
    assert found.fits[0].concat.kept_tokens == sum(lengths)
