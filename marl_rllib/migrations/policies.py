"""Policies, weights and bundles of format 1, which versions 0.1 and 0.2 wrote."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

_EPSILON = 1e-8


def with_added_epsilon(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Weights as they played when normalisers added an epsilon to every variance."""

    def is_a_divisor(key: str) -> bool:
        owner, _, name = key.rpartition(".")
        read_otherwise = ".kinds." in key or owner.endswith("moments")
        return name == "variance" and f"{owner}.count" in weights and not read_otherwise

    return {key: each + _EPSILON if is_a_divisor(key) else each for key, each in weights.items()}


def upgraded_weights(weights: dict[str, Tensor], version: int) -> dict[str, Tensor]:
    return with_added_epsilon(weights) if version == 1 else weights


def upgraded_description(description: dict[str, Any]) -> dict[str, Any]:
    """Of policy.json. In format 1, only the run around it lists the wrappers."""
    return description | {"wrappers": []} if int(description["format"]) == 1 else description


def upgraded_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    """Of a bundle. In format 1, its teams are greedy, and only its origin lists the wrappers."""
    if manifest["format"] != 1:
        return manifest
    env = manifest["origin"].get("fitted_to") or manifest["origin"]["env"]
    return manifest | {"wrappers": env["wrappers"] if env else []}
