"""Rows from copies that all step together."""

import time
from collections import deque
from dataclasses import replace

import torch
from torch import Tensor

from marl_rllib.data.batch import INFO, Batch, TeamObservation
from marl_rllib.envs.protocol import BatchedEnv
from marl_rllib.errors import InputError
from marl_rllib.games.game import Game, Move
from marl_rllib.planning.plan import Plan
from marl_rllib.planning.survey import earns_alone, warn_of_late_pay
from marl_rllib.policy.joint import JointPolicy
from marl_rllib.policy.team import Memory
from marl_rllib.runs.packing import pack, unpack
from marl_rllib.seeds import derive, generator, restore
from marl_rllib.training.allocator import keep_freed_memory
from marl_rllib.training.open_decisions import OpenDecisions
from marl_rllib.training.rivalry_check import rivalry_checks
from marl_rllib.training.rows import Rows
from marl_rllib.training.source import Players, RowSource, Sample, with_log_probs
from marl_rllib.training.teacher import with_advice

Memories = dict[str, Memory]  # by team


def prepare_for_training(env: BatchedEnv, plan: Plan) -> None:
    if env.spec.agents != plan.spec.agents:
        raise InputError(
            f"env: one instance has the agents {plan.spec.listed_agents()}, and another "
            f"{env.spec.listed_agents()}. List them in a fixed order, and not from a set."
        )
    env.with_state, found = plan.reads_state, plan.findings
    env.summed_infos = plan.summed_infos
    env.adjust(
        strict_state=True, state_repeats=found.inspection.state_repeats, by_turns=found.by_turns
    )


class Play:
    """One collection's moves, and the memories from before the last `kept` and any paused ones."""

    def __init__(self, game: Game, kept: int | None) -> None:
        self._game, self.moves = game, list[Move]()
        self._together, self._paused = deque[Memories](maxlen=kept), list[Memories]()

    @property
    def memories(self) -> list[Memories]:
        return [*self._together, *self._paused]

    def steps(self, count: int) -> None:
        for _ in range(count):
            self._together.append(self._game.policy.memories)
            self.moves.append(self._game.step(explore=True))

    def step_only(self, copies: Tensor) -> Move:
        self._paused.append(self._game.policy.memories)
        self.moves.append(self._game.step(explore=True, only=copies))
        return self.moves[-1]


