"""The physics of the multi-agent particle environments (Lowe et al., 2017), as mpe2 has it."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from marl_rllib.envs.batched.base import FixedLengthEnv, whole
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.errors import InputError

TIME_STEP = 0.1
DAMPING = 0.25
CONTACT_FORCE = 100.0
CONTACT_MARGIN = 1e-3
MOST_BODIES = 1_000  # contacts and observations grow as its square
MOVES = ((0, 0), (-1, 0), (1, 0), (0, -1), (0, 1))


@dataclass(frozen=True)
class Body:
    """An agent."""

    name: str
    observes: int
    radius: float
    actions: int = len(MOVES)
    acceleration: float = 5.0
    max_speed: float = math.inf


class ParticleEnv(FixedLengthEnv):
    """Agents that move among fixed landmarks. A scenario adds observations and rewards."""

    agents_collide = True
    landmark_radius: float | None = None  # landmarks with a radius are obstacles
    landmark_range = 1.0

    def __init__(
        self,
        bodies: Sequence[Body],
        landmarks: int,
        max_cycles: int,
        continuous_actions: bool,
        copies: int,
        device: torch.device,
    ) -> None:
        if not isinstance(continuous_actions, bool):
            raise InputError("env.kwargs.continuous_actions: should be true or false")
        seen = {n: spaces.Box(-np.inf, np.inf, (n,)) for n in {body.observes for body in bodies}}
        spec = EnvSpec(
            tuple(body.name for body in bodies),
            tuple(seen[body.observes] for body in bodies),
            tuple(
                spaces.Box(0, 1, (body.actions,))
                if continuous_actions
                else spaces.Discrete(body.actions)
                for body in bodies
            ),
            state_size=sum(body.observes for body in bodies),
        )
        super().__init__(spec, whole("max_cycles", max_cycles, 1, 10**9), copies, device)

        def column(values: Sequence[float]) -> Tensor:
            return torch.tensor(values, dtype=torch.float32, device=device).unsqueeze(1)

        self.bodies = bodies
        count = len(bodies)
        self.position = torch.zeros(copies, count, 2, device=device)
        self.velocity = torch.zeros_like(self.position)
        self.landmarks = torch.zeros(copies, landmarks, 2, device=device)
        self._moves = torch.tensor(MOVES, dtype=torch.float32, device=device)
        self._acceleration = column([body.acceleration for body in bodies])
        limits = [body.max_speed for body in bodies]
        self._max_speed = column(limits) if min(limits) < math.inf else None
        self._radius = column([body.radius for body in bodies])
        apart = ~torch.eye(count, dtype=torch.bool, device=device)
        self._others = apart.flatten().nonzero().flatten()  # the pairs (i, j) with j != i
        self._reach = self._of_others((self._radius + self._radius.T)[None, ..., None])[0, ..., 0]
        sizes = column([body.observes for body in bodies])
        observed = torch.arange(spec.obs_size, device=device) < sizes
        self._observed = None if observed.all() else observed.flatten().nonzero().flatten()

    @abstractmethod
    def observations(self) -> Tensor:
        """[E, N, O], zero-padded."""

    @abstractmethod
    def rewards(self) -> Tensor:
        """[E, N], after the move."""

    def _of_others(self, pairs: Tensor) -> Tensor:
        """[E, N, N, F] to [E, N, N-1, F], without each agent's pair with itself."""
        copies, count, _, features = pairs.shape
        others = pairs.flatten(1, 2).index_select(1, self._others)
        return others.view(copies, count, count - 1, features)

    def measure(self) -> None:
        """Works out, once per move, the offsets that forces, rewards and observations all use."""
        here = self.position.unsqueeze(2)
        self.to_landmarks = self.landmarks.unsqueeze(1) - here  # [E, N, L, 2]
        self.to_others = self._of_others(self.position.unsqueeze(1) - here)  # [E, N, N-1, 2]
        self.landmark_distance = torch.hypot(*self.to_landmarks.unbind(-1))
        self.other_distance = torch.hypot(*self.to_others.unbind(-1))

    def touching(self) -> Tensor:
        """[E, N, N-1] which of the others each agent overlaps."""
        return self.other_distance < self._reach

    def restart(self, mask: Tensor) -> None:
        where = mask.view(-1, 1, 1)
        self.position = torch.where(where, self.uniform(self.position.shape[1:]), self.position)
        self.velocity = self.velocity.masked_fill(where, 0)
        landmarks = self.uniform(self.landmarks.shape[1:], self.landmark_range)
        self.landmarks = torch.where(where, landmarks, self.landmarks)
        self.measure()

    def advance(self, action: Tensor) -> Tensor:
        direction = action @ self._moves if self.spec.continuous else self._moves[action]
        force = direction * self._acceleration
        if self.agents_collide:
            force = force - _contact(self.to_others, self.other_distance, self._reach)
        if self.landmark_radius is not None:
            reach = self._radius + self.landmark_radius
            force = force - _contact(self.to_landmarks, self.landmark_distance, reach)
        self.position = self.position.add(self.velocity, alpha=TIME_STEP)
        self.velocity = (self.velocity * (1 - DAMPING)).add_(force, alpha=TIME_STEP)
        if self._max_speed is not None:
            speed = self.velocity.norm(dim=-1, keepdim=True)
            self.velocity = self.velocity * (self._max_speed / speed).clamp(max=1)
        self.measure()
        return self.rewards()

    def look(self) -> tuple[Tensor, Tensor]:
        obs = self.observations()
        joined = obs.flatten(1)
        return obs, joined if self._observed is None else joined.index_select(1, self._observed)


class GoalEnv(ParticleEnv):
    """One landmark, drawn for each episode, is the goal. Nothing collides."""

    agents_collide = False

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.goal = torch.zeros_like(self.time)

    def restart(self, mask: Tensor) -> None:
        super().restart(mask)
        count = self.landmarks.shape[1]
        drawn = torch.randint(count, self.goal.shape, generator=self.generator, device=self.device)
        self.goal = torch.where(mask, drawn, self.goal)

    def to_goal(self) -> Tensor:
        """[E, N, 2]"""
        return self.to_landmarks.take_along_dim(self.goal.view(-1, 1, 1, 1), 2).squeeze(2)


def _contact(offset: Tensor, distance: Tensor, reach: Tensor) -> Tensor:
    """[E, N, 2] the sum of soft contact forces, pointing towards what is touched."""
    # The floor keeps far pairs out of denormal numbers, which are slow and add nothing.
    overlap = ((reach - distance) / CONTACT_MARGIN).clamp_(min=-40)
    strength = torch.nn.functional.softplus(overlap) * (CONTACT_MARGIN * CONTACT_FORCE)
    return (offset * (strength / distance.clamp(min=1e-12)).unsqueeze(-1)).sum(2)
