"""Each of RLlib's settings takes effect, or is refused by name."""

import pytest
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.core.rl_module.torch import TorchRLModule

from marl_rllib import InputError, JointLearner, QMIXConfig
from marl_rllib.rllib import rllib_internals, supported
from tests.support.envs import Cue
from tests.support.making import config, finish, rig

OURS = QMIXConfig._settings_class().model_fields


def other_than(value):
    if isinstance(value, bool):
        return not value
    return value + 3 if isinstance(value, int | float) else {"other": 1}


def test_every_other_setting_is_refused_by_name():
    plain = QMIXConfig().environment(Cue)
    names = vars(AlgorithmConfig()).keys() - {*supported.SUPPORTED, *supported.NOT_SETTINGS, *OURS}
    assert len(names) > 150
    for name in names:
        made = plain.copy()
        setattr(made, name, other_than(getattr(made, name)))
        with pytest.raises(InputError) as refusal:
            made.validate()
        assert name.lstrip("_").removeprefix("callbacks_") in str(refusal.value)


def test_the_names_that_we_list_are_rllibs():
    private = {*rllib_internals.BOOKKEEPING, *supported.FIXED}
    assert {*supported.SUPPORTED, *supported.NOT_SETTINGS, *private} <= {*vars(AlgorithmConfig())}


@pytest.mark.parametrize("ours", [rllib_internals.AlgorithmBase, rllib_internals.LearnerBase])
def test_the_private_methods_that_we_override_exist(ours):
    names = [name for name in vars(ours) if name[:2] != "__" and callable(getattr(ours, name))]
    assert len(names) == 2 and all(hasattr(ours.__base__, name) for name in names)


def test_a_setting_that_a_later_rllib_adds_is_refused(monkeypatch):
    start = AlgorithmConfig.__init__
    monkeypatch.setattr(
        AlgorithmConfig, "__init__", lambda it, *args: start(it, *args) or setattr(it, "novel", 1)
    )
    with pytest.raises(InputError, match="novel is not supported"):
        QMIXConfig().environment(Cue).update_from_dict({"novel": 2}).validate()


class Clipping(JointLearner):
    def postprocess_gradients(self, gradients):
        return gradients


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c.env_runners(env_to_module_connector=print), "env_to_module_connector is not"),
        (lambda c: c.env_runners(module_to_env_connector=print), "module_to_env_connector is not"),
        (lambda c: c.learners(learner_connector=print), "learner_connector is not"),
        (lambda c: c.offline_data(input_="data"), r"offline_data\(\): input_ is not"),
        (lambda c: c.environment(clip_rewards=True), "clip_rewards is not.*reward_scale"),
        (lambda c: c.update_from_dict({"train_batch_size": 9}), "train_batch_size .*batch_steps"),
        (lambda c: c.training(train_batch_size=9), "train_batch_size .*batch_steps"),
        (lambda c: c.update_from_dict({"model": {"fcnet_hiddens": [4]}}), "model is not"),
        (lambda c: c.rl_module(model_config={"use_lstm": True}), "model_config is a dict for"),
        (lambda c: c.rl_module(rl_module_spec=RLModuleSpec(TorchRLModule)), "derive from"),
        (lambda c: c.rl_module(rl_module_spec=RLModuleSpec(learner_only=True)), "learner_only"),
        (lambda c: c.learners(learner_class=TorchLearner), "derive from JointLearner"),
        (lambda c: c.learners(learner_class=Clipping), "postprocess_gradients is never called"),
        (lambda c: c.evaluation(evaluation_config={"gamma": 0}), "evaluation_config: gamma"),
        (lambda c: c.evaluation(evaluation_duration="auto"), "evaluation_duration: should"),
        (lambda c: c.evaluation(steps=5, episodes=5), "only one of steps and episodes"),
        (lambda c: c.training(lr=[[5, 0.1]]), "lr: the steps of a schedule should start at 0"),
        (lambda c: c.training(lr=[0.1, 0.2]), "lr: should be a number, or points"),
        (lambda c: c.training(lr=[[0, -1]]), "lr.0.1: should be greater than or equal to 0"),
        (lambda c: c.training(lr=0), "lr: should be greater than 0"),
    ],
)
def test_what_cannot_work_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        change(QMIXConfig().environment(Cue)).validate()


