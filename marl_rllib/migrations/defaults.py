"""What earlier releases did, where their files have no setting that says so."""

from typing import Any

# Version 0.1:
ALGORITHM_0_1 = {"bound_targets": False, "sample_targets": False}
ENV_0_1: dict[str, Any] = {"reseed": None, "masks": ("parts", "sorted", "positive")}
SPEC_0_1 = {"state_space": None, "turn_based": False, "masks": ENV_0_1["masks"], "masked": False}
POLICY_0_1 = {"encoder": "mlp"}
# Versions 0.1 and 0.2:
ALGORITHM_0_2 = {"normalize_observations": True}
RESOURCES_0_2 = {"processes": 0, "overlap": False}
COPIES_IN_PROCESSES_0_2 = 4
NO_TIMEOUT = 7 * 24 * 3600.0  # seconds; they waited for a simulator's process for ever


def with_old_env_defaults(env: dict[str, Any]) -> dict[str, Any]:
    """An `env` section that version 0.1 or 0.2 wrote in full."""
    waits = {"timeout": NO_TIMEOUT} if env.get("processes") else {}
    return ENV_0_1 | waits | env
