"""A user's own controller, as a player in every command and every kind of environment."""

import csv
import json

import numpy as np
import pytest
from gymnasium import spaces

from marl_rllib import InputError, load_policy
from marl_rllib.envs.spaces import numbers
from marl_rllib.envs.spaces.actions import ActionCodec
from marl_rllib.envs.spaces.observations import ObservationCodec
from marl_rllib.play.export import export_bundle
from tests.support.cues import Cues
from tests.support.envs import Cue, Skirmish
from tests.support.filming import frames
from tests.support.making import config, finish, rig
from tests.support.paths import SAMPLES

REPEAT, CUES = "tests.support.logs:repeat", "tests.support.cues:Cues"
RULES = """
import numpy as np

class Counting:
    # Right only if it is this copy's own, and is asked once in each step.
    def reset(self, env):
        self.env, self.calls = env, 0

    def act(self, observations, infos):
        assert self.calls == self.env.time and list(observations) == list(infos)
        assert all(each.dtype == np.float32 for each in observations.values())
        self.calls += 1
        return {agent: self.env.cues[agent] for agent in observations}

def broken(observations, infos):
    return np.stack([np.zeros(1), np.zeros(2)])

def wild(observations, infos):
    return dict.fromkeys(observations, 7)

def forgetful(observations, infos):
    return {}

def centre(observations, infos):
    return {agent: int(np.argmax(each["action_mask"] * [1, 1, 1, 1, 2, 1, 1, 1, 1]))
            for agent, each in observations.items()}

def stubborn(observations, infos):
    return dict.fromkeys(observations, 4)

def steer(observations, infos):
    return {agent: np.float32([1 + cue.argmax()]) for agent, cue in observations.items()}

def still(observations, infos):
    return dict.fromkeys(observations, 0)

def names(observations, infos):
    assert all(int(name[5:]) >= 100 for name in observations)
    return {name: cue.argmax() for name, cue in observations.items()}
"""


@pytest.fixture(autouse=True)
def _rules(tmp_path, monkeypatch):
    (tmp_path / "rules.py").write_text(RULES)
    monkeypatch.chdir(tmp_path)


def scores(marl, *arguments):
    status, output, errors = marl("evaluate", *arguments, "--episodes", 10, "--json")
    assert status == 0, errors
    return json.loads(output)


@pytest.mark.parametrize(
    ("player", "env", "changes", "best"),
    [
        ("rules.py:Counting", CUES, [], 4),
        (REPEAT, "tests.support.envs:Cue", [], 5),
        ("rules.py:steer", "tests.support.envs:Cue", ["--set", "env.kwargs.continuous=true"], 5),
        pytest.param(
            "rules.py:Counting", CUES, ["--set", "env.processes=true"], 4, marks=pytest.mark.slow
        ),
    ],
)
def test_it_is_scored_as_a_run_is(marl, player, env, changes, best):
    found = scores(marl, player, "--env", env, *changes, "--against", "random")
    assert found["return"]["min"] == best > found["against"]["return"]["mean"]


def test_its_json_has_a_runs_keys_and_it_can_be_scored_beside_one(marl):
    run = SAMPLES / "run-format-1"
    beside = scores(marl, run, "--against", "rules.py:still")
    alone = scores(marl, "rules.py:still", "--against", run)
    assert alone.keys() == beside.keys() | {"against_trial"}
    assert alone["return"] == beside["against"]["return"]


def test_it_sees_the_environments_own_names_for_its_agents(marl):
    found = scores(marl, "rules.py:names", "--env", "tests.support.cues:Taxis")
    assert found["return"]["std"] == 0 and found["return"]["mean"] > 0


def test_it_takes_turns_with_masks(marl):
    game = "pettingzoo.classic.tictactoe_v3"
    found = scores(marl, "rules.py:centre", "--env", game, "--against", "random")
    assert [each["mode"] for each in found["teams"].values()] == ["controller", "random"]
    status, _, errors = marl("evaluate", "rules.py:stubborn", "--env", game)
    assert status == 2 and "illegal action 4, which its action mask forbids" in errors


@pytest.mark.parametrize("env", [CUES, "tests.support.envs:Cue"])
@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("broken", ["ValueError", "rules.py, line 16)", "return np.stack("]),
        ("wild", ["rules.py, line 18)", "illegal action 7, which is not in Discrete(3)"]),
        ("forgetful", ["rules.py, line 21)", "gave no action for agent"]),
        ("wilde", ["Did you mean 'wild'?"]),
    ],
)
def test_its_fault_is_shown_with_the_users_line(marl, env, name, words):
    status, _, errors = marl("evaluate", f"rules.py:{name}", "--env", env)
    assert status == 2 and all(each in errors for each in words), errors