class Collector(RowSource):
    """Gives one row for every copy per call, so that all collections have one shape."""

    carries_decisions = True

    def __init__(
        self,
        plan: Plan,
        env: BatchedEnv,
        players: Players,
        runner: int = 0,
        env_steps: int = 0,
        compiles: bool = True,
    ) -> None:
        keep_freed_memory()
        self._plan, self._env, self._players, self._runner = plan, env, players, runner
        self._compiles = compiles
        prepare_for_training(env, plan)
        self.restart(env_steps)

    def restart(self, env_steps: int) -> None:
        plan, env, players = self._plan, self._env, self._players
        stream = (self._runner, env_steps) if env_steps else (self._runner,)
        exploring = generator(env.device, plan.seed, "exploration", *stream)
        self.policy = JointPolicy(plan.spec, players.policies, env.copies, exploring, players.acts)
        self.game = Game(
            with_advice(env, plan, exploring), self.policy, derive(plan.seed, "runner", *stream)
        )
        has_pool = any(team.members for team in plan.teams.values())
        if self._compiles and not has_pool:  # in a graph, every member would play every copy
            self.game.stepper.speed_up(plan.speedups)
        self._rivalry_checks = rivalry_checks(plan, from_the_start=not env_steps)
        self._prefix: list[Move] = []  # the last call's final moves, for burn-in
        self._memories: list[Memories] = []  # as they were before each of those
        # A built-in environment's waits are fixed, and the prefix covers them.
        may_wait_long = plan.spec.turn_based and self.carries_decisions and not env.is_built_in
        self._open = OpenDecisions(plan.burn_in) if may_wait_long else None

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
        restore(self.policy.generator, state["generator"], env_steps)

    def collect(self, last: bool = False) -> Sample:
        began, sample = time.perf_counter(), self.collect_as_played()
        batches = with_log_probs(sample.batches, self._plan, self._players.policies)
        return replace(sample, batches=batches, seconds=time.perf_counter() - began)

    def collect_as_played(self) -> Sample:
        batches, teams = self._rows(), self._plan.teams
        env_steps = int(next(iter(batches.values())).valid.sum())
        if any(earns_alone(team) and _paid_late(batches[name]) for name, team in teams.items()):
            warn_of_late_pay()
        episodes = self.game.finished()
        for check in self._rivalry_checks:
            check.add(batches, episodes)
        return Sample(batches=batches, episodes=episodes, env_steps=env_steps)

    def _rows(self) -> dict[str, Batch]:
        plan, old, old_memories = self._plan, self._prefix, self._memories
        # Rows that begin with their episodes need no prefix. Once one has not, all have one.
        prefix = plan.burn_in if old or not plan.episodes_per_row else 0
        first_memories = self.policy.memories
        self._fill_rows(play := Play(self.game, kept=None if self._open else plan.burn_in))
        moves, memories = play.moves, play.memories
        rows = Rows(old, moves, prefix, plan.row_room)
        if plan.burn_in and (prefix or not self._all_ended(moves[-1])):
            kept = plan.burn_in + sum(move.only is not None for move in moves)
            self._prefix, self._memories = (old + moves)[-kept:], (old_memories + memories)[-kept:]

        batches = {}
        infos = {INFO + n: rows.steps([it.info[n] for it in rows.moves]) for n in plan.summed_infos}
        for team, about in plan.teams.items():
            columns = self.policy.columns[team]
            memory = rows.at_start([each[team] for each in (*old_memories, first_memories)])
            observations = rows.observations(team, about.uses_state and not about.self_play)
            if about.uses_state and about.self_play:
                observations.state = observations.obs.flatten(2)
            if not (about.controller or team in plan.teacher):
                observations.advice = None
            batches[team] = Batch(
                **vars(observations),
                action=rows.steps([move.actions[team] for move in rows.moves]),
                reward=rows.reward[:, :, columns],
                terminated=rows.terminated,
                truncated=rows.truncated,
                valid=rows.valid,
                played=rows.played,
                history=memory.history,
                memory=memory.memory,
                extras={key: it[:, :, columns] for key, it in infos.items() if about.algorithm},
            )
        return self._open.extend(batches, moves, memories) if self._open else batches

    def _all_ended(self, last: Move) -> bool:
        return bool((last.terminated | last.truncated).all())

    def _fill_rows(self, play: Play) -> None:
        """An episode's end takes up one step more.

        The first copy to fill its row ends the collection, unless the environment can pause it
        while the others fill theirs. A pure one takes as many steps whatever happens in them.
        """
        env, room = self._env, self._plan.row_room
        filled = torch.zeros(env.copies, dtype=torch.long, device=env.device)
        # These fit even if each ends an episode, so a GPU is asked only once they are taken.
        steps = (room + 1) // 2
        while steps > 0:
            play.steps(steps)
            ends = [flags for it in play.moves[-steps:] for flags in (it.terminated, it.truncated)]
            filled = filled + steps + torch.stack(ends).sum(0)
            steps = 0 if env.is_pure else (room - int(filled.max()) + 1) // 2
        while env.can_pause and len(play.moves) < room:  # which fill any row
            unfilled = filled < room
            if not (env.is_pure or unfilled.any()):
                break
            move = play.step_only(unfilled)
            filled = filled + unfilled + (move.terminated | move.truncated)


def _paid_late(batch: Batch) -> bool:
    out = ~batch.in_play
    return bool((out[:, :-1] & out[:, 1:] & (batch.reward != 0) & batch.valid[..., None]).any())
