import json

import numpy as np
import pytest
import torch
from gymnasium import spaces
from pettingzoo import ParallelEnv

from marl_rllib.envs.loading.make import make_env
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.envs.spaces.gymnasium_spaces import space_from_json, space_to_json
from marl_rllib.errors import InputError
from tests.support.envs import Skirmish
from tests.support.making import rig


class Scripted(ParallelEnv):
    """Each line of the script says who is terminated and who is truncated at that step."""

    possible_agents = [0, 1, 2]
    closed = False

    def __init__(self, *script):
        self.script, self.array = script, np.zeros(1, np.float32)

    def observation_space(self, agent):
        mask = spaces.MultiBinary(2)
        return spaces.Dict({"time": spaces.Box(0, 9, (1,)), "action_mask": mask})

    def action_space(self, agent):
        return spaces.Discrete(2, start=5)

    def observe(self):
        self.array[0] = self.time
        return {a: {"action_mask": [1, a % 2], "time": self.array} for a in self.agents}

    def reset(self, seed=None, options=None):
        self.time, self.agents, self.seed = 0, [0, 1, 2], seed
        return self.observe(), {}

    def step(self, actions):
        self.actions = actions
        dead, out = self.script[self.time]
        self.time += 1
        observations, present = self.observe(), self.agents
        self.agents = [agent for agent in present if agent not in dead + out]
        flags = [{agent: agent in group for agent in present} for group in (dead, out)]
        return observations, dict.fromkeys(present, 1.0), *flags, {}

    def close(self):
        self.closed = True


def adapted(make, copies):
    return make_env(EnvSettings(id=make), copies)


def play(*script):
    env = adapted(lambda: Scripted(*script), copies=1)
    env.reset()
    return env, [env.step(torch.zeros(1, 3, dtype=torch.long)) for _ in script]


def test_who_is_alive_and_who_acts():
    env, steps = play(([0], [1]), ([], []), ([], [2]))
    assert [step.observation.alive[0].tolist() for step in steps] == [
        [0, 1, 1],
        [0, 0, 1],
        [0, 0, 1],
    ]
    assert [step.observation.acting[0].tolist() for step in steps] == [[0, 0, 1]] * 3
    assert [step.reward[0].tolist() for step in steps] == [[1, 1, 1], [0, 0, 1], [0, 0, 1]]
    assert [(bool(s.terminated), bool(s.truncated)) for s in steps] == [(0, 0), (0, 0), (0, 1)]
    assert env.envs[0].actions == {2: 5}  # its own ids and its own action values


def test_termination_wins_over_a_time_limit_at_the_same_step():
    _, (step,) = play(([0, 1, 2], [0, 1, 2]))
    assert (step.terminated, step.truncated) == (True, False)


def test_reused_arrays_are_copied_and_observations_stand_in_for_a_missing_state():
    _, steps = play(([], []), ([], []))
    assert [step.observation.state[0].tolist() for step in steps] == [[1, 1, 1], [2, 2, 2]]


def test_a_mask_in_the_observation_is_used_and_is_not_an_input():
    env, (step,) = play(([], []))
    assert step.observation.legal[0].tolist() == [[1, 0], [1, 1], [1, 0]]
    assert env.spec.obs_size == 1


def test_unlike_agents_are_padded_and_their_spare_actions_are_illegal():
    env = adapted(Skirmish, copies=8)
    first = env.reset()
    assert first.state.tolist() == [[0, 2]] * 8
    assert not first.obs[:, 1, 3:].any()
    assert not first.legal[:, 1, 3:].any()
    assert not first.alive[:, 2].any()  # it joins later


def test_each_copy_of_each_run_has_its_own_seed_and_is_closed():
    seeds = set()
    for seed in (0, 1):
        env = adapted(Scripted, copies=4)
        env.seed(seed)
        env.reset()
        seeds |= {copy.seed for copy in env.envs}
        env.close()
        assert all(copy.closed for copy in env.envs)
    assert len(seeds) == 8


