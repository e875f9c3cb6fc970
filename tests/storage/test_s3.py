"""What is particular to S3. tests/cluster has S3 on a cluster."""

import json
import os
import re
import socket
import ssl
import sys
from concurrent.futures import ThreadPoolExecutor

import botocore.session
import pytest
import trustme

import rayprep
from cluster.local import LOOPBACK
from rayprep import RayprepError
from rayprep.storage import Location, location
from tests.proxy import Proxy
from tests.s3 import KEYS, path_of
from tests.storage.running import requests_to, tokenize
from tests.texts import contents, run_command

KEY, SECRET = KEYS.values()


@pytest.fixture
def text(store, prefix, local):
    store.upload(local[0] / "text", f"{prefix}/text")
    location._new_store.cache_clear()  # A store keeps the credentials that it found first.
    yield f"{prefix}/text"
    location._new_store.cache_clear()


@pytest.fixture
def _no_keys(text, monkeypatch):
    for name in KEYS:
        monkeypatch.delenv(name)


def test_listing_and_deleting_go_past_one_request(store, prefix):
    names = [f"{number:04}.jsonl" for number in range(1010)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda name: store.write(f"{prefix}/{name}", b""), names))

    assert sorted(entry.name for entry in Location.of(prefix).files()) == names
    assert any("continuation-token" in path for _, path in store.proxy.requests)
    Location.of(prefix).delete_folder()
    assert not store.names(prefix)
    assert len(requests_to(store, "POST", "?delete")) == 2


def test_a_listing_with_milliseconds_gives_the_revision_of_format_version_1(store, text):
    from pyarrow import fs

    store.proxy.edit = lambda data: re.sub(rb"(:\d\d)(\.\d+)?Z</LastM", rb"\1.789Z</LastM", data)
    released = fs.S3FileSystem(endpoint_override=store.proxy.url, region="us-east-1")
    infos = released.get_file_info(fs.FileSelector(path_of(text)))
    expected = [f"{info.size}:{info.mtime_ns}" for info in infos]
    assert [entry.revision for entry in Location.of(text).files()] == expected


