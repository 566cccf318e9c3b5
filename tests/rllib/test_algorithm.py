"""The Python interface, on a real Ray."""

import time

import numpy as np
import pytest
import ray
import torch
from ray import tune
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.learner.learner import Learner
from ray.rllib.core.rl_module.rl_module import RLModule
from ray.rllib.env.env_runner import EnvRunner

import marl_rllib
from marl_rllib import InputError, MARLCallback, QMIXConfig, joint_q_table
from marl_rllib.experiment.reader import read_experiment
from marl_rllib.launch.configs import build_config
from tests.support.command import running
from tests.support.envs import Cue, Faulty
from tests.support.making import config, finish, same, weights
from tests.support.paths import EXPERIMENTS


def small(env=Cue, **settings):
    sizes = {"steps": 400, "hidden": [8], "batch_steps": 20, "steps_per_update": 16}
    made = config("qmix", env, **sizes | settings)
    return made.env_runners(envs=5).evaluation(every=400, episodes=4)


def test_the_public_names_exist():
    assert all(getattr(marl_rllib, name) for name in marl_rllib.__all__)


def test_the_parts_are_rllibs(build):
    made = QMIXConfig().environment("mpe2.simple_spread_v4").training(lr=1e-3, steps=10_000)
    algorithm = build(made.env_runners(envs=2))
    result = algorithm.train()
    assert isinstance(made, AlgorithmConfig) and isinstance(algorithm, Algorithm)
    assert isinstance(algorithm.env_runner, EnvRunner)
    assert isinstance(algorithm.get_module(), RLModule)
    assert algorithm.on_learner(lambda learner: isinstance(learner, Learner))
    assert result["num_env_steps_sampled_lifetime"] == result["env_steps"] == 100
    assert result["env_runners"]["episode_return_mean"] == pytest.approx(3 * result["return/mean"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c.training(lrr=1), "Did you mean 'lr'"),
        (lambda c: c.training(gamma=2).validate(), "gamma: should be less than or equal to 1"),
        (lambda c: c.update_from_dict({"td_lamda": 1}), "Did you mean 'td_lambda'"),
        (lambda c: c.env_runners(num_env_runners=6).validate(), "cannot share 5 envs"),
        (lambda c: c.callbacks(on_episode_step=print).build_algo(), "on_episode_step is not"),
    ],
)
def test_a_bad_config_is_refused(shared_ray, change, message):
    with pytest.raises(InputError, match=message):
        change(small())


@pytest.mark.slow
def test_remote_runners_and_learner_share_the_work_and_get_fresh_weights(build):
    made = small().env_runners(num_env_runners=2).learners(num_learners=1)
    algorithm = build(made)
    result = finish(algorithm)
    assert (result["env_steps"], result["loss/team/updates"]) == (400, 24)
    trained = weights(algorithm)
    algorithm.train()  # one collection, with the weights from before it
    group = algorithm.env_runner_group
    held = group.foreach_env_runner(
        lambda runner: (runner.env.copies, runner.module["team"].state_dict()),
        local_env_runner=False,
    )
    assert [copies for copies, _ in held] == [3, 2]
    for _, state in held:
        assert state["policy.normalizer.count"] == 800
        assert all(tensor.equal(trained["team", name]) for name, tensor in state.items())


@pytest.mark.slow
def test_an_error_in_a_remote_environment_arrives_without_retries(build):
    algorithm = build(
        small(Faulty, steps="1M").env_runners(num_env_runners=1).evaluation(every=None)
    )
    began = time.monotonic()
    with pytest.raises(ray.exceptions.RayTaskError, match="the simulator broke"):
        algorithm.train()
    assert time.monotonic() - began < 55  # RLlib's default sleeps for 60 s, and restarts


