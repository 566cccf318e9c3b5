"""An Algorithm and an AlgorithmConfig for each name in the registry, such as QMIXConfig.

Tune builds a trial's config from the Algorithm's class alone, so each algorithm needs both.
"""

from pathlib import Path
from typing import Any

from marl_rllib import imports
from marl_rllib.algorithms.registry import ALL_ALGORITHMS, canonical, method_class, short_name
from marl_rllib.rllib.algorithm import MARLAlgorithm
from marl_rllib.rllib.config import MARLConfig


def _define(name: str) -> type[MARLConfig]:
    shared = {"__module__": __name__, "__doc__": f"{method_class(name).summary}."}
    title = name.upper() if name in ALL_ALGORITHMS else f"Own{short_name(name)}"
    config: Any = type(f"{title}Config", (MARLConfig,), {**shared, "algorithm": name})
    # A closure, since Ray recurses for ever over classes that hold each other as attributes.
    default = classmethod(lambda cls: config(cls))
    algorithm = type(title, (MARLAlgorithm,), {**shared, "get_default_config": default})
    config.default_algo_class = algorithm
    if name in ALL_ALGORITHMS:  # the others are not found by name, and so are pickled whole
        globals().update({config.__name__: config, algorithm.__name__: algorithm})
    defined: type[MARLConfig] = config
    return defined


_CONFIGS = {name: _define(name) for name in ALL_ALGORITHMS}


def config_class(name: str) -> type[MARLConfig]:
    """The AlgorithmConfig of a built-in algorithm, or of your own at `path/to/file.py:Class`."""
    name = canonical(name)
    return _CONFIGS.get(name) or _define(imports.anchored(name, Path.cwd()))
