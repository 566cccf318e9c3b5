"""Sections of an experiment that hold for all of its teams."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator
from pydantic.json_schema import SkipJsonSchema

from marl_rllib.algorithms.registry import OFFLINE
from marl_rllib.datasets.settings import DataSettings
from marl_rllib.envs.settings import NO_ENV, EnvSettings
from marl_rllib.errors import InputError
from marl_rllib.planning.team_settings import PlayerSource, TeamSettings
from marl_rllib.settings import Count, Natural, NonNegative, Positive, Rate, Settings, listed

DEFAULT_STEPS = 1_000_000


def with_implied_keys(given: dict[str, Any], algorithm: Any) -> dict[str, Any]:
    """With `data`, an experiment needs no `env`. Then, or if it is offline, it takes no steps."""
    if not given.get("data"):
        return given
    is_offline = str(algorithm).lower() in OFFLINE and not given.get("teacher")
    implied = {"steps": 0} if is_offline or "env" not in given else {}
    return {"env": {"id": NO_ENV}, **implied, **given}


class Resources(Settings):
    env_runners: Annotated[Natural, Field(le=10_000)] = 0
    """Processes that sample. With 0, the trial's own process does."""
    envs: Annotated[Count, Field(le=1_000_000)] | None = None
    """Copies of the environment, divided among the runners. By default, a batched environment has
    128, and any other has 32 on-policy or 16 with replay. There are fewer if they would hold over
    4,096 agents or a million observed values."""
    processes: Annotated[Natural, Field(le=4_096)] | None = None
    """Processes that hold a Python environment's copies, divided among the runners. By default, a
    slow environment gets one for each core, or 16 if it mostly waits for another program."""
    learners: Annotated[Natural, Field(le=64)] = 0
    """Processes that learn, and average their gradients. With 0, the trial's own process learns."""
    gpus: Annotated[NonNegative, Field(le=1)] | None = None
    """Each learner's share of a GPU; with auto (or null), trials share the GPUs that are up, as far
    as memory allows."""
    overlap: bool | None = None
    """Processes and runners go on while the learner learns, with weights one collection old. By
    default, they do in a Python environment."""
    restarts: Annotated[Natural, Field(le=1_000)] = 10
    """How often a dead runner is replaced, and a trial that lost a process or a node restored."""
    memory_gib: Positive | None = None
    """A trial that is estimated to need more is refused. The default is this machine's
    memory."""
    compile: bool | None = None
    """Compile losses, the policy and built-in environments; auto (or null) does so on a CPU, in
    runs that are long enough to repay it, and have no callbacks."""
    cuda_graphs: bool | None = None
    """On a GPU, launch each update and each collection as a CUDA graph, if there is one learner;
    auto (or null) does so unless a callback, algorithm or network is your own."""
    bf16: bool = False
    """Multiply the losses' matrices in bfloat16. Weights and sums stay in 32 bits."""

    @field_validator(
        "gpus", "envs", "processes", "overlap", "compile", "cuda_graphs", mode="before"
    )
    @classmethod
    def _auto(cls, value: Any) -> Any:
        return None if str(value).lower() == "auto" else value

    @model_validator(mode="after")
    def _each_runner_has_a_copy(self) -> Self:
        for key in ("env_runners", "learners"):
            if self.envs is not None and self.envs < getattr(self, key):
                raise ValueError(f"{getattr(self, key)} {key} cannot share {self.envs} envs")
        if self.learners > 1 and self.gpus and self.gpus < 1:
            raise ValueError("each of several learners needs a whole GPU, or none")
        return self


class RolloutSettings(Settings):
    steps: Annotated[Count, Field(le=10_000)] | None = None
    """The length of a row, which is the stretch of play that each copy collects at a time. An
    episode's final observation uses one of its steps. By default, it is the episode's length if
    that is at most 64, and otherwise 32, but never more than an on-policy batch needs."""
    burn_in: Natural | None = None
    """Earlier steps that a row repeats, to warm up recurrent networks. By default, it is 8, or
    0 if only on-policy actors have memory, since they start from the memory that they acted
    with."""


