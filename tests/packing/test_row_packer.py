import pickle
from itertools import pairwise
from random import Random

import pytest

from rayprep.commands.stream import row_packer
from rayprep.packing.options import BatchFormat
from rayprep.packing.rows import Rows, to_batch
from rayprep.packing.stats import PackingStats
from tests.packing import reference
from tests.packing.chunks import MODES, chunk, packer_for


@pytest.mark.parametrize(("strategy", "long_documents", "has_masks"), MODES)
def test_rows_match_the_naive_packer_however_the_documents_arrive(
    strategy, long_documents, has_masks, monkeypatch
):
    monkeypatch.setattr(row_packer, "WINDOW_ROWS", 8)
    for seed in range(150):
        random = Random(seed)
        seq_len, count = random.randint(1, 16), random.randint(0, 80)
        documents = reference.random_documents(random, count, random.choice([4, 12, 40]))
        masks = reference.random_masks(random, documents) if has_masks else None
        cuts = [0, *sorted(random.choices(range(count + 1), k=random.randint(0, 20))), count]
        packer = packer_for(has_masks, 7, seq_len=seq_len, strategy=strategy, long_documents=long_documents)

        runs = [packer.add(chunk(documents[a:b], masks and masks[a:b])) for a, b in pairwise(cuts)]
        rows = Rows.join([*runs, packer.finish()])

        expected = reference.pack(documents, seq_len, strategy, long_documents, masks, window=8 * seq_len)
        batch = to_batch(rows, len(rows), BatchFormat(segment_ids=True))
        reference.assert_same(batch, reference.fields(expected, seq_len, 7, segment_ids=True))
        assert packer.stats == PackingStats(
            **reference.stats(documents, expected, seq_len, long_documents),
            **reference.label_stats(documents, masks, expected),
        )


def test_concat_gives_a_row_as_soon_as_it_is_full():
    packer = packer_for(seq_len=4)
    assert len(packer.add(chunk([[1, 2, 3]]))) == 0
    assert packer.add(chunk([[4, 5]])).ids.tolist() == [[1, 2, 3, 4]]
    assert packer.finish().ids.tolist() == [[5, 0, 0, 0]]
    assert len(packer.finish()) == 0


def test_best_fit_holds_back_less_than_a_window():
    packer = packer_for(seq_len=4, strategy="best-fit")
    for added in range(1, 60):
        packer.add(chunk([[1, 2, 3]] * 300))
        assert added * 900 - packer.stats.kept_tokens < 4 * row_packer.WINDOW_ROWS


def test_a_long_conversation_is_truncated_and_counted_by_default():
    packer = packer_for(has_masks=True, seq_len=4)
    packer.add(chunk([[1, 2, 3, 4, 5, 6]], [[0, 0, 1, 1, 1, 1]]))
    assert to_batch(packer.finish(), 1, BatchFormat())["labels"].tolist() == [[-100, -100, 3, 4]]
    assert (packer.stats.truncated_documents, packer.stats.truncated_tokens) == (1, 2)


def test_a_slice_of_rows_pickles_to_little_over_two_bytes_a_token():
    rows = packer_for(seq_len=2048).add(chunk([[1] * 500] * 1000))
    assert len(pickle.dumps(rows[8:16])) < 2.1 * 8 * 2048
