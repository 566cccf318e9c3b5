"""The EnvRunner: many copies of the environment in, dense rows out."""

from collections.abc import Callable
from typing import Any

import ray
import torch
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core import COMPONENT_RL_MODULE
from ray.rllib.env.env_context import EnvContext
from ray.rllib.env.env_runner import EnvRunner
from ray.rllib.utils import force_list
from ray.rllib.utils.checkpoints import Checkpointable
from ray.rllib.utils.framework import get_device

from marl_rllib.devices import require_usable, try_gpu
from marl_rllib.envs.faults import already_told
from marl_rllib.envs.loading.lookup import Seat
from marl_rllib.envs.loading.make import make_env
from marl_rllib.envs.protocol import BatchedEnv
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.games.game import Episodes
from marl_rllib.planning.plan import Plan
from marl_rllib.policy.fitting import regrouped
from marl_rllib.policy.store import Weights
from marl_rllib.rllib.callbacks import Episode, Hooks
from marl_rllib.rllib.module import team_spaces
from marl_rllib.rllib.relay import Relay
from marl_rllib.seeds import seed_globals
from marl_rllib.training.collector import Collector, Sample
from marl_rllib.training.evaluation import Evaluator


def usable_device(config: AlgorithmConfig, gpus: float) -> torch.device:
    """Raises, with the cause, if this process is to have a GPU on which torch cannot run."""
    if gpus:
        require_usable(try_gpu(get_device(config, gpus) if torch.cuda.is_available() else "cuda"))
    return torch.device(get_device(config, gpus))


