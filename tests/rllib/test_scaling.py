"""Several learners, and remote runners."""

import os
import signal
import time

import pytest
import torch

from marl_rllib.data.batch import Batch
from marl_rllib.rllib.checkpoint import capture, restore
from tests.support.command import running
from tests.support.envs import Cue, Skirmish
from tests.support.making import VARIANTS, config, finish, same, weights
from tests.support.paths import ROOT
from tests.support.replica import COMPILED, one_update

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def two_learners(tmp_path_factory):
    folder = tmp_path_factory.mktemp("learners")
    options = {
        "python": ("-m", "tests.support.replica"),
        "cwd": ROOT,
        "env": {"GLOO_SOCKET_IFNAME": "lo"},
    }
    with running(0, folder, **options) as first, running(1, folder, **options) as second:
        for status, _, errors in (first.finish(), second.finish()):
            assert status == 0, errors
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]


@pytest.mark.parametrize("case", VARIANTS, ids=str)
def test_two_learners_take_the_step_that_one_takes_on_the_joined_batch(two_learners, case):
    (few, first), (many, second) = (each[case] for each in two_learners)
    total, alone = one_update(*case, slice(None))
    assert few < many and few + many == total
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first, alone, rtol=2e-3, atol=2e-4)


@pytest.mark.parametrize("case", COMPILED, ids=str)
def test_compiled_learners_stay_equal_and_learn_what_plain_ones_do(two_learners, case):
    first, second = (each[*case, "compiled"] for each in two_learners)
    for compiled in first[:2]:
        torch.testing.assert_close(compiled, first[2], rtol=2e-3, atol=2e-4)
    torch.testing.assert_close(first[1], second[1], rtol=0, atol=0)


def test_rows_go_from_runners_to_learners_without_entering_the_driver(build, monkeypatch):
    made = config("vdn", Cue, steps=200, hidden=[8], batch_steps=20).evaluation(episodes=0)
    algorithm = build(made.env_runners(num_env_runners=2, envs=5).learners(num_learners=2))
    monkeypatch.setattr(Batch, "__setstate__", lambda *_: pytest.fail("rows came"), raising=False)
    assert finish(algorithm)["loss/team/updates"]
    held = algorithm.learners.each(lambda learner: learner.updaters["team"].buffer.replay.steps)
    assert held == [120, 80]


def test_replicas_stay_identical_and_resume_with_another_number(build):
    """One team learns from replay and the other on-policy, with episodes of any length."""
    teams = {"red": {}, "blue": {"algorithm": {"name": "mappo", "batch_steps": 40, "hidden": [8]}}}
    made = config(
        "qmix", Skirmish, {"teams": ("red", "blue")}, steps=600, hidden=[8], batch_steps=20
    )
    made.teams(teams).env_runners(envs=5).evaluation(episodes=0)
    two, one = build(made.copy().learners(num_learners=2)), build(made)
    result = finish(two)
    states = two.learners.each(
        lambda learner: {n: u.method.state_dict() for n, u in learner.updaters.items()}
    )
    torch.testing.assert_close(*states, rtol=0, atol=0)
    assert (
        result["loss/red/updates"] == finish(one)["loss/red/updates"]
        and result["loss/blue/updates"]
    )

    def held(algorithm):
        return algorithm.learners.each(lambda learner: learner.updaters["red"].buffer.replay.steps)

    for source, taker in ((two, one), (one, two)):
        restore(taker, capture(source, replay=True))
        assert same(weights(taker), weights(source)) and sum(held(taker)) == sum(held(source))
        assert (
            min(held(taker)) > 0 and taker.train()["loss/red/updates"] > result["loss/red/updates"]
        )


def test_without_overlap_a_dead_runner_is_replaced_and_a_slow_one_is_waited_for(build):
    class Slow(Cue):
        def advance(self, action):
            time.sleep(0.2 * (self.copies == 2))
            return super().advance(action)

    made = config("vdn", Slow, steps=2_500).env_runners(num_env_runners=2, envs=5)
    algorithm = build(made.evaluation(episodes=0))
    assert algorithm.train()["env_steps"] == 25
    before = algorithm.samplers.each(lambda runner: os.getpid())
    os.kill(before[0], signal.SIGKILL)
    assert algorithm.train()["env_steps"] == 50
    after = algorithm.samplers.each(lambda runner: os.getpid())
    assert after[0] != before[0] and after[1] == before[1]


def test_sampling_overlaps_learning_and_still_learns(build):
    def counts(runner):
        return int(runner.module["team"].policy.normalizer.count)

    made = config("vdn", Cue, steps="4k", batch_steps=64, lr=1e-2).env_runners(
        num_env_runners=1, envs=8, overlap=True
    )
    algorithm = build(made.evaluation(every="4k"))
    algorithm.train(), algorithm.train()
    # It is already on the third collection, with weights that have seen only the first.
    assert algorithm.samplers.first(counts) == 2 * 40
    result = finish(algorithm)
    assert (result["env_steps"], result["evaluation/return/mean"]) == (4_000, 5)


def test_on_policy_learning_overlaps_too_and_repeats_under_a_seed(build):
    made = config("mappo", Cue, steps="6k", batch_steps=200)
    made.env_runners(num_env_runners=2, envs=8, overlap=True).evaluation(every="6k")
    first, second = build(made.copy()), build(made)
    assert finish(first)["evaluation/return/mean"] == finish(second)["evaluation/return/mean"] == 5
    assert same(weights(first), weights(second))


def test_the_others_go_on_without_a_runner_that_is_stuck(build):
    made = config("vdn", Cue, steps="100k").evaluation(episodes=0)
    algorithm = build(made.env_runners(num_env_runners=3, envs=6, overlap=True))
    algorithm.train()  # an iteration is a hundredth of the run
    stuck = algorithm.samplers.each(lambda runner: os.getpid())[0]
    os.kill(stuck, signal.SIGSTOP)
    try:
        with pytest.warns(UserWarning, match="go on without waiting"):
            algorithm.train()
        assert algorithm.train()["env_steps"] >= 3_000
    finally:
        os.kill(stuck, signal.SIGCONT)
    algorithm.train()
    assert algorithm.samplers.each(lambda runner: os.getpid())[0] == stuck
