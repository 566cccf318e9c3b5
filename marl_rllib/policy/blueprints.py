"""The blueprints of policies that see more than their own observations, and reading any."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.policy.mean_field import Neighborhood
from marl_rllib.policy.settings import PolicySettings
from marl_rllib.policy.team import Blueprint
from marl_rllib.policy.transformer import TransformerBlueprint


class JointObservationBlueprint(Blueprint):
    """Each agent also sees its whole team's observations."""

    @property
    def observations_seen(self) -> int:
        return self.settings.window * (1 + self.spec.size)

    def observed(self, own: Tensor) -> list[Tensor]:
        return [own, own.flatten(2).unsqueeze(2).expand(-1, -1, self.spec.size, -1)]

    def _stored_form(self) -> dict[str, Any]:
        return super()._stored_form() | {"joint_observation": True}


@dataclass(frozen=True, kw_only=True)
class MeanFieldBlueprint(Blueprint):
    neighborhood: Neighborhood

    def mean_field(self) -> Neighborhood:
        return self.neighborhood

    def network_settings(self) -> dict[str, Any]:
        return {**super().network_settings(), **self._stored_form()["neighborhood"]}

    def _stored_form(self) -> dict[str, Any]:
        stored = self.neighborhood.model_dump(include=set(Neighborhood.model_fields))
        return super()._stored_form() | {"neighborhood": stored}


def read_blueprint(data: Mapping[str, Any]) -> Blueprint:
    """From what `Blueprint.to_json` gave."""
    common = (
        EnvSpec.from_json(data["spec"]),
        PolicySettings.parse({"encoder": "mlp", **data["settings"]}),
        data["head"],
        data.get("algorithm"),
        tuple(map(EnvSpec.from_json, data.get("watched", ()))),
        tuple(data.get("plays", ())),
    )
    if data["joint_observation"]:
        return JointObservationBlueprint(*common)
    if data.get("neighborhood"):
        return MeanFieldBlueprint(*common, neighborhood=Neighborhood.parse(data["neighborhood"]))
    if data.get("transformer_blocks"):
        return TransformerBlueprint(*common, blocks=data["transformer_blocks"])
    return Blueprint(*common)
