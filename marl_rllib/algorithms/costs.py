"""A limit on an episode's cost: the cost's critic, and a Lagrange multiplier under PID control."""

import torch
from torch import Tensor, nn

from marl_rllib.data import replicas
from marl_rllib.data.batch import Batch
from marl_rllib.networks.normalizers import TINY, RewardScaler, ValueScaler

AIM = 0.8  # of the limit, since the cost wavers about its aim
PROPORTIONAL, INTEGRAL, DERIVATIVE = 1.5, 60.0, 0.5  # the integral is over the whole run
QUICK, SLOW = 0.005, 0.02  # the shares of the run that the two averages of the cost span
LARGEST_ERROR, LARGEST_OUTPUT = 2.0, 9.0
LEAST_WEIGHT = 0.02  # the size from which the multiplier moves by factors, and not by steps


class Multiplier(nn.Module):
    """After Stooke et al. (2020), but on the cost over its aim, which has no units."""

    averages: Tensor  # of an episode's cost: the quick one, and the slow one
    integral: Tensor
    weight: Tensor

    def __init__(self, limit: float) -> None:
        super().__init__()
        self.aim = AIM * limit
        self.register_buffer("averages", torch.full((2,), self.aim))
        self.register_buffer("integral", torch.zeros(()))
        self.register_buffer("weight", torch.zeros(()))

    def follow(self, cost: Tensor, share: float) -> None:
        """`cost` is an episode's, as it was over the last `share` of the run."""
        for average, span in zip(self.averages, (QUICK, SLOW), strict=True):
            average.lerp_(cost, min(share / span, 1))
        error, earlier = ((self.averages - self.aim) / max(self.aim, TINY)).clamp(-1, LARGEST_ERROR)
        self.integral.add_(INTEGRAL * min(share, QUICK) * error).clamp_(0, LARGEST_OUTPUT)
        output = self.integral + PROPORTIONAL * error + DERIVATIVE * (error - earlier).clamp(min=0)
        self.weight.copy_(LEAST_WEIGHT * output.clamp(0, LARGEST_OUTPUT).expm1())


class Cost(nn.Module):
    """Its critic learns from the cost over its running size, as the reward's critic does."""

    def __init__(self, name: str, limit: float, critic: nn.Module, index: int) -> None:
        super().__init__()
        self.name, self.critic, self.multiplier = name, critic, Multiplier(limit)
        self.scaler, self.value_scaler = RewardScaler(1.0, normalize=True), ValueScaler(True)
        self.target = f"cost_{index}"  # its name in Batch.prepared, and among the target networks

    def observe(self, fresh: Batch, episode_steps: float, share: float) -> None:
        """The rate in the newest rows tells of an episode's cost long before any episode ends."""
        paid = fresh.info(self.name)
        self.scaler.update(paid.mean(-1), fresh.valid)
        total = replicas.summed((paid.mean(-1) * fresh.valid).sum())
        steps = replicas.summed(fresh.valid.sum()).clamp(min=1)
        self.multiplier.follow(episode_steps * total / steps, share)