def test_callbacks_see_updates_and_add_metrics(build):
    seen = []

    class Spy(MARLCallback):
        def on_before_update(self, *, update, learner, **kwargs):
            self.bias = learner.module[update.team].policy.network.head.bias.clone()
            assert update.agent_values.shape == (4, 5, 2)
            assert update.td_errors.equal(update.targets - update.values)
            assert torch.isclose(update.td_errors.square().mean(), update.loss)

        def on_after_update(self, *, update, learner, metrics_logger, **kwargs):
            moved = not learner.module[update.team].policy.network.head.bias.equal(self.bias)
            metrics_logger.log_value("moved", int(moved), reduce="lifetime_sum")

        def on_episode_end(self, *, episode, metrics_logger, **kwargs):
            metrics_logger.log_value("earned", episode.get_return() / len(episode), reduce="mean")

    hooks = ["on_algorithm_init", "on_environment_created", "on_sample_end", "on_train_result"]
    hooks += ["on_evaluate_start", "on_evaluate_end"]
    functions = {name: lambda name=name, **kwargs: seen.append(name) for name in hooks}
    result = finish(build(small().callbacks(Spy, **functions)))
    assert result["learners"]["moved"] == result["loss/team/updates"] == 24
    assert result["env_runners"]["earned"] == pytest.approx(result["return/mean"] * 2 / 5)
    assert set(seen) == set(hooks)


def test_rllibs_own_checkpoint_restores_weights_optimiser_and_clock(build, tmp_path):
    first, second = build(small()), build(small(seed=1))
    finish(first)
    second.restore_from_path(first.save_to_path(tmp_path / "checkpoint"))
    assert same(weights(first), weights(second))
    assert same(weights(first), weights(Algorithm.from_checkpoint(str(tmp_path / "checkpoint"))))
    result = second.train()
    assert (result["env_steps"], result["loss/team/updates"]) == (425, 26)
    state = second.on_learner(lambda learner: learner.get_optimizer("team", "q").state)
    assert {int(each["step"]) for each in state.values()} == {26}


def test_rllibs_own_way_to_ask_for_evaluation(build):
    made = config("vdn", Cue).evaluation(evaluation_interval=2, evaluation_duration=3)
    algorithm = build(made.training(steps=20_000))
    assert ["evaluation/return/mean" in algorithm.train() for _ in range(2)] == [False, True]


@pytest.mark.slow
def test_tune_sweeps_a_setting(shared_ray, tmp_path):
    made = small(lr=tune.grid_search([0.01, 0.02]), lr_final_fraction=1)
    run_config = tune.RunConfig(storage_path=str(tmp_path), verbose=0)
    results = tune.Tuner(made.algo_class, param_space=made, run_config=run_config).fit()
    assert sorted(result.metrics["loss/team/q/lr"] for result in results) == [0.01, 0.02]
    assert [result.metrics["env_steps"] for result in results] == [400, 400]


@pytest.mark.parametrize(
    ("algorithm", "earns", "risky", "within"),
    [("qmix", 8, [[0, 1], [1, 8]], 0.5), ("vdn", 7, [[-1.5, 2.5], [2.5, 6.5]], 0.5)],
)
def test_the_two_step_game_as_published(build, tmp_path, algorithm, earns, risky, within):
    experiment = read_experiment(EXPERIMENTS / "games/two_step.yaml", [("algorithm", algorithm)])
    trained = build(build_config(experiment))
    assert finish(trained)["evaluation/return/mean"] == earns
    trained.save_policy(tmp_path / "policy")
    state = np.array([0, 0, 1])
    table = joint_q_table(tmp_path / "policy", {"agent_0": state, "agent_1": state}, state)
    np.testing.assert_allclose(table, risky, atol=within)


@pytest.mark.slow
def test_a_script_that_never_stops_its_learners_starts_no_second_ray(tmp_path):
    (tmp_path / "script.py").write_text(
        "import atexit\n"
        "def after_ray_has_ended():\n"
        "    import ray\n"
        "    algorithm.learner_group.__del__()\n"
        "    print('running:', ray.is_initialized())\n"
        "atexit.register(after_ray_has_ended)\n"
        "import marl_rllib\n"
        "config = marl_rllib.VDNConfig().environment('batched/two_step')\n"
        "algorithm = config.learners(num_learners=1).build_algo()\n"
    )
    with running(python=("script.py",), cwd=tmp_path) as script:
        status, output, errors = script.finish()
    assert status == 0 and "running: False" in output, errors
