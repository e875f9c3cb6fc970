"""Object storage without Ray. tests/cluster has S3 on a cluster."""

import gc
import gzip
import json
import os
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rayprep
from rayprep import RayprepError
from rayprep.storage import Draft, Location, draft
from tests.s3 import CUT, KEYS
from tests.texts import contents, real_texts, run_command, write_jsonl, write_shards
from tests.tokenizers_used import GPT2, expected_ids


def tokenize(inputs, output, **options):
    return rayprep.tokenize(inputs, output, tokenizer=GPT2, workers=0, progress=False, **options)


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    texts = write_shards(folder / "text", num_shards=4)
    tokenize(folder / "text", folder / "tokens")
    return folder, texts


@pytest.fixture
def text(store, prefix, local):
    store.upload(local[0] / "text", f"{prefix}/text")
    return f"{prefix}/text"


@pytest.fixture
def tokens(store, prefix, local):
    store.upload(local[0] / "tokens", f"{prefix}/tokens")
    return f"{prefix}/tokens"


def fetched(store, suffix):
    return Counter(path for method, path in store.proxy.requests if method == "GET" and path.endswith(suffix))


def test_each_format_and_odd_names_give_the_local_bytes(store, prefix, tmp_path):
    texts, folder = real_texts()[:60], tmp_path / "text"
    write_jsonl(folder / "a b/c+d %20 é.jsonl", texts[:20])
    write_jsonl(folder / "empty.jsonl", [])
    lines = "".join(json.dumps({"text": text}) + "\n" for text in texts[20:40])
    (folder / "f.jsonl.gz").write_bytes(gzip.compress(lines.encode()))
    pq.write_table(pa.table({"text": texts[40:]}), folder / "g.parquet", row_group_size=7)
    store.upload(folder, f"{prefix}/text")

    corpus = tokenize(f"{prefix}/text", f"{prefix}/tokens")

    tokenize(folder, tmp_path / "tokens")
    assert store.contents(f"{prefix}/tokens") == contents(tmp_path / "tokens")
    assert [corpus[i].tolist() for i in range(len(corpus))] == expected_ids(GPT2, texts)
    assert not [name for name in store.objects(prefix) if "scratch" in name]


def test_a_second_run_redoes_only_the_input_that_changed(store, prefix, text):
    tokenize(f"{text}/*.jsonl", f"{prefix}/tokens")
    store.write(f"{text}/part-001.jsonl", b'{"text": "new"}\n')

    corpus = tokenize(f"{text}/*.jsonl", f"{prefix}/tokens")

    assert corpus.summary["num_shards_reused"] == 3
    assert [corpus[40].tolist()] == expected_ids(GPT2, ["new"])


def test_count_pack_and_export_write_there(store, prefix, text, tokens, local, tmp_path):
    rayprep.count(text, tokenizer=GPT2, workers=0, save=f"{prefix}/out/counts.npy")
    assert store.objects(f"{prefix}/out") == {"counts.npy": (local[0] / "tokens/counts.npy").read_bytes()}
    for corpus, root in (tokens, prefix), (local[0] / "tokens", tmp_path):
        rayprep.pack(corpus, f"{root}/rows", seq_len=128, workers=0)
        rayprep.export(corpus, f"{root}/parquet", to="parquet", workers=0)
    for name in "rows", "parquet":
        assert store.contents(f"{prefix}/{name}") == contents(tmp_path / name) != {}


def test_info_show_and_verify(store, tokens, local):
    expected = expected_ids(GPT2, local[1])
    assert json.loads(run_command("info", tokens, "--json").stdout)["num_tokens"] == sum(map(len, expected))
    assert json.loads(run_command("show", tokens, 50, "--json").stdout)["ids"] == expected[50]
    rayprep.verify(tokens)

    store.write(f"{tokens}/part-001.bin", bytes((local[0] / "tokens/part-001.bin").stat().st_size))
    store.client.delete_file(f"{tokens}/part-002.idx".removeprefix("s3://"))
    result = run_command("verify", tokens, "--json")
    assert result.returncode == 1
    assert set(json.loads(result.stdout)["problems"]) == {"part-001", "part-002"}


def test_listings_go_past_one_page(store, prefix):
    names = [f"{number:04}.jsonl" for number in range(1010)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda name: store.write(f"{prefix}/{name}", b""), names))

    assert sorted(entry.name for entry in Location.of(prefix).files()) == names
    assert any("continuation-token" in path for _, path in store.proxy.requests)


def batches(corpus):
    return rayprep.Loader(rayprep.PackedDataset(corpus, seq_len=256), batch_size=4, shuffle=True, seed=1)


def test_the_loader_fetches_each_shard_once(store, tokens, local, tmp_path):
    expected = [batch["input_ids"] for batch in batches(local[0] / "tokens")]
    for _ in range(2):
        corpus = rayprep.load(tokens, cache_dir=tmp_path / "cache")
        assert np.array_equal([batch["input_ids"] for batch in batches(corpus)], expected)
    assert list(fetched(store, ".bin").values()) == [1] * 4


