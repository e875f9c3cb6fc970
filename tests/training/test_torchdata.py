"""These tests resume a `Loader` through a `StatefulDataLoader`, as docs/distributed.md describes."""

import pickle
from itertools import islice

import pytest
from torchdata.stateful_dataloader import StatefulDataLoader

from rayprep import Loader, RayprepError
from tests.training.batches import numbers, real

pytestmark = [
    pytest.mark.filterwarnings("ignore:This DataLoader will create"),
    pytest.mark.filterwarnings("ignore:'set_vital' is deprecated"),
]

WORKERS = {
    "none": {},
    "two": {"num_workers": 2},
    "persistent": {"num_workers": 2, "persistent_workers": True},
    "rare-snapshots": {"num_workers": 3, "snapshot_every_n_steps": 2},
}
START = {"epoch": 0, "batches": {}}


def training_steps(loader, checkpoint, **options):
    """Yield each batch of two epochs, with the pickled checkpoint that follows it."""
    batches = StatefulDataLoader(loader, batch_size=None, **options)
    batches.load_state_dict(checkpoint["batches"])
    for epoch in range(checkpoint["epoch"], 2):
        loader.set_epoch(epoch)
        for batch in batches:
            yield batch, pickle.dumps({"epoch": epoch, "batches": batches.state_dict()})


def two_epochs(loader):
    first = numbers(loader)
    loader.set_epoch(1)
    return first + numbers(loader)


def state_after(steps, loader, **options):
    *_, (_, saved) = islice(training_steps(loader, START, **options), steps)
    return pickle.loads(saved)


@pytest.mark.parametrize("workers", WORKERS)
def test_a_run_resumes_from_every_step_of_two_epochs(numbered, workers):
    rows, options = numbered(9), WORKERS[workers]

    def loader(rank):
        return Loader(rows, batch_size=2, rank=rank, world_size=2, prefetch=1)

    # One rank's checkpoints serve the other too.
    checkpoints = [saved for _, saved in training_steps(loader(0), START, **options)]
    expected = two_epochs(loader(1))
    assert len(checkpoints) == 6
    for step, saved in enumerate(checkpoints, 1):
        resumed = training_steps(loader(1), pickle.loads(saved), **options)
        assert numbers(batch for batch, _ in resumed) == expected[2 * step :]


@pytest.mark.parametrize("workers", WORKERS)
def test_a_run_that_is_stopped_after_each_step_sees_every_batch(numbered, workers):
    rows, checkpoint, seen = numbered(7), START, []
    for _ in range(8):
        batch, saved = next(training_steps(Loader(rows, batch_size=2), checkpoint, **WORKERS[workers]))
        seen, checkpoint = [*seen, batch], pickle.loads(saved)
    assert numbers(seen) == two_epochs(Loader(rows, batch_size=2))


def test_without_workers_a_run_resumes_with_other_ranks_and_batches(numbered):
    rows = numbered(11)
    checkpoint = state_after(1, Loader(rows, batch_size=3))
    ranks = [
        training_steps(Loader(rows, batch_size=2, rank=rank, world_size=2), checkpoint) for rank in (0, 1)
    ]
    rest = real(batch for steps in ranks for batch, _ in steps)
    assert sorted(rest) == sorted(filter(None, two_epochs(Loader(rows, batch_size=3))[3:]))


def test_the_mistakes_that_the_page_warns_of_are_silent(numbered):
    rows = numbered(12)
    expected = two_epochs(Loader(rows, batch_size=2))

    def wrapped():
        loader = Loader(rows, batch_size=2)
        return loader, StatefulDataLoader(loader, batch_size=None)

    # The epoch is not restored.
    loader, batches = wrapped()
    batches.load_state_dict(state_after(7, Loader(rows, batch_size=2))["batches"])
    assert loader.epoch == 0

    # A state that is taken before the loop starts the pass in epoch 0.
    loader, batches = wrapped()
    batches.state_dict()
    loader.set_epoch(1)
    assert numbers(batches) == expected[:12]

    # A state that is taken after the loop empties the next epoch.
    _, batches = wrapped()
    assert numbers(batches) == expected[:12]
    finished = batches.state_dict()
    loader, batches = wrapped()
    batches.load_state_dict(finished)
    loader.set_epoch(1)
    assert numbers(batches) == []

    # With workers, another batch size repeats or loses rows.
    checkpoint = state_after(3, Loader(rows, batch_size=2), num_workers=2)
    rest = real(batch for batch, _ in training_steps(Loader(rows, batch_size=3), checkpoint, num_workers=2))
    assert sorted(rest) != sorted(expected[6:])


@pytest.mark.parametrize(("before", "after"), [(0, 2), (2, 0), (2, 1), (1, 2)])
def test_another_number_of_workers_is_refused(numbered, before, after):
    rows = numbered(8)
    checkpoint = state_after(1, Loader(rows, batch_size=2), num_workers=before)
    with pytest.raises(AssertionError):
        next(training_steps(Loader(rows, batch_size=2), checkpoint, num_workers=after))


@pytest.mark.parametrize("workers", [0, 2])
def test_a_state_for_another_order_is_refused(numbered, workers):
    rows = numbered(8)
    checkpoint = state_after(1, Loader(rows, batch_size=2), num_workers=workers)
    with pytest.raises(RayprepError, match="seed=0"):
        next(training_steps(Loader(rows, batch_size=2, seed=1), checkpoint, num_workers=workers))
