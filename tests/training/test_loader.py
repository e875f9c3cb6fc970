import json
import pickle
import shutil
import threading
from itertools import islice, product
from random import Random

import pytest
from accelerate.data_loader import IterableDatasetShard

from rayprep import Loader, PackedDataset, RayprepError, mix
from tests.corpora import write_corpus
from tests.training.batches import numbers, real

SHAPES = list(product([1, 3], [1, 2, 5]))


def ranks(rows, batch_size, world_size, state=None, **options):
    loaders = [
        Loader(rows, batch_size=batch_size, rank=rank, world_size=world_size, **options)
        for rank in range(world_size)
    ]
    for loader in loaders if state else []:
        loader.load_state_dict(json.loads(json.dumps(state)))
    return loaders


@pytest.mark.parametrize("count", [1, 2, 7, 30, 31])
def test_padding_gives_each_row_once_and_each_rank_as_many_batches(numbered, count):
    rows = numbered(count)
    for batch_size, world_size in SHAPES:
        loaders = ranks(rows, batch_size, world_size)
        epochs = [list(loader) for loader in loaders]
        assert {len(side) for side in loaders + epochs} == {-(-count // (batch_size * world_size))}
        assert sorted(number for epoch in epochs for number in real(epoch)) == list(range(1, count + 1))
        shares = [len(real(epoch)) for epoch in epochs]
        assert max(shares) - min(shares) <= 1
        if count >= len(loaders[0]) * world_size:
            assert all(real([batch]) for epoch in epochs for batch in epoch)
        for last in (epoch[-1] for epoch in epochs):
            assert last["labels"].shape == (batch_size, 2)
            assert (last["labels"][last["input_ids"] == 0] == -100).all()


@pytest.mark.parametrize("count", [1, 2, 7, 30, 31])
@pytest.mark.parametrize("tail", ["drop", "wrap"])
def test_drop_and_wrap_match_accelerate(numbered, count, tail):
    rows = numbered(count)
    order = numbers(Loader(rows, batch_size=1))
    for batch_size, world_size in SHAPES:
        for rank, loader in enumerate(ranks(rows, batch_size, world_size, tail=tail)):
            expected = IterableDatasetShard(order, batch_size, tail == "drop", world_size, rank)
            assert numbers(loader) == list(expected)
            assert len(loader) * batch_size == len(expected)


def test_the_order_follows_the_seed_and_the_epoch(numbered):
    rows, orders = numbered(30), set()
    for seed, epoch in product(range(3), repeat=2):
        loader = Loader(rows, batch_size=3, seed=seed)
        loader.set_epoch(epoch)
        assert numbers(loader) == numbers(loader)
        orders.add(tuple(numbers(loader)))
    assert len(orders) == 9
    assert numbers(Loader(rows, batch_size=3, shuffle=False)) == list(range(1, 31))


def test_the_format_is_that_of_the_rows_and_the_loader_together(tmp_path):
    rows = PackedDataset(write_corpus(tmp_path, [[[1], [2, 3]]]), seq_len=2, segment_ids=True)
    (batch,) = Loader(rows, batch_size=2, shuffle=False, flatten=True, return_tensors="pt")
    assert batch["segment_ids"].numpy().tolist() == [[1, 2, 3, 0]]


@pytest.mark.parametrize("tail", ["pad", "drop", "wrap"])
@pytest.mark.parametrize("prefetch", [0, 3])
@pytest.mark.parametrize("is_mixed", [False, True])
def test_resuming_at_every_step_equals_an_unbroken_run(numbered, tail, prefetch, is_mixed):
    rows = (
        mix([numbered(9), numbered(4, first=101)], weights=[2, 1], num_rows=19) if is_mixed else numbered(19)
    )

    def run(loader):
        for epoch in range(loader.epoch, 3):
            loader.set_epoch(epoch)
            for batch in loader:
                yield numbers([batch]), loader.state_dict()

    unbroken = [list(run(loader)) for loader in ranks(rows, 2, 2, tail=tail, prefetch=prefetch)]
    for step, (_, state) in enumerate(unbroken[0], 1):
        resumed = ranks(rows, 2, 2, state, tail=tail, prefetch=prefetch)
        assert [list(run(loader)) for loader in resumed] == [steps[step:] for steps in unbroken]


def test_resuming_with_other_batch_sizes_and_ranks_gives_each_unseen_row_once(numbered):
    rows = numbered(53)
    for seed in range(30):
        random, state, seen = Random(seed), None, []
        while state is None or state["position"] < 53:
            loaders, steps = ranks(rows, *random.choice(SHAPES), state), random.randint(0, 4)
            seen += [number for loader in loaders for number in real(islice(loader, steps))]
            state = random.choice(loaders).state_dict()
        assert sorted(seen) == list(range(1, 54))


def test_looking_at_a_batch_consumes_nothing_and_a_resume_serves_one_pass(numbered):
    loader = Loader(numbered(6), batch_size=2, shuffle=False)
    assert (len(loader), numbers([next(iter(loader))])) == (3, [1, 2])
    loader.load_state_dict(loader.state_dict())
    assert (len(loader), numbers([next(iter(loader))])) == (3, [3, 4])
    assert numbers(loader) == [3, 4, 5, 6]
    assert loader.state_dict(num_delivered=1)["position"] == 4
    assert numbers(loader) == [1, 2, 3, 4, 5, 6]


def test_a_loop_that_would_discard_a_loaded_state_is_refused(numbered):
    loader = Loader(numbered(6), batch_size=2)
    loader.set_epoch(1)
    expected = numbers(loader)
    loader.load_state_dict(loader.state_dict(num_delivered=1))
    with pytest.raises(RayprepError, match=r"of epoch 1.*range\(loader.epoch"):
        loader.set_epoch(0)
    assert numbers(loader) == expected[2:]
    loader.set_epoch(0)


def test_a_pass_left_over_from_another_epoch_does_not_move_the_state(numbered):
    loader = Loader(numbered(6), batch_size=2)
    expected, old = numbers(loader), iter(loader)
    loader.set_epoch(1)
    assert numbers(old) == expected
    assert (loader.state_dict()["epoch"], loader.state_dict()["position"]) == (1, 0)


def test_a_pickled_loader_is_independent_of_the_original(numbered):
    loader = Loader(numbered(20), batch_size=2)
    loader.set_epoch(3)
    expected, clone = numbers(loader), pickle.loads(pickle.dumps(loader))
    loader.set_epoch(4)
    assert numbers(clone) == expected


def test_prefetching_raises_in_the_loop_and_leaves_no_thread(tmp_path):
    corpus = write_corpus(tmp_path, [[[1, 1]], [[2, 2]], [[3, 3]]])
    (tmp_path / "part-00001.bin").unlink()
    batches = iter(Loader(PackedDataset(corpus, seq_len=2), batch_size=1, shuffle=False, prefetch=2))
    assert numbers([next(batches)]) == [1]
    (thread,) = (thread for thread in threading.enumerate() if thread.name.startswith("rayprep-prefetch"))
    with pytest.raises(RayprepError, match="part-00001"):
        next(batches)
    thread.join(30)
    assert not thread.is_alive()


def test_a_state_belongs_to_its_rows_wherever_they_are(tmp_path):
    rows = PackedDataset(write_corpus(tmp_path / "a", [[[1, 2], [3, 4]]]), seq_len=2)
    state = Loader(rows, batch_size=1).state_dict()
    copy = shutil.copytree(tmp_path / "a", tmp_path / "copy")
    ranks(PackedDataset(copy, seq_len=2, segment_ids=True), 1, 1, state)
    others = [
        PackedDataset(write_corpus(tmp_path / "b", [[[1, 2], [3, 5]]]), seq_len=2),
        PackedDataset(copy, seq_len=3),
        PackedDataset(copy, seq_len=2, strategy="best-fit"),
        *rows.split(validation=0.5),
        mix([rows], weights=[1]),
        mix([rows], weights=[1], seed=1),
    ]
    assert len({Loader(other, batch_size=1).state_dict()["fingerprint"] for other in others}) == len(others)
    for other in others:
        with pytest.raises(RayprepError, match="saved for different rows"):
            ranks(other, 1, 1, state)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 3}, "resume with `shuffle=True` and `seed=3`"),
        ({"seed": None}, "resume with `shuffle=False`"),
        ({"format_version": 3, "position": [1, 2]}, "format version 3"),
        ({"position": -1}, "not what Loader.state_dict"),
        ({"position": 5}, "row 5 of only 4"),
    ],
)
def test_a_state_that_does_not_match_the_loader_is_refused(numbered, change, message):
    loader = Loader(numbered(4), batch_size=1)
    with pytest.raises(RayprepError, match=message):
        loader.load_state_dict(loader.state_dict() | change)


