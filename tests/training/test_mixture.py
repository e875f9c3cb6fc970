from collections import Counter
from random import Random

import pytest

from rayprep import Loader, PackedDataset, RayprepError, mix
from tests.corpora import write_corpus
from tests.training.batches import numbers


def listed(rows):
    return [int(row["input_ids"][0]) for row in rows]


def test_by_default_it_is_as_long_as_it_can_be_with_no_row_twice(numbered):
    rows = mix([numbered(70), numbered(90, first=101)], weights=[0.7, 0.3])
    assert (len(rows), rows.counts) == (100, (70, 30))
    assert len(set(listed(rows))) == 100
    assert numbers(Loader(rows, batch_size=5, shuffle=False)) == listed(rows)


def test_every_prefix_keeps_the_weights_and_repeats_come_last(numbered):
    sizes = [5, 17, 40, 3, 11]
    datasets = [numbered(size, first=100 * index + 1) for index, size in enumerate(sizes)]
    for seed in range(25):
        random = Random(seed)
        count, num_rows = random.randint(1, 5), random.randint(1, 150)
        weights = [random.random() + 0.01] + [
            random.choice([0, 1, random.random()]) for _ in range(count - 1)
        ]
        drawn = listed(mix(datasets[:count], weights=weights, num_rows=num_rows, seed=seed))
        assert len(drawn) == num_rows
        for index, weight in enumerate(weights):
            own = [number for number in drawn if number // 100 == index]
            assert abs(len(own) - num_rows * weight / sum(weights)) < 1
            assert len(set(own[: sizes[index]])) == min(len(own), sizes[index])
            for end in range(num_rows):
                so_far = sum(number // 100 == index for number in drawn[:end])
                assert abs(so_far - end * len(own) / num_rows) <= 1.5


def test_later_epochs_bring_the_rows_that_did_not_fit(numbered):
    loader, seen = (
        Loader(mix([numbered(10), numbered(30, first=101)], weights=[1, 1]), batch_size=4),
        Counter(),
    )
    for epoch in range(3):
        loader.set_epoch(epoch)
        seen.update(numbers(loader))
    assert seen == dict.fromkeys(range(1, 11), 3) | dict.fromkeys(range(101, 131), 1)


def test_a_mixture_mixes_again(numbered):
    inner = mix([numbered(4), numbered(4, first=101)], weights=[1, 1])
    rows = mix([inner, numbered(8, first=201)], weights=[1, 1])
    assert sorted(listed(rows)) == [*range(1, 5), *range(101, 105), *range(201, 209)]


def test_text_and_chats_keep_their_own_labels(tmp_path):
    text = PackedDataset(write_corpus(tmp_path / "text", [[[1, 2, 3]]]), seq_len=4)
    chat = PackedDataset(write_corpus(tmp_path / "chat", [[[4, 5, 6]]], masks=[[[0, 0, 1]]]), seq_len=4)
    (batch,) = Loader(mix([text, chat], weights=[1, 1]), batch_size=2, shuffle=False)
    assert batch["labels"].tolist() == [[-100, 2, 3, -100], [-100, -100, 6, -100]]


@pytest.mark.parametrize("weights", [[1], [1, -1], [0, 0], [1, float("nan")], [1, float("inf")], [1, "2"]])
def test_bad_weights_are_refused(numbered, weights):
    with pytest.raises(RayprepError, match="weights"):
        mix([numbered(2)] * 2, weights=weights)


def test_rows_that_do_not_belong_together_are_refused(numbered):
    rows = numbered(4)
    for other, message in [
        (numbered(4, tokenizer="another"), r"different tokenizers \(made-up and another\)"),
        (PackedDataset(rows._path, seq_len=4), "same `seq_len`"),
        (PackedDataset(rows._path, seq_len=2, segment_ids=True), "segment_ids"),
        (numbered(0), "has no rows"),
        (rows._path, "must hold packed rows"),
    ]:
        with pytest.raises(RayprepError, match=message):
            mix([rows, other], weights=[1, 1])