def test_retries_end_and_the_next_run_resumes(store, prefix, text, local, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
    store.proxy.fault = lambda method, path: 503 if method == "HEAD" and path.endswith("002.jsonl") else None
    with pytest.raises(RayprepError, match=r"(?s)part-002\.jsonl.*run the same command again"):
        tokenize(text, f"{prefix}/tokens")
    assert len(requests_to(store, "HEAD", "002.jsonl")) == 2
    with pytest.raises(RayprepError, match="not a finished corpus"):
        rayprep.load(f"{prefix}/tokens")

    store.proxy.reset()
    assert tokenize(text, f"{prefix}/tokens").summary["num_shards_reused"] == 3
    assert store.contents(f"{prefix}/tokens") == contents(local[0] / "tokens")


def test_a_service_without_conditional_writes_works(store, prefix, text, local, monkeypatch):
    answer = store.proxy.answer
    monkeypatch.setattr(
        store.proxy,
        "answer",
        lambda *request: (501, {}, b"") if "If-None-Match" in request[3] else answer(*request),
    )
    tokenize(text, f"{prefix}/tokens")
    assert store.contents(f"{prefix}/tokens") == contents(local[0] / "tokens")
    assert sum("if-none-match" in request for request in store.proxy.headers) == 1


def test_a_resumed_run_ends_the_uploads_that_a_killed_one_left_and_no_others(store, prefix, text):
    tokenize(text, f"{prefix}/tokens")
    client, folder = botocore.session.get_session().create_client("s3"), path_of(prefix).partition("/")[2]
    for name in "part-001.bin", "theirs.bin":
        client.create_multipart_upload(Bucket="bucket", Key=f"{folder}/tokens/{name}")
    store.client.delete_file(path_of(f"{prefix}/tokens/part-001.bin"))

    tokenize(text, f"{prefix}/tokens")

    uploads = client.list_multipart_uploads(Bucket="bucket", Prefix=folder)["Uploads"]
    assert [upload["Key"] for upload in uploads] == [f"{folder}/tokens/theirs.bin"]


def test_a_wrong_secret_is_explained_and_not_shown(prefix, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "a-mistyped-secret")
    result = run_command("info", prefix)
    assert result.returncode == 1
    assert "Check the credentials" in result.stderr
    assert not any(word in result.stderr for word in ["Traceback", "a-mistyped-secret", *KEYS.values()])


def test_a_wrong_bucket_is_named_as_an_output(text):
    with pytest.raises(RayprepError, match=r"s3://no_such/tokens.*bucket is not valid"):
        tokenize(text, "s3://no_such/tokens")


@pytest.mark.usefixtures("_no_keys")
@pytest.mark.parametrize("kind", ["keys", "process", "endpoint"])
def test_a_profile_gives_the_credentials(text, tmp_path, monkeypatch, kind):
    answer = json.dumps({"Version": 1, "AccessKeyId": KEY, "SecretAccessKey": SECRET})
    (tmp_path / "helper.py").write_text(f"print({answer!r})")
    lines = f"aws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}"
    if kind == "process":
        lines = f"credential_process = {sys.executable} {tmp_path}/helper.py"
    if kind == "endpoint":
        lines += f"\nendpoint_url = {os.environ['AWS_ENDPOINT_URL']}"
        monkeypatch.delenv("AWS_ENDPOINT_URL")
    (tmp_path / "config").write_text(f"[profile lab]\n{lines}\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_PROFILE", "lab")
    assert len(Location.of(text).files()) == 4


@pytest.mark.usefixtures("_no_keys")
def test_a_profile_that_does_not_exist_is_named(text, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "mistyped")
    with pytest.raises(RayprepError, match="mistyped"):
        Location.of(text).files()


@pytest.mark.usefixtures("_no_keys")
def test_a_public_bucket_is_read_without_credentials(store, local, tmp_path):
    with pytest.raises(RayprepError, match="Check the credentials"):
        tokenize("s3://bucket/text", tmp_path / "tokens")
    endpoint = f"http://127.0.0.1:{store.proxy.target_port}"
    owner = botocore.session.get_session().create_client(
        "s3", endpoint_url=endpoint, aws_access_key_id=KEY, aws_secret_access_key=SECRET
    )
    owner.create_bucket(Bucket="public")
    rights = {
        "Action": ["s3:GetObject", "s3:ListBucket"],
        "Resource": ["arn:aws:s3:::public", "arn:aws:s3:::public/*"],
    }
    policy = {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Principal": "*", **rights}]}
    owner.put_bucket_policy(Bucket="public", Policy=json.dumps(policy))
    store.upload(local[0] / "text", "s3://public")

    tokenize("s3://public", tmp_path / "tokens")

    assert contents(tmp_path / "tokens") == contents(local[0] / "tokens")
    assert not any("authorization" in request for request in store.proxy.headers)


@pytest.mark.parametrize("profile", ["", "absent"])
def test_keys_need_no_profile(text, monkeypatch, profile):
    monkeypatch.setenv("AWS_PROFILE", profile)
    assert len(Location.of(text).files()) == 4


def test_one_bad_request_does_not_end_conditional_writes(store, text):
    s3, statuses = Location.of(text).object_store, iter([400])
    store.proxy.fault = lambda method, path: next(statuses, None)
    assert [s3.create(f"{text}/new", b"") for _ in range(3)] == [False, True, False]


def test_a_private_certificate_is_trusted_if_the_system_trusts_it(store, text, tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(LOOPBACK).configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    for name in "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE":
        monkeypatch.delenv(name, raising=False)
    with Proxy(store.proxy.target_port) as proxy:
        accept, drops = proxy.get_request, iter([True])

        def accept_securely():
            connection, address = accept()
            if next(drops, False):  # A handshake that is cut off must be tried again.
                connection.shutdown(socket.SHUT_WR)
                connection.recv(4096)
            return context.wrap_socket(connection, server_side=True), address

        proxy.get_request = accept_securely
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url.replace("http:", "https:"))
        with pytest.raises(RayprepError, match="set AWS_CA_BUNDLE"):
            Location.of(text).files()
        location._new_store.cache_clear()
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
        assert len(Location.of(text).files()) == 4
        proxy.shutdown()


def test_count_tries_its_file_before_the_work(store, prefix, text):
    store.proxy.fault = lambda method, path: 403 if method == "PUT" else None
    with pytest.raises(RayprepError, match="Check the credentials"):
        rayprep.count(text, tokenizer="not looked up", save=f"{prefix}/counts.npy")
