"""Checks of the cluster files that their schemas do not make."""

import re
import subprocess
import sys
import tomllib
from importlib.metadata import version

import pytest
import yaml

from tests.cluster.nodes import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def read(name):
    return yaml.safe_load((ROOT / name).read_text())


def test_the_runtime_environment_has_the_dependencies():
    assert read("jobs/runtime-env.yaml")["pip"] == PROJECT["dependencies"]


@pytest.mark.parametrize("cloud", ["aws", "gcp"])
def test_a_cloud_cluster_is_private_and_starts_from_zero(cloud):
    config = read(f"cluster/{cloud}.yaml")
    head, worker = (config["available_node_types"][name] for name in ("head", "worker"))
    assert config["auth_mode"] == "token"
    assert re.findall(r"--dashboard-host=(\S+)", " ".join(config["head_start_ray_commands"])) == ["127.0.0.1"]
    assert (head["resources"]["CPU"], worker["min_workers"]) == (0, 0)
    assert ["spot" in str(node).lower() for node in (head, worker)] == [False, True]


def test_the_rayjob_is_private_and_starts_from_zero():
    job = read("cluster/rayjob.yaml")["spec"]
    cluster = job["rayClusterSpec"]
    assert (cluster["authOptions"]["mode"], cluster["headGroupSpec"]["serviceType"]) == ("token", "ClusterIP")
    assert cluster["headGroupSpec"]["rayStartParams"]["num-cpus"] == "0"
    assert [group["minReplicas"] for group in cluster["workerGroupSpecs"]] == [0]
    assert (ROOT / job["entrypoint"].split()[1]).is_file()


def test_the_image_has_a_ray_that_rayprep_takes():
    named = read("cluster/rayjob.yaml")["spec"]["rayClusterSpec"]["rayVersion"]
    assert f"FROM rayproject/ray:{named}-" in (ROOT / "cluster/Dockerfile").read_text()
    assert named.split(".")[:2] == version("ray").split(".")[:2]


def test_the_check_finds_a_mistyped_key(tmp_path):
    good, bad = ROOT / "cluster/aws.yaml", tmp_path / "bad.yaml"
    bad.write_text(good.read_text().replace("idle_timeout_minutes", "idle_minutes"))
    result = subprocess.run(
        [sys.executable, ROOT / "cluster/check.py", "unused", good, bad], capture_output=True, text=True
    )
    assert (result.returncode, result.stdout) == (1, f"{good} is valid\n")
    assert "'idle_minutes' was unexpected" in result.stderr