class JointEnvRunner(EnvRunner, Checkpointable):
    """The local runner evaluates, and also samples if there are no remote ones."""

    def __init__(self, *, config: AlgorithmConfig, **kwargs: Any) -> None:
        super().__init__(config=config, **kwargs)
        self.plan: Plan = config.plan
        self.worker_index: int = kwargs.get("worker_index", 0)
        if self.worker_index and config.relayed_as:
            Relay(config.relayed_as, "a runner").in_worker()
        self.env: BatchedEnv | None = None
        already_told(self.plan.warnings)
        self._hooks = Hooks(config)
        self._started = False
        self._device = self._choose_device()
        self._evaluation_env: BatchedEnv | None = None
        self._evaluator = Evaluator(self.plan)
        self.module = config.get_multi_rl_module_spec(inference_only=True).build()
        self._policies = {team: it.to(self._device).policy for team, it in self.module.items()}
        self._acts = {team: module.act for team, module in self.module.items()}
        seed_globals(self.plan.seed, "process", self.worker_index)
        if self.worker_index or not config.num_env_runners:
            runners, index = max(config.num_env_runners, 1), max(self.worker_index - 1, 0)
            copies = len(range(index, self.plan.copies, runners))
            self.env = self._make_env(self.plan.env, copies, self.worker_index)
            try:
                self.collector = Collector(self.plan, self.env, self._policies, index, self._acts)
            except BaseException:
                self.stop()
                raise

    def _choose_device(self) -> torch.device:
        """A batched environment shares the learner's GPU when all is in one process."""
        config = self.config
        gpus = config.num_gpus_per_env_runner if self.worker_index else 0
        if not config.num_env_runners and not config.num_learners:
            gpus = config.num_gpus_per_learner
        return usable_device(config, gpus if self.plan.batched else 0)

    def _make_env(self, settings: EnvSettings, copies: int, worker_index: int) -> BatchedEnv:
        seat = Seat(worker_index, self.config.num_env_runners or 0)
        env = make_env(settings, copies, self._device, seat)
        context = EnvContext(settings.kwargs, self.worker_index, num_workers=self.num_workers)
        self._hooks.call("on_environment_created", **self._context, env=env, env_context=context)
        return env

    @property
    def _context(self) -> dict[str, Any]:
        return {"env_runner": self, "metrics_logger": self.metrics}

    def load(self, weights: Weights | None) -> None:
        for team, state in (weights or {}).items():
            self._policies[team].load_state_dict(state)

    def sample(
        self, *, weights: Weights | None = None, env_steps: int = 0, **kwargs: Any
    ) -> Sample:
        """One collection. Weights come with the call, because sync_weights may skip a runner."""
        self.load(weights)
        if env_steps and not self._started:  # it replaces a dead runner, or the run was resumed
            seed_globals(self.plan.seed, "process", self.worker_index, env_steps)
            self.collector.restart(env_steps)
        self._started = True
        sample = self.collector.collect()
        if self._hooks["on_episode_end"]:
            self._announce(sample.episodes)
        self._hooks.call("on_sample_end", **self._context, samples=sample)
        if self.worker_index:
            sample.batches = {team: b.to(torch.device("cpu")) for team, b in sample.batches.items()}
        return sample

    def save_episodes(self) -> bytes | None:
        return self.collector.save() if self._started else None

    def load_episodes(self, saved: bytes | None, env_steps: int) -> None:
        self._started = saved is not None
        if saved is not None:
            self.collector.load(saved, env_steps)

    def _announce(self, episodes: Episodes) -> None:
        columns = (episodes.returns.tolist(), episodes.lengths.tolist(), episodes.copy.tolist())
        for returns, steps, copy in zip(*columns, strict=True):
            self._hooks.call(
                "on_episode_end",
                **self._context,
                episode=Episode(dict(zip(self.plan.spec.agents, returns, strict=True)), steps),
                env=self.env,
                env_index=copy,
                rl_module=self.module,
            )

    def evaluate(self, weights: Weights) -> Episodes:
        """Greedy play in copies of its own, from the same starts each time."""
        self.load(weights)
        plan = self.plan
        if self._evaluation_env is None:
            settings = plan.evaluation_env or plan.env
            unused = 0 if self.config.num_env_runners else 1  # the index that no sampler has
            self._evaluation_env = self._make_env(settings, plan.evaluation_copies, unused)
        policies = regrouped(self._policies, self._evaluation_env.spec, "evaluation.env")
        # An RLModule is for one size of team.
        acts = {
            team: self._acts[team] if policy is self._policies[team] else policy.step
            for team, policy in policies.items()
        }
        policies = {team: policy.to(self._device) for team, policy in policies.items()}
        return self._evaluator.play(self._evaluation_env, policies, acts)

    def apply(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Lets an error reach the caller. RLlib's would log it on the worker, and exit."""
        return func(self, *args, **kwargs)

    def assert_healthy(self) -> None:
        assert self.module is not None

    def get_spaces(self) -> dict[str, Any]:
        return {name: team_spaces(team) for name, team in self.plan.teams.items()}

    def get_metrics(self) -> dict[str, Any]:
        """What callbacks logged since the last call."""
        metrics: dict[str, Any] = self.metrics.reduce()
        return metrics

    def get_state(
        self, components: Any = None, *, not_components: Any = None, **kwargs: Any
    ) -> dict[str, Any]:
        wanted = components is None or COMPONENT_RL_MODULE in force_list(components)
        if wanted and COMPONENT_RL_MODULE not in force_list(not_components):
            return {COMPONENT_RL_MODULE: self.module.get_state()}
        return {}

    def set_state(self, state: dict[str, Any]) -> None:
        state = ray.get(state) if isinstance(state, ray.ObjectRef) else state
        if (weights := state.get(COMPONENT_RL_MODULE)) is not None:
            self.module.set_state(
                ray.get(weights) if isinstance(weights, ray.ObjectRef) else weights
            )

    def set_weights(self, weights: dict[str, Any]) -> None:
        self.module.set_state(weights)

    def get_ctor_args_and_kwargs(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (), {"config": self.config}

    def stop(self) -> None:
        envs = (self.env, self._evaluation_env)
        self.env = self._evaluation_env = None
        for env in filter(None, envs):
            env.close()
