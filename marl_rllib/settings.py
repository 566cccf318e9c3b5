"""Typed settings: the base class, the value types, and errors that name the key."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import cache, partial
from itertools import pairwise
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails

from marl_rllib.errors import InputError, unknown
from marl_rllib.redaction import without_secrets

_COUNT = re.compile(r"(-?\d+\.?\d*(?:e\+?\d{1,2})?)\s*([kmb]?)")
_SUFFIXES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def read_count(value: Any) -> Any:
    """Reads 2000000, 2_000_000, 2,000,000, 2e6 and 2M alike."""
    if not isinstance(value, str):
        return _number(value)
    text = re.sub(r"(?<=\d),(?=\d{3}\b)|_", "", value.strip().lower())
    if match := _COUNT.fullmatch(text):
        number = Decimal(match[1]) * _SUFFIXES[match[2]]
        if number == int(number):
            return int(number)
    raise ValueError("should be a whole number, such as 500000, 500k or 2M")


def listed(value: Any) -> Any:
    if value is None:
        return []
    return value if isinstance(value, list | tuple) else [value]


def _numbers(value: Any) -> Any:
    """Reads 64,64 as a list. In a list's place, a comma never groups thousands."""
    return re.split(r"[,\s]+", value.strip("[], ")) if isinstance(value, str) else listed(value)


Natural = Annotated[int, Field(ge=0, le=10**15), BeforeValidator(read_count)]
Count = Annotated[int, Field(ge=1, le=10**15), BeforeValidator(read_count)]
Width = Annotated[int, Field(ge=1, le=16_384), BeforeValidator(read_count)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(_number)]
NonNegative = Annotated[float, Field(ge=0), BeforeValidator(_number)]
Fraction = Annotated[float, Field(ge=0, le=1), BeforeValidator(_number)]
Rate = Annotated[float, Field(gt=0, le=1), BeforeValidator(_number)]
OneOrMore = BeforeValidator(listed)
Numbers = BeforeValidator(_numbers)
Widths = Annotated[tuple[Width, ...], Field(min_length=1, max_length=32), Numbers]


@dataclass(frozen=True)
class ChoiceOrReference:
    """Checks a string that is one of `choices`, or points to a class of the user's."""

    choices: tuple[str, ...]

    def __call__(self, value: Any) -> str:
        text = str(value).strip()
        if ":" in text:
            return text
        if text.lower() not in self.choices:
            error = unknown("value", value, self.choices)
            raise InputError(f"{error} For your own, write path/to/file.py:Class")
        return text.lower()


def choice_or_reference(*choices: str) -> BeforeValidator:
    written: Any = Literal[choices] | Annotated[str, Field(pattern=":")]
    return BeforeValidator(ChoiceOrReference(choices), json_schema_input_type=written)


