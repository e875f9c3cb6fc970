"""A head without CPUs and two worker nodes of one CPU each, with token authentication."""

import os
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
import ray
import yaml

import rayprep
from cluster.local import LOOPBACK, RAY, LocalCluster, free_port
from rayprep import RayprepError
from rayprep.work.ray import compat
from rayprep.work.ray.address import running_address
from rayprep.work.ray.session import connected
from tests.cluster.nodes import IMPATIENT, ROOT, SHARDS, running
from tests.s3 import CLIENT, KEYS
from tests.sizes import small_parts
from tests.texts import command, contents, write_jsonl
from tests.tokenizers_used import GPT2
from tests.waiting import wait_for

# This path is a different folder in each process, just as a local path is on each machine of a real cluster.
UNSHARED = "/proc/self/cwd"


@pytest.fixture(scope="module")
def cluster(gates):
    # The nodes have keys of their own, and an endpoint where nothing listens: the driver's must win.
    with LocalCluster(**CLIENT, AWS_ENDPOINT_URL=f"http://{LOOPBACK}:{free_port()}") as cluster:
        # Ray gives up a frozen node after five checks, which is later than rayprep names its shard.
        checks = {"RAY_health_check_period_ms": "500", "RAY_health_check_timeout_ms": "4500"}
        cluster.start_head("--include-dashboard=true", **checks)
        cluster.workers = {name: cluster.add_node(**gates.environment(name)) for name in "ab"}
        yield cluster


@pytest.fixture(autouse=True)
def _open_gates(gates):
    yield
    gates.reset()


@pytest.fixture
def submit(cluster, tmp_path):
    """Submit a job as the docs say, but without pip, since the nodes already have the dependencies."""
    runtime_env = yaml.safe_load((ROOT / "jobs/runtime-env.yaml").read_text())
    del runtime_env["pip"]
    file = tmp_path / "runtime-env.yaml"
    file.write_text(yaml.safe_dump(runtime_env | {"env_vars": IMPATIENT}))

    def submit(script, *arguments, **variables):
        start = [*RAY, "job", "submit", "--address", cluster.dashboard, "--runtime-env", file, "--"]
        return running([*start, "python", f"jobs/{script}", *arguments], tmp_path / script, **variables)

    return submit


def tokenize(cluster, inputs, output, **options):
    return rayprep.tokenize(inputs, output, tokenizer=GPT2, address=cluster.address, **options)


def test_the_cluster_listens_on_loopback_alone(cluster):
    processes = [
        child for node in cluster.nodes for child in psutil.Process(node.pid).children(recursive=True)
    ]
    pids = {process.pid for process in processes}
    sockets = [it for it in psutil.net_connections("tcp") if it.pid in pids and it.status == "LISTEN"]
    assert cluster.port in {it.laddr.port for it in sockets}
    assert {it.laddr.ip.removeprefix("::ffff:") for it in sockets} <= {LOOPBACK, "::1"}


def test_a_submitted_job_uses_both_nodes(cluster, submit, gates, local, tmp_path):
    gates.close(SHARDS)
    with submit("tokenize_corpus.py", local.text, "-o", tmp_path / "tokens", "--tokenizer", GPT2) as job:
        job.until_it_says("2 workers on 2 nodes")
        gates.open(SHARDS)
        log = job.finish()

    assert contents(tmp_path / "tokens") == local.bytes
    assert sorted(read.shard for read in gates.reads()) == SHARDS
    assert {read.node for read in gates.reads()} == {"a", "b"}
    assert f"Wrote {sum(map(len, local.ids)):,} tokens from {len(local.ids)} documents in 6 shards" in log
    [uploaded] = cluster.folder.glob("ray/session_latest/runtime_resources/working_dir_files/*/")
    assert sorted(os.listdir(uploaded)) == ["jobs", "rayprep"]


def test_the_count_and_pack_jobs(submit, local, tmp_path):
    with submit(
        "count_tokens.py", local.text, "--tokenizer", GPT2, "--save", tmp_path / "counts.npy"
    ) as count:
        with submit("pack_corpus.py", local.tokens, "-o", tmp_path / "rows", "--seq-len", 64) as pack:
            assert "rows of 64 tokens" in pack.finish()
        assert "Counted" in count.finish()

    expected = np.bincount(np.concatenate(local.ids), minlength=50_257)
    assert np.array_equal(np.load(tmp_path / "counts.npy"), expected)
    rayprep.pack(local.tokens, tmp_path / "local", seq_len=64, workers=0)
    assert contents(tmp_path / "rows") == contents(tmp_path / "local")


def test_a_bad_record_fails_the_job(submit, local, tmp_path):
    write_jsonl(tmp_path / "bad.jsonl", ["good", {"text": 7}])
    with submit("count_tokens.py", tmp_path / "bad.jsonl", "--tokenizer", GPT2) as job:
        log = job.finish(status=1)
    assert "bad.jsonl line 2" in log
    assert "Traceback" not in log


def test_a_job_needs_the_token(submit):
    with submit("count_tokens.py", "--help", RAY_AUTH_TOKEN="not-the-token") as job:
        assert "Forbidden" in job.finish(status=1)


