"""An action with several parts, such as a row of switches, or a choice beside a Box.

A network has an output for each option of each part, and an action scores the sum of its options.
So under a softmax the parts are independent, and Q-learners branch (Tavakoli et al., 2018).
"""

from collections.abc import Callable
from itertools import accumulate

import torch
from torch import Tensor

from marl_rllib.data.masked import greedy
from marl_rllib.envs.spaces.actions import ActionCodec
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.networks.per_agent import PerAgent


class ActionParts(PerAgent):
    """For an action of one part, whose options O are just its A actions or dimensions."""

    def __init__(self, spec: EnvSpec) -> None:
        super().__init__()
        self.size = spec.action_size  # O

    def scores(self, outputs: Tensor) -> Tensor:
        """[..., N, A] from a score for each option [..., N, O]."""
        return outputs

    def options(self, actions: Tensor) -> Tensor:
        """[..., N, O] what a network sees of encoded `actions` [..., N, A]."""
        return actions

    def greedy(self, scores: Tensor, legal: Tensor) -> Tensor:
        """The legal action with the highest score, as a Batch holds it."""
        return greedy(scores, legal)

    def summed(self, of_part: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
        """[..., N] the sum over the parts of a function from `tensors` [..., options] to [...]."""
        return of_part(*tensors)

    def count(self) -> Tensor | int:
        """How many of an agent's A scores add up to one action's."""
        return 1


class Combinations(ActionParts):
    """The action is the index of a combination, so that a mask may rule out any of them."""

    taken: Tensor

    def __init__(self, spec: EnvSpec) -> None:
        super().__init__(spec)
        self.size = max(sum(codec.options) for codec in spec.action_codecs)
        codecs = spec.action_codecs
        if all(codec.options == codecs[0].options for codec in codecs):
            codecs = codecs[:1]
        taken = torch.stack([self._options_taken(codec, spec.action_size) for codec in codecs])
        self.register_buffer("taken", taken, persistent=False)

    def _options_taken(self, codec: ActionCodec, actions: int) -> Tensor:
        """[A, O]"""
        picks = torch.unravel_index(torch.arange(codec.size), codec.options)
        taken = torch.zeros(actions, self.size)
        for pick, first in zip(picks, accumulate(codec.options, initial=0), strict=False):
            taken[torch.arange(codec.size), first + pick] = 1
        return taken

    def _times(self, x: Tensor, matrices: Tensor) -> Tensor:
        if len(matrices) == 1:
            return x @ matrices[0]
        return (x.unsqueeze(-1) * self.per_row(matrices)).sum(-2)

    def scores(self, outputs: Tensor) -> Tensor:
        return self._times(outputs, self.taken.mT)

    def options(self, actions: Tensor) -> Tensor:
        return self._times(actions, self.taken)


class SideBySide(ActionParts):
    """The action is a vector: a Box's dimensions, and then each of P choices, one-hot."""

    places: Tensor
    exists: Tensor
    sources: Tensor
    is_choice: Tensor

    def __init__(self, spec: EnvSpec) -> None:
        super().__init__(spec)
        codecs = spec.action_codecs
        parts = max(len(codec.choices) for codec in codecs)
        widest = max(max(codec.choices, default=0) for codec in codecs)
        places = torch.zeros(spec.size, parts, widest, dtype=torch.long)
        exists = torch.zeros_like(places, dtype=torch.bool)
        sources = torch.zeros(spec.size, spec.action_size, dtype=torch.long)
        is_choice = torch.zeros_like(sources, dtype=torch.bool)
        for agent, codec in enumerate(codecs):
            firsts = accumulate(codec.choices, initial=codec.dimensions)
            for part, (count, first) in enumerate(zip(codec.choices, firsts, strict=False)):
                places[agent, part, :count] = first + torch.arange(count)
                exists[agent, part, :count] = True
                sources[agent, first : first + count] = part * widest + torch.arange(count)
                is_choice[agent, first : first + count] = True
        tables = {"places": places, "exists": exists, "sources": sources, "is_choice": is_choice}
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)

    def of_box(self, legal: Tensor) -> Tensor:
        """`legal` with only the Box's dimensions."""
        return legal & ~self.per_row(self.is_choice)

    def split(self, x: Tensor) -> Tensor:
        """[..., N, A] to [..., N, P, options], padded with zeros."""
        places = self.per_row(self.places).flatten(-2).expand(*x.shape[:-1], -1)
        by_part = torch.unflatten(x.gather(-1, places), -1, self.places.shape[1:])
        return by_part * self.per_row(self.exists)

    def joined(self, by_part: Tensor) -> Tensor:
        """The reverse of split(), with zeros for a Box's dimensions."""
        sources = self.per_row(self.sources).expand(*by_part.shape[:-2], -1)
        return by_part.flatten(-2).gather(-1, sources) * self.per_row(self.is_choice)

    def encoded(self, picks: Tensor) -> Tensor:
        """[..., N, A] from each part's choice [..., N, P]."""
        options = torch.arange(self.places.shape[-1], device=picks.device)
        return self.joined((picks.unsqueeze(-1) == options).float())

    def greedy(self, scores: Tensor, legal: Tensor) -> Tensor:
        return self.encoded(greedy(self.split(scores), self.split(legal)))

    def summed(self, of_part: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
        return (of_part(*map(self.split, tensors)) * self.per_row(self.exists)[..., 0]).sum(-1)

    def count(self) -> Tensor:
        return self.per_row(self.exists)[..., 0].sum(-1)


def parts_of(spec: EnvSpec, by_part: bool) -> ActionParts:
    """`by_part` is the setting `action_parts`."""
    if not (by_part and spec.has_parts):
        return ActionParts(spec)
    return SideBySide(spec) if spec.continuous else Combinations(spec)
