"""How many requests a job makes, which of them run at once, and what becomes of those that fail."""

import itertools
from collections import Counter
from urllib.parse import unquote

import pytest

import rayprep
from rayprep import RayprepError
from rayprep.storage import Location
from rayprep.work.progress import Progress
from tests.proxy import CUT
from tests.storage.running import copied, meeting, requests_to, tokenize
from tests.texts import contents, write_shards


def test_a_small_shard_takes_five_requests(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr("rayprep.work.sampler.PREVIEWED_SHARDS", 1)  # It looks at the first shard alone.
    counts = []
    for num_shards in 3, 8:
        write_shards(tmp_path / f"text{num_shards}", num_shards, per_shard=2)
        text = copied(bucket, tmp_path / f"text{num_shards}")
        bucket.store.proxy.reset()
        tokenize(text, f"{bucket.uri}/tokens{num_shards}")
        counts.append(
            Counter(method for method, path in bucket.store.proxy.requests if "scratch" not in path)
        )
    assert counts[1] - counts[0] == {"GET": 5, "HEAD": 5, "PUT": 15}


def test_a_rerun_with_nothing_to_do_reads_no_input(bucket, local):
    text = copied(bucket, local[0] / "text")
    tokenize(text, f"{bucket.uri}/tokens")
    bucket.store.proxy.reset()
    met = meeting(bucket.store, 4, lambda method, path: method == "GET" and path.endswith(".receipt"))

    assert tokenize(text, f"{bucket.uri}/tokens").summary["num_shards_reused"] == 4

    assert not [path for _, path in bucket.store.proxy.requests if path.endswith(".jsonl")]
    assert met.is_set()


@pytest.mark.parametrize("workers", [0, None])
@pytest.mark.parametrize("step", [("GET", ".jsonl"), ("PUT", ".receipt")])
def test_one_worker_waits_for_several_small_shards_at_once(bucket, local, monkeypatch, workers, step):
    monkeypatch.setattr("rayprep.work.inputs.check_fields", lambda *_, **__: None)
    monkeypatch.setattr("rayprep.work.runner.MAX_THREADS", 1)
    text = copied(bucket, local[0] / "text")
    met = meeting(bucket.store, 4, lambda method, path: method == step[0] and path.endswith(step[1]))
    tokenize(text, f"{bucket.uri}/tokens", workers=workers)
    assert met.is_set()


def test_folders_are_listed_at_once_and_only_if_the_glob_needs_them(bucket):
    for folder in "a1", "a2", "a3", "other":
        bucket.store.write(f"{bucket.uri}/text/{folder}/deep/x.jsonl", b'{"text": "a"}\n')
    met = meeting(bucket.store, 3, lambda method, path: "?" in path and "deep" in path)
    assert len(tokenize(f"{bucket.uri}/text/a*", f"{bucket.uri}/tokens")) == 3
    assert met.is_set()
    assert not [path for _, path in bucket.store.proxy.requests if "other" in path]


def test_verify_reads_shards_at_once(bucket, local):
    tokens = copied(bucket, local[0] / "tokens")
    met = meeting(bucket.store, 4, lambda method, path: method == "GET" and path.endswith(".bin"))
    rayprep.verify(tokens)
    assert met.is_set()


def test_overwriting_moves_many_files_at_once_inside_the_store(bucket, local, monkeypatch):
    text, tokens = (copied(bucket, local[0] / name) for name in ("text", "tokens"))
    shown, advance = Counter(), Progress.advance
    monkeypatch.setattr(
        Progress, "advance", lambda *call: shown.update({call[0].action: call[1]}) or advance(*call)
    )
    met = meeting(bucket.store, 4, lambda method, path: method == "HEAD" and unquote(path).endswith(",bin"))

    tokenize(text, tokens, overwrite=True)

    assert shown["putting the new files in place"] == sum(map(len, bucket.store.objects(tokens).values()))
    assert met.is_set()
    assert not requests_to(bucket.store, "GET", ",bin")


def test_passing_errors_are_retried(bucket, local):
    text = copied(bucket, local[0] / "text")
    faults = {
        ("GET", "part-001.jsonl"): [CUT],
        ("GET", "part-002.jsonl"): [CUT, None],  # The driver takes a first look at each input.
        ("HEAD", "part-002.jsonl"): [500],
        ("PUT", ".run"): [503],
        ("PUT", "part-003.bin"): [503, 429],
        ("PUT", "manifest.json"): [500],
    }

    def fault(method, path):
        due = [left for (verb, end), left in faults.items() if verb == method and path.endswith(end) and left]
        return due[0].pop() if due else None

    bucket.store.proxy.fault = fault
    tokenize(text, f"{bucket.uri}/tokens")

    assert not any(faults.values())
    assert bucket.store.contents(f"{bucket.uri}/tokens") == contents(local[0] / "tokens")


def test_a_process_may_retry_any_number_of_requests(bucket):
    bucket.store.write(f"{bucket.uri}/a", b"1")
    numbers, file = itertools.count(), Location.of(f"{bucket.uri}/a")
    bucket.store.proxy.fault = lambda method, path: 503 if next(numbers) % 3 == 0 else None
    assert list(file.each(lambda _: file.read(), range(250))) == [b"1"] * 250
    assert next(numbers) > 370


def test_an_input_that_cannot_be_read_is_never_skipped(bucket, local):
    text = copied(bucket, local[0] / "text")
    bucket.store.proxy.fault = lambda method, path: (
        403 if (method, path[-9:]) == ("GET", "002.jsonl") else None
    )
    with pytest.raises(RayprepError, match=r"part-002\.jsonl: .*\nCheck the credentials"):
        tokenize(text, f"{bucket.uri}/tokens", on_error="skip")


def test_a_requester_pays_bucket_is_read_once_the_user_agrees_to_pay(bucket, local, tmp_path, monkeypatch):
    text, proxy = copied(bucket, local[0] / "text"), bucket.store.proxy

    def names_a_payer(request):
        return request.get("x-amz-request-payer") == "requester" or "userProject=mine" in request["path"]

    variable, value = (
        ("AWS_REQUEST_PAYER", "requester")
        if text.startswith("s3")
        else ("GOOGLE_CLOUD_QUOTA_PROJECT", "mine")
    )
    proxy.fault = lambda method, path: None if all(map(names_a_payer, proxy.headers)) else 403
    with pytest.raises(RayprepError, match=f"requester-pays bucket, set {variable}"):
        tokenize(text, tmp_path / "tokens")
    proxy.headers.clear()
    monkeypatch.setenv(variable, value)
    tokenize(text, tmp_path / "tokens")
    assert contents(tmp_path / "tokens") == contents(local[0] / "tokens")
