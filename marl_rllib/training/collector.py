"""Exploring, a row of each copy at a time."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

import torch

from marl_rllib.compiling.captured import Captured
from marl_rllib.data.batch import Batch, TeamObservation
from marl_rllib.envs.batched.base import FixedLengthEnv
from marl_rllib.envs.protocol import BatchedEnv
from marl_rllib.envs.python.copies import Copies
from marl_rllib.envs.suites.base import SuiteEnv
from marl_rllib.errors import InputError
from marl_rllib.games.game import Episodes, Game, Move
from marl_rllib.games.stepper import traceable
from marl_rllib.planning.common_reward import rivalry_checks
from marl_rllib.planning.plan import Plan
from marl_rllib.planning.survey import doubt_late_pay, earns_alone
from marl_rllib.policy.joint import JointPolicy
from marl_rllib.policy.team import Act, Memory, TeamPolicy
from marl_rllib.runs.packing import pack, unpack
from marl_rllib.seeds import derive, generator, restore
from marl_rllib.training.allocator import keep_freed_memory
from marl_rllib.training.open_decisions import OpenDecisions
from marl_rllib.training.rows import Rows

Memories = dict[str, Memory]  # by team


@dataclass(kw_only=True)
class Sample:
    batches: dict[str, Batch]  # by team; row i is the same stretch of play in each
    episodes: Episodes
    env_steps: int


class Collector:
    """Gives one row for every copy per call, so that all collections have one shape."""

    def __init__(
        self,
        plan: Plan,
        env: BatchedEnv,
        policies: Mapping[str, TeamPolicy],
        runner: int = 0,
        acts: Mapping[str, Act] | None = None,
    ) -> None:
        if env.spec.agents != plan.spec.agents:
            raise InputError(
                f"env: one instance has the agents {plan.spec.listed_agents()}, and another "
                f"{env.spec.listed_agents()}. List them in a fixed order, and not from a set."
            )
        keep_freed_memory()
        self._plan, self._env, self._policies, self._runner = plan, env, policies, runner
        self._acts, self._room = acts, plan.row_length - plan.burn_in
        self._pure = isinstance(env, SuiteEnv) and env.is_pure
        env.with_state = plan.reads_state
        if isinstance(env, Copies):
            env.states.strict = True
        if plan.state_repeats and isinstance(env, Copies):
            env.join_observations()
        if plan.by_turns and isinstance(env, Copies):
            env.take_turns()
        self.restart(0)

    def restart(self, env_steps: int) -> None:
        """Starts new episodes, on random streams that no other moment of the run has."""
        plan, env = self._plan, self._env
        stream = (self._runner, env_steps) if env_steps else (self._runner,)
        exploring = generator(env.device, plan.seed, "exploration", *stream)
        self.policy = JointPolicy(plan.spec, self._policies, env.copies, exploring, self._acts)
        self.game = Game(env, self.policy, derive(plan.seed, "runner", *stream))
        self.game.stepper.speed_up(plan.speedups)
        self._rivalry_checks = rivalry_checks(plan, from_the_start=not env_steps)
        self._prefix: list[Move] = []  # the last call's final moves, for burn-in
        self._memories: list[Memories] = []  # as they were before each of those
        self._graph: Captured[tuple[Any, dict[str, Batch]]] | None = None
        self._clocked: FixedLengthEnv | None = None  # its clock says when episodes end
        if plan.speedups.graphs_on(env.device):
            self._capture(exploring)
        # A built-in environment's waits, and a captured one's, are those that the prefix is for.
        may_wait_long = plan.spec.turn_based and not (traceable(env) or self._graph)
        self._open = OpenDecisions(plan.burn_in) if may_wait_long else None

    def _capture(self, exploring: torch.Generator) -> None:
        plan, env = self._plan, self._env
        if (built_in := traceable(env)) and not built_in.ends_early:
            self._graph = Captured("A collection", self._alone, [exploring, built_in.generator])
            self._clocked = built_in
        elif self._pure and not (plan.burn_in and plan.episodes_per_row):  # see _all_ended()
            self._graph = Captured("A collection", self._alone, [exploring])

    def save(self) -> bytes | None:
        """The episodes under way, if the environment can give its state."""
        if (game := self.game.get_state())["env"] is None:
            return None
        return pack(
            {
                "game": game,
                "carries": self.policy.memories,
                "generator": self.policy.generator.get_state(),
                "prefix": self._prefix,
                "prefix_carries": self._memories,
                "open_decisions": self._open and self._open.get_state(),
            }
        )

    def load(self, saved: bytes, env_steps: int) -> None:
        kinds = {kind.__name__: kind for kind in (TeamObservation, Memory, Move, Batch)}
        state = unpack(saved, self._env.device, **kinds)
        if self._open and state.get("open_decisions"):
            self._open.set_state(state["open_decisions"])
        self.game.set_state(state["game"])
        self._rivalry_checks = rivalry_checks(self._plan, from_the_start=False)
        self.policy.memories, self._prefix = state["carries"], state["prefix"]
        self._memories = state["prefix_carries"]
        if isinstance(self._memories, dict):
            # Format 1 has only the first, which stands in for the others. A row that starts at a
            # later one, as only the next few can, starts from a memory that is some steps old.
            self._memories = [self._memories] * len(self._prefix)
        restore(self.policy.generator, state["generator"], env_steps)

    def collect(self) -> Sample:
        if clocked := self._clocked:
            self._schedule = _schedule(int(clocked.time[0]), clocked.length, self._room)
        if self._graph:
            state, batches = self._graph(self._take_out(), key=clocked and self._schedule)
            self._put_back(state)
        else:
            batches = self._collect()
        env_steps = int(next(iter(batches.values())).valid.sum())
        if any(earns_alone(it) and _paid_late(batches[n]) for n, it in self._plan.teams.items()):
            doubt_late_pay()
        episodes = self.game.finished()
        for check in self._rivalry_checks:
            check.add(batches, episodes)
        return Sample(batches=batches, episodes=episodes, env_steps=env_steps)

    def _take_out(self) -> tuple[Any, ...]:
        return (
            cast(FixedLengthEnv, self._env).tensors,
            self.game.take_out(),
            self._prefix,
            self._memories,
        )

    def _put_back(self, state: tuple[Any, ...]) -> None:
        tensors, game, self._prefix, self._memories = state
        vars(self._env).update(tensors)
        self.game.put_back(game)

    def _alone(self, state: tuple[Any, ...]) -> tuple[Any, dict[str, Batch]]:
        """A collection as a function of tensors."""
        self._put_back(state)
        batches = self._collect()
        return self._take_out(), batches

    def _collect(self) -> dict[str, Batch]:
        plan, old, old_memories = self._plan, self._prefix, self._memories
        # Rows that begin with their episodes need no prefix. Once one has not, all have one.
        prefix = plan.burn_in if old or not plan.episodes_per_row else 0
        first_memories = self.policy.memories
        moves, memories = self._play(self._room)
        rows = Rows(old, moves, prefix, self._room)
        if plan.burn_in and (prefix or not self._all_ended(moves[-1])):
            kept = plan.burn_in + sum(move.only is not None for move in moves)
            self._prefix, self._memories = (old + moves)[-kept:], (old_memories + memories)[-kept:]

        batches = {}
        for team, about in plan.teams.items():
            memory = rows.at_start([each[team] for each in (*old_memories, first_memories)])
            observations = rows.observations(team, about.uses_state and not about.self_play)
            if about.uses_state and about.self_play:
                observations.state = observations.obs.flatten(2)
            batches[team] = Batch(
                **vars(observations),
                action=rows.steps([move.actions[team] for move in rows.moves]),
                reward=rows.reward[:, :, self.policy.columns[team]],
                terminated=rows.terminated,
                truncated=rows.truncated,
                valid=rows.valid,
                played=rows.played,
                history=memory.history,
                memory=memory.memory,
            )
        return self._open.extend(batches, moves, memories) if self._open else batches

    def _all_ended(self, last: Move) -> bool:
        if self._clocked:
            return self._schedule[1]
        return bool((last.terminated | last.truncated).all())

    def _play(self, room: int) -> tuple[list[Move], list[Memories]]:
        """Moves that fill `room` steps, and the memories before those that are needed.

        An episode's end takes up one step more. The first copy to fill its row ends the
        collection, unless the environment can pause it while the others fill theirs.
        """
        moves: list[Move] = []
        memories: deque[Memories] = deque(maxlen=None if self._open else self._plan.burn_in)

        def play(steps: int) -> None:
            for _ in range(steps):
                memories.append(self.policy.memories)
                moves.append(self.game.step(explore=True))

        if self._clocked:
            play(self._schedule[0])
            return moves, list(memories)
        filled = torch.zeros(self._env.copies, dtype=torch.long, device=self._env.device)
        safe = (room + 1) // 2  # so many fit whatever happens in them, so a GPU is seldom asked
        while safe > 0:
            play(safe)
            ends = [flags for each in moves[-safe:] for flags in (each.terminated, each.truncated)]
            filled = filled + safe + torch.stack(ends).sum(0)
            safe = 0 if self._pure else (room - int(filled.max()) + 1) // 2
        latest = list(memories)
        while self._env.can_pause and len(moves) < room:  # which fill any row
            only = filled < room
            if not (self._pure or only.any()):
                break
            latest.append(self.policy.memories)
            moves.append(move := self.game.step(explore=True, only=only))
            filled = filled + only + (move.terminated | move.truncated)
        return moves, latest


def _schedule(time: int, length: int, room: int) -> tuple[int, bool]:
    """The steps that fill a row when all episodes have `length`, and whether the last ends one."""
    steps = 0
    while room > 0:
        steps += 1
        room -= 1 + ((time + steps) % length == 0)
    return steps, (time + steps) % length == 0


def _paid_late(batch: Batch) -> bool:
    out = ~batch.in_play
    return bool((out[:, :-1] & out[:, 1:] & (batch.reward != 0) & batch.valid[..., None]).any())
