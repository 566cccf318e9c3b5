import json
import shlex

import pytest

from tests.support.paths import ENVS, EXPERIMENTS

BROKEN = """
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

class Env(ParallelEnv):
    possible_agents = agents = ["a", "b"]
    seen = spaces.Dict(arm=spaces.Dict(angle=spaces.Box(0, 1, (2, 3))), mode=spaces.Discrete(2))

    def observation_space(self, agent):
        return self.seen

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.time = 0
        return {{agent: self.seen.sample() for agent in self.agents}}, {{}}

    def step(self, actions):
        time, seen, rewards = self.time + 1, self.reset()[0], dict.fromkeys(actions, 0)
        self.time, infos = time, {{}}
        if time == 7:
            {fault}
        return seen, rewards, False, time == 9, infos

{more}
"""


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
    monkeypatch.setattr("marl_rllib.experiment.env_report.SECONDS", 0.3)


def test_it_describes_an_environment_and_suggests_a_command_that_works(marl):
    status, output, _ = marl("check", "mpe2.simple_tag_v4", "--set", "env.kwargs.max_cycles=10")
    text = " ".join(output.split())
    assert status == 0
    for expected in (
        "team adversary adversary_0, adversary_1, adversary_2",
        "Box(-inf to inf, (16,), float32) action Discrete(5) random return",
        "action masks none met state 62 values: its own",
        "episode length 10 steps",
        "steps per second",
        "fit iql madqn",
    ):
        assert expected in text
    assert marl(*shlex.split(output.splitlines()[-1])[1:], "--dry-run")[0] == 0


def test_json(marl):
    found = json.loads(marl("check", EXPERIMENTS / "pettingzoo/tictactoe.yaml", "--json")[1])
    assert found["turn_based"] and found["masks"] and found["no_state"]
    assert 5 <= found["episode_steps"]["min"] <= found["episode_steps"]["max"] <= 9
    first, second = (team["random_return"]["mean"] for team in found["teams"].values())
    assert first == -second
    found = json.loads(
        marl("check", f"{ENVS}:Skirmish", "--set", "env.kwargs.continuous=true", "--json")[1]
    )
    assert found["agents_die"] and "qmix" not in found["algorithms"]
    assert len(found["teams"]["team"]["spaces"]) == 3


@pytest.mark.parametrize(
    ("fault", "named"),
    [
        (
            "seen['b']['arm']['angle'] = np.zeros((3, 2))",
            "'b' at key 'arm.angle' does not fit its space: it has shape (3, 2)",
        ),
        ("del seen['b']['arm']['angle']", "'b' has nothing at key 'arm.angle'"),
        (
            "seen['b']['mode'] = 2",
            "'b' at key 'mode' does not fit its space: 2 is not in Discrete(2)",
        ),
        ("seen['b']['mode'] = None", "'b' at key 'mode' does not fit its space: it is None"),
        ("del seen['b']", "agent 'b' is in `agents`, and has no observation"),
        ("seen['c'] = seen['b']", "unknown agent 'c'"),
        ("rewards['b'] = 'much'", "the reward of agent 'b' is not one number"),
        ("infos['b'] = {'action_mask': [1, 1, 1]}", "action_mask of agent 'b' has 3 entries"),
        ("rewards['b'] = np.nan", "non-finite reward for agent 'b'"),
        ("seen['b']['arm']['angle'][1] = np.inf", "observation for agent 'b' at key 'arm.angle'"),
    ],
)
def test_a_contract_break_names_the_agent_the_key_and_the_step(marl, tmp_path, fault, named):
    (tmp_path / "env.py").write_text(BROKEN.format(fault=fault, more=""))
    status, _, errors = marl("check", f"{tmp_path / 'env.py'}:Env")
    assert status == 2 and named in errors and "at step 7 " in errors, errors


def test_an_unsupported_space_names_the_agent_and_the_key(marl, tmp_path):
    more = "Env.seen = spaces.Dict(chat=spaces.Text(5))"
    (tmp_path / "env.py").write_text(BROKEN.format(fault="pass", more=more))
    status, _, errors = marl("check", f"{tmp_path / 'env.py'}:Env")
    assert status == 2 and "agent 'a'" in errors and "at key 'chat' is not supported" in errors
