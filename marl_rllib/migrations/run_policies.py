"""Policies of format 1, whose runs hold a part of what describes them."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import yaml

from marl_rllib.files import UNREADABLE
from marl_rllib.policy.store import SavedPolicy, run_around
from marl_rllib.policy.wrappers import described
from marl_rllib.storage import Place, StorageError


def completed_from_its_run(
    saved: SavedPolicy, folder: Place, latest_metrics: Callable[[], dict[str, Any]]
) -> SavedPolicy:
    """Format 1 holds neither the mode nor the wrappers, and its frozen teams were greedy."""
    if saved.format > 1 or not (run := run_around(folder)):
        return saved
    own = folder.resolve().parent / "config.yaml"  # a sweep's trial has one
    file = own if own.exists() else run / "config.yaml"
    try:
        config = yaml.safe_load(file.read_bytes())
        if "callbacks" not in config:  # its last key
            raise ValueError("it is cut short")
        sample = bool(config["evaluation"].get("sample"))
        frozen = [name for name, team in config.get("teams", {}).items() if "frozen" in team]
        stages = config.get("stages", [])
        reached = stages[: int(latest_metrics().get("stage", 0))] if stages else []
        sections = [config["env"], *(stage.get("env", {}) for stage in reached)]
        listed = [each["wrappers"] for each in sections if "wrappers" in each]
        wrappers = described(listed[-1] if listed else ())
    except StorageError:
        raise
    except (*UNREADABLE, yaml.YAMLError):
        warnings.warn(
            f"{file} is missing or damaged, and it alone says whether this policy is sampled and "
            "what wrappers it needs. By default, it plays greedily.",
            stacklevel=1,
        )
        return saved
    policies = {
        name: policy.in_mode(sample and name not in frozen)
        for name, policy in saved.policies.items()
    }
    return replace(saved, policies=policies, wrappers=wrappers)