def test_supersuit_wrappers_apply_by_name():
    pytest.importorskip("supersuit")
    wrappers = [{"frame_stack_v1": {"stack_size": 2}}, "flatten_v0"]
    env = make_env(EnvSettings(id="mpe2.simple_spread_v4", wrappers=wrappers), copies=1)
    assert env.reset().obs.shape == (1, 3, 36)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(np.array([-np.inf, 0.1], np.float32), np.array([2, np.inf], np.float32)),
        spaces.Box(0, 255, (2, 3), np.uint8),
        spaces.Box(-5, 2**40, (2,), np.int64),
        spaces.Dict(b=spaces.Discrete(3, start=-1), a=spaces.MultiDiscrete([2, 3])),
        spaces.Tuple([spaces.MultiBinary(3), spaces.MultiBinary([2, 2])]),
    ],
)
def test_spaces_survive_strict_json(space):
    text = json.dumps(space_to_json(space), allow_nan=False)
    restored, value = space_from_json(json.loads(text)), space.sample()
    assert restored == space
    assert np.array_equal(spaces.flatten(restored, value), spaces.flatten(space, value))


def test_a_time_limit_without_a_final_observation_still_bootstraps():
    class Curt(Scripted):
        state = {"not": "a method"}

        def step(self, actions):
            _, *rest = super().step(actions)
            return self.observe(), *rest  # of the agents that are left

    env = adapted(lambda: Curt(([], []), ([0], [1, 2])), copies=1)
    env.reset()
    step = [env.step(torch.zeros(1, 3, dtype=torch.long)) for _ in range(2)][-1]
    assert step.truncated and step.observation.alive[0].tolist() == [0, 1, 1]
    assert step.observation.state[0].tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    ("method", "broken", "message"),
    [
        ("reset", lambda result: result[0], "must return observations, infos"),
        ("step", lambda result: result[:4], "must return observations, rewards"),
        ("step", lambda result: (result[0], [1.0] * 7, *result[2:]), "must be a dict by agent"),
        ("step", lambda result: (result[0], {"unit_0": [1, 2]}, *result[2:]), "not one number"),
        ("state", lambda result: result[: int(result[1])], "Keep its size"),
    ],
)
def test_a_broken_contract_is_named_before_training(method, broken, message):
    def replacement(self, *args, **kwargs):
        return broken(getattr(Skirmish, method)(self, *args, **kwargs))

    with pytest.raises(InputError, match=message):
        rig("qmix", type("Broken", (Skirmish,), {method: replacement}))


@pytest.mark.parametrize(
    ("state", "size", "reason"),
    [
        (lambda self: {"b": [[1, 2]], "a": (3, np.zeros(2))}, 5, ""),
        (lambda self: 1 / 0, 12, "state() raised ZeroDivisionError"),
        (lambda self: np.zeros(2) if self.time < 2 else [][0], 12, "state() raised IndexError"),
        (lambda self: np.zeros((300, 300, 3), np.uint8), 12, "state() has 270,000 values"),
    ],
)
def test_a_state_is_used_if_it_can_be_and_else_the_reason_is_given(state, size, reason):
    made = rig("qmix", type("Stated", (Skirmish,), {"state": state}))
    assert made.batch().state.shape[-1] == size and made.plan.findings.no_state.startswith(reason)
    assert bool(made.plan.findings.no_state) == bool(reason)


def test_with_no_legal_action_the_first_is_taken():
    class Stuck(Scripted):
        def observe(self):
            return {a: {"action_mask": [0, 0], "time": self.array} for a in self.agents}

    made = rig("qmix", lambda: Stuck(([], []), ([0, 1, 2], [])), trial={"steps": 100})
    made.train()
    assert made.collector.game.env.envs[0].actions == {0: 5, 1: 5, 2: 5}
