"""From a Tape to a team's rows, as a Collector would have given them."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from marl_rllib.data.batch import Batch, TeamObservation
from marl_rllib.datasets.tape import Tape
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.policy.action_scale import ActionScale
from marl_rllib.policy.joint import columns
from marl_rllib.policy.team import Memory, TeamPolicy
from marl_rllib.trees import map_tensors

CONTEXT_STEPS = 256  # the fewest of its episode's earlier steps that a row's memory comes from


class TapeRows:
    """Each episode begins a row. A row repeats `prefix` steps, and then has `steps` of its own."""

    def __init__(
        self, tape: Tape, spec: EnvSpec, steps: int, prefix: int, device: torch.device
    ) -> None:
        self._tape = {name: torch.from_numpy(it).to(device) for name, it in vars(tape).items()}
        self._spec, self._device, self._scale = spec, device, ActionScale(spec, device)
        lengths, starts = self._tape["lengths"], torch.from_numpy(tape.starts).to(device)
        counts = (lengths + steps - 1) // steps
        self.episode = torch.repeat_interleave(counts)  # of each row
        depth = (
            torch.arange(len(self.episode), device=device)
            - (counts.cumsum(0) - counts)[self.episode]
        )
        place = torch.arange(prefix + steps + 1, device=device)
        time = (depth * steps - prefix).unsqueeze(1) + place  # [B, T+1] within the episode
        length = lengths[self.episode].unsqueeze(1)
        self._inside = (time >= 0) & (time <= length)
        self._played = (self._inside & (time < length))[:, :-1]
        self._valid = self._played & (place[:-1] >= prefix)
        self._start, self._first_time = starts[self.episode], time[:, 0].clamp(min=0)
        self._frames = self._start.unsqueeze(1) + time.clamp(min=0).minimum(length)
        self._episode_start = starts.repeat_interleave(lengths + 1)  # of each frame

    @torch.no_grad()
    def of(self, policy: TeamPolicy, state: str) -> Batch:
        """`state` is "none", "own" for the team's joined observations, or "whole".

        Its `advice` is the actions taken.
        """
        tape, agents = self._tape, columns(self._spec, policy.spec)
        action = self._scale.for_team(tape["action"], agents, policy.spec)
        action = action * tape["acting"][:, agents].view(
            *action.shape[:2], *[1] * (action.ndim - 2)
        )
        frames = self._observations(policy, action, state)
        rows = map_tensors(lambda each: self._gathered(each, self._inside), frames)
        steps: dict[str, Any] = {"action": action, "reward": tape["reward"][:, agents]}
        steps |= {name: tape[name] for name in ("terminated", "truncated")}
        memory = self._memories(policy, frames, action)
        return Batch(
            **vars(rows),
            **map_tensors(lambda each: self._gathered(each, self._played), steps),
            valid=self._valid,
            played=self._played,
            history=memory.history,
            memory=memory.memory,
        )

    def _gathered(self, by_frame: Tensor, kept: Tensor) -> Tensor:
        frames = self._frames[:, : kept.shape[1]]
        rows = by_frame.index_select(0, frames.flatten())
        rows.index_fill_(0, (~kept).flatten().nonzero()[:, 0], 0)
        return rows.view(*frames.shape, *by_frame.shape[1:])

    def _observations(self, policy: TeamPolicy, action: Tensor, state: str) -> TeamObservation:
        """[F, ...]"""
        tape, team, agents = self._tape, policy.spec, columns(self._spec, policy.spec)
        kind = torch.float64 if policy.precise else torch.float32
        obs = tape["obs"][:, agents, : team.obs_size].to(kind)
        whole = tape["state"] if tape["state"].shape[1] else tape["obs"].flatten(1)
        states = {"none": whole[:, :0], "own": obs.flatten(1), "whole": whole}
        final = (tape["terminated"] | tape["truncated"]).roll(1)
        seen = TeamObservation(
            obs=obs,
            state=states[state].to(kind),
            legal=tape["legal"][:, agents, : team.action_size],
            alive=tape["alive"][:, agents],
            acting=tape["acting"][:, agents],
            last_action=obs.new_zeros(*obs.shape[:2], 0, dtype=torch.float32),
            waiting=tape["waiting"][:, agents] if self._spec.turn_based else None,
            advice=action.index_select(0, torch.arange(len(obs), device=obs.device) - final.long()),
        )
        if policy.sees_last_action or policy.neighborhood:
            last = self._last_actions(policy.encode(action), seen.acting)
            seen.last_action = last if policy.sees_last_action else seen.last_action
            if policy.neighborhood:
                seen.mean_action = policy.neighborhood.mean_action(last, seen.in_play, None, None)
        return seen

    def _last_actions(self, encoded: Tensor, acting: Tensor) -> Tensor:
        frames = torch.arange(len(acting), device=self._device).unsqueeze(1)
        latest = torch.where(acting, frames, -1).cummax(0).values.roll(1, 0)
        known = (latest >= self._episode_start.unsqueeze(1)) & (latest < frames)
        return encoded.take_along_dim(latest.clamp(min=0).unsqueeze(-1), 0) * known.unsqueeze(-1)

    def _memories(self, policy: TeamPolicy, frames: TeamObservation, action: Tensor) -> Memory:
        """Before each row, as the policy's present weights would have them.

        A long episode is played in overlapping lanes, side by side.
        """
        kept = policy.start(len(self._start), self._device)
        if not (kept.history.numel() or kept.memory.numel()):
            return kept
        begins = ((self._first_time // CONTEXT_STEPS - 1) * CONTEXT_STEPS).clamp(min=0)
        lanes, lane = (self._start + begins).unique(return_inverse=True)
        due, memory = self._first_time - begins, policy.start(len(lanes), self._device)
        kept.history, generator = kept.history.to(frames.obs.dtype), torch.Generator(self._device)
        for time in range(int(due.max())):
            now = (lanes + time).clamp(max=len(action) - 1)
            seen = map_tensors(lambda each, now=now: each.index_select(0, now), frames)
            memory = policy.step(replace(seen, advice=None), memory, False, generator)[1]
            rows = (due == time + 1).nonzero()[:, 0]
            kept.history[rows], kept.memory[rows] = (
                each[lane[rows]] for each in (memory.history, memory.memory)
            )
        return kept
