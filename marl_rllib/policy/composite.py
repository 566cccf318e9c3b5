"""The head of an action that is a vector of parts, and making a policy's head."""

import torch
from torch import Generator, Tensor

from marl_rllib.data.losses import cross_entropy, straight_through
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.policy.heads import (
    HEADS,
    Categorical,
    Deterministic,
    Gaussian,
    Head,
    SquashedGaussian,
    entropy_of,
    gumbel_like,
)
from marl_rllib.policy.parts import SideBySide


class Composite(Head):
    """One head for the Box, if the algorithm can have one, and another for each choice.

    Log-probabilities and entropies add. `exploration` is the choices', and `box` has its own.
    """

    def __init__(self, kind: type[Head], spec: EnvSpec, shared: bool) -> None:
        """`kind` is the head that the algorithm takes for an action of one part."""
        super().__init__(spec, shared)
        self.kind, self.parts, self._size = kind, SideBySide(spec), spec.action_size
        self.box = kind(spec, shared) if issubclass(kind, Gaussian | Deterministic) else None
        self._choice = Categorical(spec) if self.box else kind(spec)
        self._choice.register_buffer("exploration", self.exploration, persistent=False)
        self.outputs = self.box.outputs if self.box else spec.action_size

    @property
    def choice(self) -> Head:
        self._choice.exploration = self.exploration  # moving to a device unties the two
        return self._choice

    def _by_part(self, output: Tensor, legal: Tensor) -> tuple[Tensor, Tensor]:
        return self.parts.split(output[..., : self._size]), self.parts.split(legal)

    def best(self, output: Tensor, legal: Tensor) -> Tensor:
        action = self.parts.encoded(self.choice.best(*self._by_part(output, legal)))
        return action + self.box.best(output, self.parts.of_box(legal)) if self.box else action

    def sample(self, output: Tensor, legal: Tensor, generator: Generator) -> Tensor:
        action = self.parts.encoded(self.choice.sample(*self._by_part(output, legal), generator))
        if self.box is None:
            return action
        return action + self.box.sample(output, self.parts.of_box(legal), generator)

    def assess(self, output: Tensor, legal: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        scores, allowed = self._by_part(output, legal)
        picks, has_options = self.parts.split(action).argmax(-1), allowed.any(-1)
        log_prob, entropy = (
            (each * has_options).sum(-1) for each in self.choice.assess(scores, allowed, picks)
        )
        if self.box is None:
            return log_prob, entropy
        density, spread = self.box.assess(output, self.parts.of_box(legal), action)
        return log_prob + density, entropy + spread

    def mismatch(self, output: Tensor, legal: Tensor, action: Tensor) -> Tensor:
        scores, allowed = self._by_part(output, legal)
        by_part = cross_entropy(scores, allowed, self.parts.split(action).argmax(-1))
        total = (by_part * allowed.any(-1)).sum(-1)
        if self.box is None:
            return total
        return total + self.box.mismatch(output, self.parts.of_box(legal), action)

    def probabilities(self, output: Tensor, legal: Tensor) -> Tensor:
        """Of each option within its part."""
        return self.parts.joined(self.choice.probabilities(*self._by_part(output, legal)))

    def shaken(self, output: Tensor, scale: float, generator: Generator) -> Tensor:
        return output + scale * gumbel_like(output, generator) * self.per_row(self.parts.is_choice)

    def _relaxed_choices(
        self, output: Tensor, legal: Tensor, generator: Generator, temperature: float
    ) -> Tensor:
        scores, allowed = self._by_part(output, legal)
        scores = scores + gumbel_like(scores, generator)
        return self.parts.joined(straight_through(scores, allowed, temperature))

    def relaxed(
        self, output: Tensor, legal: Tensor, generator: Generator, temperature: float
    ) -> Tensor:
        assert self.box
        choices = self._relaxed_choices(output, legal, generator, temperature)
        return choices + self.box.best(output, self.parts.of_box(legal))

    def perturb(self, action: Tensor, noise: Tensor, legal: Tensor) -> Tensor:
        assert isinstance(self.box, Deterministic)
        of_box = self.parts.of_box(legal)
        return torch.where(of_box, self.box.perturb(action, noise, of_box), action)

    def draw(self, output: Tensor, legal: Tensor, generator: Generator) -> tuple[Tensor, Tensor]:
        """As SquashedGaussian's. A choice adds the mean of its log-probability, which is exact."""
        assert isinstance(self.box, SquashedGaussian)
        vector, density = self.box.draw(output, self.parts.of_box(legal), generator)
        entropy = entropy_of(self.probabilities(output, legal) * legal)
        return vector + self._relaxed_choices(output, legal, generator, 1.0), density - entropy


def make_head(name: str, spec: EnvSpec, shared: bool, action_parts: bool) -> Head:
    if action_parts and spec.has_parts and spec.continuous:
        return Composite(HEADS[name], spec, shared)
    return HEADS[name](spec, shared)


def usual_name(head: Head) -> str | None:
    """What make_head() makes it from, or None for a head of the user's."""
    kind = head.kind if isinstance(head, Composite) else type(head)
    return kind.name if kind in HEADS.values() else None