def test_an_output_that_the_nodes_cannot_see(cluster, gates, local, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(RayprepError, match=r"cannot see /proc/self/cwd/tokens.*\n.*every node shares"):
        tokenize(cluster, local.text, f"{UNSHARED}/tokens")
    assert gates.reads() == []
    assert not (cluster.folder / "tokens").exists()


def test_an_input_that_the_nodes_cannot_see(cluster, local, monkeypatch):
    monkeypatch.chdir(local.text)
    with pytest.raises(RayprepError, match=r"cannot see /proc/self/cwd/part-00.\.jsonl\n.*every node shares"):
        rayprep.count(UNSHARED, tokenizer=GPT2, address=cluster.address)


@pytest.mark.parametrize("package", ["rayprep", "fastokens"])
def test_a_package_that_the_nodes_lack(cluster, gates, local, tmp_path, package):
    gates.uninstall(package)
    with pytest.raises(RayprepError, match=rf"'{package}' on the node .*\n.*jobs/runtime-env\.yaml"):
        tokenize(cluster, local.text, tmp_path / "tokens")


def test_s3_to_s3_with_a_kill_and_a_resume(cluster, store, prefix, local, tmp_path):
    store.upload(local.text, f"{prefix}/text")
    output, stalled, killed = f"{prefix}/tokens", threading.Event(), threading.Event()

    def receipts():
        return [name for name in store.names(output) if name.endswith(".receipt")]

    def stall(method, path):
        """Hold up the run between the two files of one shard."""
        if method == "PUT" and path.endswith("part-002.idx"):
            stalled.set()
            killed.wait(300)
            return 403
        return None

    store.proxy.fault = stall
    arguments = command("tokenize", f"{prefix}/text", "-o", output, "--tokenizer", GPT2, "--verbose")
    with running(arguments, tmp_path / "log", RAY_ADDRESS=cluster.address) as run:
        run.until(lambda: stalled.is_set() and len(receipts()) == 5, "all shards but one were done")
    killed.set()
    store.proxy.reset()
    assert {"part-002.bin", "part-002.idx"} & store.names(output) == {"part-002.bin"}
    with pytest.raises(RayprepError, match="not a finished corpus"):
        rayprep.load(output)

    corpus = tokenize(cluster, f"{prefix}/text", output)

    assert corpus.summary["num_shards_reused"] == 5
    assert store.contents(output) == local.bytes
    rayprep.verify(output, address=cluster.address)
    objects = store.objects(output)
    assert not [name for name in objects if "scratch" in name]
    logs = [
        path.read_bytes() for path in cluster.folder.glob("ray/session_latest/logs/**/*") if path.is_file()
    ]
    assert logs
    token = Path("~/.ray/auth_token").expanduser().read_text().strip()
    for secret in [*KEYS.values(), token]:
        assert not any(secret.encode() in data for data in [*objects.values(), *logs, run.output.encode()])


def test_shards_on_s3_are_cut_for_the_workers_to_come(cluster, store, prefix, local, monkeypatch):
    small_parts(monkeypatch, 20_000)
    store.upload(local.text, f"{prefix}/text")

    tokenize(cluster, f"{prefix}/text", f"{prefix}/tokens", workers=16)

    assert any("/parts/" in path and method == "PUT" for method, path in store.proxy.requests)
    assert store.contents(f"{prefix}/tokens") == local.bytes


def test_auto_finds_a_cluster_whose_temporary_folder_is_elsewhere(cluster, monkeypatch):
    assert running_address() is None
    assert cluster.address in compat.addresses_of_running_nodes()
    # The search also finds the clusters of other tests, which must be left alone.
    monkeypatch.setattr(compat, "addresses_of_running_nodes", lambda: [cluster.address])
    with connected("auto"):
        assert ray.get_runtime_context().gcs_address == cluster.address


def test_a_frozen_node_is_named_and_its_shard_runs_elsewhere(cluster, gates, local, tmp_path):
    node = cluster.add_node(**gates.environment("frozen"))
    arguments = command("tokenize", local.text, "-o", tmp_path / "tokens", "--tokenizer", GPT2)
    gates.close(SHARDS)
    try:
        with running([*arguments, "--address", cluster.address], tmp_path / "log") as run:
            [held] = run.until(lambda: [it for it in gates.reads() if it.node == "frozen"], "it had a shard")
            processes = psutil.Process(node.pid).children(recursive=True)
            for process in processes:
                process.suspend()
            gates.open(SHARDS)
            run.until_it_says(f'no report from shard "{held.shard}" on {LOOPBACK}')
            run.finish()
    finally:
        for process in psutil.Process(node.pid).children(recursive=True):
            process.kill()
        cluster.kill(node)

    assert contents(tmp_path / "tokens") == local.bytes
    assert Counter(read.shard for read in gates.reads()) == Counter([*SHARDS, held.shard])


def test_a_lost_node_costs_only_its_unfinished_shard(cluster, gates, local, tmp_path):
    def waiting(count):
        assert not run.done(), run.result()
        return len(gates.reads()) == count and gates.reads()

    gates.close(SHARDS)
    with ThreadPoolExecutor() as threads:
        run = threads.submit(tokenize, cluster, local.text, tmp_path / "tokens")
        try:
            gates.open(read.shard for read in wait_for(lambda: waiting(2), "a shard on each node"))
            reads = wait_for(lambda: waiting(4), "a second shard on each node")
            [lost] = [read.shard for read in reads[2:] if read.node == "a"]
            cluster.kill(cluster.workers["a"])
            wait_for(
                lambda: not any(is_alive(read.pid) for read in reads if read.node == "a"), "its worker's end"
            )
        finally:
            gates.open(SHARDS)
        run.result(300)

    assert contents(tmp_path / "tokens") == local.bytes
    assert Counter(read.shard for read in gates.reads()) == Counter([*SHARDS, lost])
    assert {read.node for read in gates.reads()[4:]} == {"b"}


def is_alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
