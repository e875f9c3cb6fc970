"""An emulator of Google Cloud Storage on loopback, behind a proxy."""

import atexit
import functools
import json
import re
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from urllib.parse import parse_qs, quote, unquote

import pytest
from pyarrow import fs

from cluster.local import LOOPBACK, free_port
from tests.proxy import Proxy
from tests.s3 import Store
from tests.waiting import wait_for


class GcsProxy(Proxy):
    """Records each request as S3's for the same thing. It also checks preconditions, as Google does."""

    def __init__(self, target_port):
        super().__init__(target_port)
        self.one_at_a_time = threading.Lock()  # The emulator drops connections when more than five wait.

    def describe(self, method, path, body):
        place, _, query = path.partition("?")
        if place.startswith("/upload/"):
            if upload := parse_qs(query).get("upload_id"):
                return "PUT", "/bucket/" + upload[0].split(":")[1]
            return "PUT", "/bucket/" + json.loads(re.search(rb'"name": (".*?")', body)[1])
        if "/o/" not in place:
            return method, f"/bucket?{query}"
        is_stat = method == "GET" and not place.startswith("/download/")
        return "HEAD" if is_stat else method, "/bucket/" + unquote(place.partition("/o/")[2])

    def answer(self, method, path, body, headers):
        with self.one_at_a_time:
            if wanted := re.search(r"ifGenerationMatch=(\d+)", path):
                name = quote(self.describe(method, path, body)[1].removeprefix("/bucket/"), safe="")
                status, _, data = super().answer("GET", f"/storage/v1/b/bucket/o/{name}", b"", {})
                if wanted[1] != (json.loads(data)["generation"] if status == 200 else "0"):
                    return 412, {}, b""
            status, headers, data = super().answer(method, path, body, headers)
        if "Location" in headers:
            headers["Location"] = re.sub("http://[^/]*", self.url, headers["Location"])
        return status, headers, data


@pytest.fixture
def gcs(monkeypatch):
    store = _shared_store()
    store.proxy.reset()
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", store.proxy.url)
    return store


@functools.cache
def _shared_store():
    port, folder = free_port(), tempfile.TemporaryDirectory()
    flags = f"--host={LOOPBACK}", f"--port={port}", "--in-memory", "--default-bucket=bucket"
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", *flags]
    server = subprocess.Popen(command, cwd=folder.name, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    atexit.register(lambda: (server.kill(), server.wait(), folder.cleanup()))

    def is_up():
        with suppress(OSError), socket.create_connection((LOOPBACK, port)):
            return True
        return False

    wait_for(is_up, "the emulator")
    client = fs.GcsFileSystem(anonymous=True, scheme="http", endpoint_override=f"{LOOPBACK}:{port}")
    return Store(client, GcsProxy(port))
