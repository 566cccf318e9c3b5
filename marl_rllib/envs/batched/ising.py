"""The Ising model as a game (Yang et al., 2018)."""

from dataclasses import replace

import torch
from gymnasium import spaces
from torch import Tensor

from marl_rllib.envs.batched.base import MOST_AGENTS, FixedLengthEnv, whole
from marl_rllib.envs.protocol import Observation
from marl_rllib.envs.spaces.spec import EnvSpec


class Ising(FixedLengthEnv):
    """Spins on a torus. One that acts earns half its spin times the sum of its four neighbours'.

    The checkerboard's colours act in turn, so the neighbours' last actions are their spins. An odd
    side takes a third colour. Agents observe nothing; the `order` info is |up - down| / N.
    """

    def __init__(
        self,
        *,
        copies: int,
        device: torch.device,
        size: int = 20,
        height: int | None = None,
        max_cycles: int = 200,
    ) -> None:
        width = whole("size", size, 3, MOST_AGENTS // 3)
        height = whole("height", width if height is None else height, 3, MOST_AGENTS // width)
        count = width * height
        spec = EnvSpec(
            tuple(f"spin_{index}" for index in range(count)),
            (spaces.Box(0, 1, (1,)),) * count,
            (spaces.Discrete(2),) * count,
            state_size=count,
            turn_based=True,
        )
        super().__init__(spec, whole("max_cycles", max_cycles, 1, 10**9), copies, device)
        self.shape = (height, width)
        grid = torch.arange(count, device=device).view(height, width)
        around = [grid.roll(shift, axis) for axis in (0, 1) for shift in (1, -1)]
        self._neighbors = torch.stack(around, -1).flatten(0, 1)  # [N, 4]
        self._position = torch.stack([grid // width, grid % width], -1).flatten(0, 1).float()
        self._colours = 3 if width % 2 or height % 2 else 2
        colour = _ring(height).unsqueeze(1) + _ring(width)
        self._colour = (colour.flatten() % self._colours).to(device)
        self._nothing = torch.zeros(copies, count, 1, device=device)
        self.spin = torch.ones(copies, count, device=device)

    def _turn(self) -> Tensor:
        return self._colour == (self.time % self._colours).unsqueeze(1)

    def restart(self, mask: Tensor) -> None:
        drawn = torch.where(self.uniform([self.spec.size]) < 0, -1.0, 1.0)
        self.spin = torch.where(mask.unsqueeze(1), drawn, self.spin)

    def advance(self, action: Tensor) -> Tensor:
        turn = self._turn()
        self.spin = torch.where(turn, 2.0 * action - 1, self.spin)
        return self.spin * self.spin[:, self._neighbors].sum(-1) * turn / 2

    def look(self) -> tuple[Tensor, Tensor]:
        return self._nothing, self.spin

    def info(self) -> dict[str, Tensor]:
        return {"order": self.spin.mean(1).abs()}

    def _observe(self, alive: Tensor) -> Observation:
        acting = self._turn()
        return replace(
            super()._observe(alive),
            acting=acting,
            waiting=~acting,
            position=self._position.expand(self.copies, -1, -1),
            neighbors=self._neighbors.expand(self.copies, -1, -1),
        )


def _ring(length: int) -> Tensor:
    """Colours for a ring, in which no two neighbours are alike."""
    colours = torch.arange(length) % 2
    colours[-1] = 2 if length % 2 else 1
    return colours
