"""RLlib's checkpoints hold plain data, and every format of them opens."""

import pickle

import pytest
import torch
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.core.learner.learner import Learner
from ray.rllib.core.rl_module.rl_module import RLModule

from marl_rllib import InputError, MAPPOConfig, QMIXConfig, Schedule
from tests.support.making import same, weights
from tests.support.paths import SAMPLES

MODULE = "learner_group/learner/rl_module/team"


def our_names_in(folder):
    names = set()

    class Listing(pickle.Unpickler):
        def find_class(self, module, name):
            names.add((module.partition(".")[0], name))
            return super().find_class(module, name)

    for file in folder.rglob("*.pkl"):
        with file.open("rb") as stream:
            Listing(stream).load()
    return {name for package, name in names if package == "marl_rllib"}


def test_a_checkpoint_names_only_the_classes_that_rllib_builds(build, tmp_path):
    config = QMIXConfig().environment("batched/simple_tag").env_runners(envs=2)
    config.training(hidden=[4], epsilon=Schedule(start=0.5)).teams({"agent": "random"})
    saver = build(config)
    saver.save_to_path(tmp_path / "saved")
    wanted = {"QMIX", "QMIXConfig", "JointEnvRunner", "JointLearner", "TeamModule"}
    assert our_names_in(tmp_path / "saved") == wanted
    restored = Algorithm.from_checkpoint(str(tmp_path / "saved"))
    restored.stop()
    assert restored.plan.describe_teams() == saver.plan.describe_teams()
    assert same(weights(saver), weights(restored))


def test_a_restored_algorithm_keeps_its_automatic_choices(build, tmp_path, monkeypatch):
    saver = build(MAPPOConfig().environment("batched/two_step").training(hidden=[4]))
    saver.save_to_path(tmp_path / "saved")
    monkeypatch.setattr("marl_rllib.planning.rollout.BATCHED_COPIES", 7)
    restored = Algorithm.from_checkpoint(str(tmp_path / "saved"))
    restored.stop()
    assert restored.plan.copies == saver.plan.copies != saver.config.make_plan().copies


@pytest.mark.usefixtures("build")
@pytest.mark.parametrize(
    "sample",
    ["rllib-checkpoint-format-1/checkpoint", "release-0.2/rllib-qmix", "rllib-checkpoint-format-3"],
)
def test_a_module_and_a_learner_open_alone(sample):
    module = RLModule.from_checkpoint(str(SAMPLES / sample / MODULE))
    learner = Learner.from_checkpoint(str(SAMPLES / sample / "learner_group/learner"))
    saved = pickle.loads((SAMPLES / sample / MODULE / "module_state.pkl").read_bytes())
    for restored in (module, learner.module["team"]):
        state = restored.state_dict()
        assert all(state[key].equal(torch.as_tensor(each)) for key, each in saved.items())


@pytest.mark.usefixtures("build")
def test_the_sample_of_format_3_goes_on_as_it_did():
    """It needs its replay buffer for that."""
    algorithm = Algorithm.from_checkpoint(str(SAMPLES / "rllib-checkpoint-format-3"))
    try:
        *_, last = (algorithm.train() for _ in range(4))
    finally:
        algorithm.stop()
    assert (last["env_steps"], last["training_iteration"]) == (220, 11)
    assert last["loss/team/updates"] == 9


def test_a_newer_checkpoint_is_refused():
    with pytest.raises(InputError, match="Upgrade"):
        QMIXConfig.from_state(QMIXConfig().get_state() | {"format": 4})
