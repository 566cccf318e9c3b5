"""mamujoco/, beside the package's own environment."""

import numpy as np
import pytest
import torch

from marl_rllib import InputError
from marl_rllib.envs.suites.ids import _adapter
from marl_rllib.seeds import derive
from tests.support.suites import assert_resumes_exactly, made, play, random_action


@pytest.mark.parametrize(("name", "falls"), [("Hopper-3x1", True), ("Reacher-2x1", False)])
def test_an_episode_is_its_own_to_the_fall_or_the_time_limit(name, falls):
    env, generator = made(f"mamujoco/{name}", 1), torch.Generator().manual_seed(0)
    own = _adapter("mamujoco").MultiAgentMujocoEnv(*name.split("-"), agent_obsk=1)
    seen, _ = env.reset(), own.reset(seed=derive(0, "copy", 0) % 2**31)
    while own.agents:
        action = random_action(env, seen, generator)
        step, chosen = env.step(action), dict(zip(own.agents, action[0].numpy(), strict=True))
        obs, rewards, *_ = own.step(chosen)
        for ours, theirs in zip(step.observation.obs[0], obs.values(), strict=True):
            np.testing.assert_allclose(ours[: len(theirs)], theirs, atol=1e-5)
        np.testing.assert_allclose(step.reward[0], list(rewards.values()), atol=1e-5)
        assert bool(step.terminated | step.truncated) == (not own.agents)
        if not step.terminated:
            np.testing.assert_allclose(step.observation.state[0], own.state(), atol=1e-5)
    assert (step.terminated.item(), step.truncated.item()) == (falls, not falls)


@pytest.mark.parametrize("name", ["HalfCheetah-2x3", "Ant-4x2", "Humanoid-9|8"])
def test_it_resumes_exactly(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert_resumes_exactly(f"mamujoco/{name}", 2, kwargs={"max_episode_steps": 11})
    assert not list(tmp_path.iterdir())  # MuJoCo left no log


def test_pushers_joints_are_observed_in_one_order_in_every_copy():
    env = made("mamujoco/Pusher-3p", 8)
    seen = play(env, env.reset(), 1)[1]
    assert seen.obs[:, 0, :6:2].equal(seen.state[:, [2, 0, 1]])  # the first agent's angles


@pytest.mark.filterwarnings("ignore:The base environment")
def test_a_wrapped_robot_is_not_saved():
    pytest.importorskip("supersuit")
    assert made("mamujoco/Hopper-3x1", 1, wrappers="clip_reward_v0").get_state() is None


@pytest.mark.slow
def test_every_robot_plays_and_is_drawn():
    for name in {*_adapter("mamujoco").names(), "ManySegmentAnt-3x1"} - {"CoupledHalfCheetah-1p1"}:
        env = made(f"mamujoco/{name}", 1)
        assert play(env, env.reset(), 3)[1].obs.isfinite().all()
        assert env.spec.size > 1 and np.ptp(env.envs[0].render()) > 0


@pytest.mark.parametrize(
    ("name", "kwargs", "cause"),
    [
        ("HalfCheetah-2x4", {}, "Did you mean 'HalfCheetah-2x3'"),
        ("Hopper-3x1", {"agent_obs": 2}, "agent_obs"),
        ("CoupledHalfCheetah-1p1", {}, "is not supported"),
    ],
)
def test_bad_input_names_its_cause(name, kwargs, cause):
    with pytest.raises(InputError, match=cause):
        made(f"mamujoco/{name}", 1, kwargs=kwargs)
