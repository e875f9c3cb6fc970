"""Training from a bucket, with no copy of the corpus."""

import json
import shutil
import threading
from contextlib import nullcontext
from itertools import islice
from random import Random

import numpy as np
import pytest

import rayprep
from rayprep import DamagedCorpusError, Loader, PackedDataset, RayprepError, mix
from tests.corpora import write_corpus
from tests.corpus.released import STORED
from tests.packing import reference
from tests.storage.ranges import fetched_bytes, fetched_ranges
from tests.tiny import flip
from tests.training.batches import numbers
from tests.training.random_corpus import write_random

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

SEQ_LEN, ROW_BYTES = 2048, 4096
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
    """Make 200 rows of one page each in 4 shards. A row's tokens are its number, counted from 1."""
    write_corpus(
        folder, [[[n + 1] * SEQ_LEN for n in range(first, first + 50)] for first in range(0, 200, 50)]
    )
    store.upload(folder, uri)
    return PackedDataset(uri, seq_len=SEQ_LEN)


@pytest.fixture
def remote(bucket, tmp_path):
    return upload_numbered(*bucket, tmp_path / "corpus")


@pytest.fixture
def on_s3(store, prefix, tmp_path):
    return upload_numbered(store, prefix, tmp_path / "corpus")


def test_every_kind_of_rows_gives_the_local_batches(bucket, tmp_path):
    for name in "text", "chat":
        write_random(tmp_path / name, Random(4), has_masks=name == "chat")
        bucket.store.upload(tmp_path / name, f"{bucket.uri}/{name}")
    num_masks = sum(bool(path.stat().st_size) for path in tmp_path.glob("chat/**/*.mask"))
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
        # A plan reads each mask once.
        assert len(fetched_ranges(bucket.store, ".mask")) == num_masks * (kind in ("masked", "mixed"))
        for found, expected in zip(there, here, strict=True):
            reference.assert_same(found, expected)
        assert [there.documents(step) for step in (0, 1)] == [here.documents(step) for step in (0, 1)]


def test_a_rank_fetches_its_rows_and_the_machine_each_index_once(bucket, remote, cache):
    for rank in range(2):
        assert len(
            list(Loader(PackedDataset(bucket.uri, seq_len=SEQ_LEN), batch_size=5, rank=rank, world_size=10))
        )
    assert fetched_bytes(bucket.store, ".bin") == 2 * 20 * ROW_BYTES
    assert len(fetched_ranges(bucket.store, ".idx")) == 1  # The four indexes are equal, so they share a copy.
    assert len(fetched_ranges(bucket.store, ".pages")) == 4
    assert sum(path.stat().st_size for path in cache.iterdir()) < ROW_BYTES


def test_rows_that_follow_each_other_share_a_request(store, on_s3):
    assert numbers(Loader(on_s3, batch_size=25, shuffle=False)) == list(range(1, 201))
    assert [len(span) for span in fetched_ranges(store, ".bin")] == [25 * ROW_BYTES] * 8


def test_one_row_or_document_is_one_range(store, prefix, on_s3):
    assert on_s3[60]["input_ids"].tolist() == rayprep.load(prefix)[60].tolist() == [61] * SEQ_LEN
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
    local = Loader(PackedDataset(tmp_path / "corpus", seq_len=SEQ_LEN), batch_size=4)
    assert seen + numbers(resumed) == numbers(local)


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_dataloader_workers_each_fetch_their_own_batches(store, on_s3, tmp_path, start_method):
    from torch.utils.data import DataLoader

    options = {"batch_size": 5, "rank": 0, "world_size": 2}
    loader = Loader(on_s3, **options)
    next(iter(loader))  # The parent has connections of its own by the time that it forks.
    store.proxy.reset()
    wrapped = DataLoader(loader, None, num_workers=2, multiprocessing_context=start_method, timeout=120)
    assert numbers(wrapped) == numbers(Loader(PackedDataset(tmp_path / "corpus", seq_len=SEQ_LEN), **options))
    assert fetched_bytes(store, ".bin") == 100 * ROW_BYTES


def test_an_object_that_is_replaced_during_training_is_refused(bucket, remote):
    corpus = rayprep.load(bucket.uri)
    assert remote[0]["input_ids"][0] == corpus[0][0] == 1
    bucket.store.write(f"{bucket.uri}/part-00000.bin", bytes(50 * ROW_BYTES))
    for read in lambda: list(Loader(remote, batch_size=4, shuffle=False)), lambda: corpus[1]:
        with pytest.raises(DamagedCorpusError, match=r"part-00000\.bin differs from its checksum"):
            read()


def test_an_object_that_is_cut_short_or_missing_is_refused(bucket, remote, tmp_path):
    bucket.store.write(f"{bucket.uri}/part-00000.bin", (tmp_path / "corpus/part-00000.bin").read_bytes()[:-2])
    bucket.store.client.delete_file(f"{bucket.uri.partition('://')[2]}/part-00001.bin")
    with pytest.raises(DamagedCorpusError, match=r"part-00000\.bin differs from its checksum"):
        remote[49]
    with pytest.raises(DamagedCorpusError, match=r"a file is missing: .*part-00001\.bin"):
        remote[50]


def test_an_answer_that_was_damaged_on_its_way_is_refused(store, on_s3):
    on_s3[0]
    store.proxy.edit = lambda data: bytes(len(data)) if len(data) == ROW_BYTES else data
    with pytest.raises(DamagedCorpusError, match=r"part-00000\.bin differs from its checksum"):
        on_s3[1]


@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_shard_without_pages_is_checked_whole_once_for_each_machine(store, prefix, tmp_path, is_damaged):
    folder = shutil.copytree(STORED / "text", tmp_path / "corpus")
    if is_damaged:
        flip(folder / "harbour.bin")
    store.upload(folder, prefix)
    for _ in range(2):
        with pytest.raises(DamagedCorpusError) if is_damaged else nullcontext():
            assert rayprep.load(prefix)[0].tolist() == rayprep.load(STORED / "text")[0].tolist()
    assert len(fetched_ranges(store, ".bin")) == (2 if is_damaged else 3)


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
    rows = PackedDataset(prefix, seq_len=SEQ_LEN, strategy=strategy)._rows(
        range(0, 200, 1 + bool(num_copies))
    )
    assert np.array_equal(rows.ids[:, 0], range(1, 201, 1 + bool(num_copies)))
    assert len(fetched_ranges(store, ".bin")) == 4
    assert sum(path.stat().st_size == 50 * ROW_BYTES for path in cache.iterdir()) == num_copies
