"""What came with the suites and holds for any environment: ids, seeds and the old gym's spaces."""

import sys

import numpy as np
import pytest
import torch
from gymnasium import spaces

from marl_rllib import InputError
from marl_rllib.envs.loading.catalog import SUITES
from marl_rllib.envs.spaces.gymnasium_spaces import from_gym
from marl_rllib.runs.provenance import versions
from tests.support.envs import Cue
from tests.support.suites import made


@pytest.mark.parametrize("name", SUITES)
def test_a_missing_suite_exits_2_with_the_command_that_installs_it(marl, monkeypatch, name):
    env_id = f"{name}/{SUITES[name].example}"
    assert (SUITES[name].distribution or SUITES[name].package) in versions(env_id)
    monkeypatch.setitem(sys.modules, SUITES[name].package, None)
    status, _, errors = marl("check", env_id)
    assert status == 2 and f"pip install '.[{name}]'" in " ".join(errors.split())


def test_suites_are_listed_and_suggested(marl):
    listed = marl("list")[1]
    assert all(f"{name}/{suite.example}" in listed for name, suite in SUITES.items())
    with pytest.raises(InputError, match="Did you mean 'smax/2s3z'"):
        made("smac/2s3z", 1)


def test_dots_after_the_colon_reach_into_attributes(tmp_path):
    (file := tmp_path / "dotted.py").write_text(
        "from tests.support.envs import Cue\nclass Games:\n    cue = Cue\n"
    )
    assert made(f"{file}:Games.cue", 2).spec == Cue(copies=2, device=torch.device("cpu")).spec
    assert made("tests.support:envs.Cue", 2).copies == 2
    with pytest.raises(
        InputError, match=r"dotted.py:Games: unknown name 'cues'. Did you mean 'cue'"
    ):
        made(f"{file}:Games.cues", 2)


def test_a_batched_environments_seed_fits_in_32_bits():
    seeds = []

    class Legacy(Cue):
        def seed(self, seed):
            seeds.append(seed)
            super().seed(seed)

    made(lambda copies, device: _plain(Legacy(copies=copies, device=device)), 1, seed=2**62 + 5)
    assert seeds[-1] == 5


def _plain(env):
    return type("Plain", (), {name: getattr(env, name) for name in ("spec", "seed")})()


def test_the_old_gyms_spaces_are_converted():
    from gym import spaces as old

    def nested(kinds):
        parts = kinds.Discrete(3, start=-1), kinds.MultiDiscrete([2, 3]), kinds.MultiBinary(2)
        return kinds.Dict({"a": kinds.Box(0, 255, (2,), np.uint8), "b": kinds.Tuple(parts)})

    assert from_gym(nested(old)) == nested(spaces)

    class Listed:
        observation_space = old.Tuple([old.Box(-1, 1, (2,))] * 2)
        action_space = old.Tuple([old.Discrete(3)] * 2)

        def reset(self, seed=None):
            return np.zeros((2, 2)), {}

        def step(self, actions):
            return np.ones((2, 2)), list(actions), False, False, {}

    class Named:
        possible_agents = agents = ["a"]
        observation_space, action_space = old.Discrete(2), old.Discrete(3)

        def reset(self, seed=None, options=None):
            return {"a": 1}, {}

        def step(self, actions):
            return {"a": 0}, actions, False, False, {}

    for kind, action in ((Listed, [[2, 1]]), (Named, [[2]])):
        env = made(kind, 1)
        env.reset()
        assert env.step(torch.tensor(action)).reward.tolist() == action
        assert env.spec.action_spaces[0] == spaces.Discrete(3)
