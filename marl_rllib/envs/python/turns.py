"""PettingZoo's turn-based interface."""

import copy
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from pettingzoo import AECEnv

from marl_rllib.envs.faults import warn_once
from marl_rllib.envs.loading.arguments import parameters
from marl_rllib.envs.python.pettingzoo import PettingZoo
from marl_rllib.envs.python.simulator import (
    Outcome,
    as_reward,
    reset_seeded,
    unpacked,
    without,
)
from marl_rllib.errors import InputError

SILENT_EPISODES = 2  # so many may pay only through `rewards` before a warning
_BOOKS = ("agents", "terminations", "truncations", "rewards", "_cumulative_rewards", "infos")


class _Turn(NamedTuple):
    """What last() returns."""

    observation: Any
    reward: Any
    terminated: Any
    truncated: Any
    info: Any


class Ledger:
    """Pays each agent what last() reports at its turns, however the environment keeps its books.

    So that teammates' and opponents' rewards stay in one step, an agent's running total is paid as
    it grows. Its turn then settles any difference.
    """

    def __init__(self, env: Any) -> None:
        self._env = env
        self._ever_paid, self._promised, self._silent = False, False, 0

    def open(self) -> None:
        """After a reset."""
        self._silent, self._promised = self._silent + self._promised, False
        if self._silent >= SILENT_EPISODES and not self._ever_paid:
            warn_once(
                "The environment's `rewards` are not zero, but last() has reported none, and agents"
                " earn only what it reports. Call self._accumulate_rewards() at the end of step()."
            )
        self._due: dict[Any, float] = defaultdict(float)
        self._ahead: dict[Any, float] = {}  # paid since the agent's last turn
        self._totals: dict[Any, float] = {}
        self.has_last = _has_own_last(self._env) or (
            hasattr(self._env, "last") and hasattr(self._env, "_cumulative_rewards")
        )

    def follow(self) -> None:
        """After each of the environment's steps."""
        rewards = getattr(self._env, "rewards", {})
        if not self.has_last:
            for agent, reward in rewards.items():
                self._due[agent] += as_reward(reward, agent)
            return
        if not (self._ever_paid or self._promised):
            self._promised = any(as_reward(each, agent) for agent, each in rewards.items())
        for agent, value in getattr(self._env, "_cumulative_rewards", {}).items():
            total = as_reward(value, agent)
            # A total that stands still may be left from before the agent's last turn.
            if total != self._totals.get(agent, 0) or (
                total and total == as_reward(rewards.get(agent, 0), agent)
            ):
                self._due[agent] += total - self._ahead.get(agent, 0)
                self._ahead[agent] = self._totals[agent] = total

    def settle(self, agent: Any, reward: Any) -> None:
        """At the agent's turn, with what last() reports."""
        reported = as_reward(reward, agent)
        self._due[agent] += reported - self._ahead.pop(agent, 0)
        self._ever_paid |= bool(reported)

    def pay(self) -> dict[Any, float]:
        """What has fallen due. An agent that was taken away before its turn earned nothing."""
        for agent in self._ahead.keys() - set(self._env.agents):
            self._due[agent] -= self._ahead.pop(agent)
            self._totals.pop(agent, None)
        due, self._due = self._due, defaultdict(float)
        return {agent: reward for agent, reward in due.items() if reward}


def _has_own_last(env: Any) -> bool:
    return hasattr(env, "last") and getattr(env.last, "__func__", None) is not AECEnv.last


def _books_kept(env: Any) -> Callable[[], None]:
    """What puts back the agents that dead steps take away, for render() and a forgetful reset()."""
    layers = [env]
    while hasattr(inner := vars(layers[-1]).get("env"), "agent_iter"):
        layers.append(inner)
    held = [
        (vars(layer), name, vars(layer)[name])
        for layer in layers
        for name in (*_BOOKS, "agent_selection")
        if name in vars(layer)
    ]
    contents = [(each, each.copy()) for _, _, each in held if isinstance(each, list | dict)]

    def put_back() -> None:
        for attributes, name, each in held:
            attributes[name] = each
        for each, content in contents:
            each.clear()
            (each.extend if isinstance(each, list) else each.update)(content)

    return put_back


