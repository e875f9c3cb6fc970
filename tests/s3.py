"""A real S3 server on loopback, behind a proxy that records requests and can make them fail."""

import atexit
import functools
import http.client
import os
import shutil
import subprocess
import tempfile
import threading
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from pyarrow import fs

from cluster.local import LOOPBACK, free_port
from rayprep.storage import STATE

KEYS = {"AWS_ACCESS_KEY_ID": "KEYOFTHETESTS", "AWS_SECRET_ACCESS_KEY": "secret-of-the-tests-5f1c"}
CLIENT = {**KEYS, "AWS_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}
CUT = "cut"


def wait_for(condition, what, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return result


class Proxy(ThreadingHTTPServer):
    """Forwards requests to the server, and asks `fault(method, path)` what to do with each.

    `fault` may wait. It returns None to forward the request, an HTTP status to answer with instead, or CUT to
    hang up halfway through the response.
    """

    def __init__(self, target_port):
        super().__init__((LOOPBACK, 0), Forwarder)
        self.target_port = target_port
        self.url = f"http://{LOOPBACK}:{self.server_port}"
        self.reset()

    def reset(self):
        self.fault = lambda method, path: None
        self.requests = []
        self.uploads = []

    def handle_error(self, request, client_address):
        """Ignore broken connections, because the tests kill clients on purpose."""


class Forwarder(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        body = self.body()
        self.server.requests.append((self.command, self.path))
        self.server.uploads.append(len(body))
        fault = self.server.fault(self.command, self.path)
        status, headers, data = fault, [("Content-Length", "0")], b""
        if fault in (None, CUT):
            connection = http.client.HTTPConnection(LOOPBACK, self.server.target_port)
            connection.request(self.command, self.path, body, dict(self.headers))
            response = connection.getresponse()
            status, data = response.status, response.read()
            headers = [pair for pair in response.getheaders() if pair[0] != "Transfer-Encoding"]
            headers += [] if response.getheader("Content-Length") else [("Content-Length", len(data))]
            connection.close()
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(data[: len(data) // 2] if fault == CUT else data)
        self.close_connection = fault == CUT

    def body(self):
        """Return the request's body unchanged, including the framing of a chunked transfer."""
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        parts = []
        while size := int((line := self.rfile.readline()).split(b";")[0], 16):
            parts += [line, self.rfile.read(size + 2)]
        return b"".join([*parts, line, self.rfile.readline()])

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward


class Store:
    """The tests' own view of the server, which passes neither through rayprep nor through the proxy."""

    def __init__(self, proxy):
        self.proxy = proxy
        self.client = fs.S3FileSystem(
            access_key=KEYS["AWS_ACCESS_KEY_ID"],
            secret_key=KEYS["AWS_SECRET_ACCESS_KEY"],
            region="us-east-1",
            endpoint_override=f"http://{LOOPBACK}:{proxy.target_port}",
            allow_bucket_creation=True,
            allow_delayed_open=True,
            request_timeout=60,
            retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=1),
        )

    def is_up(self):
        with suppress(OSError):
            self.client.create_dir("bucket")
            self.write("s3://bucket/probe", b"x" * 10_000)
            return True
        return False

    def write(self, uri, data):
        with self.client.open_output_stream(uri.removeprefix("s3://"), compression=None) as file:
            file.write(data)

    def upload(self, folder, uri):
        for file in folder.rglob("*"):
            if file.is_file():
                self.write(f"{uri}/{file.relative_to(folder)}", file.read_bytes())

    def names(self, uri):
        root = uri.removeprefix("s3://")
        infos = self.client.get_file_info(fs.FileSelector(root, recursive=True, allow_not_found=True))
        return {info.path[len(root) + 1 :] for info in infos if info.is_file}

    def objects(self, uri):
        root = uri.removeprefix("s3://")
        return {name: self.client.open_input_file(f"{root}/{name}").read() for name in self.names(uri)}

    def contents(self, uri):
        return {name: data for name, data in self.objects(uri).items() if not name.startswith(STATE)}


@pytest.fixture
def store():
    if not shutil.which("weed"):
        pytest.skip("needs an S3 server: put SeaweedFS's `weed` on PATH (conda-forge: seaweedfs)")
    return _shared_store()


@functools.cache
def _shared_store():
    """Start one server for all tests in this process, because a new one takes 20 seconds to warm up."""
    stack = ExitStack()
    atexit.register(stack.close)
    proxy = Proxy(stack.enter_context(_seaweed()))
    threading.Thread(target=proxy.serve_forever, daemon=True).start()
    store = Store(proxy)
    wait_for(store.is_up, "SeaweedFS")
    return store


@pytest.fixture
def prefix(store, monkeypatch, tmp_path):
    """Return a new s3:// folder, and set the variables that point rayprep at the proxy."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in {**CLIENT, "AWS_ENDPOINT_URL": store.proxy.url}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home-cache"))
    store.proxy.reset()
    return f"s3://bucket/{uuid.uuid4().hex}"


@contextmanager
def _seaweed():
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = [free_port() for _ in names]
    flags = dict(zip(names, ports, strict=True)) | {
        "ip": LOOPBACK,
        "ip.bind": LOOPBACK,
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 64,
        "volume.max": 100,
        "volume.minFreeSpace": 0,
        "s3": "true",
        "s3.port.iceberg": 0,
    }
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        flags |= {
            "dir": folder,
            **{f"{part}.localSocket": f"{folder}/{part}.sock" for part in ("filer", "s3")},
        }
        command = [
            "weed",
            f"-logdir={folder}",
            "server",
            *(f"-{name}={value}" for name, value in flags.items()),
        ]
        environment = {"PATH": os.environ["PATH"], "HOME": folder, **KEYS}
        with subprocess.Popen(command, cwd=folder, env=environment, stderr=subprocess.DEVNULL) as server:
            try:
                yield flags["s3.port"]
            finally:
                server.kill()
                for port in ports:
                    for socket in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                        socket.unlink()
