"""The `env` section: which environment, and how to build it."""

from os.path import expanduser
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from marl_rllib.envs.python.seats import ANY_NAME
from marl_rllib.errors import unknown
from marl_rllib.settings import (
    Count,
    Fraction,
    Natural,
    OneOrMore,
    Positive,
    Settings,
    SignedWeight,
    listed,
)

NO_ENV = "none"  # the id of a run that has only a dataset
# id: (where the class is, what it is). An id with hyphens is one of a family, which a module has.
BUILT_IN = {
    "batched/simple_spread": ("spread:SimpleSpread", "Tensor twin of mpe2.simple_spread_v4"),
    "batched/simple_speaker_listener": (
        "speaker_listener:SimpleSpeakerListener",
        "Tensor twin of mpe2.simple_speaker_listener_v4",
    ),
    "batched/simple_tag": ("tag:SimpleTag", "Tensor twin of mpe2.simple_tag_v4"),
    "batched/simple_adversary": (
        "adversary:SimpleAdversary",
        "Tensor twin of mpe2.simple_adversary_v3",
    ),
    "batched/lbf-8x8-2p-2f-coop": ("foraging", "Tensor twin of level-based foraging, by its ids"),
    "batched/rware-tiny-2ag": ("warehouse", "Tensor twin of RWARE, by its ids"),
    "batched/two_step": ("games:TwoStep", "The two-step game of Rashid et al. (2018)"),
    "batched/matrix": ("games:MatrixGame", "A one-step team game with any payoff matrix"),
    "batched/ising": ("ising:Ising", "Spins on a torus that gain by agreeing, at any size"),
    "batched/gaussian_squeeze": (
        "squeeze:GaussianSqueeze",
        "Any number of agents whose actions must sum to a target",
    ),
}
Reductions = dict[str, Literal["last", "sum", "mean", "max"]]
Scenarios = Annotated[tuple[dict[str, Any], ...], Field(max_length=1_000), OneOrMore]
MaskReading = Literal["parts", "combinations", "declared", "sorted", "positive", "zero"]


class Stretch(Settings):
    """Some values of a flat observation. A bare number is so many plain ones."""

    name: str = ""
    """The kind of entity that they describe; empty for plain values. Stretches of one name
    describe the same entities."""
    size: Count
    """Values for each entity."""
    count: Natural | Literal["agents", "others", "teammates", "opponents", "rest"] = 1
    """How many entities: a number; one for each agent, each other one, each other with the same
    prefix or each with another prefix; or as many as the rest of the vector holds."""
    ignored: bool = False
    """Attention leaves these values out."""

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        return {"size": value} if isinstance(value, int | str) else value

    @field_validator("count", mode="before")
    @classmethod
    def _is_a_number_or_a_word(cls, count: Any) -> Any:
        if isinstance(count, str) and count.isalpha() and count.lower() not in _COUNTS:
            raise unknown("count", count, _COUNTS)
        return count.lower() if isinstance(count, str) else count


_COUNTS = ("agents", "others", "teammates", "opponents", "rest")


