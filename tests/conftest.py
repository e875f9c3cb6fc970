"""The tests reach nothing but 127.0.0.1. Most need no Ray, and the rest share one."""

import gc
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# A home of their own keeps Ray's token out of the user's. With a bootstrap file there, a Ray head does not
# ask the clouds' metadata addresses where it is. A short folder for Ray hides the machine's own cluster.
HOME = tempfile.TemporaryDirectory(prefix="rp-", dir="/tmp", ignore_cleanup_errors=True)
Path(HOME.name, "ray_bootstrap_config.yaml").write_text("{}")
os.environ.setdefault("HF_HOME", os.path.expanduser("~/.cache/huggingface"))
os.environ.pop("RAY_ADDRESS", None)
os.environ.update(
    HOME=HOME.name,
    RAY_TMPDIR=HOME.name,
    HF_DATASETS_CACHE=f"{HOME.name}/datasets",
    HF_HUB_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    AWS_EC2_METADATA_DISABLED="true",
    RAY_USAGE_STATS_ENABLED="0",
    RAY_USAGE_STATS_REPORT_URL="http://127.0.0.1:9/",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # makes 127.0.0.1 a node's address
    # Actors find the tests' helpers by name.
    PYTHONPATH=str(Path(__file__).parent.parent),
)

FIRST_HALF = ("tests/cluster", "tests/runtime", "tests/storage", "tests/training", "tests/streaming/test_ray")

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_ray():
    """The caller's own Ray, with two CPUs. A subprocess joins it through the address that this gives."""
    import ray

    context = ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=500_000_000)
    yield context.address_info["gcs_address"]
    ray.shutdown()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Two halves of about equal length, for two processes. Tests of the shared Ray end the second."""
    items.sort(key=lambda item: "shared_ray" in item.fixturenames)
    for item in items:
        is_first = "shared_ray" not in item.fixturenames and item.nodeid.startswith(FIRST_HALF)
        item.add_marker(pytest.mark.xdist_group("first" if is_first else "second"))
    gc.freeze()  # or each collection would walk all that torch and the other tools have loaded


def pytest_unconfigure():
    HOME.cleanup()
