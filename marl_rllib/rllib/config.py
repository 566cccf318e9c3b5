"""The AlgorithmConfig that every algorithm's own derives from."""

import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.utils.from_config import NotProvided

from marl_rllib import imports
from marl_rllib.algorithms.registry import method_class
from marl_rllib.algorithms.settings import MethodSettings
from marl_rllib.envs.lookup import Registered, registered
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.errors import InputError, unknown
from marl_rllib.rllib.learner import JointLearner
from marl_rllib.rllib.module import TeamModule, module_spec
from marl_rllib.rllib.runner import JointEnvRunner
from marl_rllib.training.plan import Plan
from marl_rllib.training.planner import make_plan
from marl_rllib.training.settings import EvaluationSettings, TrialSettings

# Keys that Tune adds, and RLlib's second names for its own attributes.
_OTHER_KEYS = {"callbacks", "create_env_on_driver", "custom_eval_function", "framework", "input"}
OWN_RESOURCES = {"memory_gib", "compile", "cuda_graphs", "bf16"}


class MARLConfig(AlgorithmConfig):
    """Each of the algorithm's settings is an attribute, set through `training()`."""

    algorithm: ClassVar[str]
    default_algo_class: ClassVar[type]

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class or self.default_algo_class)
        self.env_runner_cls = JointEnvRunner
        self.num_env_runners = 0
        self.num_envs_per_env_runner: int | None = None
        self.rollout_fragment_length: int | str = "auto"
        self.max_num_env_runner_restarts = 10  # of dead ones; an error reaches the caller instead
        self.log_sys_usage = False
        # There are no connectors to keep in step, and weights travel with each call.
        self.merge_env_runner_states = False
        self.broadcast_env_runner_states = False
        self._dont_auto_sync_env_runner_states = True

        self.steps: int | str | None = None
        self.envs: int | None = None
        self.env_options: dict[str, Any] = {}
        self.env_entry: Registered | None = None
        self.memory_gib: float | None = None
        self.compile: bool | None = None
        self.cuda_graphs = self.bf16 = False
        self.burn_in: int | None = None
        self.overlap = False
        self.greedy_evaluation: dict[str, Any] = {}
        self.team_settings: dict[str, Any] = {}
        self.plan: Plan | None = None  # set by the Algorithm, on its own copy
        self.prepared_plan: Plan | None = None  # spares it a second probe of the environment
        self.training(**self._settings_class()().model_dump())

    @classmethod
    def _settings_class(cls) -> type[MethodSettings]:
        return method_class(cls.algorithm).Settings

    def environment(self, env: Any = NotProvided, **kwargs: Any) -> Self:
        """`env` is an id, a function or a class; `env_config` holds its keyword arguments.

        The other keys of an experiment's `env` section, such as `wrappers`, go by their own names.
        """
        names = EnvSettings.model_fields.keys() - {"id", "kwargs"}
        self.env_options = self.env_options | {n: kwargs.pop(n) for n in names if n in kwargs}
        if env is not NotProvided:  # workers have not run the script that registered it
            unimported = isinstance(env, str) and not self.env_options.get("imports")
            self.env_entry = registered(env) if unimported else None
        super().environment(env, **kwargs)
        return self

    def resources(self, **kwargs: Any) -> Self:
        """Also takes the experiment file's `memory_gib`, `compile`, `cuda_graphs` and `bf16`."""
        for name in OWN_RESOURCES & kwargs.keys():
            setattr(self, name, kwargs.pop(name))
        super().resources(**kwargs)
        return self

    def env_runners(
        self,
        *,
        envs: Any = NotProvided,
        burn_in: Any = NotProvided,
        overlap: Any = NotProvided,
        **kwargs: Any,
    ) -> Self:
        """`envs` is the number of copies in all, which is divided among the runners."""
        if envs is not NotProvided:
            self.envs = envs
        if burn_in is not NotProvided:
            self.burn_in = burn_in
        if overlap is not NotProvided:
            self.overlap = overlap
        super().env_runners(**kwargs)
        return self

    def training(self, **settings: Any) -> Self:
        """Takes the algorithm's settings, and `steps`: the run's length, which schedules span."""
        if "learner_class" in settings:
            self.learners(learner_class=settings.pop("learner_class"))
        valid = ["steps", *self._settings_class().model_fields]
        for name, value in settings.items():
            if name not in valid:
                raise unknown("setting", name, valid, f"{type(self).__name__}.training")
            if name in ("encoder", "mixer") and isinstance(value, str) and ":" in value:
                value = imports.anchored(value, Path.cwd())
            setattr(self, name, value)
        return self

    def teams(self, teams: Mapping[str, Any]) -> Self:
        """Takes an experiment file's `teams` section."""
        self.team_settings = dict(teams)
        return self

    def evaluation(self, **kwargs: Any) -> Self:
        """Takes `every` (environment steps), `episodes`, `max_episode_steps` and `sample`."""
        own = {name: kwargs.pop(name) for name in EvaluationSettings.model_fields if name in kwargs}
        self.greedy_evaluation = {**self.greedy_evaluation, **own}
        super().evaluation(**kwargs)
        return self

    def update_from_dict(self, config_dict: Mapping[str, Any]) -> Self:
        """Unlike RLlib's, this refuses a misspelt key."""
        for key in config_dict.keys():  # noqa: SIM118 - it may be another config
            if not (hasattr(self, key) or key in _OTHER_KEYS or key.startswith("__")):
                raise unknown("config key", key, vars(self))
        # RLlib would hand its legacy keys to training(), which takes only the algorithm's.
        legacy = ("model", "replay_buffer_config")
        super().update_from_dict({k: v for k, v in config_dict.items() if k not in legacy})
        return self

    def validate(self) -> None:
        self.settings()
        self.trial()
        if self.is_multi_agent:
            raise InputError("multi_agent(): agents train as teams here. Use teams().")
        if self.evaluation_num_env_runners or self.custom_evaluation_function:
            raise InputError(
                "evaluation(): it runs on the local runner; set `every` and `episodes`."
            )
        if self.num_gpus:
            raise InputError("resources(num_gpus): use learners(num_gpus_per_learner=1).")
        if self._model_config or not self.explore:
            raise InputError("Set networks and exploration through training(); see `marl list`.")
        super().validate()

    def settings(self) -> MethodSettings:
        fields = self._settings_class().model_fields
        return self._settings_class().parse({name: getattr(self, name) for name in fields})

    def trial(self) -> TrialSettings:
        if self.env is None:
            raise InputError('Name an environment: .environment("mpe2.simple_spread_v4")')
        envs, entry = self.envs, self.env_entry
        if envs is None and self.num_envs_per_env_runner:
            envs = self.num_envs_per_env_runner * max(self.num_env_runners, 1)
        length = self.rollout_fragment_length
        rollout = {"steps": None if length == "auto" else length, "burn_in": self.burn_in}
        evaluation = self.greedy_evaluation
        if self.evaluation_interval:  # RLlib's own way to ask: every so many iterations
            evaluation = {"episodes": self.evaluation_duration, **evaluation}
        return TrialSettings.parse(
            {
                "env": {
                    "id": entry if entry and entry.__name__ == self.env else self.env,
                    "kwargs": self.env_config,
                    **self.env_options,
                },
                **({} if self.steps is None else {"steps": self.steps}),
                "teams": self.team_settings,
                "resources": {
                    "env_runners": self.num_env_runners,
                    "envs": envs,
                    "learners": self.num_learners,
                    "gpus": self.num_gpus_per_learner,
                    "overlap": self.overlap and not self.in_evaluation,
                    **{name: getattr(self, name) for name in OWN_RESOURCES},
                },
                "rollout": {key: value for key, value in rollout.items() if value is not None},
                "evaluation": evaluation,
            }
        )

    def make_plan(self) -> Plan:
        seed = secrets.randbits(31) if self.seed is None else self.seed
        section = {"name": self.algorithm, **self.settings().model_dump()}
        callbacks = self.callbacks_class is not RLlibCallback or any(
            hook for name, hook in vars(self).items() if name.startswith("callbacks_on_")
        )
        return make_plan(self.trial(), section, seed, callbacks)

    def get_default_learner_class(self) -> type[JointLearner]:
        return JointLearner

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        return RLModuleSpec(module_class=TeamModule)

    def get_multi_rl_module_spec(
        self, *, inference_only: bool = False, **kwargs: Any
    ) -> MultiRLModuleSpec:
        return module_spec(self.plan or self.make_plan(), inference_only)
