"""No illegal action is played: a mask is read rightly, refused, or pointed out."""

import warnings

import numpy as np
import pytest
import torch
from gymnasium import spaces

from marl_rllib import EnvSpec, InputError
from marl_rllib.deploy.deployed import Policy
from marl_rllib.envs.loading.make import make_env
from marl_rllib.envs.spaces.actions import ActionCodec
from marl_rllib.migrations.policies import upgraded_spec
from marl_rllib.policy.weightless import (
    RandomPolicy,
)
from tests.envs.test_guard import Counter
from tests.support.quirks import Dice, dice, planned, settings

PAIR = spaces.MultiDiscrete([2, 2])
ARMED = spaces.Dict([("walk", spaces.Discrete(3)), ("aim", spaces.Discrete(2))])
PANEL = spaces.Tuple([spaces.Discrete(3), spaces.MultiBinary(2)])
NESTED = spaces.Tuple([spaces.Discrete(1), ARMED])


def legal(space, mask, *how):
    codec = ActionCodec(space)
    values = map(codec.decode, codec.mask_reader(how).read(mask).nonzero()[0])
    return sorted(digits(value) for value in values)


def digits(value):
    if isinstance(value, dict | tuple):
        return "".join(map(digits, value.values() if isinstance(value, dict) else value))
    return "".join(map(str, np.ravel(value)))


@pytest.mark.parametrize(
    ("space", "mask", "how", "expected"),
    [
        (PAIR, [0, 1, 1, 1], ["parts"], "10 11"),
        (PAIR, [0, 1, 1, 1], ["combinations"], "01 10 11"),
        (PAIR, (np.array([0, 1]), np.array([1, 1])), [], "10 11"),
        (PAIR, ([0, 1], [0, 0]), [], "10"),
        (PAIR, np.ones(4), [], "00 01 10 11"),
        (ARMED, [0, 1, 1, 1, 0], ["declared"], "10 20"),
        (ARMED, [0, 1, 1, 1, 0], ["sorted"], "01 11"),
        (ARMED, [0, 1, 0, 0, 1, 0], ["declared"], "01 20"),
        (ARMED, {"aim": [1, 0], "walk": [0, 1, 1]}, [], "10 20"),
        (ARMED, {"aim": None, "walk": [0, 0, 1]}, [], "20 21"),
        (NESTED, ([1], [0, 1, 1, 1, 0]), ["declared"], "010 020"),
        (spaces.Discrete(3), np.array([0, -np.inf, 0]), ["zero"], "0 2"),
        (spaces.Discrete(3), [-1, 2, 0.5], ["positive"], "1 2"),
        (spaces.MultiBinary(3), [1, 0, 0, 1, 1, 1], [], "010 011"),
        (spaces.MultiBinary(3), [0, 1, 0, 0, 0, 0, 1, 0], [], "001 110"),
        (spaces.MultiBinary(2), [0, 1, 1, 1], ["combinations"], "01 10 11"),
        (spaces.MultiBinary(2), [1, 2], ["combinations", "zero"], "10 11"),
        (spaces.MultiBinary([2, 2]), [[0, 1], [2, 0]], [], "0100 0110"),
        (PANEL, [0, 1, 1, 2, 0], [], "100 110 200 210"),
        (PANEL, ([0, 0, 1], [1, 1, 0, 1]), [], "201 211"),
    ],
)
def test_each_reading(space, mask, how, expected):
    assert legal(space, mask, *how) == expected.split()


@pytest.mark.parametrize(
    ("space", "mask"),
    [
        *((spaces.MultiBinary(len(it)), np.int8(it)) for it in ([1], [2], [2, 0], [1, 1, 1])),
        (spaces.MultiBinary([2, 2]), np.int8([[0, 2], [1, 2]])),
        (spaces.Dict(lamps=spaces.MultiBinary(2)), {"lamps": np.int8([1, 2])}),
        (PANEL, (np.int8([1, 0, 1]), np.int8([2, 1]))),
        (
            spaces.Dict([("z", spaces.MultiBinary(1)), ("a", PANEL)]),
            {"z": np.int8([0]), "a": (None, np.int8([0, 2]))},
        ),
    ],
    ids=str,
)
def test_a_mask_of_switches_allows_what_gymnasium_samples(space, mask):
    space.seed(0)
    assert legal(space, mask) == sorted({digits(space.sample(mask)) for _ in range(100)})


