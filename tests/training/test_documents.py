"""`Loader.documents` is compared with the documents that a batch's own tokens belong to."""

import json
from itertools import islice
from random import Random

import pytest

from rayprep import Loader, PackedDataset, RayprepError, mix
from tests.packing.chunks import MODES
from tests.sweeps import sweep
from tests.training.batches import numbers, real
from tests.training.random_corpus import write_random


def seen(batch):
    """Return the documents in a batch of the `numbered` fixture."""
    return [number - 1 for number in real([batch])]


@pytest.mark.parametrize(("strategy", "long_documents", "has_masks"), MODES)
@pytest.mark.parametrize("tail", sweep(["pad", "drop", "wrap"], first=1))
def test_it_names_the_owners_of_the_batchs_tokens(tmp_path, strategy, long_documents, has_masks, tail):
    corpus, documents, _ = write_random(tmp_path, Random(5), has_masks)
    owner = {token: number for number, ids in enumerate(documents) for token in ids}
    options = {"seq_len": 6, "strategy": strategy, "long_documents": long_documents, "segment_ids": True}
    whole, later = (PackedDataset(corpus, **options, start_token=start) for start in (0, 29))
    for epoch, rows in enumerate([whole, later, *later.split(validation=0.3)]):
        loader = Loader(rows, batch_size=3, rank=1, world_size=2, tail=tail, shuffle=epoch > 0)
        loader.set_epoch(epoch)
        tokens = [batch["input_ids"][batch["segment_ids"] > 0].tolist() for batch in loader]
        expected = [list(dict.fromkeys(owner[token] for token in batch)) for batch in tokens]
        assert json.loads(json.dumps([loader.documents(step) for step in range(len(loader))])) == expected


def test_it_reads_no_token(tmp_path):
    corpus, *_ = write_random(tmp_path, Random(5), has_masks=False)
    for file in tmp_path.glob("*.bin"):
        file.unlink()
    assert Loader(PackedDataset(corpus, seq_len=1), batch_size=1, shuffle=False).documents(0) == [0]


def test_a_mixture_names_the_dataset_too(numbered):
    inner = mix([numbered(5, first=101), numbered(3, first=201)], weights=[1, 1], num_rows=7)
    loader = Loader(mix([numbered(4), inner], weights=[1, 2], num_rows=20), batch_size=3)
    loader.set_epoch(2)
    datasets = [(0,), (1, 0), (1, 1)]
    expected = [[(*datasets[n // 100], n % 100) for n in dict.fromkeys(seen(batch))] for batch in loader]
    assert [loader.documents(step) for step in range(len(loader))] == expected


@pytest.mark.parametrize("seed", range(20))
def test_steps_keep_their_numbers_across_resumes_of_any_size(numbered, seed):
    rows, random, state, trained = numbered(41), Random(seed), None, []
    for num_steps in random.randint(0, 4), random.randint(0, 4), random.randint(0, 4), None:
        sizes = {"batch_size": random.randint(1, 3), "world_size": random.randint(1, 3)}
        loader = Loader(rows, rank=0, tail=random.choice(["pad", "drop", "wrap"]), **sizes)
        if state:
            loader.load_state_dict(json.loads(json.dumps(state)))
        for batch in islice(loader, num_steps):
            assert loader.documents(len(trained)) == seen(batch)
            trained.append(seen(batch))
        state = loader.state_dict()
    assert [loader.documents(step) for step in range(len(trained))] == trained
    with pytest.raises(RayprepError, match=f"no step {len(trained)}: this epoch has {len(trained)}"):
        loader.documents(len(trained))
    assert [seen(batch) for batch in loader] == [loader.documents(step) for step in range(len(loader))]


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_it_follows_a_dataloaders_workers(numbered):
    from torch.utils.data import DataLoader

    rows = numbered(13)
    loader = Loader(rows, batch_size=2)
    loader.load_state_dict(Loader(rows, batch_size=3).state_dict(num_delivered=1))
    wrapped = DataLoader(loader, batch_size=None, num_workers=2)
    for first in 1, 0:
        batches = [seen(batch) for batch in wrapped]
        assert [loader.documents(step) for step, _ in enumerate(batches, first)] == batches


def test_a_state_without_a_history_names_only_the_steps_that_can_be_known(numbered):
    rows = numbered(12)
    state = Loader(rows, batch_size=3).state_dict() | {"position": 3}
    same, other = Loader(rows, batch_size=3), Loader(rows, batch_size=2)
    order = [number - 1 for number in numbers(same)]
    for loader in same, other:
        loader.load_state_dict(state)
    assert [same.documents(0), same.documents(1), other.documents(2)] == [order[:3], order[3:6], order[3:5]]
    with pytest.raises(RayprepError, match="does not record its batch size"):
        other.documents(1)


def test_a_step_that_this_rank_never_had_is_refused(numbered):
    rows = numbered(12)
    loader = Loader(rows, batch_size=2, rank=1, world_size=2)
    loader.load_state_dict(Loader(rows, batch_size=2).state_dict(num_delivered=2))
    for step, message in {1: "rank 1 had no batch", 4: "no step 4", -1: "0 or more", 2.0: "whole"}.items():
        with pytest.raises(RayprepError, match=message):
            loader.documents(step)
