"""What earlier releases did, where their files have no setting that says so."""

import inspect
from typing import Any

from marl_rllib.settings import Probability, Schedule

# Version 0.1:
ALGORITHM_0_1 = {"bound_targets": False, "sample_targets": False}
ENV_0_1: dict[str, Any] = {"reseed": None, "masks": ("parts", "sorted", "positive")}
SPEC_0_1 = {"state_space": None, "turn_based": False, "masks": ENV_0_1["masks"], "masked": False}
POLICY_0_1 = {"encoder": "mlp"}
# Versions 0.1 and 0.2:
RESOURCES_0_2 = {"processes": 0, "overlap": False}
COPIES_IN_PROCESSES_0_2 = 4
NO_TIMEOUT = 7 * 24 * 3600.0  # seconds; they waited for a simulator's process for ever


def with_old_env_defaults(env: dict[str, Any]) -> dict[str, Any]:
    """An `env` section that version 0.1 or 0.2 wrote in full."""
    waits = {"timeout": NO_TIMEOUT} if env.get("processes") else {}
    return ENV_0_1 | waits | env


def algorithm_defaults(version: str, settings: Any, situation: Any) -> dict[str, Any]:
    """That version's values for what `settings` leave open, wherever today's could differ."""
    by_class, found = _by_settings_class(settings, situation), dict[str, Any]()
    for base in reversed(type(settings).__mro__):
        for name in inspect.get_annotations(base):  # a user's own default holds
            found.pop(name, None)
        if base.__module__.startswith("marl_rllib."):
            found |= by_class.get(base.__name__, {})
    found |= ALGORITHM_0_1 if version == "0.1" else {}
    stated = settings.paper if getattr(settings, "preset", None) else {}
    return {
        name: value
        for name, value in found.items()
        if name in type(settings).model_fields and name not in stated
        if name not in settings.model_fields_set or getattr(settings, name) is None
    }


def _by_settings_class(settings: Any, situation: Any) -> dict[str, dict[str, Any]]:
    """Each entry is under the class that gives that setting its default today."""
    steps, limit, spec = situation.steps, situation.time_limit, situation.spec
    values_in_a_step = settings.agents_per_row(spec) * max(spec.obs_size, 1)

    def fresh(batches: int, largest: int) -> int:
        return int(min(max(steps // batches, 1), largest, max(2**25 // values_in_a_step, 32)))

    def replay(longest: float, largest: int) -> dict[str, Any]:
        return {
            "steps_per_update": min(max(steps / 1_000, 16.0), longest),
            "batch_steps": min(largest, max(2**20 // values_in_a_step, 32)),
        }

    return {
        "MethodSettings": {
            "encoder": "auto",
            "hidden": (64, 64),
            "layer_norm": False,
            "agent_id": True,
            "action_parts": False,
            "normalize_observations": True,
            "lr_final_fraction": 0.1,
            "reward": "team_mean",
            "gamma": round(min(max(1 - 2.5 / limit, 0.9), 0.99), 3) if limit else 0.99,
        },
        "FreshSettings": {"batch_steps": fresh(30, 3_200), "epochs": 2},
        "ReplaySettings": replay(200.0, 800),
        "QSettings": {"attention_width": 32, "td_lambda": 0.6, "last_action": False, "lr": 2e-3},
        "CriticSettings": {"critic_hidden": (64, 64)},
        "ActionCriticSettings": replay(160.0, 256)
        | {"critic_hidden": (128, 128), "tau": 0.02, "share_weights": True}
        | {"lr": 2e-3, "critic_lr": 2e-3},
        "OwnRewardShare": {"own_reward_share": Probability(start=0, end=0)},
        "StateCritic": {"critic": "dense", "critic_hidden": (64, 64)},
        "MixerSettings": {"mixer": "paper", "time_limit": "bootstrap"},
        "QPLEXSettings": {"optimistic": False},
        "DDPGSettings": {
            "noise": Schedule(start=0.6, end=0.1, anneal_fraction=0.5),
            "logit_penalty": 1e-3,
        },
        "SACSettings": {
            "alpha": 0.05,
            "target_entropy": -1.0 if spec.continuous else None,
        },
        "CentralCriticSettings": {"teammates": "replayed"},
        "PolicyGradientSettings": {
            "lr": 3e-3,
            "td_lambda": 0.5,
            "magnet": 0.0,
            "advantage_floor": 0.0,
            "entropy_bonus": 0.005 if spec.continuous else 0.05,
        },
        "A2CDefaults": {"batch_steps": fresh(1_000, 640), "critic_hidden": (128, 128)},
    }
