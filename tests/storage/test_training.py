"""Training from a bucket, with no copy of the corpus."""

import json
import threading
from itertools import islice
from random import Random

import numpy as np
import pytest

import rayprep
from rayprep import Loader, PackedDataset, RayprepError, mix
from tests.corpora import write_corpus
from tests.packing import reference
from tests.storage.ranges import fetched_bytes, fetched_ranges
from tests.training.batches import numbers
from tests.training.random_corpus import write_random

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

ROW_BYTES = 200
ROWS = {
    "concat": lambda text, chat: PackedDataset(text, seq_len=7, segment_ids=True),
    "best-fit": lambda text, chat: PackedDataset(text, seq_len=9, strategy="best-fit"),
    "masked": lambda text, chat: PackedDataset(chat, seq_len=16),
    "split": lambda text, chat: PackedDataset(text, seq_len=7, start_token=11).split(validation=0.3)[0],
    "mixed": lambda text, chat: mix([PackedDataset(c, seq_len=16) for c in (text, chat)], weights=[2, 1]),
}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home-cache"))
    return tmp_path / "home-cache" / "rayprep"


def upload_numbered(store, uri, folder):
    """Make 200 rows of 100 tokens in 4 shards. A row's tokens are its number, counted from 1."""
    write_corpus(folder, [[[n + 1] * 100 for n in range(first, first + 50)] for first in range(0, 200, 50)])
    store.upload(folder, uri)
    return PackedDataset(uri, seq_len=100)


@pytest.fixture
def remote(bucket, tmp_path):
    return upload_numbered(*bucket, tmp_path / "corpus")


@pytest.fixture
def on_s3(store, prefix, tmp_path):
    return upload_numbered(store, prefix, tmp_path / "corpus")


def test_every_kind_of_rows_gives_the_local_batches_from_only_their_bytes(bucket, tmp_path):
    for name in "text", "chat":
        write_random(tmp_path / name, Random(4), has_masks=name == "chat")
        bucket.store.upload(tmp_path / name, f"{bucket.uri}/{name}")
    mask_bytes = sum(path.stat().st_size for path in tmp_path.glob("chat/**/*.mask"))
    for kind, make in ROWS.items():
        bucket.store.proxy.reset()
        here, there = (
            Loader(
                make(f"{root}/text", f"{root}/chat"),
                batch_size=3,
                rank=1,
                world_size=2,
                shuffle=kind != "mixed",
            )
            for root in (tmp_path, bucket.uri)
        )
        planning_bytes = mask_bytes if kind in ("masked", "mixed") else 0  # A plan reads each mask once.
        assert fetched_bytes(bucket.store, ".mask") == planning_bytes
        for found, expected in zip(there, here, strict=True):
            reference.assert_same(found, expected)
        num_tokens = sum((batch["input_ids"] != 7).sum() for batch in here) + 1  # 7 is also one real token.
        width = 4 if kind in ("masked", "mixed") else 2  # Only the chat corpus has a large vocabulary.
        assert 0 < fetched_bytes(bucket.store, ".bin") <= num_tokens * width
        assert fetched_bytes(bucket.store, ".mask") - planning_bytes <= num_tokens
        assert [there.documents(step) for step in (0, 1)] == [here.documents(step) for step in (0, 1)]


def test_a_rank_fetches_its_rows_and_the_machine_each_index_once(bucket, remote, cache):
    for rank in range(2):
        assert len(
            list(Loader(PackedDataset(bucket.uri, seq_len=100), batch_size=5, rank=rank, world_size=10))
        )
    assert fetched_bytes(bucket.store, ".bin") == 2 * 20 * ROW_BYTES
    assert len(fetched_ranges(bucket.store, ".idx")) == 1  # The four indexes are equal, so they share a copy.
    assert sum(path.stat().st_size for path in cache.iterdir()) < 50 * ROW_BYTES


def test_rows_that_follow_each_other_share_a_request(store, on_s3):
    assert numbers(Loader(on_s3, batch_size=25, shuffle=False)) == list(range(1, 201))
    assert [len(span) for span in fetched_ranges(store, ".bin")] == [25 * ROW_BYTES] * 8


def test_one_row_or_document_is_one_range(store, prefix, on_s3):
    assert on_s3[60]["input_ids"].tolist() == rayprep.load(prefix)[60].tolist() == [61] * 100
    assert fetched_ranges(store, ".bin") == [range(10 * ROW_BYTES, 11 * ROW_BYTES)] * 2


def test_documents_are_named_without_a_request_for_tokens(store, on_s3):
    assert Loader(on_s3, batch_size=3, shuffle=False).documents(20) == [60, 61, 62]
    assert [path for _, path in store.proxy.requests if ".bin" in path] == []


def test_requests_overlap_across_batches_by_default(store, on_s3):
    """After 20 batches, the proxy answers only once it holds 16 requests at the same time."""
    together, is_released = threading.Barrier(16, timeout=60), threading.Event()

    def fault(method, path):
        if not is_released.is_set():
            together.wait()
            is_released.set()

    batches = iter(Loader(on_s3, batch_size=1))
    assert len(list(islice(batches, 20))) == 20
    store.proxy.fault = fault
    assert len(list(batches)) == 180
    assert not together.broken