class AEC(PettingZoo):
    """A step is one agent's turn. The turns that only take dead agents away are not steps."""

    interface = "PettingZoo turn-based (AEC)"
    turn_based = True

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._ledger = Ledger(env)
        self._may_skip_observing = hasattr(env, "last") and "observe" in parameters(env.last)

    def reset(self, seed: int | None) -> Outcome:
        reset_seeded(self.env, seed)
        self._gone: set[Any] = set()
        self._final_state: Any = None
        self._ledger.open()
        return self._outcome()

    def step(self, actions: dict[Any, Any]) -> Outcome:
        self.env.step(actions[self.env.agent_selection])
        self._ledger.follow()
        outcome = self._outcome()
        while not outcome.playing:
            with suppress(Exception):  # state() meets the same error, if it is needed
                self._final_state = copy.deepcopy(self.state()) if outcome.truncated else None
            put_back = _books_kept(self.env)
            if self._played_out(outcome):
                outcome.rewards = self._ledger.pay()
                put_back()
                return outcome
            self._final_state = None
            outcome = self._outcome(outcome)
        outcome.rewards = self._ledger.pay()
        return outcome

    def state(self) -> Any:
        return super().state() if self._final_state is None else self._final_state

    def _last(self, agent: Any, observe: bool) -> _Turn:
        """What the agent whose turn it is finds. This settles its reward.

        last() is called once, since it and observe() may change what they report.
        """
        env = self.env
        if not self._ledger.has_last:
            observation = env.observe(agent) if observe else None
            return _Turn(observation, 0, False, False, env.infos.get(agent, {}))
        result = env.last() if observe or not self._may_skip_observing else env.last(observe=False)
        turn = _Turn(*unpacked(result, "last", *_Turn._fields))
        self._ledger.settle(agent, turn.reward)
        return turn

    def _last_of_done(self, agent: Any, outcome: Outcome) -> None:
        """A last() of the environment's own may give another final observation than observe()."""
        observe = agent in outcome.truncated and _has_own_last(self.env)
        if self._ledger.has_last:
            _note_final(outcome, agent, self._last(agent, observe))

    def _played_out(self, outcome: Outcome) -> bool:
        """Takes the turns at which last() gives final rewards. False if one gives a new life."""
        env, left = self.env, set(self.env.agents)
        while env.agents and (agent := env.agent_selection) in left:
            left.remove(agent)
            self._last_of_done(agent, outcome)
            try:
                env.step(None)
            except Exception:  # it has no such turns, so the totals stand
                return True
            done = (env.terminations.get(a, True) or env.truncations.get(a) for a in env.agents)
            if not all(done):
                self._ledger.follow()
                return False
            if env.agents and env.agent_selection in left:
                self._ledger.follow()
        return True

    def _outcome(self, so_far: Outcome | None = None) -> Outcome:
        env = self.env
        outcome = so_far or Outcome(observations={}, playing=(), expected=())
        for _ in range(len(env.agents) + 1):
            self._note_the_done(outcome)
            outcome.infos = {**env.infos, **outcome.infos}
            outcome.playing = without(env.agents, self._gone)
            outcome.expected = outcome.next_in_turn = [env.agent_selection] if env.agents else []
            if not outcome.playing:
                return outcome
            if (agent := env.agent_selection) not in outcome.playing:
                self._last_of_done(agent, outcome)
            elif (turn := self._last(agent, observe=True)).terminated or turn.truncated:
                self._leave(outcome, agent, turn.terminated)  # only its own last() says so
                _note_final(outcome, agent, turn)
            else:
                outcome.observations = {**outcome.observations, agent: turn.observation}
                latest = {each: env.infos[each] for each in outcome.playing if each in env.infos}
                outcome.infos = {**outcome.infos, **latest, agent: turn.info}
                return outcome
            env.step(None)
            self._ledger.follow()
        raise InputError(f"agent {env.agent_selection!r} is done, and keeps getting the turn")

    def _note_the_done(self, outcome: Outcome) -> None:
        """Adds the agents whose flags have been raised."""
        env = self.env
        agents, ended, out = env.agents, env.terminations, env.truncations
        if self._gone:  # one that was taken away, or whose flag is lowered, may come back
            self._gone = {a for a in self._gone & {*agents} if ended.get(a, 1) or out.get(a)}
        for agent in without(agents, self._gone):
            for name, flags in (("terminations", ended), ("truncations", out)):
                if agent not in flags:
                    raise InputError(f"agent {agent!r} is in `agents`, and not in `{name}`")
            if not (ended[agent] or out[agent]):
                continue
            self._leave(outcome, agent, ended[agent])
            final = None
            if not ended[agent]:
                with suppress(NotImplementedError):  # it may observe only in its last()
                    final = env.observe(agent)
            info = env.infos.get(agent, {})  # after observe(), which may set it
            _note_final(outcome, agent, _Turn(final, 0, ended[agent], out[agent], info))

    def _leave(self, outcome: Outcome, agent: Any, terminated: bool) -> None:
        self._gone.add(agent)
        if terminated:
            outcome.terminated = [*outcome.terminated, agent]
        else:
            outcome.truncated = [*outcome.truncated, agent]


def _note_final(outcome: Outcome, agent: Any, turn: _Turn) -> None:
    """Only a truncated agent's observation is needed, to bootstrap from."""
    outcome.infos = {**outcome.infos, agent: turn.info}
    if agent in outcome.truncated and turn.observation is not None:
        outcome.observations = {**outcome.observations, agent: copy.deepcopy(turn.observation)}
