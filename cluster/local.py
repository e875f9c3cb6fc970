"""Run a small Ray cluster on this machine until Ctrl-C: a head that takes no work, and worker nodes.

It listens on 127.0.0.1 alone and requires the token in ~/.ray/auth_token, which it creates if needed.
It sends no usage statistics, and does not disturb any other Ray on the machine.
"""

import argparse
import itertools
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

RAY = [sys.executable, "-m", "ray.scripts.scripts"]
LOOPBACK = "127.0.0.1"
START_SECONDS = 180
NODE_OPTIONS = {
    "node_ip_address": LOOPBACK,
    "object_store_memory": 200_000_000,  # Only tasks and their results go through it.
    # A port of 0 means any free port, which the nodes need because they share a machine.
    "min_worker_port": 0,
    "max_worker_port": 0,
    "dashboard_agent_listen_port": 0,
}
STARTED = "Ray runtime started"
# `ray start --address` would join from the machine's outward address. This is how Ray's own tests add a node.
WORKER_NODE = """
import signal
from ray._private import node, parameter
worker = node.Node(parameter.RayParams(**{options}), head=False)
print("{started}")
signal.pause()
"""


# The system hands out higher ports, and Ray's workers take lower ones. So neither takes one of these between
# the check and its use. The random start keeps two clusters that start together apart.
_PORTS = itertools.count(random.randrange(20_000, 32_000))


def free_port() -> int:
    """Return a port on which nothing listens, and never the same one twice."""
    while True:
        with suppress(OSError), socket.create_server((LOOPBACK, port := next(_PORTS))):
            return port


class LocalCluster:
    """Each node is a process group. Leaving the `with` block ends them all."""

    def __init__(self, **environment: str) -> None:
        self.port, self._dashboard_port = free_port(), free_port()
        self.address = f"{LOOPBACK}:{self.port}"
        self.dashboard = f"http://{LOOPBACK}:{self._dashboard_port}"
        self.nodes: list[subprocess.Popen[bytes]] = []
        self._cleanup = ExitStack()
        # The path must be short, because Ray's Unix sockets are in this folder.
        folder = tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp", ignore_cleanup_errors=True)
        self.folder = Path(self._cleanup.enter_context(folder))
        # With this file in its home, a head does not ask three clouds' metadata addresses where it is.
        (self.folder / "ray_bootstrap_config.yaml").write_text("{}")
        subprocess.run([*RAY, "get-auth-token", "--generate"], check=True, capture_output=True)
        home = Path.home()
        self._environment = {
            "RAY_AUTH_TOKEN_PATH": str(home / ".ray/auth_token"),
            "HF_HOME": str(home / ".cache/huggingface"),
            **os.environ,
            "HOME": str(self.folder),
            # A submitted job runs `python`, which must be this interpreter.
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "RAY_TMPDIR": str(self.folder),
            "RAY_AUTH_MODE": "token",
            "RAY_USAGE_STATS_ENABLED": "0",
            # Ray would otherwise send one report, to say that its reports are disabled.
            "RAY_USAGE_STATS_REPORT_URL": f"http://{LOOPBACK}:9/",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On every system, this keeps a node on 127.0.0.1.
            "PYTHONUNBUFFERED": "1",
            **environment,
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for node in reversed(self.nodes):
            self.kill(node)
        self._cleanup.close()

    def start_head(self, *flags: str, **environment: str) -> None:
        ports = {"port": self.port, "dashboard_port": self._dashboard_port}
        options = NODE_OPTIONS | ports | {"ray_client_server_port": free_port(), "num_cpus": 0}
        spelled = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        self._start([*RAY, "start", "--head", "--block", *spelled, *flags], environment)

    def add_node(self, cpus: int = 1, **environment: str) -> subprocess.Popen[bytes]:
        options = NODE_OPTIONS | {"gcs_address": self.address, "num_cpus": cpus}
        # A node empties a job's folder before it unpacks the job there, so nodes must not share one.
        options["runtime_env_dir_name"] = f"runtime-{uuid.uuid4().hex}"
        return self._start(
            [sys.executable, "-c", WORKER_NODE.format(options=options, started=STARTED)], environment
        )

    def kill(self, node: subprocess.Popen[bytes]) -> None:
        """Kill a node without warning, as a cloud does when it takes back a spot machine."""
        self.nodes.remove(node)
        with suppress(ProcessLookupError):
            os.killpg(node.pid, signal.SIGKILL)
        node.wait()

    def _start(self, command: list[str], environment: dict[str, str]) -> subprocess.Popen[bytes]:
        descriptor, log = tempfile.mkstemp(".log", "node-", self.folder)
        with open(descriptor, "wb") as output:
            node = subprocess.Popen(
                command,
                env=self._environment | environment,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.nodes.append(node)
        deadline = time.monotonic() + START_SECONDS
        while STARTED not in (said := Path(log).read_text()):
            if node.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"a node did not start:\n{said}")
            time.sleep(0.1)
        return node


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=2, help="worker nodes (default: 2)")
    parser.add_argument("--cpus", type=int, default=1, help="CPUs of each node (default: 1)")
    arguments = parser.parse_args()
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt), LocalCluster() as cluster:
        # Jobs are submitted to the dashboard, which needs rayprep[cluster].
        cluster.start_head("--include-dashboard=true")
        for _ in range(arguments.nodes):
            cluster.add_node(arguments.cpus)
        print("The cluster runs until Ctrl-C. In another shell:", file=sys.stderr)
        print(f"export RAY_ADDRESS={cluster.address} RAY_API_SERVER_ADDRESS={cluster.dashboard}", flush=True)
        cluster.nodes[0].wait()
        sys.exit("the head has stopped")


if __name__ == "__main__":
    main()
