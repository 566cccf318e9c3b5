"""All of a trial's teams on the learner's side: who learns from which rows, and who plays what."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from marl_rllib.algorithms.method import Method, WatchedTeam
from marl_rllib.algorithms.warm_start import SLOW_COPIES
from marl_rllib.data.batch import Batch, join
from marl_rllib.planning.plan import Plan
from marl_rllib.policy.team import TeamPolicy
from marl_rllib.runs.packing import pack, unpack
from marl_rllib.training.allocator import keep_freed_memory
from marl_rllib.training.buffers import ReplayBuffer
from marl_rllib.training.data_feed import DataFeed, Stream, read_here
from marl_rllib.training.episode_length import EpisodeLength
from marl_rllib.training.held_out import held_out_losses
from marl_rllib.training.snapshots import Pool, State, copied
from marl_rllib.training.updater import Updater


class League:
    def __init__(
        self,
        plan: Plan,
        updaters: Mapping[str, Updater],
        fixed: Mapping[str, TeamPolicy],
        device: torch.device,
        stream: Stream = read_here,
    ) -> None:
        """`updaters` are the learning teams', and `fixed` the frozen and random teams' policies."""
        keep_freed_memory()
        self._stream, self.episode_length = stream, EpisodeLength(plan)
        self._feed: DataFeed | None = None
        self._plan, self.updaters, self._fixed, self._device = plan, updaters, fixed, device
        self._methods = methods = {name: each.method for name, each in updaters.items()}
        teams = plan.teams.values()
        self._main = {
            team.name: team.given.same_as or team.name for team in teams if team.algorithm
        }
        self._pools = {
            team.name: Pool(team.given.snapshots, plan, team.name, self._policy_state(team.name))
            for team in teams
            if team.given.snapshots.probability
        }
        for name, method in methods.items():
            method.opponents = [self._opponent(other, method) for other in plan.watched_by(name)]
            self.updaters[name].generators += [each.generator for each in methods.values()]

    def _opponent(self, name: str, watcher: Method[Any]) -> WatchedTeam:
        if name in self._main:
            method = self._methods[self._main[name]]
            return WatchedTeam(method.policy.taken, method.next_actions)
        policy = self._fixed[name]
        return WatchedTeam(
            policy.taken, lambda batch: policy.next_actions(batch, watcher.generator)
        )

    def _policy_state(self, name: str) -> State:
        return self._methods[self._main[name]].policy.state_dict()

    def _past(self, name: str) -> State | None:
        return self._pools[name].playing if name in self._pools else None

    def rows_to_learn(self, batches: Mapping[str, Batch]) -> dict[str, Batch]:
        """Of one collection, for each team that learns: its own, and its mirrors'."""
        batches = {name: batch.to(self._device) for name, batch in batches.items()}
        rows: dict[str, list[Batch]] = {name: [] for name in self.updaters}
        for side, main in self._main.items():
            if not self._past(side):  # what a past policy did is not what this one would do
                others = tuple(
                    self._as_watched(it, batches[it]) for it in self._plan.watched_by(side)
                )
                rows[main].append(replace(batches[side], others=others))
        return {name: join(each) for name, each in rows.items()}

    def _as_watched(self, name: str, rows: Batch) -> Batch:
        """Advice is kept only where it tells what a controller does next."""
        advice = rows.advice if self._plan.teams[name].controller else None
        return replace(rows, advice=advice, extras={})

    def learn(self, batches: Mapping[str, Batch], span: range) -> None:
        """From one collection, of the environment steps in `span`."""
        if self._plan.data and self.replay_buffers():
            self.data_feed(starts_the_run=not (span.start or self._plan.data_updates)).keep_up()
        else:
            self.close_data()
        for team, rows in self.rows_to_learn(batches).items():
            self.updaters[team].learn(rows, span, self.episode_length.at(span.stop))

    def learn_from_data(self, span: range) -> dict[str, float]:
        """Takes the updates in `span`, and gives any held-out losses."""
        feed = self.data_feed(starts_the_run=not span.start)
        for updater in self.updaters.values():
            updater.learn_from_data(span, feed.keep_up)
        return held_out_losses(self._methods, feed.held_out)

    def data_feed(self, starts_the_run: bool) -> DataFeed:
        if self._feed is None:
            learnt = {name: self._methods[main].policy for name, main in self._main.items()}
            policies, rows = {**learnt, **self._fixed}, self.rows_to_learn
            self._feed = DataFeed(
                self._plan, self.updaters, policies, rows, self._stream, self._device
            )
            for updater in self.updaters.values() if starts_the_run else ():
                for part in updater.data.all_rows() if updater.data else ():
                    updater.method.observe(part)
        return self._feed

    def close_data(self) -> None:
        if self._feed:
            self._feed.close()
        self._feed = None
        for updater in self.updaters.values():
            updater.data = None

    def move_on(self, span: range, results: Mapping[str, Sequence[float]] | None = None) -> None:
        """Takes the snapshots that fell due, and picks who plays the next collection.

        `results` are the learner's against each mirror in the episodes that have just ended: 1 for
        a win, and a half for a draw.
        """
        for name, pool in self._pools.items():
            pool.note((results or {}).get(name, ()))
            pool.move_on(span, self._policy_state(name))

    def acting_weights(self, for_training: bool = False) -> dict[str, State]:
        """The policies that change. In training, a mirror may be given a past one."""
        return {
            name: (for_training and self._past(name)) or self._policy_state(name)
            for name in self._main
        }

    def weights(self) -> dict[str, State]:
        """What a checkpoint holds: all policies, and the learners' other networks bar targets."""
        policies = self.acting_weights() | {name: p.state_dict() for name, p in self._fixed.items()}
        weights = {
            name: {f"policy.{key}": tensor for key, tensor in state.items()}
            for name, state in policies.items()
        }
        for name, method in self._methods.items():
            state = method.state_dict()
            weights[name] = {key: state[key] for key in state if not key.startswith(SLOW_COPIES)}
        return weights

    def start_from(self, weights: Mapping[str, Mapping[str, Tensor]]) -> list[str]:
        """Takes another run's weights, by team, and nothing else of it. Says what did not fit."""
        notices = []
        for name, state in weights.items():
            if afresh := self._methods[name].start_from(state):
                listed = ", ".join(each.replace("_", " ") for each in afresh)
                notices.append(f"Team {name!r} keeps its policy, and these start afresh: {listed}.")
            self.updaters[name].follow_schedules(0)
        for name, pool in self._pools.items():
            pool.snapshots[0] = copied(self._policy_state(name))
        return notices

    def replay_buffers(self) -> dict[str, ReplayBuffer]:
        buffers = {name: updater.buffer for name, updater in self.updaters.items()}
        return {name: each for name, each in buffers.items() if isinstance(each, ReplayBuffer)}

    def save(self) -> bytes:
        teams = {name: updater.get_state() for name, updater in self.updaters.items()}
        pools = {name: pool.get_state() for name, pool in self._pools.items()}
        length = self.episode_length.mean, self.episode_length.count
        return pack({"teams": teams, "pools": pools, "episode_length": length})

    def load(self, saved: bytes, env_steps: int, own: bool) -> None:
        """`own` says whether this learner saved it. Replay is left empty."""
        self.close_data()
        state = unpack(saved, self._device, Batch=Batch)
        for name, updater in self.updaters.items():
            updater.set_state(state["teams"][name], env_steps, own)
        for name, pool in self._pools.items():
            pool.set_state(state["pools"][name])
        if self._plan.constraints:
            self.episode_length.mean, self.episode_length.count = state["episode_length"]
