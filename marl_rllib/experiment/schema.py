"""The experiment file's keys."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import yaml
from pydantic import Field, PrivateAttr, field_validator, model_validator
from pydantic.json_schema import WithJsonSchema

from marl_rllib.algorithms.registry import method_class
from marl_rllib.envs.settings import NO_ENV
from marl_rllib.errors import InputError
from marl_rllib.experiment import catalog
from marl_rllib.experiment.origins import Origins
from marl_rllib.experiment.stage_settings import MOST_STAGES, Stage
from marl_rllib.experiment.tune_settings import MOST_TRIALS, TuneSettings
from marl_rllib.planning.settings import TrialSettings
from marl_rllib.planning.team_settings import SavedSource, TeamSettings, algorithm_section
from marl_rllib.runs.trial import HELD_OUT
from marl_rllib.settings import Count, Natural, Numbers, OneOrMore, Positive, Settings
from marl_rllib.tracking.settings import WandbSettings

if TYPE_CHECKING:
    from marl_rllib.algorithms.settings import MethodSettings

FORMAT = 3
AUTO = "auto"  # in place of an algorithm's name


class CheckpointSettings(Settings):
    keep: Natural = 20
    """How many of the latest evaluations' policies to keep, beside the best and the last."""
    minutes: Positive = 5
    """Minutes between checkpoints. One is also saved when a trial is done or is interrupted."""
    every: Count | None = None
    """Also save one every so many environment steps."""
    retain: Count = 2
    """How many of the latest checkpoints to keep."""
    replay: bool | None = None
    """Whether checkpoints include the replay buffer. By default they do, however large it is."""


