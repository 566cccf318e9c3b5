"""Exploring, and cutting what happened into rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from marl_rllib.data.batch import Batch, Percept, map_tensors
from marl_rllib.envs.copies import Copies
from marl_rllib.envs.protocol import BatchedEnv
from marl_rllib.errors import InputError
from marl_rllib.policy.joint import JointPolicy, forget
from marl_rllib.policy.team import Carry, TeamPolicy
from marl_rllib.runs.checkpoints import pack, unpack
from marl_rllib.seeds import derive, generator, restore
from marl_rllib.training.plan import Plan
from marl_rllib.training.playing import Episodes, Game, Move


@dataclass(kw_only=True)
class Sample:
    batches: dict[str, Batch]  # by team; row i is the same stretch of play in each
    episodes: Episodes
    env_steps: int


class Collector:
    """Takes `row_steps` steps in every copy per call. No row stays open between calls."""

    def __init__(
        self, plan: Plan, env: BatchedEnv, policies: Mapping[str, TeamPolicy], runner: int = 0
    ) -> None:
        if env.spec.agents != plan.spec.agents:
            raise InputError(
                f"env: one instance has the agents {plan.spec.listed_agents()}, and another "
                f"{env.spec.listed_agents()}. List them in a fixed order, and not from a set."
            )
        self._plan, self._env, self._policies, self._runner = plan, env, policies, runner
        env.with_state = plan.reads_state
        if plan.state_repeats and isinstance(env, Copies):
            env.join_observations()
        self.restart(0)

    def restart(self, env_steps: int) -> None:
        """Starts new episodes, on random streams that no other moment of the run has."""
        plan, env = self._plan, self._env
        stream = (self._runner, env_steps) if env_steps else (self._runner,)
        exploring = generator(env.device, plan.seed, "exploration", *stream)
        self.policy = JointPolicy(plan.spec, self._policies, env.copies, exploring)
        self.game = Game(env, self.policy, derive(plan.seed, "runner", *stream))
        self.game.stepper.speed_up(plan.speedups)
        self._prefix: list[Move] = []  # the last call's final moves, for burn-in
        self._carries = self.policy.carries  # as they were before the prefix

    def save(self) -> bytes | None:
        """The episodes under way, if the environment can give its state."""
        if (game := self.game.get_state())["env"] is None:
            return None
        return pack(
            {
                "game": game,
                "carries": self.policy.carries,
                "generator": self.policy.generator.get_state(),
                "prefix": self._prefix,
                "prefix_carries": self._carries,
            }
        )

    def load(self, saved: bytes, env_steps: int) -> None:
        state = unpack(saved, self._env.device, Percept, Carry, Move)
        self.game.set_state(state["game"])
        self.policy.carries, self._prefix = state["carries"], state["prefix"]
        self._carries = state["prefix_carries"]
        restore(self.policy.generator, state["generator"], env_steps)

    def collect(self) -> Sample:
        steps, burn_in = self._plan.row_steps, self._plan.burn_in
        prefix, carries = self._prefix, self._carries
        moves = []
        for step in range(1, steps + 1):
            if step == steps - burn_in + 1:
                self._carries = self.policy.carries
            moves.append(self.game.step(explore=True))
        if not burn_in:
            self._carries = self.policy.carries
        self._prefix = moves[steps - burn_in :]

        cut = _Cut(prefix + moves, len(prefix))
        batches = {}
        for team, about in self._plan.teams.items():
            carry = forget(map_tensors(lambda each: each[cut.copy], carries[team]), cut.start > 0)
            percepts = cut.percepts(team, about.uses_state and not about.self_play)
            if about.uses_state and about.self_play:
                percepts.state = percepts.obs.flatten(2)
            batches[team] = Batch(
                **vars(percepts),
                action=cut.steps([move.actions[team] for move in cut.moves]),
                reward=cut.reward[:, :, self.policy.columns[team]],
                terminated=cut.terminated,
                truncated=cut.truncated,
                valid=cut.valid,
                history=carry.history,
                memory=carry.memory,
            )
        return Sample(
            batches=batches, episodes=self.game.finished(), env_steps=steps * self.policy.copies
        )


class _Cut:
    """Splits L moves of E copies at the ends of episodes, into B rows."""

    def __init__(self, moves: list[Move], prefix: int) -> None:
        self.moves = moves
        ends = torch.stack([move.terminated | move.truncated for move in moves], 1)  # [E, L]
        ends[:, -1] = True
        starts = ends.roll(1, 1)
        copy, start = starts.nonzero().unbind(1)
        last = ends.nonzero()[:, 1]
        fresh = last >= prefix  # an episode that ended within the prefix is in earlier rows
        self.copy, self.start, last = copy[fresh], start[fresh], last[fresh].unsqueeze(1)
        length = int((last.squeeze(1) - self.start).max()) + 1
        time = self.start.unsqueeze(1) + torch.arange(length, device=ends.device)  # [B, T]
        self.valid = (time >= prefix) & (time <= last)
        self._time = time.minimum(last)  # padding repeats the row's last step
        self.reward = self.steps([move.reward for move in moves])
        self.terminated = self.steps([move.terminated for move in moves])
        self.truncated = self.steps([move.truncated for move in moves])

        # A move's `after` is the next one's `before` unless a copy was reset, so stack each once.
        frames = {id(each): each for move in moves for each in (move.before, move.after)}
        position = {key: index for index, key in enumerate(frames)}
        before, after = torch.tensor(
            [[position[id(move.before)], position[id(move.after)]] for move in moves],
            device=ends.device,
        ).unbind(1)
        self._frames = list(frames.values())
        self._frame = torch.cat([before[self.start].unsqueeze(1), after[self._time]], 1)

    def _gather(self, tensors: list[Tensor] | tuple[Tensor, ...], index: Tensor) -> Tensor:
        """From tensors [E, ...] to [B, T, ...], where index [B, T] says which tensor."""
        flat = index * len(tensors[0]) + self.copy.unsqueeze(1)
        return torch.unflatten(torch.cat(tensors).index_select(0, flat.flatten()), 0, index.shape)

    def steps(self, tensors: list[Tensor]) -> Tensor:
        return self._gather(tensors, self._time)

    def percepts(self, team: str, with_state: bool) -> Percept:
        frames = [frame[team] for frame in self._frames]
        if not with_state:
            frames = [replace(frame, state=frame.state[:, :0]) for frame in frames]
        return map_tensors(lambda *tensors: self._gather(tensors, self._frame), *frames)
