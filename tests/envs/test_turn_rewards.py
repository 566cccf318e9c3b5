"""In turn-based play, each agent earns what PettingZoo's own loop over last() pays it."""

import importlib
import itertools
import random
from collections import Counter

import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import AECEnv
from pettingzoo.utils.conversions import parallel_to_aec

from marl_rllib.envs.loading import catalog
from marl_rllib.envs.python.turns import AEC
from marl_rllib.envs.spaces.observations import find_mask
from tests.support.quirks import dice, planned

STYLES = {
    "zeroes": ("before", "after", "never", "each round"),  # when a mover's total is cleared
    "adds": ("add", "replace", "in place"),
    "rewards": ("kept", "cleared", "stale", "junk"),
    "order": ("cycle", "random"),
    "dead": ("first", "in turn", "dropped", "paying", "revived"),
    "last": ("usual", "halved"),
    "gift": (0, 3),  # the totals at the start
    "pay": ((-1,), (0, 0, 1), (-2, 0, 0.5, 1)),
}


class Books(AECEnv):
    possible_agents = ["a", "b", "c"]

    def __init__(self, style):
        self.style = style

    def observation_space(self, agent):
        return spaces.Discrete(2)

    action_space = observation_space

    def observe(self, agent):
        return 0

    def last(self, observe=True):
        seen, reward, *rest = super().last(observe)
        return seen, reward / (1 + (self.style["last"] == "halved")), *rest

    def reset(self, seed=None, options=None):
        self.random, self.time, self.agent_selection = random.Random(seed), 0, "a"
        self.agents, self._skip_agent_selection = self.possible_agents[:], None
        self.rewards, self.terminations, self.truncations = (
            dict.fromkeys(self.agents, 0) for _ in range(3)
        )
        self._cumulative_rewards = {a: np.array([self.style["gift"]], float) for a in self.agents}
        self.infos = {agent: {} for agent in self.agents}

    def book(self, paid):
        totals = self._cumulative_rewards
        for agent, reward in paid.items():
            if self.style["adds"] == "in place":
                totals[agent] += reward
            else:
                totals[agent] = totals[agent] * (self.style["adds"] == "add") + reward
        stale = {agent: paid[agent] or self.rewards[agent] for agent in paid}
        kinds = {"kept": paid, "cleared": dict.fromkeys(paid, 0), "stale": stale}
        self.rewards = kinds.get(self.style["rewards"], dict.fromkeys(paid, -1))

    def step(self, action):
        style, mover, totals = self.style, self.agent_selection, self._cumulative_rewards
        if self.terminations[mover] and style["dead"] == "revived" and self.time < 12:
            self.terminations[mover] = False
            return
        if self.terminations[mover] or self.truncations[mover]:
            self._skip_agent_selection = next(a for a in [*self.agents, ""] if a != mover)
            self._was_dead_step(action)
            if style["dead"] == "paying":
                self.book(dict.fromkeys(self.agents, 7))
            return
        self.time += 1
        if style["zeroes"] == "before" or (style["zeroes"] == "each round" and mover == "a"):
            totals |= {a: np.zeros(1) for a in ([mover] if style["zeroes"] == "before" else totals)}
        self.book({agent: self.random.choice(style["pay"]) for agent in self.agents})
        if style["zeroes"] == "after":
            totals[mover] = np.zeros(1)
        if self.time == 5 and style["dead"] == "dropped":
            self.agents.remove("c")
        self.terminations["c"] = self.terminations.get("c") or self.time == 5
        if self.time == 12:
            self.random.choice([self.terminations, self.truncations]).update(
                dict.fromkeys(self.agents, True)
            )
        turn = self.time if style["order"] == "cycle" else self.random.randrange(6)
        self.agent_selection = self.agents[turn % len(self.agents)]
        if style["dead"] == "first":
            self._deads_step_first()


def choose(env, agent, observation, info, draws):
    space, mask = env.action_space(agent), find_mask(observation, info)
    space.seed(draws.randrange(2**31))
    return space.sample() if mask is None else space.sample(np.int8(mask))


def by_last(env, seed, most=10**6):
    """What each agent has been paid as each decision is asked of it, and in the end."""
    env.reset(seed=seed)
    totals, asked, draws = Counter(), [], random.Random(seed)
    for agent in env.agent_iter():
        observation, reward, ended, out, info = env.last()
        totals[agent] += float(np.sum(reward))
        if not (ended or out):
            asked.append(totals[agent])
            if len(asked) > most:
                return asked[1:]
        env.step(None if ended or out else choose(env, agent, observation, info, draws))
    return [*asked[1:], *(totals[agent] for agent in env.possible_agents)]


def by_us(env, seed, most=10**6):
    simulator = AEC(env)
    outcome, totals, asked, draws = simulator.reset(seed), Counter(), [], random.Random(seed)
    while outcome.playing:
        (agent,) = outcome.expected
        asked.append(totals[agent])
        if len(asked) > most:
            return asked[1:]
        action = choose(env, agent, outcome.observations[agent], outcome.infos[agent], draws)
        outcome = simulator.step({agent: action})
        totals.update(outcome.rewards)
    return [*asked[1:], *(totals[agent] for agent in env.possible_agents)]


def test_every_style_of_bookkeeping_pays_what_last_does():
    styles = random.Random(0).sample(list(itertools.product(*STYLES.values())), 400)
    for seed, values in enumerate(styles):
        style = dict(zip(STYLES, values, strict=True))
        assert by_us(Books(style), seed) == pytest.approx(by_last(Books(style), seed)), style


@pytest.mark.parametrize("toll", [None, -1.0])
def test_a_round_that_is_taken_in_turns_pays_everyone_at_its_end(toll):
    def bend(self, seen, paid, ended):
        paid |= dict.fromkeys(paid, toll) if toll else {}

    env = parallel_to_aec(dice(bend=bend)())
    simulator = AEC(env)
    simulator.reset(0)
    for _ in range(4):
        due = {agent: toll or die for agent, die in env.unwrapped.dice.items()}
        assert simulator.step({"p_0": 0}).rewards == {}
        assert simulator.step({"p_1": 0}).rewards == due


USUAL = {name: values[0] for name, values in STYLES.items()}


def test_the_last_turns_leave_the_agents_for_state_and_for_a_reset_that_shares_their_list():
    class Sharing(Books):
        def reset(self, seed=None, options=None):
            super().reset(seed)
            self.agents = self.possible_agents = self.possible_agents[:2]

        def step(self, action):
            super().step(action)
            self.terminations.pop("c", None)

    env = Sharing(USUAL)
    assert by_us(env, 0) == by_us(env, 0) and env.agents == ["a", "b"]


def test_rewards_that_never_reach_last_are_pointed_out():
    class Forgetful(Books):
        def book(self, paid):
            self.rewards = paid

    (warning,) = planned(lambda: Forgetful(USUAL)).warnings
    assert "_accumulate_rewards()" in warning


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [name for name in catalog.module_ids() if not name.startswith("magent2")]
)
def test_every_public_game_pays_what_last_does(name):
    try:
        make = importlib.import_module(name).env
        env = make()
    except Exception as error:  # an old version's stub, or a missing extra
        pytest.skip(str(error))
    board_game = "classic" in name
    for seed in range(3 if board_game else 1):
        most = 800 if board_game else 200
        assert by_us(make(), seed, most) == pytest.approx(by_last(env, seed, most), abs=1e-6)
