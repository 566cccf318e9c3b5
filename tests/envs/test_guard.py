"""Users' batched environments."""

import pytest
import torch
from gymnasium import spaces

from marl_rllib import EnvSpec, InputError, Observation, Step
from tests.support.making import rig


class Counter:
    """Inherits nothing, changes its tensors in place, and pays all agents the first's action."""

    def __init__(self, copies, device, actions=None, spoil=lambda step: None):
        actions = actions or spaces.Discrete(3, start=5)
        self.spec = EnvSpec([0, 1], [spaces.Box(0, 9, (1, 2))] * 2, [actions] * 2)
        self.time, self.spoil = torch.zeros(copies, 2, 1, 2, dtype=torch.float64), spoil

    def seed(self, seed):
        pass

    def reset(self, mask):
        self.time[mask] = 0
        return Observation(obs=self.time)

    def step(self, action):
        assert self.spec.action_spaces[0].contains(action[0, 0].numpy())
        self.time += 1
        over, seen = self.time[:, 0, 0, 0] == 3, Observation(obs=self.time)
        step = Step(
            observation=seen, reward=action.flatten(1)[:, 0], terminated=over, truncated=over
        )
        step.info = {"goal": over} if over.any() else {}
        self.spoil(step)
        return step


def test_reused_tensors_are_copied_and_what_is_left_out_is_filled_in():
    batch = rig("qmix", Counter).batch()
    assert batch.state[0].tolist() == [[time] * 4 for time in range(4)]
    assert batch.alive[0].tolist() == [[True] * 2] * 3 + [[False] * 2]
    assert batch.reward[..., 1].equal(batch.action[..., 0] + 5.0) and not batch.truncated.any()


@pytest.mark.parametrize(
    "actions", [spaces.MultiDiscrete([2, 3], start=[4, 7]), spaces.Box(2, 3, (2,))], ids=str
)
def test_it_gets_values_of_its_own_space(actions):
    reward = rig("mappo", Counter, {"actions": actions}).batch().reward
    assert reward.min() >= 2 and reward.unique().numel() > 1


def test_an_info_may_come_only_with_the_last_step():
    made = rig("iql", Counter, trial={"rollout": {"steps": 1}})
    parts = [made.collector.collect().episodes for _ in range(3)]
    assert parts[0].join(parts).info["goal"].tolist() == [1] * 5


def test_a_wrong_shape_names_the_field_and_the_step():
    def spoil(step):
        step.observation.obs = step.observation.obs[:, :1]

    with pytest.raises(InputError, match=r"step 1, `obs` should have shape \[1, 2, 2\]"):
        rig("iql", Counter, {"spoil": spoil})
