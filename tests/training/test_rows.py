"""One shape for every collection, whatever the environment and its episodes."""

import pytest
import torch
from gymnasium import spaces
from mpe2 import simple_spread_v4
from pettingzoo.utils.conversions import aec_to_parallel

from marl_rllib import BatchedEnv, EnvSpec, Observation, Step
from marl_rllib.trees import map_tensors
from tests.support.making import rig


class Countdown(BatchedEnv):
    """Episodes of 20 to 30 steps. It cannot pause, and refuses a step past an episode's end."""

    def __init__(self, copies, device):
        self.spec = EnvSpec(["a"], [spaces.Box(0, 30, (1,))], [spaces.Discrete(2)])
        self.left, self.generator, self.steps = torch.zeros(copies), torch.Generator(), 0

    def seed(self, seed):
        self.generator.manual_seed(seed)

    def reset(self, mask):
        fresh = torch.randint(20, 31, mask.shape, generator=self.generator)
        self.left = torch.where(mask, fresh, self.left)
        return Observation(obs=self.left.view(-1, 1, 1))

    def step(self, action):
        assert self.left.all()
        self.left, self.steps = self.left - 1, self.steps + len(action)
        seen, over = Observation(obs=self.left.view(-1, 1, 1)), self.left == 0
        return Step(observation=seen, reward=self.left, terminated=over, truncated=over & False)


@pytest.mark.parametrize("algorithm", ["mappo", "ia2c", "qmix"])
def test_a_users_batched_environment_loses_no_step_and_fills_its_rows(algorithm):
    made = rig(algorithm, Countdown, trial={"resources": {}})
    batches = [made.batch() for _ in range(6)]
    assert len({batch.valid.shape for batch in batches}) == 1
    assert sum(batch.valid.sum() for batch in batches) == made.collector.game.env.env.steps
    assert all(batch.valid.float().mean() > 0.94 for batch in batches)
    for batch in batches:
        assert (batch.obs[..., 0, 0].diff(dim=1)[batch.valid] == -1).all()


@pytest.mark.slow
def test_paused_copies_of_smax_go_on_where_they_stood():
    trial = {"resources": {"envs": 6}, "rollout": {"steps": 70, "burn_in": 3}}
    made = rig("ippo", "smax/3m", trial=trial, memory="gru", last_action=True)
    first, second = made.batch(), made.batch()
    ends = first.terminated | first.truncated
    assert len(ends.sum(1).unique()) > 1  # so some copies were paused
    assert first.valid[:, 4:].equal(~ends[:, 3:-1])
    midway = ~ends[:, -2:].any(1)
    assert midway.any() and second.obs[midway, :4].equal(first.obs[midway, -4:])
    policy, alive = made.method.policy, first.alive[midway, -1]
    torch.testing.assert_close(
        policy.unroll(second)[midway, 3][alive], policy.unroll(first)[midway, -1][alive]
    )


def noisy_spread():
    """Observing draws from the generator that the next episode's start comes from."""
    env = simple_spread_v4.env(max_cycles=5)
    observe = env.observe
    env.observe = lambda agent: observe(agent) + env.unwrapped.np_random.normal()
    return aec_to_parallel(env)


def test_turns_are_taken_directly_only_where_that_changes_nothing():
    assert not rig("iql", noisy_spread).plan.findings.by_turns
    direct, plain = (
        rig(
            "qmix",
            "mpe2.simple_spread_v4",
            {"max_cycles": 5},
            {"steps": steps, "resources": {"envs": 3, "compile": False}},
        )
        for steps in ("1M", 100)
    )
    assert [
        each.collector.game.env.groups[0].copies.simulators[0].by_turns for each in (direct, plain)
    ] == [1, 0]
    for _ in range(3):
        map_tensors(torch.testing.assert_close, direct.batch(), plain.batch())
