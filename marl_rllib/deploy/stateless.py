"""A team's step, in its mode, as a function of named tensors. It runs the policy's own code."""

from copy import copy, deepcopy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from marl_rllib.deploy.decoder import Decoder
from marl_rllib.envs.protocol import Observation
from marl_rllib.policy.joint import JointPolicy
from marl_rllib.policy.mean_field import Neighborhood
from marl_rllib.policy.team import Memory, TeamPolicy

_TEAM = "team"


class _InPairs(Neighborhood):
    """A graph can hold neither a k-d tree nor a check of the positions."""

    def _count_around(self, action: Tensor, position: Tensor) -> Tensor:
        return self._count_in_pairs(action, torch.where(position.isfinite(), position, 0))


class _WithoutGenerators(TorchFunctionMode):
    """A graph can hold no generator, and draws from its runtime's. This covers users' heads too."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kept = {name: value for name, value in (kwargs or {}).items() if name != "generator"}
        return func(*args, **kept)


class StatelessStep(nn.Module):
    """From the tensors that `example` names to the action, and then the next of each `carried`."""

    def __init__(self, policy: TeamPolicy) -> None:
        super().__init__()
        self.policy, self.decoder = deepcopy(policy), Decoder(policy.spec)
        if policy.neighborhood:
            self.policy.neighborhood = _InPairs.parse(policy.neighborhood.model_dump())
        self._joint = JointPolicy(policy.spec, {_TEAM: self.policy}, 1, torch.Generator())
        self._slots = policy.spec.action_slots()
        self.carried = [name for name, each in vars(self._blank(1)).items() if each.numel()]

    def _blank(self, rows: int) -> Memory:
        blank = self.policy.start(rows, self._joint.device)
        return replace(blank, history=blank.history.double()) if self.policy.precise else blank

    def example(self, rows: int) -> dict[str, Tensor]:
        """Random inputs, of about the size that training saw."""
        spec, generator = self.policy.spec, torch.Generator().manual_seed(rows)
        normalizer: Any = self.policy.normalizer
        near, listed = self.policy.neighborhood, self.policy.max_neighbors

        def draw(*shape: int) -> Tensor:
            return torch.randn(rows, spec.size, *shape, generator=generator)

        obs = draw(spec.obs_size)
        if len(normalizer.mean):
            mean, deviation = (
                it[..., : spec.obs_size] for it in (normalizer.mean, normalizer.deviation)
            )
            obs = mean + deviation * obs
        if self.policy.precise:
            obs = obs.double() + normalizer.origin
        inputs = {
            "obs": obs,
            "legal": draw(spec.action_size) < 1,
            "acting": draw() < 1,
        }
        if near and spec.turn_based:
            inputs["waiting"] = ~inputs["acting"]
        if listed or (near and near.neighborhood == "graph"):
            shape = draw(listed or 2).shape
            inputs["neighbors"] = torch.randint(-1, spec.size, shape, generator=generator)
        if near and near.neighborhood in ("nearest", "radius"):
            inputs["position"] = draw(2)
        return inputs | {name: getattr(self._blank(rows), name) for name in self.carried}

    def forward(self, inputs: dict[str, Tensor]) -> tuple[Tensor, ...]:
        obs, legal, acting = inputs["obs"], inputs["legal"] & self._slots, inputs["acting"]
        joint = copy(self._joint)
        joint.copies = obs.shape[0]
        memory = vars(self._blank(joint.copies)) | {name: inputs[name] for name in self.carried}
        joint.memories = {_TEAM: Memory(**memory)}
        rest = {n: inputs[n] for n in ("waiting", "position", "neighbors") if n in inputs}
        seen = Observation(obs=obs, legal=legal, alive=acting, acting=acting, **rest)
        with _WithoutGenerators():
            action = joint.for_env(joint.act(joint.by_team(seen), explore=False))
        after = (getattr(joint.memories[_TEAM], name) for name in self.carried)
        return self.decoder(action, legal), *after
