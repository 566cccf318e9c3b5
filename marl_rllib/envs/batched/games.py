"""Small team games with known answers. Every agent is paid the payoff."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from marl_rllib.envs.batched.base import FixedLengthEnv
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.errors import InputError


def _table(name: str, payoff: Any, device: torch.device) -> Tensor:
    try:
        table = torch.from_numpy(np.array(payoff, np.float32))
    except (TypeError, ValueError):
        table = torch.empty(0)
    if table.ndim == 0 or table.numel() == 0 or not table.isfinite().all():
        raise InputError(
            f"env.kwargs.{name}: should be a table of numbers with one axis per agent, "
            f"such as [[0, 1], [1, 8]] (got {payoff!r:.80})"
        )
    return table.to(device)


class StageGame(FixedLengthEnv):
    """Everyone sees, one-hot, which of the stages the game is in; each stage has a payoff table."""

    terminates = True

    def __init__(self, tables: Tensor, length: int, copies: int, device: torch.device) -> None:
        stages, *actions = tables.shape
        spec = EnvSpec(
            tuple(f"agent_{index}" for index in range(len(actions))),
            (spaces.Box(0, 1, (stages,)),) * len(actions),
            tuple(spaces.Discrete(count) for count in actions),
            state_size=stages,
        )
        super().__init__(spec, length, copies, device)
        self.tables = tables
        self._one_hot = torch.eye(stages, device=device)
        self.stage = torch.zeros_like(self.time)

    def restart(self, mask: Tensor) -> None:
        self.stage = self.stage.masked_fill(mask, 0)

    def advance(self, action: Tensor) -> Tensor:
        return self.tables[self.stage, *action.unbind(1)].unsqueeze(1).expand_as(action)

    def look(self) -> tuple[Tensor, Tensor]:
        state = self._one_hot[self.stage]
        return state.unsqueeze(1).expand(-1, self.spec.size, -1), state


class MatrixGame(StageGame):
    """One step. `payoff` has an axis per agent; the default is the climbing game."""

    def __init__(
        self,
        *,
        copies: int,
        device: torch.device,
        payoff: Any = ((11, -30, 0), (-30, 7, 0), (0, 6, 5)),
    ) -> None:
        super().__init__(_table("payoff", payoff, device).unsqueeze(0), 1, copies, device)


class TwoStep(StageGame):
    """Rashid et al. (2018), section 5, with stages 1, 2A and 2B.

    The first agent's first action picks 2A (action 0), where everything pays `safe_payoff`, or 2B
    (any other), which pays by the table `payoff`.
    """

    def __init__(
        self,
        *,
        copies: int,
        device: torch.device,
        payoff: Any = ((0, 1), (1, 8)),
        safe_payoff: float = 7.0,
    ) -> None:
        risky = _table("payoff", payoff, device)
        if not isinstance(safe_payoff, int | float):
            raise InputError(f"env.kwargs.safe_payoff: should be a number (got {safe_payoff!r})")
        tables = [torch.zeros_like(risky), torch.full_like(risky, safe_payoff), risky]
        super().__init__(torch.stack(tables), 2, copies, device)

    def advance(self, action: Tensor) -> Tensor:
        reward = super().advance(action)
        self.stage = torch.where(self.stage == 0, 1 + (action[:, 0] > 0), self.stage)
        return reward