class Experiment(TrialSettings):
    format: Annotated[Literal[3], WithJsonSchema({"enum": [1, 2, 3]})] = 3
    """The version of the file's format. An earlier one is upgraded as it is read."""
    name: str | None = Field(None, max_length=100, coerce_numbers_to_str=True)
    """The run's name. By default, it joins the environment's and the algorithm's."""
    algorithm: dict[str, Any]
    """One in `marl list`, or your own as `path/to/file.py:Class`. Without it, or with auto, one is
    chosen to suit the environment and the number of steps."""
    seed: Annotated[tuple[Natural, ...], Field(min_length=1, max_length=1_000), Numbers] = (0,)
    """A seed, or a list of them for one trial each."""
    checkpoint: CheckpointSettings = CheckpointSettings()
    init_from: SavedSource | None = None
    """Start from another run's weights, and not from random ones."""
    stages: Annotated[tuple[Stage, ...], Field(max_length=MOST_STAGES), OneOrMore] = ()
    """A curriculum: a list of changes, each with the step or the score that starts it."""
    tune: TuneSettings = TuneSettings()
    wandb: WandbSettings | None = None
    """Tracks each trial in Weights & Biases. --wandb PROJECT also switches it on."""
    callbacks: Annotated[tuple[str, ...], OneOrMore] = ()
    """RLlib callback classes, each as `module:Class` or `path/to/file.py:Class`."""
    _origins: Origins = PrivateAttr(default_factory=Origins)

    @property
    def origins(self) -> Origins:
        return self._origins

    @field_validator("format", mode="before")
    @classmethod
    def _is_not_newer(cls, value: Any) -> Any:
        value = int(value) if isinstance(value, str) and value.strip().isdigit() else value
        if isinstance(value, int) and value > FORMAT:
            raise ValueError(f"this marl-rllib reads formats up to {FORMAT}; upgrade it")
        return value

    @field_validator("algorithm", mode="before")
    @classmethod
    def _has_a_known_name(cls, value: Any) -> Any:
        name = value.get("name") if isinstance(value, Mapping) and len(value) == 1 else value
        if str(name).strip().lower() == AUTO:
            return {"name": AUTO}
        section = algorithm_section(value)
        if "name" not in section:
            raise ValueError("needs a `name`. Pass --algo; `marl list` shows the choices")
        return section

    @model_validator(mode="before")
    @classmethod
    def _may_leave_the_algorithm_to_teams(cls, data: Any) -> Any:
        """Without an `algorithm`, the first that a team names is the default."""
        if not isinstance(data, Mapping) or "algorithm" in data:
            return data
        for name, team in data["teams"].items() if isinstance(data.get("teams"), dict) else ():
            section = TeamSettings.parse(team, f"teams.{name}").algorithm
            if section and "name" in section:
                return {**data, "algorithm": section["name"]}
        return {**data, "algorithm": AUTO}

    @model_validator(mode="after")
    def _names_an_algorithm_if_it_must(self) -> Self:
        if self.algorithm_name != AUTO:
            return self
        if self.init_from:
            raise InputError("init_from: name the algorithm that is to take those weights.")
        swept = {key for key in self.tune.space if key.startswith("algorithm.")}
        if swept and "algorithm.name" not in swept and not self.tune.auto:
            raise InputError("tune.space: name the algorithm whose settings it searches.")
        return self

    @field_validator("seed")
    @classmethod
    def _are_distinct(cls, seeds: tuple[int, ...]) -> tuple[int, ...]:
        if len(set(seeds)) < len(seeds):
            raise ValueError("lists a seed twice")
        return seeds

    @model_validator(mode="after")
    def _is_a_possible_sweep(self) -> Self:
        if (trials := self.tune.settings * len(self.seed)) > MOST_TRIALS:
            raise InputError(f"tune: it makes {trials:,} trials, and the most is {MOST_TRIALS:,}")
        if self.tune.auto and self.tune.space.keys() & {"algorithm", "algorithm.name"}:
            raise InputError("tune.auto: it searches one algorithm's space, so name just one.")
        if self.tune.scheduler == "pbt" and len(self.seed) > 1:
            raise InputError("seed: with pbt, give one. Its trials copy each other.")
        return self

    @model_validator(mode="before")
    @classmethod
    def _ranks_by_what_it_has(cls, data: Any) -> Any:
        """Without an environment, a sweep has only the held-out losses."""
        if not isinstance(data, Mapping) or data.get("env") not in (NO_ENV, {"id": NO_ENV}):
            return data
        tune = TuneSettings.from_shorthand(data.get("tune"))
        if not (tune and isinstance(tune, Mapping)) or "metric" in tune:
            return data
        return {**data, "tune": {"metric": HELD_OUT, "mode": "min", **tune}}

    @model_validator(mode="after")
    def _can_be_scheduled(self) -> Self:
        if not self.steps and self.tune.scheduler != "none" and not self.length:
            raise InputError("tune.scheduler: in a run of 0 steps, it needs data.updates.")
        return self

    @property
    def length(self) -> int:
        """What a scheduler counts: steps or, if it takes none, updates."""
        return self.steps or (self.data and self.data.updates) or 0

    @model_validator(mode="after")
    def _can_reach_its_stages(self) -> Self:
        latest = 0
        for index, stage in enumerate(self.stages):
            if stage.step and stage.step <= latest:
                raise InputError(f"stages.{index}.step: should come after step {latest:,}")
            latest = stage.step or latest
            unscored = self.evaluation.episodes == 0 and stage.metric.startswith("evaluation/")
            if stage.score is not None and unscored:
                raise InputError(f"stages.{index}.score: evaluation.episodes is 0, so none is met")
            compares = self.tune.scheduler != "none" or self.tune.search == "optuna"
            if stage.score is not None and compares:
                raise InputError(
                    f"stages.{index}.score: Optuna, ASHA and PBT would compare trials that are in "
                    "different stages. Start each stage at a step."
                )
        return self

    @property
    def algorithm_name(self) -> str:
        return str(self.algorithm["name"])

    @property
    def other_algorithms(self) -> dict[str, dict[str, Any]]:
        """By team, the sections that name another algorithm. The rest add to the experiment's."""
        return {
            name: team.algorithm
            for name, team in self.teams.items()
            if team.algorithm and team.algorithm.get("name") not in (None, self.algorithm_name)
        }

    def settings(self) -> "MethodSettings":
        """The algorithm's section, checked. This is the first step that imports torch."""
        given = {key: value for key, value in self.algorithm.items() if key != "name"}
        with self.origins.in_errors():
            return method_class(self.algorithm_name).Settings.parse(given, "algorithm")

    def check_settings(self) -> None:
        if self.algorithm_name != AUTO:
            self.settings()

    def precheck(self) -> None:
        """Finds most faults in the algorithms' sections at once, where settings() takes seconds."""
        if self.tune.space:  # which may replace any of them
            return
        with self.origins.in_errors():
            catalog.precheck(self.algorithm, "algorithm")
            for name, team in self.teams.items():  # a team's schedules are completed later
                own = {k: v for k, v in (team.algorithm or {}).items() if not isinstance(v, dict)}
                catalog.precheck({"name": self.algorithm_name, **own}, f"teams.{name}.algorithm")

    def to_yaml(self, in_full: bool = True) -> str:
        data: dict[str, Any] = self.model_dump(exclude_defaults=not in_full)
        data |= {"format": self.format}
        for key in ("defaults_of", "data", "teacher"):
            if not getattr(self, key):
                data.pop(key, None)
        data |= {"steps": self.steps, "seed": self.seed, "name": self.name}
        if tune := self.tune.model_dump(exclude_defaults=True):
            data["tune"] = tune
        else:
            data.pop("tune", None)
        if stages := [each.model_dump(exclude_defaults=True) for each in self.stages]:
            data["stages"] = stages
        else:
            data.pop("stages", None)
        data["teams"] = {
            name: team.model_dump(exclude_defaults=True) for name, team in self.teams.items()
        }
        first = {key: data[key] for key in ("format", "name", "env", "algorithm", "steps", "seed")}
        # The last key takes one line, so a file that is cut anywhere lacks it, or is not YAML.
        last = "callbacks" if in_full else "teams"
        ending = yaml.safe_dump(
            data.pop(last), default_flow_style=True, width=math.inf, sort_keys=False
        )
        text = yaml.safe_dump(first | data, sort_keys=False, allow_unicode=True)
        return f"{text}{last}: {ending}"