def test_forked_loader_workers_read_there(tokens, local):
    from torch.utils.data import DataLoader

    rows = rayprep.PackedDataset(tokens, seq_len=256)
    loader = DataLoader(rows, batch_size=None, num_workers=2, multiprocessing_context="fork", timeout=120)
    stream = [token for ids in expected_ids(GPT2, local[1]) for token in ids]
    assert [token for row in loader for token in row["input_ids"].tolist()][: len(stream)] == stream


def test_a_forked_process_makes_its_own_connections(prefix):
    parents = Location.of(prefix).filesystem
    if not (child := os.fork()):
        os._exit(Location.of(prefix).filesystem is parents)
    assert os.waitpid(child, 0)[1] == 0
    assert Location.of(prefix).filesystem is parents


def test_passing_errors_are_retried(store, prefix, text, local):
    faults = {
        ("GET", "part-001.jsonl"): [CUT],
        ("HEAD", "part-002.jsonl"): [500],
        ("PUT", ".tmp"): [503],
        ("PUT", "part-003.bin"): [503],
    }
    # The driver takes a first look at each input, so the fault waits for the read that counts.
    faults["GET", "part-002.jsonl"] = [CUT, None]

    def fault(method, path):
        due = [left for (verb, end), left in faults.items() if verb == method and path.endswith(end) and left]
        return due[0].pop() if due else None

    store.proxy.fault = fault
    tokenize(text, f"{prefix}/tokens")

    assert not any(faults.values())
    assert store.contents(f"{prefix}/tokens") == contents(local[0] / "tokens")


def test_retries_end_and_the_next_run_resumes(store, prefix, text, local, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
    store.proxy.fault = lambda method, path: 503 if path.endswith("part-002.idx") else None
    with pytest.raises(RayprepError, match=r"(?s)part-002\.idx.*run the same command again"):
        tokenize(text, f"{prefix}/tokens")
    assert sum(path.endswith("part-002.idx") for _, path in store.proxy.requests) == 2
    with pytest.raises(RayprepError, match="not a finished corpus"):
        rayprep.load(f"{prefix}/tokens")

    store.proxy.reset()
    tokenize(text, f"{prefix}/tokens")
    assert store.contents(f"{prefix}/tokens") == contents(local[0] / "tokens")


def test_an_input_that_cannot_be_read_is_never_skipped(store, prefix, text, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    store.proxy.fault = lambda method, path: CUT if (method, path[-9:]) == ("GET", "002.jsonl") else None
    with pytest.raises(RayprepError, match=r"part-002\.jsonl"):
        tokenize(text, f"{prefix}/tokens", on_error="skip")


def test_a_wrong_secret_is_explained_and_not_shown(tokens, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "a-mistyped-secret")
    result = run_command("info", tokens)
    assert result.returncode == 1
    assert "Check the credentials" in result.stderr
    assert not any(word in result.stderr for word in ["Traceback", "a-mistyped-secret", *KEYS.values()])


def test_a_missing_bucket_or_folder_is_named(prefix):
    with pytest.raises(RayprepError, match="s3://absent/text does not exist"):
        tokenize("s3://absent/text", f"{prefix}/tokens")
    with pytest.raises(RayprepError, match="is not a corpus"):
        rayprep.load(prefix)


def new_draft(prefix):
    return Draft(Location.of(f"{prefix}/file"), Location.of(f"{prefix}/scratch"))


def test_an_abandoned_draft_leaves_the_old_object(store, prefix):
    store.write(f"{prefix}/file", b"good")
    with new_draft(prefix) as abandoned:
        abandoned.write(b"half")
    del abandoned
    gc.collect()
    assert store.objects(prefix) == {"file": b"good"}


def test_a_writer_waits_for_its_uploads(store, prefix, monkeypatch):
    monkeypatch.setattr(draft, "QUEUED_BYTES", 20 << 20)
    buffer = random.Random(0).randbytes(10 << 20)
    with new_draft(prefix) as file:
        file.write(buffer)
        file.write(buffer)
        assert sum(store.proxy.uploads) >= 2 * len(buffer)
        file.publish()
    assert store.objects(prefix) == {"file": 2 * buffer}


@pytest.mark.parametrize("breaks_off", [False, True])
def test_an_object_too_large_to_copy_is_whole_or_absent(store, prefix, monkeypatch, breaks_off):
    monkeypatch.setattr(draft, "S3_COPY_LIMIT", 1000)
    data = random.Random(0).randbytes(5 << 20)  # two reads
    with new_draft(prefix) as file:
        file.write(data)
        if breaks_off:
            store.proxy.fault = lambda method, path: 403 if fetched(store, ".tmp")[path] == 2 else None
            with pytest.raises(OSError, match="GetObject"):
                file.publish()
            store.proxy.reset()
        else:
            file.publish()
    assert store.objects(prefix) == ({} if breaks_off else {"file": data})
