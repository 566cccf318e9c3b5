"""Some of a saved team's agents, playing without the others."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from marl_rllib.data.batch import FRAME_FIELDS, Batch, TeamObservation
from marl_rllib.data.masked import greedy
from marl_rllib.policy.network import NetworkPolicy
from marl_rllib.policy.team import Memory, TeamPolicy


class SubteamPolicy(TeamPolicy):
    """The whole team's policy acts, with the other agents absent. So each keeps its own id."""

    columns: Tensor
    sources: Tensor

    def __init__(self, whole: NetworkPolicy) -> None:
        self.blueprint = blueprint = whole.blueprint
        super().__init__(whole.spec.subset(blueprint.plays))
        self.neighborhood, self.max_neighbors = whole.neighborhood, whole.max_neighbors
        self.sees_last_action, self._held = whole.sees_last_action, (whole,)
        for name, part in whole.named_children():  # so that its weights keep their names
            self.add_module(name, part)
        columns = [whole.spec.index[agent] for agent in self.spec.agents]
        sources = [self.spec.index.get(agent, self.spec.size) for agent in whole.spec.agents]
        self.register_buffer("columns", torch.tensor(columns), persistent=False)
        self.register_buffer("sources", torch.tensor(sources), persistent=False)

    @property
    def whole(self) -> NetworkPolicy:
        return self._held[0]

    def _spread(self, values: Tensor, axis: int, name: str = "") -> Tensor:
        """With the absent agents, and padded as the whole team's are."""
        spec = self.whole.spec
        if name == "neighbors":
            values = torch.where(values < 0, -1, self.columns[values])
        elif name in ("obs", "history"):
            values = torch.nn.functional.pad(values, (0, spec.obs_size - values.shape[-1]))
        elif name in ("legal", "last_action", "mean_action") and values.shape[-1]:
            values = torch.nn.functional.pad(values, (0, spec.action_size - values.shape[-1]))
        blank = torch.zeros_like(values.narrow(axis, 0, 1))
        return torch.cat([values, blank], axis).index_select(axis, self.sources)

    def _frames(self, seen: TeamObservation, axis: int) -> dict[str, Any]:
        given = {name: getattr(seen, name) for name in FRAME_FIELDS if name != "state"}
        return {name: self._spread(it, axis, name) for name, it in given.items() if it is not None}

    def _own(self, memory: Memory) -> Memory:
        return Memory(
            history=memory.history[:, :, self.columns, : self.spec.obs_size],
            last_action=memory.last_action[:, self.columns, : self.spec.action_size],
            memory=memory.memory[:, self.columns],
        )

    def _for_whole(self, memory: Memory) -> Memory:
        axes = {"history": 2, "last_action": 1, "memory": 1}
        return Memory(**{n: self._spread(getattr(memory, n), at, n) for n, at in axes.items()})

    def start(self, copies: int, device: torch.device) -> Memory:
        return self._own(self.whole.start(copies, device))

    def outputs(self, observation: TeamObservation, memory: Memory) -> tuple[Tensor, Tensor]:
        seen = replace(observation, **self._frames(observation, 1))
        output, hidden = self.whole.outputs(seen, self._for_whole(memory))
        return output[:, self.columns, : self.spec.action_size], hidden[:, self.columns]

    def step(
        self,
        observation: TeamObservation,
        memory: Memory,
        explore: bool,
        generator: torch.Generator,
    ) -> tuple[Tensor, Memory]:
        seen = replace(observation, **self._frames(observation, 1))
        action, after = self.whole.step(seen, self._for_whole(memory), explore, generator)
        action = action[:, self.columns]
        if self.whole.spec.continuous:
            action = action[..., : self.spec.action_size]
            action = action if self.spec.continuous else greedy(action, observation.legal)
        return action, self._own(after)

    def next_actions(self, batch: Batch, generator: torch.Generator) -> Tensor:
        history, memory = self._spread(batch.history, 2, "history"), self._spread(batch.memory, 1)
        whole = replace(batch, **self._frames(batch, 2), history=history, memory=memory)
        actions = self.whole.in_mode(self.sampled).next_actions(whole, generator)
        return actions[:, :, self.columns, : self.spec.action_size]
