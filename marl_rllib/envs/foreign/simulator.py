"""A simulator whose environment is in another interpreter."""

import time
from collections.abc import Mapping
from functools import wraps
from typing import Any

from marl_rllib.envs.faults import warn_once
from marl_rllib.envs.foreign.interpreter import Interpreter
from marl_rllib.envs.loading.arguments import parameters, takes_any_keyword
from marl_rllib.envs.python.lists import Gymnasium
from marl_rllib.envs.python.simulator import About, Outcome, Simulator
from marl_rllib.envs.spaces.gymnasium_spaces import Space

TIME_LIMIT = "TimeLimit.truncated"


class Foreign(Simulator):
    """`inner` plays a stand-in for the environment. The global generators are the interpreter's."""

    def __init__(self, inner: Simulator, interpreter: Interpreter) -> None:
        self._inner, self._interpreter, self.env = inner, interpreter, inner.env
        reset, step = self.env.reset, self.env.step
        # An old wrapper takes any keyword, and passes it on to a reset() that may take no seed.
        passes_on = takes_any_keyword(reset) and "seed" not in parameters(reset)
        signed = getattr(self.env, "unwrapped", self.env).reset if passes_on else reset
        listed = isinstance(inner, Gymnasium) and not isinstance(self.env.action_space, Mapping)
        vars(self.env).update(
            reset=wraps(signed, updated=())(lambda **given: _with_info(reset(**given), listed)),
            step=lambda actions: _with_truncation(step(actions)),
        )

    def about(self) -> About:
        return self._inner.about()

    def reset(self, seed: int | None) -> Outcome:
        if seed is not None:
            self._interpreter.ask("seed_globals", seed)
        return self._inner.reset(seed)

    def step(self, actions: dict[Any, Any]) -> Outcome:
        return self._inner.step(actions)

    def state(self) -> Any:
        return self._inner.state()

    def positions(self) -> Mapping[Any, Any]:
        return self._inner.positions()

    def chance(self) -> list[str]:
        return list(self._interpreter.ask("chance", self.env))

    def cpu_seconds(self) -> float:
        return time.thread_time() + float(self._interpreter.ask("cpu_seconds"))

    def plays_on(self, actions: dict[Any, Any], steps: int) -> bool:
        return self._inner.plays_on(actions, steps)

    def spaces(self, agent: Any) -> tuple[Space, Space]:
        return self._inner.spaces(agent)

    def close(self) -> None:
        try:
            if not self._interpreter.has_ended:
                self._inner.close()
        finally:
            self._interpreter.close()


def _with_info(result: Any, listed: bool) -> Any:
    """Before gym 0.26 and PettingZoo 1.23, reset() returned only the observations.

    If those are `listed` by agent, a pair of dicts is what two agents observe.
    """
    if isinstance(result, tuple) and len(result) == 2 and not (listed and type(result[0]) is dict):
        infos = result[1] if isinstance(result[1], list | tuple) else [result[1]]
        if all(isinstance(each, dict | None) for each in infos):
            return result
    return result, {}


def _with_truncation(result: Any) -> Any:
    """And step() returned one `done` in place of `terminated` and `truncated`."""
    if not (isinstance(result, tuple | list) and len(result) == 4):
        return result
    warn_once(
        "The environment's step() returns one `done`, so a time limit counts as a termination "
        f"unless the info has {TIME_LIMIT!r}."
    )
    observations, rewards, done, info = result
    if isinstance(info, dict) and info.get(TIME_LIMIT):
        return observations, rewards, False, done, info
    if not (isinstance(done, dict) and isinstance(info, dict)):
        return observations, rewards, done, False, info
    late = {agent for agent, own in info.items() if isinstance(own, dict) and own.get(TIME_LIMIT)}
    terminated = {agent: flag and agent not in late for agent, flag in done.items()}
    truncated = {agent: flag and agent in late for agent, flag in done.items()}
    return observations, rewards, terminated, truncated, info
