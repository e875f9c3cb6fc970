import functools
import tracemalloc

import numpy as np
import pytest
from tokenizers import Tokenizer, models

from rayprep.storage import concurrently
from tests.tiny import tokenize

VOCABULARY = 5_000


@pytest.mark.slow
def test_the_drivers_memory_does_not_grow_with_shards_times_vocabulary(tmp_path, monkeypatch):
    # With this, even a few shards have as many receipts in flight as many shards do.
    monkeypatch.setattr("rayprep.work.resume.concurrently", functools.partial(concurrently, at_once=4))
    tokenizer = Tokenizer(models.WordLevel({str(id_): id_ for id_ in range(VOCABULARY)}, unk_token="0"))

    def peak(num_shards):
        inputs = {str(number): lambda: [np.arange(VOCABULARY)] for number in range(num_shards)}
        tracemalloc.start()
        try:
            for num_reused in 0, num_shards:
                options = {"tokenizer": tokenizer, "ids_field": "ids", "fingerprint": "v1"}
                corpus = tokenize(inputs, tmp_path / str(num_shards), **options)
                assert corpus.summary["num_shards_reused"] == num_reused
            assert (corpus.counts.per_id == num_shards).all()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    tokenize({"warm-up": lambda: ["1"]}, tmp_path / "warm-up", tokenizer=tokenizer, no_eos=True)
    # Holding every shard's counts would take 12 bytes an id.
    assert (peak(160) - peak(10)) / 150 < 2 * VOCABULARY
