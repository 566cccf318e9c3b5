"""The EnvRunner: many copies of the environment in, dense rows out."""

from collections.abc import Callable
from typing import Any, cast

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
from marl_rllib.envs.python.env import PythonEnv
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.games.game import Episodes
from marl_rllib.planning.plan import Plan
from marl_rllib.policy.fitting import regrouped
from marl_rllib.policy.store import Weights
from marl_rllib.rllib.callbacks import Episode, Hooks
from marl_rllib.rllib.module import team_spaces
from marl_rllib.rllib.relay import Relay
from marl_rllib.seeds import seed_globals
from marl_rllib.training.captured_collector import make_collector
from marl_rllib.training.evaluation import Evaluator
from marl_rllib.training.paced.source import PacedSource
from marl_rllib.training.source import Players, RowSource, Sample


def usable_device(config: AlgorithmConfig, gpus: float) -> torch.device:
    """Raises, with the cause, if this process is to have a GPU on which torch cannot run."""
    if gpus:
        require_usable(try_gpu(get_device(config, gpus) if torch.cuda.is_available() else "cuda"))
    return torch.device(get_device(config, gpus))


def _players_of(module: Any) -> Players:
    policies = {team: each.policy for team, each in module.items()}
    return Players(policies, {team: each.act for team, each in module.items()})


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
        self.source: RowSource | None = None
        self._lost_episodes = 0
        self.evaluator = Evaluator(self.plan)
        self.module = self._build_module()
        self._players = _players_of(self.module)
        # Beside training, evaluation needs weights of its own.
        beside = self.plan.paced and not self.worker_index
        self._evaluated = self._new_players() if beside else self._players
        seed_globals(self.plan.seed, "process", self.worker_index)
        try:
            if self.plan.steps and (self.worker_index or not config.num_env_runners):
                self.source = self._make_source()
            if beside and self.plan.evaluation_episodes:  # its processes start with training's
                self._open_evaluation_env()
        except BaseException:
            self.stop()
            raise

    def _build_module(self) -> Any:
        module = self.config.get_multi_rl_module_spec(inference_only=True).build()
        for each in module.values():
            each.to(self._device)
        return module

    def _new_players(self) -> Players:
        return _players_of(self._build_module())

    def _make_source(self) -> RowSource:
        plan, runners = self.plan, max(self.config.num_env_runners, 1)
        index = max(self.worker_index - 1, 0)
        copies = len(range(index, plan.copies, runners))
        processes = max(len(range(index, plan.processes, runners)), 1) if plan.processes else 0
        self.env = self._make_env(plan.env, copies, self.worker_index, processes)
        if plan.paced:
            return PacedSource(
                plan, cast(PythonEnv, self.env), self._players, index, self._new_players
            )
        return make_collector(plan, self.env, self._players, index)

    def _choose_device(self) -> torch.device:
        """A batched environment shares the learner's GPU when all is in one process."""
        config = self.config
        gpus = config.num_gpus_per_env_runner if self.worker_index else 0
        if not config.num_env_runners and not config.num_learners:
            gpus = config.num_gpus_per_learner
        return usable_device(config, gpus if self.plan.batched else 0)

    def _make_env(
        self, settings: EnvSettings, copies: int, worker_index: int, processes: int
    ) -> BatchedEnv:
        seat = Seat(worker_index, self.config.num_env_runners or 0)
        env = make_env(settings, copies, self._device, seat, processes)
        context = EnvContext(settings.kwargs, self.worker_index, num_workers=self.num_workers)
        self._hooks.call("on_environment_created", **self._context, env=env, env_context=context)
        return env

    @property
    def _context(self) -> dict[str, Any]:
        return {"env_runner": self, "metrics_logger": self.metrics}

    def load(self, weights: Weights | None) -> None:
        self._players.load(weights or {})

    def sample(
        self,
        *,
        weights: Weights | None = None,
        env_steps: int = 0,
        last: bool = False,
        **kwargs: Any,
    ) -> Sample:
        """One collection. Weights come with the call, because sync_weights may skip a runner."""
        assert self.source
        self.load(weights)
        if env_steps and not self._started:  # it replaces a dead runner, or the run was resumed
            seed_globals(self.plan.seed, "process", self.worker_index, env_steps)
            self.source.restart(env_steps)
        self._started = True
        sample = self.source.collect(last)
        if self._hooks["on_episode_end"]:
            self._announce(sample.episodes)
        self._hooks.call("on_sample_end", **self._context, samples=sample)
        if self.worker_index:
            sample.batches = {team: b.to(torch.device("cpu")) for team, b in sample.batches.items()}
        return sample

    def newly_lost_episodes(self) -> int:
        """Since the last call."""
        before = self._lost_episodes
        self._lost_episodes = sum(it.lost_episodes for it in (self.env, self._evaluation_env) if it)
        return self._lost_episodes - before

    def save_episodes(self) -> bytes | None:
        return self.source.save() if self.source and self._started else None

    def load_episodes(self, saved: bytes | None, env_steps: int) -> None:
        self._started = saved is not None
        if saved is not None and self.source:
            self.source.load(saved, env_steps)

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

    def _open_evaluation_env(self) -> BatchedEnv:
        plan = self.plan
        if self._evaluation_env is None:
            copies = plan.evaluation_copies
            shares_one = plan.paced and plan.processes < plan.copies
            processes = 1 if shares_one else min(plan.processes, copies)
            self._evaluation_env = self._make_env(
                plan.findings.evaluation_env or plan.env,
                copies,
                0 if self.config.num_env_runners else 1,  # the index that no sampler has
                processes,
            )
            self._evaluation_env.summed_infos = tuple(plan.constraints)
        return self._evaluation_env

    def ready_to_evaluate(self, weights: Weights, final: bool) -> tuple[list[BatchedEnv], Players]:
        """Evaluation has copies of its own. For the `final` one, training's help if they can."""
        plan, env, own = self.plan, self._open_evaluation_env(), self._evaluated
        own.load(weights)
        policies = regrouped(own.policies, env.spec, "evaluation.env")
        # An RLModule is for one size of team.
        acts = {
            team: own.acts[team] if own.acts and policy is own.policies[team] else policy.step
            for team, policy in policies.items()
        }
        envs = list(env.by_group()) if plan.evaluates_copy_by_copy else [env]
        idle = final and plan.evaluates_copy_by_copy and not plan.findings.evaluation_env
        if idle and self.env and self.source:
            self.source.close()
            envs, self._started = [*envs, *self.env.by_group()], False
        return envs, Players({team: it.to(self._device) for team, it in policies.items()}, acts)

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
        if self.source:
            self.source.close()
        envs = (self.env, self._evaluation_env)
        self.env = self._evaluation_env = None
        for env in filter(None, envs):
            env.close()
