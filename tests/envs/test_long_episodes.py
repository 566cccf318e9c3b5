"""Episodes are scored whole, as the environment's own loop would count them."""

from contextlib import closing

import pytest

from marl_rllib.envs.loading.make import make_env
from marl_rllib.games.episodes import play_episodes
from marl_rllib.policy.weightless import (
    RandomPolicy,
)
from marl_rllib.training.evaluation import Evaluator
from marl_rllib.training.metrics import return_metrics
from marl_rllib.training.source import Players
from tests.support.cues import Cues, cues
from tests.support.making import rig
from tests.support.quirks import settings


def evaluated(rounds, monkeypatch, **evaluation):
    monkeypatch.setattr("marl_rllib.planning.evaluations.CUT_STEPS", 20)
    monkeypatch.setattr("marl_rllib.training.evaluation.LEAST_PATIENCE", 400)
    env = cues(
        rounds=rounds, pay=lambda self, right: dict.fromkeys(right, 5.0 * (self.time == rounds))
    )
    made = rig("iql", env, trial={"steps": 1_000, "evaluation": {"episodes": 2, **evaluation}})
    policy = made.method.policy
    with closing(make_env(made.plan.env, 2)) as copies:
        episodes, _ = Evaluator(made.plan).play([copies], Players({"team": policy}), 2)
    metrics = return_metrics(episodes, made.plan)
    return metrics["return/mean"], metrics["episode_steps"], metrics.get("cut_fraction")


@pytest.mark.parametrize(
    ("rounds", "evaluation", "expected"),
    [
        (20, {}, (5, 20, None)),
        (300, {}, (5, 300, None)),
        (10**9, {}, (0, 20, 1)),
        (300, {"max_episode_steps": 30}, (0, 30, 1)),
    ],
)
def test_only_endless_episodes_are_cut_unasked(rounds, evaluation, expected, monkeypatch):
    assert evaluated(rounds, monkeypatch, **evaluation) == expected


def test_a_lone_long_episode_is_played_once(monkeypatch):
    monkeypatch.setattr("marl_rllib.planning.evaluations.CUT_STEPS", 20)
    made = rig("iql", cues(rounds=300), trial={"steps": 1_000, "evaluation": {"episodes": 1}})
    with closing(make_env(made.plan.env, 1)) as env:
        episodes, steps = Evaluator(made.plan).play([env], Players({"team": made.method.policy}), 1)
    assert (episodes.lengths.tolist(), episodes.cut.tolist(), steps) == ([300], [False], 300)


class Lives(Cues):
    """Each step pays 1. An agent is flagged as done at the times in `deaths`."""

    rounds, deaths, empties_agents = 40, {}, True

    def step(self, actions):
        self.time += 1
        everyone, over = self.possible_agents, self.time == self.rounds
        self.agents = [] if over and self.empties_agents else everyone
        dead = {agent: self.time in self.deaths.get(agent, ()) for agent in everyone}
        return self.deal(), dict.fromkeys(everyone, 1.0), dead, dict.fromkeys(everyone, over), {}


@pytest.mark.parametrize(
    ("changes", "length"),
    [
        ({"deaths": {"bot_0": [5], "bot_1": [5]}}, 40),
        ({"deaths": {"bot_0": [5, 6, 7], "bot_1": [5, 6, 7]}}, 40),
        ({"deaths": dict.fromkeys(["bot_0", "bot_1"], range(5, 35))}, 40),
        ({"deaths": {"bot_0": [5], "bot_1": [9, 30]}}, 40),
        ({"deaths": {"bot_0": [250], "bot_1": [250]}, "rounds": 300}, 300),
        # These leave `agents` full at the end, so their flags are all that there is to go by.
        ({"deaths": {"bot_0": [5], "bot_1": [9]}, "empties_agents": False}, 9),
        ({"deaths": dict.fromkeys(["bot_0", "bot_1"], range(5, 99))}, 5),
    ],
    ids=str,
)
def test_an_episode_goes_on_while_agents_come_back(changes, length):
    with closing(make_env(settings(type("Twisted", (Lives,), changes)), 2)) as env:
        played = play_episodes(env, {"all": RandomPolicy(env.spec)}, 3, seed=0, max_steps=1_000)
    assert played.returns.tolist() == [[length, length]] * 3


def test_an_agent_whose_flag_is_lowered_acts_again():
    env = type("Twisted", (Lives,), {"deaths": {"bot_0": [2]}})
    acting = rig("iql", env).batch().acting[0, :5, 0]
    assert acting.tolist() == [True, True, False, True, True]
