"""The AlgorithmConfig that every algorithm's own derives from."""

import copy
import inspect
import secrets
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, ClassVar, Self

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.utils.from_config import NotProvided
from ray.util.debug import log_once

from marl_rllib import imports
from marl_rllib.algorithms.registry import method_class
from marl_rllib.algorithms.settings import MethodSettings
from marl_rllib.datasets.settings import DataSettings
from marl_rllib.envs.loading.lookup import Registered, registered
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.envs.suites.importing import ready_for_jax
from marl_rllib.errors import InputError, unknown
from marl_rllib.migrations.pickles import upgrade_config
from marl_rllib.planning.findings import Findings
from marl_rllib.planning.plan import Plan
from marl_rllib.planning.planner import make_plan
from marl_rllib.planning.settings import EvaluationSettings, TrialSettings
from marl_rllib.planning.team_settings import PlayerSource
from marl_rllib.rllib import plain_data
from marl_rllib.rllib.learner import UNCALLED, JointLearner
from marl_rllib.rllib.module import TeamModule, given_specs, module_spec
from marl_rllib.rllib.pickling import pinned, pinned_wrappers, require_picklable, require_unpinned
from marl_rllib.rllib.rllib_internals import MODEL_CONFIG, MODULE_SPEC
from marl_rllib.rllib.runner import JointEnvRunner
from marl_rllib.rllib.sections import OWN_RESOURCES, trial_of
from marl_rllib.rllib.supported import FIXED, refusal, unsupported
from marl_rllib.settings import as_dicts

# Keys that Tune adds, and RLlib's second names for its own attributes.
_OTHER_KEYS = {"callbacks", "create_env_on_driver", "custom_eval_function", "framework", "input"}


