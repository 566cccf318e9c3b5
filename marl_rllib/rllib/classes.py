"""An Algorithm and an AlgorithmConfig for each name in the registry, such as QMIXConfig.

Tune builds a trial's config from the Algorithm's class alone, so each algorithm needs both.
"""

from marl_rllib.algorithms.registry import ALGORITHMS, canonical, method_class
from marl_rllib.rllib.algorithm import MARLAlgorithm
from marl_rllib.rllib.config import MARLConfig


def _define(name: str) -> None:
    shared = {"__module__": __name__, "__doc__": f"{method_class(name).summary}."}
    config = type(f"{name.upper()}Config", (MARLConfig,), {**shared, "algorithm": name})
    # A closure, since Ray recurses for ever over classes that hold each other as attributes.
    default = classmethod(lambda cls: config(cls))
    algorithm = type(name.upper(), (MARLAlgorithm,), {**shared, "get_default_config": default})
    config.default_algo_class = algorithm  # type: ignore[attr-defined]
    globals().update({config.__name__: config, algorithm.__name__: algorithm})


for _name in ALGORITHMS:
    _define(_name)


def config_class(name: str) -> type[MARLConfig]:
    found: type[MARLConfig] = globals()[f"{canonical(name).upper()}Config"]
    return found