@pytest.mark.parametrize("env", [Cues, Cue])
def test_it_is_a_team_mate_in_training(env):
    mate = {"agents": ["*_1"], "frozen": REPEAT}
    made = rig("maddpg", env, None, {"teams": {"mate": mate}})
    (watched,) = made.batch().others
    assert (watched.reward[watched.valid] == 1).all()
    expected = made.method.opponents[0].next_actions(watched)
    assert expected[:, :-1][watched.acted[:, 1:]].equal(watched.obs[:, 1:-1][watched.acted[:, 1:]])


def test_its_masks_come_in_its_infos():
    rivals = {"blue": {"frozen": "tests.support.logs:first_legal"}, "red": {}}
    made = rig("iql", Skirmish, {"teams": ("red", "blue")}, {"teams": rivals})
    rows = made.collector.collect().batches["blue"]
    assert rows.action[rows.acted].equal(rows.legal[:, :-1][rows.acted].float().argmax(-1))


@pytest.mark.slow
@pytest.mark.parametrize("where", [{"num_env_runners": 1}, {"processes": 2}])
def test_it_plays_and_teaches_in_other_processes(build, tmp_path, where):
    rule = f"{tmp_path}/rules.py:Counting"
    unpaid = {"reward_scale": 1e-9, "normalize_rewards": False, "normalize_advantages": False}
    made = config("ippo", Cues, steps="2k", imitation=2, **unpaid).teacher(rule)
    made = made.teams({"mate": {"agents": ["bot_1"], "frozen": rule}})
    made = made.resources(**where) if "processes" in where else made.env_runners(**where)
    result = finish(build(made))
    assert result["return/teams/mate/mean"] == 4 == result["evaluation/return/mean"]


def test_a_loaded_policy_and_a_bundle_never_run_it(build, tmp_path):
    mate = {"agents": ["bot_1"], "frozen": f"{tmp_path}/rules.py:still"}
    build(config("iql", Cues).teams({"mate": mate})).save_policy("policy")
    export_bundle("policy", tmp_path / "bundle")
    assert "rules.py" not in (tmp_path / "bundle/bundle.json").read_text()
    (tmp_path / "rules.py").unlink()
    for policy in map(load_policy, ("policy", "bundle")):
        assert list(policy.act({"bot_0": np.ones(3)})) == ["bot_0"]
        with pytest.raises(InputError, match="call the controller yourself"):
            policy.act({"bot_0": np.ones(3), "bot_1": np.ones(3)})


def test_it_plays_in_a_tournament(marl):
    players = REPEAT, "rules.py:still", "random"
    status, output, errors = marl("tournament", *players, "--env", CUES, "--out", "t", "--json")
    assert status == 0, errors
    assert list(json.loads(output)["modes"].values()) == ["controller", "controller", "random"]
    assert json.loads(output)["matrices"]["return"][0][0]["mean"] == 4


def test_it_is_filmed(marl, tmp_path):
    status, _, errors = marl(
        "render", "rules.py:still", "--env", "batched/simple_spread", "--out", "it.gif"
    )
    assert status == 0 and len(frames(tmp_path / "it.gif")) >= 1, errors


def test_it_and_random_play_are_rows_of_a_report(marl, tmp_path):
    run = SAMPLES / "run-format-1"
    assert marl("report", run, "rules.py:still", "--out", "report", "--episodes", 4)[0] == 0
    rows = list(csv.DictReader((tmp_path / "report/scores.csv").read_text().splitlines()))
    assert [row["method"] for row in rows[1:]] == ["rules.py:still", "random"]
    assert len({row["mean"] for row in rows}) == 3


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(4, start=-1),
        spaces.MultiDiscrete([[2, 3], [4, 2]]),
        spaces.MultiBinary(11),
        spaces.Dict({"b": spaces.Box(-2, 5, (2, 2)), "a": spaces.Tuple([spaces.Discrete(3)] * 2)}),
    ],
)
def test_values_become_dense_as_the_codecs_have_them_and_come_back(space):
    space.seed(0)
    acting, seeing = ActionCodec(space), ObservationCodec(space)
    for value in (space.sample() for _ in range(20)):
        plain = numbers.numbers_of(space, value)[None]
        (dense,), (fits,) = numbers.dense_actions(acting, plain)
        action = dense if acting.continuous else dense.argmax()
        assert fits and np.array_equal(numbers.numbers_of(space, acting.decode(action)), plain[0])
        assert np.array_equal(numbers.numbers_of_actions(acting, np.array([action]), True), plain)
        seeing.write(value, written := np.zeros(seeing.size), "")
        assert np.array_equal(numbers.dense_observations(seeing, plain)[0][0], written)
        assert np.array_equal(numbers.numbers_of_observations(seeing, written[None]), plain)
        assert space.contains(numbers.value_of(space, plain[0]))
