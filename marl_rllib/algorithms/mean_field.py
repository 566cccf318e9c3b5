"""Settings that the mean-field methods share."""

from collections.abc import Iterator

from marl_rllib.algorithms.settings import MethodSettings, Reward, SampledAgents
from marl_rllib.policy.mean_field import Neighborhood


class MeanFieldSettings(Neighborhood, SampledAgents, MethodSettings):
    reward: Reward = "own"
    agent_id: bool = False  # so that no weight depends on the population

    def doubts(self, steps: int) -> Iterator[str]:
        yield from super().doubts(steps)
        for kind in ("nearest", "radius"):
            usual = Neighborhood.model_fields[kind].default
            if self.neighborhood != kind and getattr(self, kind) != usual:
                yield f"{kind} has no effect unless neighborhood is {kind}."