def test_resources_reach_tunes_request():
    made = QMIXConfig().environment(Cue).resources(num_cpus_for_main_process=2)
    made.resources(placement_strategy="SPREAD", custom_resources_for_main_process={"a": 1})
    made.env_runners(num_env_runners=1, num_cpus_per_env_runner=3, num_gpus_per_env_runner=0.5)
    made.env_runners(custom_resources_per_env_runner={"b": 1})
    made.learners(num_learners=1, num_cpus_per_learner=4, custom_resources_per_learner={"c": 1})
    request = made.algo_class.default_resource_request(made.to_dict())
    assert request.required_resources == {"CPU": 9, "GPU": 0.5, "a": 1, "b": 1, "c": 1}
    assert request.strategy == "SPREAD"


def test_an_iteration_is_as_long_as_asked(build):
    made = config("vdn", Cue, steps=2_000).env_runners(num_envs_per_env_runner=2)
    assert build(made).train()["env_steps"] == 20
    assert build(made.reporting(min_sample_timesteps_per_iteration=90)).train()["env_steps"] == 100


def test_evaluation_has_an_environment_of_its_own(build):
    made = config(
        "vdn", "batched/simple_spread", {"max_cycles": 3, "N": 2}, steps=12, encoder="mlp"
    )
    made.env_runners(envs=2).evaluation(evaluation_config={"env_config": {"max_cycles": 7}})
    result = finish(build(made))
    assert (result["episode_steps"], result["evaluation/episode_steps"]) == (3, 7)
    with pytest.raises(InputError, match=r"evaluation\.env has the agents"):
        made.evaluation(evaluation_config={"env_config": {"N": 4}}).make_plan()


@pytest.mark.parametrize(
    ("unit", "duration", "episodes", "steps"),
    [("timesteps", 60, 12, 60), ("timesteps", 23, 4, 23), ("episodes", 23, 23, 115)],
)
def test_evaluation_lasts_as_asked(build, unit, duration, episodes, steps):
    played = []

    class Counted(Cue):
        def advance(self, action):
            played.append(len(action))
            return super().advance(action)

    made = config("vdn", Counted)
    algorithm = build(made.evaluation(evaluation_duration=duration, evaluation_duration_unit=unit))
    played.clear()
    counts = algorithm.evaluate()["env_runners"]
    assert counts["num_episodes"] == episodes
    assert counts["num_env_steps_sampled"] == sum(played) == steps


@pytest.mark.parametrize(
    "bonus", [[[0, 0.5], ["1k", 0.1]], {"start": 0.5, "end": 0.1, "anneal_steps": 1_000}]
)
def test_rates_and_the_entropy_bonus_follow_their_schedules(bonus):
    rates = {"lr": [[0, 1e-3], [1000, 1e-4], [2000, 5e-4]], "critic_lr": 0.01}
    rates["lr_final_fraction"] = 0.1
    made = rig("mappo", Cue, trial={"steps": 4_000}, entropy_bonus=bonus, **rates)
    updater, method, found = made.updater(), made.method, []
    batch = made.batch()
    for step in (0, 500, 1_500, 4_000):
        updater.follow_schedules(step)
        loss = method.actor_loss(batch := updater._prepare(batch))
        weight = (-loss.entries - batch.prepared["advantage"]) / loss.metrics["entropy"]
        metrics = updater.metrics()
        found += [metrics["actor/lr"], metrics["critic/lr"], weight[loss.mask].mean().item()]
    expected = [1e-3, 0.01, 0.5, 5.5e-4, 0.008875, 0.3, 3e-4, 0.006625, 0.1, 5e-4, 0.001, 0.1]
    assert found == pytest.approx(expected, rel=1e-4)


def test_a_compiled_loss_sees_the_entropy_bonus_move(traced_only):
    def weights(compiled):
        trial = {"steps": 100, "resources": {"envs": 5, "compile": compiled}}
        made = rig("mappo", Cue, {}, trial, entropy_bonus=[[0, 0], [100, 9]], batch_steps=25)
        made.train()
        return made.method.policy.network.head.weight

    assert weights(True).equal(weights(False)) and traced_only
