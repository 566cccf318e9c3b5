"""One RLModule per team."""

from typing import Any

import torch
from gymnasium import spaces
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.apis import InferenceOnlyAPI
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.core.rl_module.torch import TorchRLModule

from marl_rllib.algorithms.method import Method
from marl_rllib.policy.team import TeamPolicy
from marl_rllib.training.plan import Plan
from marl_rllib.training.teams import Team


class TeamModule(TorchRLModule, InferenceOnlyAPI):
    """Holds the team's `policy` and, on a learner, the `method` that trains it, if any does.

    The acting passes take a TeamObservation under "obs" and a Memory under "state_in"; the
    training pass takes a Batch under "batch", and gives each phase's Loss.
    """

    policy: TeamPolicy
    method: Method[Any]

    def setup(self) -> None:
        plan: Plan = self.model_config["plan"]
        team = plan.teams[self.model_config["team"]]
        if team.learns:
            self.method = plan.build_method(team.name)
        self.policy = self.method.policy if team.learns else team.build_policy()

    def get_non_inference_attributes(self) -> list[str]:
        return ["method"]

    def _act(self, batch: dict[str, Any], explore: bool) -> dict[str, Any]:
        observation = batch[Columns.OBS]
        device = observation.obs.device
        memory = batch.get(Columns.STATE_IN) or self.policy.start(len(observation.obs), device)
        generator = torch.Generator(device)
        generator.seed()
        with torch.no_grad():
            actions, memory = self.policy.step(observation, memory, explore, generator)
        return {Columns.ACTIONS: actions, Columns.STATE_OUT: memory}

    def _forward_inference(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        return self._act(batch, explore=False)

    def _forward_exploration(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        return self._act(batch, explore=True)

    def _forward_train(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        with torch.no_grad():
            prepared = self.method.prepare(batch["batch"])
        return {phase.name: phase.loss(prepared) for phase in self.method.phases()}


def team_spaces(team: Team) -> tuple[spaces.Tuple, spaces.Tuple]:
    return spaces.Tuple(team.spec.observation_spaces), spaces.Tuple(team.spec.action_spaces)


def module_spec(plan: Plan, inference_only: bool) -> MultiRLModuleSpec:
    specs = {}
    for name, team in plan.teams.items():
        observation_space, action_space = team_spaces(team)
        specs[name] = RLModuleSpec(
            module_class=TeamModule,
            observation_space=observation_space,
            action_space=action_space,
            inference_only=inference_only,
            model_config={"team": name, "plan": plan},
        )
    return MultiRLModuleSpec(rl_module_specs=specs)