@pytest.mark.parametrize("mask", [[True, False], [0, 3], [0, 1, 1]])
def test_another_mask_of_switches_is_refused_with_their_meaning(mask):
    with pytest.raises(ValueError, match="0 keeps a switch off, 1 keeps it on, and 2"):
        legal(spaces.MultiBinary(2), mask)


@pytest.mark.parametrize("count", [3, 12])
def test_switches_keep_to_their_mask_in_training_and_when_deployed(count):
    mask, played = np.int8([0, 1, *[2] * (count - 2)]), []

    def step(self, actions):
        played.append(actions["p_0"])
        return Dice.step(self, actions)

    env = dice(done=spaces.MultiBinary(count), info=lambda _: {"action_mask": mask}, step=step)
    spec = EnvSpec.from_json(planned(env, "ippo").spec.to_json())
    policy = Policy(spec, {"all": RandomPolicy(spec)})
    deployed = [
        policy.act({"p_0": np.ones(1)}, {"p_0": {"action_mask": mask}})["p_0"] for _ in range(30)
    ]
    for actions in (played, deployed):
        assert {digits(each[:3]) for each in actions} == {"010", "011"}


@pytest.mark.parametrize(
    ("space", "mask", "choice"),
    [
        (PAIR, [0, 1, 1, 1], "parts or to combinations"),
        (spaces.MultiBinary(2), np.array([[0, 1], [1, 1]]), "parts or to combinations"),
        (ARMED, [0, 1, 1, 1, 0], "declared or to sorted"),
        (NESTED, ([1], [0, 1, 1, 1, 0]), "declared or to sorted"),
        *((spaces.Discrete(3), [0, odd, 1], "positive or to zero") for odd in (-1e9, 2, np.nan)),
    ],
)
def test_a_mask_with_two_readings_is_refused_with_the_setting(space, mask, choice):
    env = dice(done=space, info=lambda self: {"action_mask": mask})
    with pytest.raises(InputError, match=f"action_mask of agent 'p_0'.* env.masks to {choice}"):
        make_env(settings(env), 1).reset()


def test_a_batched_environments_mask_is_held_to_the_same():
    def spoil(step):
        step.observation.legal = torch.tensor([0, -1e9, 0]).expand(1, 2, 3)

    def stepped(**section):
        env = make_env(settings(Counter, kwargs={"spoil": spoil}, **section), 1)
        return env.step(torch.zeros(1, 2, dtype=torch.long)).observation.legal[0, 0].tolist()

    assert stepped(masks="zero") == [True, False, True]
    with pytest.raises(InputError, match=r"env\.masks"):
        stepped()


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("action_masks", {"action_masks": lambda self, agent: [1, 0, 1]}),
        ("get_legal_moves", {"get_legal_moves": lambda self: [0, 2]}),
        ("avail_actions", {"info": lambda self: {"avail_actions": [1, 0, 1]}}),
        ("mask", {"info": lambda self: {"mask": [1, 0, 1]}}),
    ],
)
def test_a_mask_in_another_place_is_pointed_out(name, changes):
    (warning,) = planned(dice(**changes)).warnings
    assert f"has `{name}`, which is not read" in warning


def test_a_stored_policy_reads_masks_as_it_was_trained_and_misses_them():
    mask = {"action_mask": [0, 0, 0, 1]}
    env = dice(done=PAIR, info=lambda self: mask, action_masks=lambda self: mask)
    plan = planned(env, masks="combinations")
    assert not plan.warnings
    stored, seen = plan.spec.to_json(), {"p_0": np.ones(1)}
    spec = EnvSpec.from_json(stored)
    policy = Policy(spec, {"all": RandomPolicy(spec)})
    with warnings.catch_warnings(action="error"):
        assert policy.act(seen, {"p_0": mask})["p_0"].tolist() == [1, 1]
    policy.reset()
    with pytest.warns(UserWarning, match=r"act\(observations, infos\)") as caught:
        policy.act(seen), policy.act(seen)
    assert len(caught) == 1
    del stored["masks"]
    older = EnvSpec.from_json(upgraded_spec(stored, version=1))
    action = Policy(older, {"all": RandomPolicy(older)}).act(seen, {"p_0": mask})["p_0"]
    assert action.tolist() == [0, 1]
