"""Which trials get how much of which GPU, and what is said of it."""

import json
import math

import pytest
import torch

from marl_rllib import InputError
from marl_rllib.devices import Gpu, try_gpu
from marl_rllib.experiment.schema import Experiment
from marl_rllib.launch import gpus
from marl_rllib.launch.configs import build_config
from marl_rllib.planning.settings import Resources
from tests.gpu.pretend import MEMORY, NAME
from tests.support.command import succeeds
from tests.support.making import config

GIB = 2**30
CARD = Gpu("Card", 24 * GIB)
TRAIN = ["train", "--algo", "vdn", "--env", "batched/two_step", "--steps", 64]
TOO_OLD = "CUDA error: no kernel image is available for execution on the device"


@pytest.mark.parametrize(
    ("nodes", "trials", "learners", "gib", "share", "at_once"),
    [
        ([(1, 16)], 5, 0, 0.5, 0.2, 5),
        ([(1, 16)], 3, 1, 0.5, 0.3333, 3),
        ([(1, 16)], 1, 0, 0.5, 1, 1),
        ([(1, 16)], 5, 0, 11, 0.5, 2),
        ([(1, 16)], 5, 0, 50, 1, 1),
        ([(1, 4)], 50, 0, 0.1, 0.25, 4),
        ([(2, 16), (1, 1)], 6, 0, 0.5, 0.5, 5),
        ([(2, 16), (2, 16)], 5, 2, 0.5, 1, 2),
        ([(1, 16)], 5, 2, 0.5, 0, None),
        ([], 5, 0, 0.5, 0, None),
    ],
)
def test_trials_share_as_far_as_memory_and_cpus_allow(nodes, trials, learners, gib, share, at_once):
    nodes, asked = [gpus.Node(CARD, *each) for each in nodes], Resources(learners=learners)
    found = gpus.sharing(nodes, trials, asked, lambda: gib * GIB)
    assert (found.share(learners), found.at_once) == (share, at_once)


def test_runners_count_among_a_nodes_cpus():
    found = gpus.sharing([gpus.Node(CARD, 1, 8)], 8, Resources(env_runners=3), lambda: GIB)
    assert (found.share(0), found.at_once) == (0.5, 2)


def test_a_sweep_or_a_curriculum_is_sized_by_its_largest_trial():
    def size(steps="1k", **keys):
        algorithm = {"name": "qmix", "replay_steps": steps}
        given = {"env": "batched/simple_spread", "algorithm": algorithm, **keys}
        return gpus.trial_bytes(Experiment.parse(given))

    space = {"algorithm.replay_steps": ["1k", "9M"], "algorithm.lr": {"uniform": [0.1, 0.2]}}
    staged = size(stages=[{"step": 9, "algorithm": {"replay_steps": "9M"}}])
    assert size(tune={"space": space}) == staged == size("9M") > 5 * size()
    assert size(tune={"space": {"algorithm.batch_steps": list(range(1, 20))}}) == math.inf


def test_a_card_that_torch_sees_and_cannot_use_is_found_by_a_kernel(pretend, build, monkeypatch):
    assert try_gpu() == Gpu(NAME, MEMORY)

    def refuse(first, second):
        if not first.is_cuda:
            return torch.matmul(first, second)
        raise RuntimeError(f"{TOO_OLD}\nCUDA kernel errors might be asynchronously reported")

    monkeypatch.setattr(torch.Tensor, "__matmul__", refuse)
    auto = Experiment.parse({"env": "batched/two_step", "algorithm": "vdn"})
    with pytest.warns(UserWarning, match=f"trains on the CPU, because torch .*{TOO_OLD}.$"):
        assert build_config(auto).num_gpus_per_learner == 0
    with pytest.raises(InputError, match=f"resources.gpus: .*{TOO_OLD}. Set it to 0"):
        build(config("vdn", "batched/two_step").learners(num_gpus_per_learner=1))


def test_the_device_is_printed_and_recorded(pretend, marl_on_shared_ray, monkeypatch, tmp_path):
    monkeypatch.setattr(gpus, "gpu_nodes", lambda: [gpus.Node(try_gpu(), 1, 6)])
    monkeypatch.setattr("marl_rllib.launch.placement.live_nodes", lambda: [{"CPU": 6, "GPU": 1}])
    quiet = ["--set", "evaluation.episodes=0", "--debug"]
    status, printed, errors = marl_on_shared_ray(*TRAIN, *quiet, "--out", tmp_path / "run")
    assert status == 0 and f"Device: {NAME}\n" in printed, errors
    (row,) = json.loads(marl_on_shared_ray("status", tmp_path / "run", "--json")[1])
    assert row["device"] == f"cuda:0 ({NAME})" and row["device"] in printed


@pytest.mark.slow
def test_seeds_run_at_once_on_one_declared_gpu(tmp_path):
    """Ray is told of a GPU, and the trials are spared from using it."""
    (tmp_path / "meet.py").write_text(MEETING)
    output = succeeds(
        *TRAIN,
        *("--seed", "0,1,2", "--set", "callbacks=meet.py:Meet", "--out", "run"),
        cwd=tmp_path,
        python=("-c", DECLARING),
    )
    assert "Device: Card, with up to 2 trials on each" in output
    assert sorted(each.read_text() for each in tmp_path.glob("*.share")) == ["0.5"] * 3


DECLARING = """
import functools, ray
from marl_rllib.devices import Gpu
from marl_rllib.launch import gpus
ray.init = functools.partial(ray.init, num_gpus=1)
gpus.gpu_nodes = lambda: [gpus.Node(Gpu("Card", 2 * 2**30), 1, 2)]
import marl_rllib.__main__
"""
MEETING = """
import os, pathlib, time, torch
import marl_rllib
from marl_rllib.rllib import runner
from ray.rllib.core.learner.torch import torch_learner

runner.get_device = torch_learner.get_device = lambda *_: torch.device("cpu")
runner.require_usable = lambda gpu: None

class Meet(marl_rllib.MARLCallback):
    def on_algorithm_init(self, *, algorithm, **kwargs):
        here = pathlib.Path(__file__).parent
        (here / f"{os.getpid()}.share").write_text(str(algorithm.config.num_gpus_per_learner))
        deadline = time.monotonic() + 120
        while len(list(here.glob("*.share"))) < 2:
            assert time.monotonic() < deadline, "no other trial runs beside this one"
            time.sleep(0.2)
"""