class EnvSettings(Settings):
    id: Any
    """A module with parallel_env or env, `module:name`, `path/to/file.py:name`, `gym:package:ID`,
    an id in PettingZoo's or Ray Tune's registry, a built-in id, or a suite's, such as smax/2s3z."""
    kwargs: dict[str, Any] = {}
    """Keyword arguments for the environment."""
    scenarios: Scenarios = ()
    """Sets of further arguments to train across, such as `[{demand: 1}, {demand: 2}]`. They must
    give the same agents and spaces. `evaluate` and `report` score them one by one."""
    wrappers: Annotated[tuple[Any, ...], OneOrMore] = ()
    """Applied in order: SuperSuit's by name, or your own as `path/to/file.py:name`. For arguments,
    write `name: {its arguments}`."""
    imports: Annotated[tuple[str, ...], OneOrMore] = ()
    """Modules or files to import first, such as one that registers the id."""
    python: str | None = None
    """The interpreter that runs the environment and its wrappers, or the folder of a virtual or
    conda environment. It needs Python 3.7 or later, and nothing of marl-rllib."""
    metrics: Reductions = {}
    """Numbers in infos to report for each episode: a list of keys for their last values, or
    `key: sum`, `mean` or `max`."""
    shaping: dict[str, SignedWeight] = {}
    """Numbers in infos to add to the rewards that are learnt from, each with a weight or a
    schedule, as in `{bonus: [[0, 1], [2M, 0]]}`. Reported returns never hold them."""
    state: Literal["auto", "env", "observations"] = "auto"
    """What central critics and mixers read: state(), or the joined observations. auto is state(),
    unless it is missing, raises, or has over 131,072 values and more than the observations."""
    processes: bool | None = None
    """Run each copy in a process of its own. By default, this happens if two instances in one
    process fail, hang or change each other's play."""
    timeout: Positive | None = None
    """Seconds after which a step or reset in another process counts as hung. By default, it is 20
    times the slowest so far, and at least 30."""
    max_lost_fraction: Fraction = 0.2
    """A process that crashes or hangs is restarted, and loses its open episode. From the fifth time
    on, the run stops if more than this share of the episodes was lost."""
    reseed: bool | None = None
    """Give every reset a seed, and not only each copy's first. By default, this happens only if
    seeding the first does not make the episodes reproducible."""
    masks: Annotated[tuple[MaskReading, ...], OneOrMore] = ()
    """How to read an ambiguous action mask. `parts` or `combinations` says what a flat mask lists,
    `declared` or `sorted` gives the order of a Dict's parts in it, and `positive` or `zero` says
    which entries mark the legal actions."""
    win_by: Literal["auto", "return", "survivors", "nobody"] = "auto"
    """Which team wins an episode: the one with the highest return per agent, or with the largest
    share of survivors. auto is survivors in MAgent2's battles, nobody if the teams were inferred
    and their rewards did not oppose, and else return."""
    entities: dict[str, tuple[Stretch, ...]] = {}
    """Marks the entities in a flat observation, for `encoder: attention`: a list of its stretches
    in order, or one such list for each prefix of the agents' names."""
    targets: str | None = None
    """The kind of entity that the last actions point at, with one action for each entity."""
    max_entities: Annotated[Count, Field(le=10_000)] | None = None
    """The most items that a Sequence in an observation may hold."""
    max_agents: dict[str, Annotated[Count, Field(le=10_000)]] = {}
    """For agents that are named at run time: the most that are in play at once, as one number or as
    one for each prefix. By default, it is at least twice what random play needed."""

    @field_validator("max_agents", mode="before", json_schema_input_type=dict[str, int] | int)
    @classmethod
    def _may_be_one_number(cls, value: Any) -> Any:
        if value is None:
            return {}
        return value if isinstance(value, dict) else {ANY_NAME: value}

    @field_validator(
        "entities",
        mode="before",
        json_schema_input_type=list[Stretch | int] | dict[str, list[Stretch | int]],
    )
    @classmethod
    def _may_be_for_all(cls, value: Any) -> Any:
        return {"*": value} if value and isinstance(value, list | tuple) else value or {}

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        return {"id": value} if isinstance(value, str) or callable(value) else value

    @field_validator("id")
    @classmethod
    def _is_a_name_or_factory(cls, value: Any) -> Any:
        if callable(value):
            return value
        if not isinstance(value, str) or not value.strip():
            raise ValueError("should name an environment, such as mpe2.simple_spread_v4")
        return value.strip()

    @field_validator("python", mode="before")
    @classmethod
    def _is_a_path(cls, value: Any) -> Any:
        """Links are not followed, since a virtual environment's interpreter is one."""
        if value == "":
            raise ValueError("should be the path of an interpreter, such as venv/bin/python")
        is_path = isinstance(value, str | Path)
        return str(Path(expanduser(value)).absolute()) if is_path else value  # noqa: PTH111

    @model_validator(mode="after")
    def _suits_another_interpreter(self) -> Self:
        if not self.python:
            return self
        if self.processes is False:
            raise ValueError("with python, each copy has a process, so processes cannot be false")
        wrappers = (it if isinstance(it, dict) else [it] for it in self.wrappers)
        if any(map(callable, [self.id, *(name for names in wrappers for name in names)])):
            raise ValueError(
                "with python, name the environment and its wrappers, as in path/to/file.py:name"
            )
        vars(self)["processes"] = True  # the model is frozen
        return self

    @model_validator(mode="after")
    def _has_no_idle_argument(self) -> Self:
        for key in self.kwargs if self.scenarios else ():
            if all(key in each for each in self.scenarios):
                raise ValueError(
                    f"kwargs.{key} would have no effect, since every scenario sets it. Drop it, or "
                    "set env.scenarios=[]"
                )
        return self

    def each_scenario(self) -> list[Self]:
        """Plain environments. Without scenarios, there is just one."""
        changes = ({"kwargs": self.kwargs | it, "scenarios": ()} for it in self.scenarios or [{}])
        return [self.model_copy(update=each) for each in changes]

    @field_validator("masks")
    @classmethod
    def _agree(cls, masks: tuple[str, ...]) -> tuple[str, ...]:
        for pair in (("parts", "combinations"), ("declared", "sorted"), ("positive", "zero")):
            if set(pair) <= set(masks):
                raise ValueError(f"should be {' or '.join(pair)}, and not both")
        return masks

    @field_validator("wrappers")
    @classmethod
    def _are_names_with_arguments(cls, wrappers: tuple[Any, ...]) -> tuple[Any, ...]:
        for wrapper in wrappers:
            for name, kwargs in wrapper.items() if isinstance(wrapper, dict) else [(wrapper, None)]:
                if not (isinstance(name, str) or callable(name)) or not isinstance(
                    kwargs, dict | None
                ):
                    raise ValueError("each should be a name, or `name: {its arguments}`")
        return wrappers

    @field_validator("metrics", mode="before", json_schema_input_type=Reductions | list[str] | str)
    @classmethod
    def _may_be_a_list(cls, value: Any) -> Any:
        if isinstance(value, dict):
            return {str(key): str(how or "last").lower() for key, how in value.items()}
        return dict.fromkeys(map(str, listed(value)), "last")

    @field_validator("kwargs", "shaping", mode="before")
    @classmethod
    def _may_be_left_empty(cls, value: Any) -> Any:
        return {} if value is None else value

    @property
    def name(self) -> str:
        return self.id if isinstance(self.id, str) else getattr(self.id, "__name__", "environment")
