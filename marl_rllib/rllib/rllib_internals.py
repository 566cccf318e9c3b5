"""All that we use of RLlib's private names. Each has a test."""

from typing import Any

from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.core.learner.torch.torch_learner import TorchLearner

# Attributes of AlgorithmConfig that its methods set and no property gives back unchanged:
LEARNER_CLASS, MODULE_SPEC, MODEL_CONFIG = "_learner_class", "_rl_module_spec", "_model_config"
NO_CONNECTOR_SYNC = "_dont_auto_sync_env_runner_states"
# And those that it keeps for itself:
BOOKKEEPING = ("_is_frozen", "_is_atari", "_per_module_overrides", "_prior_exploration_config")


class AlgorithmBase(Algorithm):
    @staticmethod
    def _get_env_id_and_creator(env_specifier: Any, config: Any) -> tuple[str, Any]:
        return config.trial().env.name, None  # runners build their copies from the plan

    @classmethod
    def _should_create_evaluation_env_runners(cls, eval_config: Any) -> bool:
        return False


class LearnerBase(TorchLearner):
    def _make_modules_ddp_if_necessary(self) -> None:
        """Updaters exchange gradients themselves, weighted by each learner's valid entries.

        torch's wrapper would see only calls of `forward`, and would average with equal weights.
        """

    def _log_trainable_parameters(self) -> None:
        """`self.metrics` is left to users' code."""


def actors(group: Any) -> list[Any]:
    """The remote workers of an EnvRunnerGroup or a LearnerGroup."""
    return list(group._worker_manager.actors().values()) if group._worker_manager else []


def local_learner(group: Any) -> Any:
    return group._learner


def finish_update(group: Any) -> list[dict[str, Any]]:
    """Waits for a LearnerGroup's asynchronous update, and raises any learner's error.

    A synchronous one waits for all, and the others never return when one of several has failed.
    """
    results, manager = [], group._worker_manager
    while manager.num_outstanding_async_reqs():
        for result in manager.fetch_ready_async_reqs(timeout_seconds=1):
            if not result.ok:
                raise result.get()
            results.append(result.get())
    return results
