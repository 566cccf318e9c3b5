"""RLlib's callbacks, with two more hooks around each gradient step."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.core.learner.learner import Learner
from ray.rllib.utils import force_list
from ray.rllib.utils.metrics.metrics_logger import MetricsLogger

from marl_rllib import imports
from marl_rllib.training.updater import Update

# Calling these would take a Python loop over copies at every step.
UNSUPPORTED_HOOKS = ("on_episode_created", "on_episode_start", "on_episode_step")


class MARLCallback(RLlibCallback):
    """An RLlibCallback that also sees each gradient step. These two hooks run on the learner."""

    def on_before_update(
        self, *, update: Update, learner: Learner, metrics_logger: MetricsLogger, **kwargs: Any
    ) -> None:
        """The loss is known, and no weight has moved yet."""

    def on_after_update(
        self, *, update: Update, learner: Learner, metrics_logger: MetricsLogger, **kwargs: Any
    ) -> None:
        """The optimiser has stepped, and `.grad` holds the clipped gradients."""


@dataclass(frozen=True)
class Episode:
    """What `on_episode_end` sees of an episode."""

    agent_returns: dict[str, float]
    steps: int

    def get_return(self) -> float:
        """The sum over agents, as in RLlib's own episodes."""
        return sum(self.agent_returns.values())

    def __len__(self) -> int:
        return self.steps


def make_callback(reference: str) -> Any:
    """A file's callbacks travel by name, so that each process imports them for itself."""
    return imports.load(reference, "callbacks")()


class Hooks:
    """One process's instances of the user's callbacks."""

    def __init__(self, config: AlgorithmConfig, objects: list[Any] | None = None) -> None:
        self._config = config
        self._objects = objects or [make() for make in force_list(config.callbacks_class)]

    def __getitem__(self, name: str) -> list[Callable[..., None]]:
        """The user's functions for a hook. It is empty, and so costs nothing, if there are none."""
        empty = getattr(MARLCallback, name)
        overriding = (
            each for each in self._objects if getattr(type(each), name, empty) is not empty
        )
        functions = force_list(getattr(self._config, f"callbacks_{name}", None))
        return [*(getattr(each, name) for each in overriding), *functions]

    def call(self, name: str, **kwargs: Any) -> None:
        for hook in self[name]:
            hook(**kwargs)
