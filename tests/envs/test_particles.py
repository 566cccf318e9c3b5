"""Each twin and the real mpe2, stepped from the same state with the same actions."""

import importlib

import numpy as np
import pytest
import torch

from marl_rllib.envs.loading.make import make_env
from marl_rllib.envs.settings import EnvSettings

CASES = [
    ("simple_spread_v4", {}),
    ("simple_spread_v4", {"N": 1}),
    ("simple_spread_v4", {"N": 5, "local_ratio": 0.2, "max_cycles": 7}),
    ("simple_spread_v4", {"N": 4, "continuous_actions": True}),
    ("simple_speaker_listener_v4", {}),
    ("simple_speaker_listener_v4", {"continuous_actions": True}),
    ("simple_tag_v4", {}),
    ("simple_tag_v4", {"num_good": 3, "num_adversaries": 2, "num_obstacles": 0}),
    ("simple_tag_v4", {"num_good": 2, "continuous_actions": True}),
    ("simple_adversary_v3", {}),
    ("simple_adversary_v3", {"N": 3, "continuous_actions": True}),
]


def copy_state(real, twin):
    world = real.unwrapped.world
    twin.position = torch.tensor(np.array([[a.state.p_pos for a in world.agents]])).float()
    twin.velocity = torch.tensor(np.array([[a.state.p_vel for a in world.agents]])).float()
    twin.landmarks = (
        torch.tensor(np.array([[a.state.p_pos for a in world.landmarks]])).float().view(1, -1, 2)
    )
    if hasattr(twin, "goal"):
        first = world.agents[0]
        twin.goal = torch.tensor([world.landmarks.index(getattr(first, "goal_b", first.goal_a))])
    twin.measure()


def close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, atol=2e-4, rtol=1e-4)


def compare_observations(real, observations, obs, state):
    for index, agent in enumerate(real.possible_agents):
        padding = obs.shape[-1] - len(observations[agent])
        close(obs[0, index], np.pad(observations[agent], (0, padding)))
    close(state[0], real.state())


@pytest.mark.parametrize(("name", "kwargs"), CASES)
def test_twin_matches_mpe2(name, kwargs):
    real = importlib.import_module(f"mpe2.{name}").parallel_env(**kwargs)
    twin = make_env(EnvSettings(id=f"batched/{name[:-3]}", kwargs=kwargs), copies=1)
    agents, spec = real.possible_agents, twin.spec
    assert spec.agents == tuple(agents)
    assert spec.observation_spaces == tuple(map(real.observation_space, agents))
    assert spec.action_spaces == tuple(map(real.action_space, agents))
    assert (spec.state_size,) == real.state_space.shape
    for index, agent in enumerate(agents):
        real.action_space(agent).seed(index)
    touched = 0
    for episode in range(8):
        real.reset(seed=episode)
        twin.reset()
        for body in real.unwrapped.world.agents:
            body.state.p_pos *= 0.3 if episode % 2 else 1.2  # in a crowd, or out of bounds
        copy_state(real, twin)
        compare_observations(real, {a: real.unwrapped.observe(a) for a in agents}, *twin.look())
        while real.agents:
            actions = {agent: real.action_space(agent).sample() for agent in agents}
            joint = list(actions.values())
            if spec.continuous:
                joint = [np.pad(action, (0, spec.action_size - len(action))) for action in joint]
            step = twin.step(torch.tensor(np.array([joint])))
            observations, rewards, terminated, truncated, _ = real.step(actions)
            compare_observations(real, observations, step.observation.obs, step.observation.state)
            close(step.reward[0], [rewards[agent] for agent in agents])
            assert (step.terminated, step.truncated) == (
                terminated[agents[0]],
                truncated[agents[0]],
            )
            touched += int(twin.touching().sum())
    assert touched or len(agents) == 1 or not twin.agents_collide


@pytest.mark.parametrize("name", sorted({name for name, _ in CASES}))
def test_twin_starts_like_mpe2(name):
    real = make_env(EnvSettings(id=f"mpe2.{name}"), copies=1)
    real.seed(0)
    theirs = torch.cat([real.reset().state for _ in range(1500)])
    ours = make_env(EnvSettings(id=f"batched/{name[:-3]}"), copies=20_000).reset().state
    np.testing.assert_allclose(ours.mean(0), theirs.mean(0), atol=0.08)
    np.testing.assert_allclose(ours.std(0), theirs.std(0), rtol=0.06, atol=1e-5)


def test_a_masked_reset_leaves_the_other_copies_alone():
    env = make_env(EnvSettings(id="batched/simple_spread", kwargs={"max_cycles": 2}), copies=2)
    env.reset()
    action = torch.ones(2, 3, dtype=torch.long)
    before = env.step(action).observation.obs
    after = env.reset(torch.tensor([True, False])).obs
    assert after[1].equal(before[1])
    assert not after[0].equal(before[0])
    assert env.step(action).truncated.tolist() == [False, True]
