"""The `tune` section."""

import math
import random
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from marl_rllib.errors import InputError, nearest
from marl_rllib.experiment.yaml_file import Keys, folded
from marl_rllib.settings import Count, Positive, Settings, read_count

MOST_TRIALS = 10_000
_FIXED = ("wandb", "format", "name", "seed", "tune", "defaults_of", "extends")
_STATISTICS = ("mean", "std", "min", "max", "per_step")
_METRIC = re.compile(
    rf"(evaluation/)?(return/((teams|agents)/.+/)?({'|'.join(_STATISTICS)})|episode_steps"
    r"|(win_rate|survivors|info)/.+)|(loss|system|custom|held_out)/.+"
)


class Distribution(Settings):
    """One of these. A bare list is a grid."""

    grid: Annotated[list[Any], Field(min_length=1)] | None = None
    """Each of these values, with each of every other grid's."""
    choice: Annotated[list[Any], Field(min_length=1)] | None = None
    """One of these values."""
    uniform: list[float] | None = None
    """A number from [low, high]."""
    log_uniform: list[Positive] | None = None
    """A number from [low, high], uniform in its logarithm."""
    integer: list[int] | None = None
    """A whole number from [low, high], both included."""

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {_spelling(key): each for key, each in value.items()}
        return {"grid": value} if isinstance(value, list) else value

    @field_validator("integer", mode="before")
    @classmethod
    def _counts(cls, value: Any) -> Any:
        return list(map(read_count, value)) if isinstance(value, list) else value

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if len(self.model_dump(exclude_none=True)) != 1:
            raise ValueError(f"give one of {', '.join(type(self).model_fields)}")
        if not self.values and (len(self.bounds) != 2 or self.bounds[0] >= self.bounds[1]):
            raise ValueError("should be [low, high], with low below high")
        return self

    @property
    def values(self) -> list[Any]:
        return self.grid or self.choice or []

    @property
    def bounds(self) -> list[Any]:
        return self.uniform or self.log_uniform or self.integer or []

    def draw(self, source: random.Random) -> Any:
        if self.values:
            return source.choice(self.values)
        if self.log_uniform:
            return self.clipped(math.exp(source.uniform(*map(math.log, self.log_uniform))))
        return (source.randint if self.integer else source.uniform)(*self.bounds)

    def allows(self, value: Any) -> bool:
        if self.values:
            return value in self.values
        return (
            isinstance(value, int if self.integer else int | float) and self.clipped(value) == value
        )

    def clipped(self, value: Any) -> Any:
        return value if self.values else min(max(value, self.bounds[0]), self.bounds[1])


def _spelling(key: Any) -> str:
    return str(key).lower().replace("-", "_").replace("loguniform", "log_uniform")


def flattened(space: Mapping[Any, Any], keys: Keys = ()) -> Iterator[tuple[str, Any]]:
    """Dotted keys with their distributions, whether `space` is written dotted or nested."""
    for key, value in space.items():
        inner = keys
        for part in str(key).split("."):
            inner = (*inner, folded(inner, part))
        lists = isinstance(value, dict) and all(isinstance(each, list) for each in value.values())
        named = lists and any(_spelling(kind) in Distribution.model_fields for kind in value)
        if isinstance(value, dict) and not named and not _is_dumped(value):
            yield from flattened(value, inner)
        else:
            yield ".".join(inner), value


def _is_dumped(value: dict[Any, Any]) -> bool:
    return value.keys() == Distribution.model_fields.keys()


class TuneSettings(Settings):
    space: dict[str, Distribution] = {}
    """The keys to search, dotted, each with its distribution."""
    auto: bool = False
    """Also search around the algorithm's defaults, in the settings that you leave open. The first
    setting is the defaults, and Optuna proposes the rest. `tune: auto` is short for this."""
    first: dict[str, Any] = {}
    """Values that the first setting takes, by their keys in `space`."""
    samples: Count | None = None
    """Settings to draw, times the size of any grid (Optuna takes a grid as a choice). By default,
    it is 10, or 1 if there are only grids."""
    search: Literal["random", "optuna"] = "random"
    """optuna proposes each setting from the scores so far."""
    scheduler: Literal["none", "asha", "pbt"] = "none"
    """asha stops the weaker trials early; pbt replaces them with changed copies of the stronger."""
    interval: Count | None = None
    """Environment steps before ASHA's first decision, and between PBT's. By default, it is a fifth
    of the run."""
    reduction: Annotated[Positive, Field(ge=1.0001)] = 3
    """ASHA keeps one in so many trials at each decision."""
    metric: str = "evaluation/return/mean"
    """What ranks trials: any metric's name."""
    mode: Literal["max", "min"] = "max"
    """Whether more of it is better."""
    target: float | None = None
    """A trial ends when the metric reaches this."""
    concurrency: Count | None = None
    """The most trials at a time. By default, it is as many as fit."""
    minutes: Positive | None = None
    """After this long, trials save and stop, ready to be resumed."""

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        return {"auto": True} if str(value).strip().lower() == "auto" else value

    @field_validator("first", mode="before")
    @classmethod
    def _is_dotted(cls, first: Any) -> Any:
        return dict(flattened(first)) if isinstance(first, dict) else first

    @field_validator("space", mode="before")
    @classmethod
    def _has_dotted_keys(cls, space: Any) -> Any:
        if not isinstance(space, dict):
            return {} if space is None else space
        dotted = dict(flattened(space))
        for key in dotted:
            if key.split(".")[0] in _FIXED:
                advice = " List the seeds under `seed`." if key == "seed" else ""
                raise InputError(f"space.{key}: this key cannot be searched.{advice}")
        return dotted

    @field_validator("metric")
    @classmethod
    def _is_a_metric(cls, name: str) -> str:
        if not _METRIC.fullmatch(name):
            usual = (f"{when}return/{what}" for when in ("evaluation/", "") for what in _STATISTICS)
            raise InputError(
                f"unknown metric {name!r}. Did you mean {nearest(name, usual) or 'info/NAME'!r}?"
            )
        return name

    @model_validator(mode="after")
    def _has_something_to_search(self) -> Self:
        if self.scheduler == "pbt" and self.search == "optuna":
            raise ValueError("pbt does its own search, and cannot be combined with optuna")
        if self.scheduler == "pbt" and (self.concurrency or MOST_TRIALS) < self.settings:
            raise ValueError("pbt's trials take turns by themselves: leave out `concurrency`")
        searches = self.samples or self.scheduler == "pbt" or self.search != "random"
        if searches and not (self.space or self.auto):
            raise ValueError("there is no `space` to search")
        for key, value in self.first.items():
            if key not in self.space or self.space[key].grid or not self.space[key].allows(value):
                raise InputError(f"first.{key}: should be a value that `space` may draw at random")
        return self

    @property
    def settings(self) -> int:
        """How many combinations of values are tried."""
        grids = [len(each.grid) for each in self.space.values() if each.grid]
        if self.search == "optuna":
            return self.samples or 10
        return math.prod(grids) * (self.samples or (1 if len(grids) == len(self.space) else 10))

    def interval_of(self, steps: int) -> int:
        return self.interval or max(steps // 5, 1)

    def better(self, score: float) -> float:
        """`score` such that higher is better."""
        return score if self.mode == "max" else -score
