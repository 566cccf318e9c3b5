"""Gaussian squeeze, with the constants of Yang et al. (2018)."""

import torch
from gymnasium import spaces
from torch import Tensor

from marl_rllib.envs.batched.base import MOST_AGENTS, FixedLengthEnv, number, whole
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.errors import InputError


class GaussianSqueeze(FixedLengthEnv):
    """N agents each pick 0 to 9. With x their sum, all earn x exp(-(x - mu)² / sigma²).

    That is nearly 0 for random play by hundreds, so `log_reward` pays its logarithm instead, with
    x at least 1. Either way the `payoff` info is the episode's true reward per step.
    """

    def __init__(
        self,
        *,
        copies: int,
        device: torch.device,
        N: int = 100,
        mu: float = 400,
        sigma: float = 200,
        log_reward: bool = False,
        max_cycles: int = 10,
    ) -> None:
        whole("N", N, 1, MOST_AGENTS)
        if not isinstance(log_reward, bool):
            raise InputError(f"env.kwargs.log_reward: should be true or false (got {log_reward!r})")
        spec = EnvSpec(
            tuple(f"agent_{index}" for index in range(N)),
            (spaces.Box(0, 1, (1,)),) * N,
            (spaces.Discrete(10),) * N,
            state_size=1,
        )
        super().__init__(spec, whole("max_cycles", max_cycles, 1, 10**9), copies, device)
        self.mu, self.sigma = number("mu", mu, 0, 1e9), number("sigma", sigma, 1e-3, 1e9)
        self._log_reward = log_reward
        self._nothing = torch.zeros(copies, N, 1, device=device)
        self._earned = torch.zeros(copies, device=device)

    def restart(self, mask: Tensor) -> None:
        self._earned = self._earned.masked_fill(mask, 0)

    def advance(self, action: Tensor) -> Tensor:
        total = action.sum(1).float()
        exponent = -((total - self.mu) / self.sigma).square()
        payoff = total * exponent.exp()
        self._earned = self._earned + payoff
        reward = total.clamp(min=1).log() + exponent if self._log_reward else payoff
        return reward.unsqueeze(1).expand_as(action)

    def look(self) -> tuple[Tensor, Tensor]:
        return self._nothing, self._nothing[:, 0]

    def info(self) -> dict[str, Tensor]:
        return {"payoff": self._earned / self.time}
