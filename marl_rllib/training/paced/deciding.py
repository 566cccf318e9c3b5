"""The actions of one process's copies, from their frames."""

from collections.abc import Mapping
from typing import Any

import cloudpickle
import numpy as np
import torch
from torch import Tensor

from marl_rllib.compiling.in_numpy import InNumpy
from marl_rllib.compiling.numpy_forms import Array
from marl_rllib.envs.protocol import Observation
from marl_rllib.envs.python.env import PythonEnv, as_observation
from marl_rllib.envs.python.frames import Frames, record_type
from marl_rllib.planning.plan import Plan
from marl_rllib.policy.joint import JointPolicy, forget
from marl_rllib.policy.team import Memory
from marl_rllib.training.paced.course import SEEN, ByProgram
from marl_rllib.training.source import Players
from marl_rllib.trees import flatten, where

MOST_PICKLED_BYTES = 2**20  # they are sent with each request


class Decider:
    """Its decide() is a Course's `Decide`."""

    pickled: bytes | None = None  # another, with which the copies' process can decide for itself

    def __init__(self, plan: Plan, env: PythonEnv, players: Players, copies: int) -> None:
        self._env, self._teams = env, sorted(players.policies)
        self._joint = JointPolicy(
            plan.spec, players.policies, copies, torch.Generator(), players.acts
        )
        memories, self._memory_tree = flatten(self._joint.memories)
        self.first_memories = [each.numpy() for each in memories]

    def refresh(self) -> None:
        """The players' weights have changed."""

    def decide(
        self, frames: Frames, arrays: list[Array], random: np.random.Generator
    ) -> list[Array]:
        self._joint.generator.manual_seed(int(random.integers(2**62)))
        given = map(torch.from_numpy, arrays)
        return [it.numpy() for it in self._decide(as_observation(frames, self._env), *given)]

    def _decide(
        self, observation: Observation, starting: Tensor, due: Tensor, *memories: Tensor
    ) -> list[Tensor]:
        """Copies that are `starting` [E] forget first. Only those `due` [E] remember this step."""
        joint = self._joint
        held: Any = self._memory_tree.unflatten(memories)
        joint.memories = before = forget(held, starting)
        actions = joint.act(joint.by_team(observation), explore=True)
        after = flatten(where(due, joint.memories, before))[0]
        return [joint.for_env(actions), *(actions[team] for team in self._teams), *after]

    def by_team(self, decision: list[Tensor]) -> Mapping[str, tuple[Tensor, Memory]]:
        """Each team's actions, and its memory after them."""
        memories: Any = self._memory_tree.unflatten(decision[1 + len(self._teams) :])
        return {team: (decision[at], memories[team]) for at, team in enumerate(self._teams, 1)}


class TracedDecider(Decider):
    """Does the same in NumPy, in a fraction of the time for which the copies would wait."""

    def __init__(self, plan: Plan, env: PythonEnv, players: Players, copies: int) -> None:
        super().__init__(plan, env, players, copies)
        table = np.zeros(copies, record_type(plan.spec, 0, env.options))
        masks = [np.zeros(copies, bool)] * 2
        arrays = [*(table[name].copy() for name in SEEN), *masks, *self.first_memories]
        self._graph = InNumpy(self._from_tensors, tuple(map(torch.from_numpy, arrays)))
        self.refresh()

    def _from_tensors(self, *tensors: Tensor) -> list[Tensor]:
        seen: dict[str, Any] = dict(zip(SEEN, tensors, strict=False))
        if not self._joint.spec.turn_based:
            del seen["waiting"]
        observation = Observation(**seen, state=seen["obs"][:, 0, :0])  # no policy of ours reads it
        return self._decide(observation, *tensors[len(SEEN) :])

    def refresh(self) -> None:
        self._by_program = ByProgram(self._graph.program())
        if not self._graph.needs_torch:
            pickled = cloudpickle.dumps(self._by_program)
            self.pickled = pickled if len(pickled) <= MOST_PICKLED_BYTES else None

    def decide(
        self, frames: Frames, arrays: list[Array], random: np.random.Generator
    ) -> list[Array]:
        return self._by_program(frames, arrays, random)


def make_decider(plan: Plan, env: PythonEnv, players: Players, copies: int) -> Decider:
    """A trace would freeze a user's Python values, and the number of neighbours. That of a pass for
    each agent would take long to make."""
    short = all(policy.acts_in_one_pass for policy in players.policies.values())
    advised = any(team.controller for team in plan.teams.values())
    is_plain = not (plan.has_own_code or env.with_places or advised)
    kind = TracedDecider if short and is_plain else Decider
    return kind(plan, env, players, copies)