@pytest.mark.parametrize("prefetch", [0, 2])
def test_reading_ahead_leaves_the_state_exact_and_wastes_little(store, on_s3, tmp_path, prefetch):
    loader, resumed = (Loader(on_s3, batch_size=4, prefetch=prefetch) for _ in range(2))
    seen = numbers(islice(loader, 5))
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("rayprep-request")]
    assert fetched_bytes(store, ".bin") <= 2 * (5 + prefetch) * 4 * ROW_BYTES
    resumed.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    local = Loader(PackedDataset(tmp_path / "corpus", seq_len=100), batch_size=4)
    assert seen + numbers(resumed) == numbers(local)


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_dataloader_workers_each_fetch_their_own_batches(store, on_s3, tmp_path, start_method):
    from torch.utils.data import DataLoader

    options = {"batch_size": 5, "rank": 0, "world_size": 2}
    loader = Loader(on_s3, **options)
    next(iter(loader))  # The parent has connections of its own by the time that it forks.
    store.proxy.reset()
    wrapped = DataLoader(loader, None, num_workers=2, multiprocessing_context=start_method, timeout=120)
    assert numbers(wrapped) == numbers(Loader(PackedDataset(tmp_path / "corpus", seq_len=100), **options))
    assert fetched_bytes(store, ".bin") == 100 * ROW_BYTES


def test_an_object_that_is_replaced_during_training_is_refused(bucket, remote):
    corpus = rayprep.load(bucket.uri)
    assert remote[0]["input_ids"][0] == corpus[0][0] == 1
    bucket.store.write(f"{bucket.uri}/part-00000.bin", bytes(50 * ROW_BYTES))
    for read in lambda: list(Loader(remote, batch_size=4, shuffle=False)), lambda: corpus[1]:
        with pytest.raises(RayprepError, match=r"part-00000\.bin was changed or removed while"):
            read()


def test_an_object_of_another_size_or_a_missing_one_is_refused(bucket, remote):
    bucket.store.write(f"{bucket.uri}/part-00000.bin", bytes(51 * ROW_BYTES))
    bucket.store.client.delete_file(f"{bucket.uri.partition('://')[2]}/part-00001.bin")
    with pytest.raises(RayprepError, match=r"part-00000\.bin is not the size that the manifest says"):
        remote[0]
    with pytest.raises(RayprepError, match=r"part-00001\.bin is missing"):
        remote[50]


def test_a_short_answer_is_refused(store, on_s3, monkeypatch):
    def halved(*request):
        status, headers, data = answer(*request)
        return status, headers, data[: len(data) // 2]

    on_s3[0]
    answer = store.proxy.answer
    monkeypatch.setattr(store.proxy, "answer", halved)
    with pytest.raises(RayprepError, match=r"part-00000\.bin gave only 100 of the 200 bytes at 200"):
        on_s3[1]


def test_a_damaged_index_is_refused(store, prefix, on_s3, tmp_path):
    store.write(f"{prefix}/part-00000.idx", (tmp_path / "corpus/part-00000.idx").read_bytes()[::-1])
    with pytest.raises(RayprepError, match=r"part-00000\.idx differs from its checksum"):
        on_s3[0]


@pytest.mark.filterwarnings("ignore:the cache of")
@pytest.mark.parametrize("limit", [None, 1])
def test_indexes_stay_in_memory_if_the_cache_cannot_keep_them(store, prefix, tmp_path, cache, limit):
    local = write_corpus(tmp_path / "corpus", [[[n] * n] * 40 for n in range(1, 5)])
    store.upload(tmp_path / "corpus", prefix)
    if limit is None:
        cache.parent.write_text("No folder can be made here.")
    rows = PackedDataset(rayprep.load(prefix, cache_limit=limit), seq_len=5)
    with pytest.warns(UserWarning, match="holds them in its memory"):
        found = list(Loader(rows, batch_size=2))
    for batch, expected in zip(found, Loader(PackedDataset(local, seq_len=5), batch_size=2), strict=True):
        reference.assert_same(batch, expected)
    assert len(fetched_ranges(store, ".idx")) <= 2 * 4


@pytest.mark.parametrize(("strategy", "num_copies"), [("concat", 0), ("best-fit", 4)])
def test_pack_makes_no_request_for_each_document(store, prefix, on_s3, cache, strategy, num_copies):
    rows = PackedDataset(prefix, seq_len=100, strategy=strategy)._rows(range(0, 200, 1 + bool(num_copies)))
    assert np.array_equal(rows.ids[:, 0], range(1, 201, 1 + bool(num_copies)))
    assert len(fetched_ranges(store, ".bin")) == 4
    assert sum(path.stat().st_size == 50 * ROW_BYTES for path in cache.iterdir()) == num_copies
