"""Heads turn a network's outputs [..., N, outputs] into actions."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import Generator, Tensor, nn

from marl_rllib.data.losses import cross_entropy, straight_through
from marl_rllib.data.masked import chosen, greedy, softmax
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.errors import InputError
from marl_rllib.networks.per_agent import PerAgent

IMITATED_STD = 0.25  # of a Gaussian that imitates, which must still explore
TINY = 1e-20  # keeps logarithms finite


def uniform_like(like: Tensor, generator: Generator) -> Tensor:
    return torch.rand(like.shape, generator=generator, device=like.device)


def normal_like(like: Tensor, generator: Generator) -> Tensor:
    return torch.randn(like.shape, generator=generator, device=like.device)


def gumbel_like(like: Tensor, generator: Generator) -> Tensor:
    """The argmax of logits plus this noise is a sample from their softmax."""
    return uniform_like(like, generator).clamp_(min=TINY).log_().neg_().log_().neg_()


def entropy_of(probabilities: Tensor) -> Tensor:
    return -(probabilities * (probabilities + TINY).log()).sum(-1)


def _uniform(legal: Tensor) -> Tensor:
    return legal / legal.sum(-1, keepdim=True).clamp(min=1)


def _one_hot_best(output: Tensor, legal: Tensor) -> Tensor:
    return nn.functional.one_hot(greedy(output, legal), output.shape[-1]).float()


class Head(PerAgent, ABC):
    """Turns a network's outputs into actions.

    `exploration` is the schedule's current value. It is saved, and sent, with the weights.
    """

    name: ClassVar[str] = ""
    exploration: Tensor

    def __init__(self, spec: EnvSpec, shared: bool = True) -> None:
        """`shared` says whether the team's agents share their weights."""
        super().__init__()
        self.outputs = spec.action_size  # that the network gives for each agent
        self._gives_vectors = spec.continuous
        self.register_buffer("exploration", torch.zeros(()))

    def best(self, output: Tensor, legal: Tensor) -> Tensor:
        """The action to deploy. With no legal action it is the first."""
        return greedy(output, legal)

    @abstractmethod
    def sample(self, output: Tensor, legal: Tensor, generator: Generator) -> Tensor:
        """The action to explore with."""

    def relaxed(
        self, output: Tensor, legal: Tensor, generator: Generator, temperature: float
    ) -> Tensor:
        """[..., N, A] an action that carries gradients: the best vector, or a one-hot draw."""
        if self._gives_vectors:
            return self.best(output, legal)
        return straight_through(self.shaken(output, 1, generator), legal, temperature)

    def shaken(self, output: Tensor, scale: float, generator: Generator) -> Tensor:
        """With Gumbel noise on the scores of choices. At a `scale` of 1, their best is a draw."""
        return output if self._gives_vectors else output + scale * gumbel_like(output, generator)

    def mismatch(self, output: Tensor, legal: Tensor, action: Tensor) -> Tensor:
        """[..., N] how far it is from taking `action`: a cross-entropy, or a mean squared error."""
        if self._gives_vectors:
            errors = (self.best(output, legal) - action).square() * legal
            return errors.sum(-1) / legal.sum(-1).clamp(min=1)
        return cross_entropy(output, legal, action)

    def assess(self, output: Tensor, legal: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """[..., N] each: the log-probability that sample() gives `action`, and its entropy."""
        raise InputError(
            f"This algorithm needs a head with assess(): {type(self).__name__} has none"
        )

    def probabilities(self, output: Tensor, legal: Tensor) -> Tensor:
        """[..., N, A] of each discrete action."""
        raise InputError(f"This algorithm needs probabilities(): {type(self).__name__} has none")


class EpsilonGreedy(Head):
    """The best legal action, or with probability ε = `exploration` a uniformly random one."""

    name = "epsilon_greedy"

    def sample(self, output: Tensor, legal: Tensor, generator: Generator) -> Tensor:
        explore = uniform_like(output[..., :1], generator) < self.exploration
        return greedy(torch.where(explore, uniform_like(output, generator), output), legal)

    def probabilities(self, output: Tensor, legal: Tensor) -> Tensor:
        return torch.lerp(_one_hot_best(output, legal), _uniform(legal), self.exploration)


class Boltzmann(Head):
    """A draw from the softmax of Q over the temperature `exploration`, which may be 0."""

    name = "boltzmann"

    def sample(self, output: Tensor, legal: Tensor, generator: Generator) -> Tensor:
        return greedy(output + self.exploration * gumbel_like(output, generator), legal)

    def probabilities(self, output: Tensor, legal: Tensor) -> Tensor:
        warm = softmax(output / self.exploration.clamp(min=1e-8), legal)
        return torch.where(self.exploration > 0, warm, _one_hot_best(output, legal))


class Categorical(Head):
    """A softmax that gives way to a uniform legal action with probability ε = `exploration`."""

    name = "categorical"

    def probabilities(self, output: Tensor, legal: Tensor) -> Tensor:
        return torch.lerp(softmax(output, legal), _uniform(legal), self.exploration)

    def sample(self, output: Tensor, legal: Tensor, generator: Generator) -> Tensor:
        explore = uniform_like(output[..., :1], generator) < self.exploration
        return greedy(gumbel_like(output, generator) + output * ~explore, legal)

    def assess(self, output: Tensor, legal: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        probabilities = self.probabilities(output, legal)
        logs = (probabilities + TINY).log()
        return chosen(logs, action), -(probabilities * logs).sum(-1)


class Gaussian(Head):
    """A learnt deviation per dimension. Only what the environment gets is clipped."""

    name = "gaussian"

    def __init__(self, spec: EnvSpec, shared: bool = True) -> None:
        super().__init__(spec, shared)
        self.log_std = nn.Parameter(
            torch.full((1 if shared else spec.size, spec.action_size), -0.5)
        )

    def _log_std(self) -> Tensor:
        return self.log_std if len(self.log_std) == 1 else self.per_row(self.log_std)

    def best(self, output: Tensor, legal: Tensor) -> Tensor:
        return output * legal

    def mismatch(self, output: Tensor, legal: Tensor, action: Tensor) -> Tensor:
        too_wide = (self._log_std() - math.log(IMITATED_STD)).clamp(min=0).square().mean(-1)
        return super().mismatch(output, legal, action) + too_wide

    def sample(self, output: Tensor, legal: Tensor, generator: Generator) -> Tensor:
        return (output + self._log_std().exp() * normal_like(output, generator)) * legal

    def assess(self, output: Tensor, legal: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        spread = self._log_std() + math.log(2 * math.pi) / 2
        density = -((action - output) / self._log_std().exp()).square() / 2 - spread
        return (density * legal).sum(-1), ((spread + 0.5) * legal).sum(-1)


class Deterministic(Head):
    """tanh in the bounded dimensions, with Gaussian noise of deviation `exploration`."""

    name = "deterministic"
    limit: Tensor

    def __init__(self, spec: EnvSpec, shared: bool = True) -> None:
        super().__init__(spec, shared)
        low, high = spec.action_bounds()
        limit = torch.where((high - low).isfinite(), 1, math.inf)
        self.register_buffer("limit", limit, persistent=False)

    def best(self, output: Tensor, legal: Tensor) -> Tensor:
        return torch.where(self.per_row(self.limit) == 1, output.tanh(), output) * legal

    def perturb(self, action: Tensor, noise: Tensor, legal: Tensor) -> Tensor:
        limit = self.per_row(self.limit)
        return (action + noise).clamp(-limit, limit) * legal

    def sample(self, output: Tensor, legal: Tensor, generator: Generator) -> Tensor:
        noise = self.exploration * normal_like(output, generator)
        return self.perturb(self.best(output, legal), noise, legal)


class SquashedGaussian(Deterministic):
    """A mean and a log deviation for each dimension. A draw goes through tanh where bounded."""

    name = "squashed_gaussian"

    def __init__(self, spec: EnvSpec, shared: bool = True) -> None:
        super().__init__(spec, shared)
        self.outputs = 2 * spec.action_size

    def best(self, output: Tensor, legal: Tensor) -> Tensor:
        return super().best(output.chunk(2, -1)[0], legal)

    def draw(self, output: Tensor, legal: Tensor, generator: Generator) -> tuple[Tensor, Tensor]:
        """An action [..., N, A] that carries gradients, and its log density [..., N]."""
        mean, spread = output.chunk(2, -1)
        log_std = 3.5 * spread.tanh() - 1.5  # from -5 to 2
        noise = normal_like(mean, generator)
        raw = mean + log_std.exp() * noise
        log_slope = 2 * (math.log(2) - raw - nn.functional.softplus(-2 * raw))  # of tanh
        density = -(noise.square() + math.log(2 * math.pi)) / 2 - log_std
        density = density - log_slope * (self.per_row(self.limit) == 1)
        return super().best(raw, legal), (density * legal).sum(-1)

    def sample(self, output: Tensor, legal: Tensor, generator: Generator) -> Tensor:
        return self.draw(output, legal, generator)[0]


HEADS: dict[str, type[Head]] = {
    head.name: head
    for head in (EpsilonGreedy, Boltzmann, Categorical, Gaussian, Deterministic, SquashedGaussian)
}
