"""Requests against what a cluster has."""

import pytest
import yaml

from marl_rllib import InputError
from marl_rllib.launch import placement
from marl_rllib.launch.gpus import Sharing
from marl_rllib.launch.job import Job
from marl_rllib.launch.tuner import Trainable
from marl_rllib.planning.settings import Resources
from tests.support.cluster import free_port
from tests.support.tuning import experiment_of


@pytest.mark.parametrize(
    ("resources", "gpus", "expected"),
    [
        ({}, 0, [{"CPU": 1}]),
        ({"gpus": "auto", "env_runners": 1}, 2, [{"CPU": 1, "GPU": 1}, {"CPU": 1}]),
        ({"gpus": 0.25}, 1, [{"CPU": 1, "GPU": 0.25}]),
        ({"learners": 2}, 2, [{"CPU": 1}, {"GPU": 1}, {"GPU": 1}]),
        ({"learners": 2}, 1, [{"CPU": 1}] * 3),
    ],
)
def test_what_a_trial_asks_for(tmp_path, resources, gpus, expected):
    experiment = experiment_of(tmp_path, env="x", algorithm="iql", resources=resources)
    job = Job(experiment, tmp_path, None, Sharing(gpus))
    assert (
        Trainable.default_resource_request({"job": job, "trial": {"params": {}}}).bundles
        == expected
    )


def test_a_request_that_can_never_be_met_fails_with_the_numbers(shared_ray):
    assert placement.require_room(Resources(env_runners=5)) is None
    with pytest.raises(InputError, match=r"needs 9 CPUs and 1 GPU .* has 6 CPUs and 0 GPUs"):
        placement.require_room(Resources(env_runners=8, gpus=1))


def test_a_cluster_from_ray_up_says_what_it_waits_for(shared_ray, monkeypatch, tmp_path):
    groups = {"head": ({"CPU": 6}, 1), "gpu": ({"CPU": 4, "GPU": 1}, 2)}
    kinds = {
        name: {"resources": it, "max_workers": n - (name == "head")}
        for name, (it, n) in groups.items()
    }
    (tmp_path / "ray_bootstrap_config.yaml").write_text(
        yaml.safe_dump({"head_node_type": "head", "available_node_types": kinds})
    )
    monkeypatch.setenv("HOME", str(tmp_path))
    waits = placement.require_room(Resources(learners=2, gpus=1))
    assert waits.startswith("Waiting for the autoscaler: a trial needs 1 CPU and 2 GPUs")
    with pytest.raises(InputError, match="no more than 14 CPUs and 2 GPUs"):
        placement.require_room(Resources(learners=3, gpus=1))


@pytest.mark.parametrize("address", ["127.0.0.1:{}", "http://127.0.0.1:{}", "nonsense"])
def test_an_address_without_a_cluster_is_refused(address):
    address = address.format(free_port())
    with pytest.raises(InputError, match=f"--address {address}"):
        placement.join(address, None)
