"""A cluster of separate hosts, which share no code and no run folder, and MinIO for S3."""

import json
import shutil

import pytest
import yaml

from tests.support.cluster import CREDENTIALS, wait_until
from tests.support.hosts import needs_namespaces, network

pytestmark = [
    pytest.mark.slow,
    needs_namespaces,
    pytest.mark.skipif(not shutil.which("minio"), reason="needs minio"),
]

CODE = """
import pathlib, socket, time
import marl_rllib, torch
from mpe2 import simple_spread_v4

def make():
    return simple_spread_v4.parallel_env(N=2, max_cycles=5)

class Slowly(marl_rllib.MARLCallback):
    def on_train_result(self, *, result, **kwargs):
        (pathlib.Path.home() / "steps").write_text(str(result["env_steps"]))
        if socket.gethostname() == "two" and result["env_steps"] > 200:
            time.sleep(600)  # so that the cut finds it at work

class Weights(marl_rllib.MARLCallback):
    def on_after_update(self, *, learner, **kwargs):
        weights = torch.cat([each.flatten() for each in learner.module["team"].parameters()])
        (pathlib.Path.home() / "weights").write_text(str(weights.tolist()))
"""
EXPERIMENT = {
    "env": "mine.py:make",
    "algorithm": {"name": "ippo", "hidden": [8], "critic_hidden": [8], "batch_steps": 40},
    "steps": 400,
    "resources": {"envs": 4},
    "evaluation": {"episodes": 2, "every": 400},
    "checkpoint": {"every": 80},
}


@pytest.fixture
def cluster(tmp_path):
    """A head, to which `join` adds workers. Each host has one CPU."""
    (tmp_path / "mine.py").write_text(CODE)
    with network(tmp_path) as net:
        net.variables |= CREDENTIALS
        net.laptop.shell(f"mkdir -p {net.laptop.home}/s3/marl")
        net.laptop.serve("minio", "server", "s3", "--address", f"{net.laptop.address}:9000")
        net.run = "s3://marl/run?endpoint_override=laptop:9000&scheme=http&region=us-east-1"

        def join(name, *options):
            host = net.add(name)
            common = ["--block", "--num-cpus=1", f"--object-store-memory={100 << 20}"]
            options = options or ["--address=head:6379"]
            host.serve("ray", "start", *common, f"--node-ip-address={host.address}", *options)
            wait_until(lambda: "Ray runtime started" in host.shell(f"cat {host.home}/log || true"))
            return host

        def submit(**keys):
            (tmp_path / "it.yaml").write_text(yaml.safe_dump(EXPERIMENT | keys))
            place = ["--address", "http://head:8265", "--out", net.run]
            return net.laptop.start("submit", "it.yaml", *place, cwd=tmp_path)

        net.join, net.submit = join, submit
        net.head = join("head", "--head", "--dashboard-host=0.0.0.0")
        yield net


def read(host, name):
    return host.shell(f"cat {host.home}/{name} 2>/dev/null || true")


def test_every_trial_of_a_sweep_finishes_though_a_workers_link_is_cut(cluster, tmp_path):
    one, two = cluster.join("one"), cluster.join("two")
    tune = {"space": {"algorithm.lr": {"grid": [1e-3, 2e-3, 3e-3]}}}
    job = cluster.submit(tune=tune, callbacks="mine.py:Slowly")
    job.wait_for(lambda: int(read(two, "steps") or 0) > 200, 400)
    cluster.cut(two)
    status, output, errors = job.finish()
    assert status == 0 and "It lost a process or a node" in output, output + errors
    assert "It goes on from step 1" in output or "It goes on from step 2" in output
    rows = json.loads(cluster.laptop.succeeds("status", cluster.run, "--json"))
    assert [(row["state"], row["device"]) for row in rows] == [("done", "cpu")] * 3
    assert read(one, "steps") and not one.shell(f"ls '{tmp_path}'")
    scoring = ["evaluate", cluster.run, "--episodes", 2, "--json"]
    assert json.loads(cluster.laptop.succeeds(*scoring))["return"]["mean"] < 0


def test_two_learners_on_different_hosts_stay_equal(cluster):
    """The trial, its runner and each learner have a host each."""
    hosts = [cluster.head, *map(cluster.join, ("one", "two", "three"))]
    resources = {"envs": 4, "env_runners": 1, "learners": 2}
    status, output, errors = cluster.submit(
        resources=resources, callbacks="mine.py:Weights"
    ).finish()
    assert status == 0, output + errors
    first, second = filter(None, (read(host, "weights") for host in hosts))
    assert first == second and len(json.loads(first)) > 100