class MARLConfig(AlgorithmConfig):
    """Each of the algorithm's settings is an attribute, set through `training()`."""

    algorithm: ClassVar[str]
    default_algo_class: ClassVar[type]
    guidance: Mapping[str, Any] = {}  # the sections `data`, `teacher` and `constraints`

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class or self.default_algo_class)
        self.env_runner_cls = JointEnvRunner
        self.num_env_runners = 0
        self.num_envs_per_env_runner: int | None = None
        self.rollout_fragment_length: int | str = "auto"
        self.max_num_env_runner_restarts = 10  # of dead ones; an error reaches the caller instead
        self.log_sys_usage = False
        self.__dict__.update(FIXED)

        self.format = plain_data.FORMAT
        self.steps: int | str | None = None
        self.envs: int | None = None
        self.env_options: dict[str, Any] = {}
        self.env_entry: Registered | None = None
        self.memory_gib: float | None = None
        self.compile: bool | None = None
        self.cuda_graphs: bool | None = None
        self.bf16 = False
        self.burn_in: int | None = None
        self.overlap: bool | None = None
        self.processes: int | None = None
        self.greedy_evaluation: dict[str, Any] = {}
        self.guidance = {}
        self.team_settings: dict[str, Any] = {}
        self.plan: Plan | None = None  # set by the Algorithm, on its own copy
        self.prepared_plan: Plan | None = None  # spares it a second probe of the environment
        self.relayed_as: str | None = None  # the trial's name, if a command listens to it
        self.implied_settings: dict[str, Any] = {}  # the values of those that were not given
        self.training(**self._settings_class()().model_dump())
        self.implied_settings = self._settings_class()().model_dump()

    @classmethod
    def _settings_class(cls) -> type[MethodSettings]:
        return method_class(cls.algorithm).Settings

    def environment(self, env: Any = NotProvided, **kwargs: Any) -> Self:
        """`env` is an id, a function or a class; `env_config` holds its keyword arguments.

        The other keys of an experiment's `env` section, such as `wrappers`, go by their own names.
        """
        names = EnvSettings.model_fields.keys() - {"id", "kwargs"}
        if "wrappers" in kwargs:
            kwargs["wrappers"] = pinned_wrappers(kwargs["wrappers"])
        self.env_options = self.env_options | {n: kwargs.pop(n) for n in names if n in kwargs}
        if env is not NotProvided:  # workers have not run the script that registered it
            unimported = isinstance(env, str) and not self.env_options.get("imports")
            self.env_entry = registered(env) if unimported else None
        super().environment(pinned(env), **kwargs)
        return self

    def resources(self, **kwargs: Any) -> Self:
        """Also takes a file's `processes`, `memory_gib`, `compile`, `cuda_graphs` and `bf16`."""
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
        for name in settings.keys() & {"learner_class", "learner_config_dict"}:
            self.learners(**{name: settings.pop(name)})
        valid = ["steps", *self._settings_class().model_fields]
        for name, value in settings.items():
            if name not in valid and name in inspect.signature(super().training).parameters:
                raise refusal([name])
            if name not in valid:
                raise unknown("setting", name, valid, f"{type(self).__name__}.training")
            own = isinstance(value, str) and ":" in value
            if own and name in ("encoder", "mixer", "communication"):
                value = imports.anchored(value, Path.cwd())
            setattr(self, name, as_dicts(value))
        given = {*settings, *self._given()} if self.implied_settings else set(valid)
        implied = self.implied_settings
        if "preset" in settings and isinstance(settings["preset"], str | None) and implied:
            implied = self._settings_class().parse({"preset": settings["preset"]}).model_dump()
        self.implied_settings = {name: it for name, it in implied.items() if name not in given}
        self.__dict__.update(copy.deepcopy(self.implied_settings))
        return self

    def teams(self, teams: Mapping[str, Any]) -> Self:
        """Takes an experiment file's `teams` section."""
        self.team_settings = dict(teams)
        return self

    def offline_data(self, path: Any = None, **section: Any) -> Self:
        """Takes the keys of an experiment file's `data` section."""
        if rllibs := section.keys() & inspect.signature(super().offline_data).parameters:
            raise refusal(rllibs)
        section = {**self.guidance.get("data", {}), **section, **({"path": path} if path else {})}
        self.guidance = {**self.guidance, "data": DataSettings.parse(section, "data").model_dump()}
        return self

    def teacher(self, player: Any) -> Self:
        """Takes an experiment file's `teacher`."""
        section = PlayerSource.parse(player, "teacher").model_dump()
        self.guidance = {**self.guidance, "teacher": section}
        return self

    def constraints(self, limits: Mapping[str, float]) -> Self:
        """Takes an experiment file's `constraints`."""
        self.guidance = {**self.guidance, "constraints": dict(limits)}
        return self

    def evaluation(self, **kwargs: Any) -> Self:
        """Also takes the keys of an experiment's `evaluation` section, such as `every`."""
        own = {name: kwargs.pop(name) for name in EvaluationSettings.model_fields if name in kwargs}
        self.greedy_evaluation = {**self.greedy_evaluation, **own}
        super().evaluation(**kwargs)
        return self

    def update_from_dict(self, config_dict: Mapping[str, Any]) -> Self:
        """Unlike RLlib's, this refuses a misspelt key."""
        known = vars(self)  # RLlib keeps some, such as learner_class, under a private name
        config_dict = {f"_{k}" if f"_{k}" in known else k: v for k, v in config_dict.items()}
        for key in config_dict:
            if not (hasattr(self, key) or key in _OTHER_KEYS or key.startswith("__")):
                raise unknown("config key", key, vars(self))
        # RLlib would hand these to methods that take only our settings, or only its old stack's.
        plain = {k: v for k, v in config_dict.items() if k in ("model", "exploration_config")}
        self.__dict__.update(plain)
        implied = {k: v for k, v in self.implied_settings.items() if k not in config_dict}
        super().update_from_dict({k: v for k, v in config_dict.items() if k not in plain})
        self.implied_settings = config_dict.get("implied_settings", implied)
        return self

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """A checkpoint's state holds the choices that its plan made, and they are kept."""
        plain_data.require_readable(version := state.get("format", 1))
        config: Self = super().from_state(state)
        upgrade_config(config, version, config._settings_class().model_fields, unsupported)
        if isinstance(choices := state.get("plan"), Mapping):
            trial = plain_data.with_choices(config.trial(), choices)
            plan = config._plan(trial, choices["algorithm"], choices["seed"])
            config.plan = config.prepared_plan = plan
        return config

    def __setstate__(self, state: dict[str, Any]) -> None:
        if isinstance(state["plan"], Mapping):  # from a runner's or a learner's checkpoint
            state = self.from_state(state | {"class": type(self)}).__dict__
        self.__dict__.update(state)

    def build_algo(self, *args: Any, **kwargs: Any) -> Any:
        require_picklable(vars(self))  # before RLlib copies the config
        return super().build_algo(*args, **kwargs)

    def validate(self) -> None:
        if self.in_evaluation:  # RLlib's copy, which nothing here reads
            return
        self.settings()
        require_unpinned(self.trial().env, remote=bool(self.num_env_runners))
        require_picklable(vars(self))
        if self.is_multi_agent:
            raise InputError("multi_agent(): agents train as teams here. Use teams().")
        if names := unsupported(self, self._settings_class().model_fields):
            raise refusal(names)
        self._validate_classes()
        log_once(f"{self.algo_class.__name__}_on_new_api_stack")  # which RLlib would warn of
        super().validate()

    def _validate_classes(self) -> None:
        for name, base in (("learner_class", JointLearner), ("env_runner_cls", JointEnvRunner)):
            if not issubclass(getattr(self, name) or object, base):
                raise InputError(f"{name}: should derive from {base.__name__}, its default.")
        for name in UNCALLED:
            if getattr(self.learner_class, name) is not getattr(JointLearner, name):
                raise InputError(
                    f"learner_class: {name} is never called here. "
                    "Override compute_loss_for_module, or write a Method."
                )
        self._module_specs()

    def _module_specs(self) -> dict[str | None, RLModuleSpec]:
        given = getattr(self, MODULE_SPEC) or self.get_default_rl_module_spec()
        return given_specs(given, getattr(self, MODEL_CONFIG))

    def _given(self) -> dict[str, Any]:
        """The algorithm's settings that were named in a call, or changed in another way."""
        implied, fields = self.implied_settings, self._settings_class().model_fields
        values = {name: getattr(self, name) for name in fields}
        return {
            name: it for name, it in values.items() if name not in implied or it != implied[name]
        }

    def settings(self) -> MethodSettings:
        return self._settings_class().parse(self._given())

    def trial(self) -> TrialSettings:
        return trial_of(self)

    def make_plan(self) -> Plan:
        seed = secrets.randbits(31) if self.seed is None else self.seed
        return self._plan(self.trial(), self._section(), seed)

    def plan_to_restore(self, plan: Plan, saved: Mapping[str, Any]) -> Plan:
        """`plan`, but what this config leaves open is as in a checkpoint's policy.json."""
        trial = plain_data.as_chosen_before(self.trial(), self._section(), plan, saved)
        return self._plan(trial, self._section(), plan.seed, [plan.findings])

    def _section(self) -> dict[str, Any]:
        return {"name": self.algorithm, **self.settings().dump_of(self._given())}

    def _plan(
        self,
        trial: TrialSettings,
        section: Mapping[str, Any],
        seed: int,
        known: Sequence[Findings] = (),
    ) -> Plan:
        own_code = (
            self.callbacks_class is not RLlibCallback
            or any(hook for name, hook in vars(self).items() if name.startswith("callbacks_on_"))
            or self.learner_class is not JointLearner
            or any(each.module_class is not TeamModule for each in self._module_specs().values())
        )
        gpu_here = self.num_gpus_per_learner and not (self.num_env_runners or self.num_learners)
        with ready_for_jax(gpu=True) if gpu_here else nullcontext():
            return make_plan(trial, section, seed, own_code, known=known)

    def get_default_learner_class(self) -> type[JointLearner]:
        return JointLearner

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        return RLModuleSpec(module_class=TeamModule)

    def get_multi_rl_module_spec(
        self, *, inference_only: bool = False, **kwargs: Any
    ) -> MultiRLModuleSpec:
        return module_spec(self.plan or self.make_plan(), self._module_specs(), inference_only)
