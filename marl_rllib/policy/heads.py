"""Heads turn a network's outputs [..., N, A] into actions."""

from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import Tensor, nn

from marl_rllib.data.masked import greedy
from marl_rllib.envs.spec import EnvSpec


def uniform_like(like: Tensor, generator: torch.Generator) -> Tensor:
    return torch.rand(like.shape, generator=generator, device=like.device)


class Head(nn.Module, ABC):
    """`exploration` is the schedule's current value. It is saved, and sent, with the weights."""

    name: ClassVar[str]
    exploration: Tensor
    slots: Tensor

    def __init__(self, spec: EnvSpec, shared: bool) -> None:
        super().__init__()
        self.register_buffer("exploration", torch.zeros(()))
        self.register_buffer("slots", spec.action_slots(), persistent=False)

    def best(self, output: Tensor, legal: Tensor) -> Tensor:
        """The action to deploy. With no legal action it is the first."""
        return greedy(output, legal)

    @abstractmethod
    def sample(self, output: Tensor, legal: Tensor, generator: torch.Generator) -> Tensor:
        """The action to explore with."""


class EpsilonGreedy(Head):
    name = "epsilon_greedy"

    def sample(self, output: Tensor, legal: Tensor, generator: torch.Generator) -> Tensor:
        explore = uniform_like(output[..., :1], generator) < self.exploration
        return greedy(torch.where(explore, uniform_like(output, generator), output), legal)


HEADS: dict[str, type[Head]] = {head.name: head for head in (EpsilonGreedy,)}