class EvaluationSettings(Settings):
    every: Count | None = None
    """Environment steps between evaluations. By default, it is a twentieth of the run, or more if
    episodes are long. In a run of 0 steps, it counts updates, and is a fifth of them."""
    episodes: Annotated[Natural, Field(le=1_000_000)] | None = None
    """Episodes per evaluation, or 0 for none. By default, there are between 8 and 512, chosen to
    take about 5% as many steps as training, or 2.5% in a Python environment."""
    max_share: Rate | None = None
    """Evaluations are thinned out until they and the probes take at most this share of `steps`. By
    default, it is 0.1 in a Python environment, unless you give `episodes` or `steps`."""
    max_episode_steps: Count | None = None
    """Where an episode that has not ended is cut. By default, training's evaluations cut only
    episodes that seem endless, after 1,000 steps, and `marl evaluate` cuts them after 10,000."""
    sample: bool | None = None
    """The policy draws its actions as in training, instead of taking the best, whenever it is
    scored, filmed, frozen or deployed. By default, it does under `constraints`, and a policy
    gradient does if it has a `magnet`, or if each agent searches for rare rewards of its own."""
    steps: Annotated[Count, Field(le=10**9)] | None = None
    """Environment steps per evaluation, in place of `episodes`."""
    env: dict[str, Any] | tuple[dict[str, Any], ...] = {}
    """What differs from `env` when a policy is scored, such as its `kwargs`. Or a list of sets of
    arguments that training never sees, which `evaluate` and `report` score one by one."""

    @field_validator("env", mode="before")
    @classmethod
    def _may_be_an_id(cls, env: Any) -> Any:
        env = EnvSettings.from_shorthand(env or {})
        if not all(isinstance(it, dict) for it in listed(env)):
            raise ValueError("should be a section, or a list such as [{demand: 3}, {demand: 4}]")
        if isinstance(env, dict):
            return env
        return tuple(it["kwargs"] if [*it] == ["kwargs"] else it for it in env)

    @property
    def env_changes(self) -> dict[str, Any]:
        """Those for the evaluations during training."""
        return self.env if isinstance(self.env, dict) else {}

    @property
    def held_out(self) -> tuple[dict[str, Any], ...]:
        return () if isinstance(self.env, dict) else self.env

    @model_validator(mode="after")
    def _has_one_length(self) -> Self:
        if self.steps and self.episodes is not None:
            raise ValueError("give only one of steps and episodes")
        return self


class TrialSettings(Settings):
    """What an experiment file and an AlgorithmConfig both say, bar the algorithm and the seed."""

    env: EnvSettings
    """Name an environment with --env, or with `env:` in the file."""
    steps: Natural = DEFAULT_STEPS
    """Environment steps, summed over all copies. With 0, the run learns only from its `data`, and
    that is the default of bc, cql and td3bc."""
    data: DataSettings | None = None
    teacher: PlayerSource | None = None
    """A player to imitate at first, in the states that the learner gets into."""
    constraints: dict[str, NonNegative] = {}
    """Limits on numbers in infos, as in `{cost: 25}`. Each is on an episode's sum, as a mean over a
    team's agents and over episodes."""
    teams: dict[str, TeamSettings] = {}
    """Teams by name. Agents that it leaves out are grouped by their names and rewards."""
    resources: Resources = Resources()
    rollout: RolloutSettings = RolloutSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    defaults_of: SkipJsonSchema[Literal["0.1", "0.2"] | None] = None
    """Set by a migration: the release whose defaults the algorithms take."""

    @property
    def has_env(self) -> bool:
        return bool(self.env.id != NO_ENV)

    @model_validator(mode="after")
    def _has_something_to_learn_from(self) -> Self:
        if not self.steps and (not self.data or self.data.updates == 0):
            raise InputError("steps: should be at least 1, unless there is `data` to learn from.")
        if not self.has_env and (self.steps or self.evaluation.episodes or self.evaluation.env):
            key = "steps" if self.steps else "evaluation"
            raise InputError(f"{key}: this needs an environment. Name one with --env.")
        if not self.steps and (self.teacher or self.resources.env_runners):
            key = "teacher" if self.teacher else "resources.env_runners"
            raise InputError(f"{key}: it has no effect in a run of 0 steps.")
        return self

    @property
    def evaluation_env(self) -> EnvSettings:
        given = {**dict(self.env), **self.evaluation.env_changes}
        if isinstance(given["kwargs"], dict):
            given["kwargs"] = {**self.env.kwargs, **given["kwargs"]}
        return EnvSettings.parse(given, "evaluation.env")

    @property
    def scored_env(self) -> EnvSettings:
        """What `evaluate` and `report` play."""
        if not (scenarios := self.evaluation.held_out):
            return self.evaluation_env
        kwargs = {k: v for k, v in self.env.kwargs.items() if not all(k in it for it in scenarios)}
        given = dict(self.env) | {"kwargs": kwargs, "scenarios": scenarios}
        return EnvSettings.parse(given, "evaluation.env")

    @field_validator("constraints", mode="before")
    @classmethod
    def _may_be_left_empty(cls, value: Any) -> Any:
        return {} if value is None else value

    @field_validator("teams", mode="before")
    @classmethod
    def _have_plain_names(cls, teams: Any) -> Any:
        if not isinstance(teams, dict):
            return {} if teams is None else teams
        for name in teams:
            if not str(name).strip() or "/" in str(name):
                raise ValueError(
                    f"{name!r} cannot name a team, since metrics use it between slashes"
                )
        return {str(name): team for name, team in teams.items()}
