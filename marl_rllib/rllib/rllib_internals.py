"""All that we use of RLlib's private names. Each has a test."""

import atexit
import ipaddress
import os
import secrets
import socket
import weakref
from pathlib import Path
from typing import Any

import ray
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.core.learner import learner_group
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.train.torch.config import TorchConfig, _setup_torch_process_group, _TorchBackend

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


class _Backend(_TorchBackend):
    """Learners of a Ray on loopback meet through a file, and then talk on loopback alone.

    Ray's own way is torch's TCPStore, which listens on every interface.
    """

    share_cuda_visible_devices = False  # as in RLlib's

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        addresses = [ipaddress.ip_address(each.metadata.node_ip) for each in worker_group.workers]
        if not all(address.is_loopback for address in addresses):
            super().on_start(worker_group, backend_config)
            return
        file = Path(ray.get_runtime_context().get_temp_dir(), f"learners-{secrets.token_hex(8)}")
        shared = {
            "backend": "nccl" if worker_group.get_resources_per_worker().get("GPU") else "gloo",
            "world_size": len(addresses),
            "init_method": f"file://{file}",
            "timeout_s": backend_config.timeout_s,
        }
        start = worker_group.execute_single_async
        ray.get(
            [start(n, _join_on_loopback, world_rank=n, **shared) for n in range(len(addresses))]
        )


def _join_on_loopback(**options: Any) -> None:
    name = next(name for _, name in socket.if_nameindex() if name in ("lo", "lo0"))
    os.environ.update(GLOO_SOCKET_IFNAME=name, NCCL_SOCKET_IFNAME=f"={name}")
    _setup_torch_process_group(**options)


class _BackendConfig(TorchConfig):
    backend_cls = _Backend


def _backend_config(learner_class: type, rllibs: Any = learner_group._get_backend_config) -> Any:
    return _BackendConfig() if issubclass(learner_class, LearnerBase) else rllibs(learner_class)


learner_group._get_backend_config = _backend_config  # a LearnerGroup takes no argument for it


def actors(group: Any) -> list[Any]:
    """The remote workers of an EnvRunnerGroup or a LearnerGroup."""
    return list(group._worker_manager.actors().values()) if group._worker_manager else []


def abandon_at_exit(group: Any) -> None:
    """A LearnerGroup that is collected after Ray has ended would start a stock Ray, and hang."""

    def abandon() -> None:
        if (living := reference()) is not None:
            living._is_shut_down = True

    reference = weakref.ref(group)
    atexit.register(abandon)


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
