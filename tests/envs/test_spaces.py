"""Random nested spaces, against gymnasium's own functions."""

import json
import random

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from pettingzoo import ParallelEnv

from marl_rllib.deploy.deployed import Policy
from marl_rllib.envs.spaces.actions import ActionCodec
from marl_rllib.envs.spaces.gymnasium_spaces import space_from_json, space_to_json
from marl_rllib.envs.spaces.observations import ObservationCodec
from marl_rllib.planning.fit import fitting_algorithms
from tests.support.making import rig

shapes = st.lists(st.integers(1, 3), max_size=3).map(tuple)
bounds = st.sampled_from([(-1, 1), (2, 6), (-np.inf, np.inf), (5, np.inf), (-np.inf, -0.1)])
counts = st.lists(st.integers(1, 4), min_size=1, max_size=3)
plain = st.one_of(
    st.builds(
        lambda b, s, t: spaces.Box(*b, s, t),
        bounds,
        shapes,
        st.sampled_from([np.float32, np.float64]),
    ),
    st.builds(lambda s, t: spaces.Box(0, 100, s, t), shapes, st.sampled_from([np.uint8, np.int64])),
    st.builds(spaces.Discrete, st.integers(1, 5), start=st.integers(-3, 3)),
    st.builds(
        lambda n, t: spaces.MultiDiscrete(n, t, start=[1] * len(n)),
        counts,
        st.sampled_from([np.int8, np.int64]),
    ),
    st.builds(spaces.MultiBinary, st.integers(1, 4) | counts),
)
nested = st.recursive(
    plain,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("abcd"), inner, min_size=1, max_size=3).map(spaces.Dict)
    ),
    max_leaves=5,
)


def reordered(thing, shuffler):
    """A space or a value with each of its dicts in another order."""
    if isinstance(thing, dict | spaces.Dict):
        items = [(key, reordered(part, shuffler)) for key, part in thing.items()]
        return type(thing)(shuffler.sample(items, len(items)))
    if isinstance(thing, tuple | spaces.Tuple):
        return type(thing)([reordered(part, shuffler) for part in thing])
    return thing


def flat(space, value):
    codec = ObservationCodec(space)
    codec.write(value, out := np.full(codec.size, np.nan, np.float32), "it")
    return out


@settings(max_examples=100)
@given(nested, st.integers(0, 99))
def test_an_observation_survives_flattening_in_any_key_order_and_its_space_survives_json(
    space, seed
):
    space.seed(seed)
    value, shuffler = space.sample(), random.Random(seed)
    text = json.dumps(space_to_json(reordered(space, shuffler)), allow_nan=False)
    restored = space_from_json(json.loads(text))
    assert restored == space
    back = spaces.unflatten(space, flat(restored, reordered(value, shuffler)))
    np.testing.assert_allclose(spaces.flatten(space, back), spaces.flatten(space, value), rtol=1e-6)


@settings(max_examples=100)
@given(nested, st.integers(0, 99))
def test_every_action_is_a_value_of_its_space_and_every_choice_is_distinct(space, seed):
    codec = ActionCodec(space)
    vector = np.random.default_rng(seed).normal(0, 50, codec.size + 2).astype(np.float32)
    assert space.contains(codec.decode(vector))
    if not codec.continuous:
        values = [codec.decode(choice) for choice in range(codec.size)]
        assert all(map(space.contains, values[:20]))
        assert len({spaces.flatten(space, value).tobytes() for value in values}) == codec.size


@pytest.mark.parametrize(
    "mask", [([1, 0], np.array([0, 1, 1])), [1, 0, 0, 1, 1], [[0, 1, 1], [0, 0, 0]]], ids=str
)
def test_a_mask_for_each_part_or_for_the_combinations(mask):
    codec = ActionCodec(spaces.MultiDiscrete([2, 3]))
    legal = codec.mask_reader().read(mask)
    assert [codec.decode(at).tolist() for at in legal.nonzero()[0]] == [[0, 1], [0, 2]]


def test_scores_take_the_highest_legal_option_of_each_part():
    codec = ActionCodec(spaces.Tuple([spaces.Discrete(3, start=1), spaces.Box(0, 1, (1,))]))
    choice, amount = codec.decode(np.array([0.25, -1, 9, 0.5]), [True, True, False, True])
    assert (choice, amount.tolist()) == (3, [0.25])


class Shaped(ParallelEnv):
    """Has the spaces that it is given, and checks its actions. `pay` scores one."""

    def __init__(self, seen, done, state=None, pay=lambda action: 0.0):
        self.possible_agents = [f"a_{index}" for index in range(len(done))]
        self.observation_spaces = dict(zip(self.possible_agents, seen, strict=True))
        self.action_spaces = dict(zip(self.possible_agents, done, strict=True))
        self.state_space, self.pay = state, pay

    def state(self):
        return self.state_space and self.state_space.sample()

    def reset(self, seed=None, options=None):
        self.agents = self.possible_agents
        return {agent: space.sample() for agent, space in self.observation_spaces.items()}, {}

    def step(self, actions):
        assert all(space.contains(actions[agent]) for agent, space in self.action_spaces.items())
        return self.reset()[0], {a: self.pay(each) for a, each in actions.items()}, True, False, {}


@settings(max_examples=12)
@given(st.tuples(nested, nested), st.tuples(nested, nested), nested, st.data())
@pytest.mark.slow
def test_unlike_agents_with_any_spaces_train_and_deploy(seen, done, state, data):
    def make():
        return Shaped(seen, done, state)

    trial = {"steps": 40, "teams": {"all": {"agents": "*"}}}
    algorithm = data.draw(st.sampled_from(fitting_algorithms(rig("mappo", make).plan.spec)))
    made = rig(algorithm, make, {}, trial, batch_steps=10)
    made.train()
    assert made.updater().updates and made.plan.spec.state_size == spaces.flatdim(state)
    env, policy = make(), Policy(made.plan.spec, {"all": made.method.policy})
    env.step(policy.act(env.reset()[0], sample=True))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "space", "best"),
    [
        ("vdn", spaces.MultiDiscrete([3, 4], start=[1, -2]), [2, 1]),
        ("mappo", spaces.MultiBinary(3), [1, 0, 1]),
        ("ippo", spaces.MultiDiscrete([4] * 6), [3, 0, 1, 2, 2, 0]),
        ("ippo", spaces.Box(5, np.inf, (1,)), [6]),
    ],
    ids=str,
)
def test_the_best_action_is_learnt(algorithm, space, best):
    def make():
        return Shaped([spaces.Discrete(1)], [space], pay=lambda action: -abs(action - best).sum())

    made = rig(
        algorithm, make, {}, {"steps": "2k", "resources": {"envs": 16}}, lr=2e-2, batch_steps=64
    )
    made.train()
    action = Policy(made.plan.spec, {"team": made.method.policy}).act({"a_0": 0})["a_0"]
    assert action.tolist() == pytest.approx(best, abs=0.2)


def test_one_team_may_choose_while_another_steers():
    def make():
        return Shaped(
            [spaces.Discrete(1)] * 2, [spaces.Discrete(4), spaces.Box(0, 1, (2,))], pay=np.sum
        )

    teams = {"a_0": "iql", "a_1": "ippo"}
    made = rig("iql", make, {}, {"steps": 600, "teams": teams}, lr=2e-2, batch_steps=20)
    made.train()
    policy = Policy(made.plan.spec, made.collector.policy.policies)
    assert policy.act({"a_0": 0, "a_1": 0})["a_0"] == 3