class Settings(BaseModel):
    """A frozen group of settings. The docstring under a field is its line of help."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @classmethod
    def parse(cls, data: Any, where: str = "") -> Self:
        """Validates `data`, or raises an InputError with one line per fault."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            found = error.errors()  # a list with a bad item is also reported as too short
            found = [fault for fault in found if fault["type"] != "too_short"] or found
            faults = dict.fromkeys(_explain(cls, fault, where) for fault in found)
            raise InputError("\n".join(faults)) from None

    def dump_of(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The checked values of the keys that `given` has, within its sections too."""
        keys: Any = {k: {*v} if v and isinstance(v, Mapping) else True for k, v in given.items()}
        return self.model_dump(include=keys)

    @classmethod
    def help(cls, name: str) -> str:
        """A field's help. A subclass that only changes the default inherits it."""
        fields = (getattr(base, "model_fields", {}).get(name) for base in cls.__mro__)
        text = next((field.description for field in fields if field and field.description), "")
        return " ".join(text.split())

    @classmethod
    def choices(cls, name: str) -> dict[str, Any]:
        """A field's allowed values by their lower-case spelling; empty if it is not a choice."""
        annotation = cls.model_fields[name].annotation
        options = get_args(annotation) if get_origin(annotation) is Literal else ()
        return {str(option).lower(): option for option in options}

    @classmethod
    def section(cls, name: str) -> "type[Settings] | None":
        """The class of a field that holds settings of its own."""
        return _section(cls.model_fields[name].annotation)

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        """The mapping that a bare value stands for, as `epsilon: 0.1` does."""
        return value

    @model_validator(mode="before")
    @classmethod
    def _as_typed(cls, data: Any) -> Any:
        """Forgives letter case in choices, and completes a partial section from its default."""
        data = cls.from_shorthand(data)
        if not isinstance(data, Mapping):
            return data
        data = dict(data)
        for name in data.keys() & cls.model_fields.keys():
            field, value = cls.model_fields[name], data[name]
            if isinstance(field.default, Settings):
                value = field.default.from_shorthand({} if value is None else value)
                if isinstance(value, Mapping):
                    data[name] = {**field.default.model_dump(), **value}
            elif choices := cls.choices(name):
                data[name] = choices.get(str(value).lower(), value)
        return data


def as_dicts(value: Any) -> Any:
    """With each section as a dict. Unlike model_dump, it leaves a user's own objects alone."""
    if isinstance(value, Settings):
        value = vars(value)
    if type(value) is dict:
        return {key: as_dicts(each) for key, each in value.items()}
    return type(value)(map(as_dicts, value)) if type(value) in (list, tuple) else value


def _section(annotation: Any) -> type[Settings] | None:
    """The Settings class inside an annotation such as `dict[str, Section] | None`."""
    if isinstance(annotation, type) and issubclass(annotation, Settings):
        return annotation
    return next(filter(None, map(_section, get_args(annotation))), None)


def _explain(model: type[Settings], fault: ErrorDetails, where: str) -> str:
    *parents, key = fault["loc"] or ("",)
    for parent in parents:
        if parent in model.model_fields:
            model = model.section(str(parent)) or model
    section = ".".join(str(part) for part in (where, *parents) if part != "")
    path = ".".join(str(part) for part in (section, key) if part != "")
    if fault["type"] == "extra_forbidden":
        return str(unknown("key", key, model.model_fields, section))
    if fault["type"] == "missing":
        return f"{path} is missing. {model.help(str(key))}"
    if fault["type"] == "literal_error" and key in model.model_fields:
        return str(unknown("value", fault["input"], model.choices(str(key)), path))
    if isinstance(own := fault.get("ctx", {}).get("error"), InputError):
        return _under(path, str(own))
    cause = fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if fault["type"] in ("model_type", "dict_type"):
        cause = "should be a section of `key: value` lines"
    if not isinstance(fault["input"], Mapping):
        cause += f" (got {without_secrets(fault['input'], f'.{path}')!r:.80})"
    return f"{path}: {cause}" if path else cause


def _under(path: str, message: str) -> str:
    """`message` after its whole path. It may already begin with the path's last key."""
    section, _, key = path.rpartition(".")
    if not path or message.startswith((f"{key}.", f"{key}:")):
        return f"{section}.{message}" if section else message
    return f"{path}: {message}"


class Schedule(Settings):
    """A value that moves from `start` to `end` during a run. A bare number is constant."""

    start: NonNegative = 1.0
    """The value at step 0."""
    end: NonNegative = 0.05
    """The value once annealing is over."""
    shape: Literal["linear", "exponential", "multiplicative"] = "linear"
    """exponential closes 99% of the gap to `end` while annealing; multiplicative applies one factor
    at every step until it reaches `end`."""
    anneal_fraction: Rate | None = None
    """The share of the run that annealing takes. By default, it is a fifth, up to 100,000 steps."""
    anneal_steps: Count | None = None
    """Environment steps that annealing takes; replaces anneal_fraction."""

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        return {"start": value, "end": value} if isinstance(value, int | float | str) else value

    @model_validator(mode="after")
    def _has_a_factor(self) -> Self:
        if self.shape == "multiplicative" and 0 in (self.start, self.end):
            raise ValueError("a multiplicative schedule needs start and end above 0")
        return self

    def at(self, env_steps: int, run_steps: int) -> float:
        share = self.anneal_fraction or min(0.2, 100_000 / run_steps)
        done = env_steps / (self.anneal_steps or share * run_steps)
        if self.shape == "exponential":
            return self.end + (self.start - self.end) * math.pow(0.01, done)
        if self.shape == "multiplicative":
            return self.start * math.pow(self.end / self.start, min(done, 1))
        return self.start + (self.end - self.start) * min(done, 1)


class Probability(Schedule):
    """A schedule that stays between 0 and 1."""

    start: Fraction = 1.0
    end: Fraction = 0.05


Real = Annotated[float, BeforeValidator(_number)]
_SOME = Field(min_length=1, max_length=1_000)
Points = Annotated[tuple[tuple[Natural, NonNegative], ...], _SOME]
SignedPoints = Annotated[tuple[tuple[Natural, Real], ...], _SOME]
Scheduled = float | SignedPoints | Schedule
_adapter = cache(partial(TypeAdapter, config=ConfigDict(allow_inf_nan=False)))


def _scheduled(number: Any, listed: Any, value: Any) -> Any:
    """Judges `value` as the one form that it looks like, so that an error is about that form."""
    if isinstance(value, Mapping | Schedule):
        return Schedule.model_validate(value)
    if not isinstance(value, list | tuple):
        return _adapter(number).validate_python(value)
    if not value or not all(isinstance(each, list | tuple) and len(each) == 2 for each in value):
        raise ValueError("should be a number, or points such as [[0, 1e-3], [500k, 1e-4]]")
    points = _adapter(listed).validate_python(value)
    if points[0][0] or any(now >= then for (now, _), (then, _) in pairwise(points)):
        raise ValueError("the steps of a schedule should start at 0, and rise")
    return points


def _or_schedule(number: Any, points: Any = Points) -> BeforeValidator:
    written = number | points | Schedule
    return BeforeValidator(partial(_scheduled, number, points), json_schema_input_type=written)


LearningRate = Annotated[Scheduled, _or_schedule(Positive)]
Weight = Annotated[Scheduled, _or_schedule(NonNegative)]
SignedWeight = Annotated[Scheduled, _or_schedule(Real, SignedPoints)]


def at(value: Scheduled, env_steps: int, run_steps: int) -> float:
    """Points are joined by straight lines, and the last holds from there on."""
    if isinstance(value, Schedule):
        return value.at(env_steps, run_steps)
    if isinstance(value, int | float):
        return value
    for (first, start), (last, end) in pairwise(value):
        if env_steps < last:
            return start + (end - start) * (env_steps - first) / (last - first)
    return value[-1][1]