@pytest.mark.parametrize(
    ("variables", "options", "expected"),
    [
        ({}, {}, [1, 2, 3, 4]),
        ({"RANK": "1", "WORLD_SIZE": "2"}, {}, [2, 4]),
        ({"RANK": "1", "WORLD_SIZE": "2"}, {"world_size": 2}, [2, 4]),
        ({"RANK": "1", "WORLD_SIZE": "2"}, {"world_size": 1}, [1, 2, 3, 4]),
        ({"RANK": "1", "WORLD_SIZE": "2"}, {"rank": 0}, [1, 3]),
        ({"RANK": "1", "WORLD_SIZE": "2"}, {"rank": 2, "world_size": 4}, [3]),
        ({"RANK": "1", "WORLD_SIZE": "2"}, {"world_size": 4}, "which of 4 ranks"),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "2"}, {}, [1, 2, 3, 4]),  # This is a batch script.
        (
            {"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2"},
            {},
            "2 processes were started, but form no group",
        ),
        ({"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2", "RANK": "3", "WORLD_SIZE": "4"}, {}, [4]),
        ({"WORLD_SIZE": "2"}, {}, "which of 2 ranks"),
        ({"RANK": "first"}, {}, "RANK must be a whole number"),
        ({}, {"world_size": 2}, "which of 2 ranks"),
        ({}, {"rank": 1}, "rank 1 is not below world_size 1"),
        ({}, {"batch_size": 0}, "`batch_size` must be"),
        ({}, {"tail": "keep"}, "`tail` must be .pad., .drop. or .wrap."),
        ({}, {"prefetch": -1}, "`prefetch` must be"),
    ],
)
def test_options_and_the_launchers_variables(numbered, monkeypatch, variables, options, expected):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    options = {"batch_size": 1, "shuffle": False} | options
    if isinstance(expected, list):
        assert numbers(Loader(numbered(4), **options)) == expected
    else:
        with pytest.raises(RayprepError, match=expected):
            iter(Loader(numbered(4), **options))


def test_a_corpus_is_refused_in_place_of_packed_rows(tmp_path):
    with pytest.raises(RayprepError, match="PackedDataset"):
        Loader(write_corpus(tmp_path, [[[1]]]), batch_size=1)
