"""Ray's own autoscaler, in the version that KubeRay runs, with its provider of local nodes."""

import json
import re

import pytest
import torch
from ray.autoscaler._private.fake_multi_node.node_provider import (
    FAKE_HEAD_NODE_ID,
    FakeMultiNodeProvider,
)

from tests.support.cluster import wait_until
from tests.support.hosts import needs_namespaces, network

pytestmark = [pytest.mark.slow, needs_namespaces]

STORE = {"object_store_memory": 100 << 20}
KINDS = {
    "ray.head.default": ({"CPU": 0}, 0),
    "cpu": ({"CPU": 2}, 1),
    "gpu": ({"CPU": 1, "GPU": 1}, 1),
}
CONFIG = {
    "cluster_name": "test",
    "max_workers": 2,
    "idle_timeout_minutes": 5,
    "provider": {
        "type": "external",  # since Ray's wheel lacks the defaults of the type fake_multinode
        "module": f"{FakeMultiNodeProvider.__module__}.FakeMultiNodeProvider",
        "use_node_id_as_ip": True,
        "disable_node_updaters": True,
        "disable_launch_config_check": True,
        "head_node_id": FAKE_HEAD_NODE_ID,
    },
    "available_node_types": {
        name: {"resources": has | STORE, "node_config": {}, "min_workers": 0, "max_workers": most}
        for name, (has, most) in KINDS.items()
    },
    "head_node_type": "ray.head.default",
    "auth": {},
    "file_mounts": {},
    "cluster_synced_files": [],
} | {
    f"{kind}_commands": []
    for kind in (
        "initialization",
        "setup",
        "head_setup",
        "worker_setup",
        "head_start_ray",
        "worker_start_ray",
    )
}
TRAIN = ["train", "--algo", "vdn", "--env", "batched/two_step", "--steps", 200, "--address", "auto"]


@pytest.fixture(scope="module")
def head():
    with network() as net:
        net.variables |= {
            "RAY_FAKE_CLUSTER": "1",
            "RAY_enable_autoscaler_v2": "1",
            "RAY_CLOUD_INSTANCE_ID": FAKE_HEAD_NODE_ID,
            "RAY_OVERRIDE_NODE_ID_FOR_TESTING": FAKE_HEAD_NODE_ID,
            "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        }
        host = net.add("head")
        host.shell(f"echo '{json.dumps(CONFIG)}' >{host.home}/nodes.yaml")
        options = ["--head", "--block", "--num-cpus=0", "--include-dashboard=false"]
        options += [f"--object-store-memory={100 << 20}", f"--node-ip-address={host.address}"]
        host.serve("ray", "start", *options, f"--autoscaling-config={host.home}/nodes.yaml")
        wait_until(lambda: "Ray runtime started" in host.shell(f"cat {host.home}/log || true"))
        host.variables = {k: v for k, v in net.variables.items() if "NODE_ID" not in k}
        yield host


def gpus(head):
    counting = "import ray; ray.init('auto'); print(ray.cluster_resources().get('GPU', 0))"
    return float(head.succeeds(python=("-c", counting)).split()[-1])


def test_a_trial_waits_for_a_new_node_and_auto_starts_no_gpu_node(head):
    output = head.succeeds(*TRAIN, "--set", "resources.env_runners=1", "--out", "cpu")
    assert "Waiting for the autoscaler: a trial needs 2 CPUs" in output and "Done" in output
    assert gpus(head) == 0


def test_a_trial_that_no_node_could_hold_is_refused(head):
    status, _, errors = head.start(*TRAIN, "--set", "resources.env_runners=8").finish()
    assert status == 2 and "a trial needs 9 CPUs" in errors


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_gpu_trial_gets_its_node_and_learns_there_that_torch_cannot_use_it(head):
    """The node's GPU is only declared."""
    status, output, errors = head.start(*TRAIN, "--set", "resources.gpus=1").finish()
    assert "Waiting for the autoscaler" in output and gpus(head) == 1
    assert status == 1 and re.search("resources.gpus: torch .* cannot use the GPU", errors)
    output = head.succeeds(*TRAIN, "--out", "auto")
    assert re.search("Device: CPU, because torch .* cannot use the GPU", output)
    assert json.loads(head.succeeds("status", "auto", "--json"))[0]["device"] == "cpu"
