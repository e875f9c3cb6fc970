"""Ray's real autoscaler, with local processes for machines."""

import json

import pytest
import ray

from cluster.local import LocalCluster
from rayprep.work.ray.session import cluster_cpus, connected
from tests.cluster.nodes import IMPATIENT, SHARDS, running
from tests.texts import command, contents
from tests.tokenizers_used import GPT2
from tests.waiting import wait_for

HEAD_ID = "f" * 51 + "00000"  # the provider numbers its nodes after this
STEPS = ["initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray"]


def write_config(cluster):
    def node_type(most, **resources):
        return {"resources": resources, "node_config": {}, "min_workers": 0, "max_workers": most}

    config = {
        "cluster_name": "test",
        "max_workers": 2,
        "idle_timeout_minutes": 0.1,
        "provider": {
            "type": "external",
            "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
            "gcs_address": cluster.address,
            "head_node_id": HEAD_ID,
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
            "launch_multiple": True,
        },
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": node_type(0, CPU=0),
            "worker": node_type(2, CPU=1, object_store_memory=200_000_000),
        },
        "upscaling_speed": 1.0,
        # Ray has no defaults for this provider.
        **{name: {} for name in ("auth", "docker", "file_mounts")},
        **{name: [] for name in ("cluster_synced_files", "rsync_exclude", "rsync_filter")},
        **{f"{step}_commands": [] for step in STEPS},
        "file_mounts_sync_continuously": False,
    }
    file = cluster.folder / "autoscaler.yaml"
    file.write_text(json.dumps(config))
    return file


@pytest.mark.ray
def test_up_from_zero_and_down_again(gates, local, tmp_path):
    with LocalCluster(**gates.environment("any")) as cluster:
        cluster.start_head(
            f"--autoscaling-config={write_config(cluster)}",
            "--include-dashboard=false",
            RAY_FAKE_CLUSTER="1",
            RAY_enable_autoscaler_v2="1",
            AUTOSCALER_UPDATE_INTERVAL_S="1",
            RAY_CLOUD_INSTANCE_ID=HEAD_ID,
            RAY_OVERRIDE_NODE_ID_FOR_TESTING=HEAD_ID,
        )
        arguments = command("tokenize", local.text, "-o", tmp_path / "tokens", "--tokenizer", GPT2)
        eager = {"RAY_DATA_MIN_GAP_BETWEEN_AUTOSCALING_REQUESTS": "1"}
        gates.close(SHARDS)
        with running(
            [*arguments, "--address", cluster.address], tmp_path / "log", **IMPATIENT, **eager
        ) as run:
            run.until_it_says("waiting for nodes")
            run.until(lambda: len(gates.reads()) == 2, "a second node had joined in")
            gates.open(SHARDS)
            run.finish()

        assert contents(tmp_path / "tokens") == local.bytes
        with connected(cluster.address):
            assert len(ray.nodes()) >= 3
            wait_for(lambda: not cluster_cpus(), "the nodes to go")
