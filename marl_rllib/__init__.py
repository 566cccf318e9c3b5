"""Multi-agent reinforcement learning on RLlib. The names in `__all__` are the public interface.

Each is imported on first use, so `load_policy` never loads Ray, and `marl --help` loads nothing.
"""

from importlib import import_module
from typing import Any

from marl_rllib.algorithms.registry import ALGORITHMS

_HOMES = {
    "InputError": "errors",
    # For environments and algorithms of one's own:
    **dict.fromkeys(("BatchedEnv", "Observation", "Step"), "envs.protocol"),
    **dict.fromkeys(("Loss", "Method", "Phase"), "algorithms.method"),
    **dict.fromkeys(("FreshSettings", "ReplaySettings"), "algorithms.settings"),
    "EnvSpec": "envs.spec",
    "config_class": "rllib.classes",
    "method_class": "algorithms.registry",
    # For training and deploying:
    "MARLCallback": "rllib.callbacks",
    "joint_q_table": "play.policies",
    "load_policy": "play.policies",
    "start_ray": "rllib.local",
    **{f"{name.upper()}Config": "rllib.classes" for name in ALGORITHMS},
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
