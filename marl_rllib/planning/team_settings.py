"""One entry of the `teams` section."""

from os import PathLike
from typing import Annotated, Any, Literal, Self

from pydantic import field_validator, model_validator

from marl_rllib.algorithms.registry import ALL_ALGORITHMS, canonical
from marl_rllib.envs.controllers.names import is_controller, is_random
from marl_rllib.errors import unknown
from marl_rllib.imports import is_reference
from marl_rllib.settings import Count, Fraction, OneOrMore, Settings

PLAYERS = ("algorithm", "random", "frozen", "same_as")


def algorithm_section(value: Any) -> dict[str, Any]:
    """An `algorithm` section, from a bare name too, with its name in the registry's spelling."""
    section = dict(value) if isinstance(value, dict) else {"name": value}
    return (
        {**section, "name": canonical(section["name"], "algorithm.name")}
        if "name" in section
        else section
    )


class SavedSource(Settings):
    run: str
    """The run, or the policy folder, that holds the weights."""
    team: str | None = None
    """The team's name there. By default, it is the one that has these agents."""
    trial: str | int | None = None
    """A trial's name or seed. By default, it is the first, or a sweep's best."""
    checkpoint: str | int = "best"
    """best, last, or the step of an evaluation."""

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        return {"run": str(value)} if isinstance(value, str | PathLike) else value


class PlayerSource(SavedSource):
    run: str
    """A run, a bundle, random, or your own controller as `path/to/file.py:Name`."""
    sample: bool | None = None
    """Whether it draws its actions, or takes the best. By default, it plays as it did in its own
    run's evaluations."""

    @model_validator(mode="after")
    def _has_something_to_pick(self) -> Self:
        picked = self.model_dump(exclude={"run"}, exclude_defaults=True)
        names = [self.run] if isinstance(self.run, str) else [each.run for each in self.run]
        if picked and all(map(_is_untrained, names)):
            raise ValueError(f"{names[0]} was never trained, so it takes no {next(iter(picked))}")
        return self


class FrozenSource(PlayerSource):
    run: str | tuple[PlayerSource, ...]  # type: ignore[assignment]
    """A run, a bundle, random, or your own controller as `path/to/file.py:Name`. Or a list of them,
    of which each episode draws one."""
    trial: str | int | None = None
    """A trial's name or seed, or all to draw from them. By default, it is the first, or a sweep's
    best."""
    checkpoint: str | int = "best"
    """best, last, the step of an evaluation, or all to draw from those."""

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        return {"run": value} if isinstance(value, list | tuple) else super().from_shorthand(value)

    @field_validator("run", mode="before")
    @classmethod
    def _may_list_players(cls, run: Any) -> Any:
        if not isinstance(run, list | tuple):
            return run
        if not run:
            raise ValueError("should list at least one player")
        return tuple(PlayerSource.parse(each, f"run.{index}") for index, each in enumerate(run))

    @property
    def players(self) -> list[PlayerSource]:
        """A listed run takes the other keys here, where it gives none itself."""
        if isinstance(self.run, str):
            return [PlayerSource(**dict(self))]
        shared = self.model_dump(exclude={"run"}, exclude_defaults=True)
        return [
            it
            if _is_untrained(it.run)
            else PlayerSource(**shared | it.model_dump(exclude_defaults=True))
            for it in self.run
        ]


def _is_untrained(player: str) -> bool:
    return is_random(player) or is_controller(player)


class Snapshots(Settings):
    probability: Fraction = 0.0
    """Chance that a collection is played by a past policy, and not by the current one."""
    every: Count | None = None
    """Environment steps between snapshots. By default, it is a twentieth of the run."""
    keep: Count = 20
    """How many of the latest snapshots to draw from."""
    weighting: Literal["uniform", "hard", "even"] = "uniform"
    """Prioritised fictitious self-play draws a snapshot that the learner beats with chance p in
    proportion to (1 - p)² for hard, or to p(1 - p) for even."""

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        return {"probability": value} if isinstance(value, int | float | str) else value


class TeamSettings(Settings):
    """A bare word is an algorithm's name, or `random`."""

    agents: Annotated[tuple[str | int, ...], OneOrMore] = ()
    """Names, or patterns such as red_*; by default, the agents whose prefix is the team's name."""
    algorithm: dict[str, Any] | None = None
    """The team's own. Unless it names another algorithm, it adds to the experiment's settings."""
    random: bool = False
    """The team plays at random."""
    frozen: FrozenSource | None = None
    """A saved policy or your own controller plays for the team, which does not learn."""
    same_as: str | None = None
    """Self-play: the team plays the named team's policy, which learns from both sides."""
    snapshots: Snapshots = Snapshots()

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        if isinstance(value, str):
            if value.lower() not in (words := ("random", *ALL_ALGORITHMS)) and not is_reference(
                value
            ):
                raise unknown("algorithm", value, words)
            return {"random": True} if value.lower() == "random" else {"algorithm": value}
        return {} if value is None else value

    @field_validator("algorithm", mode="before")
    @classmethod
    def _has_a_known_name(cls, value: Any) -> Any:
        return None if value is None else algorithm_section(value)

    @model_validator(mode="after")
    def _has_one_player(self) -> Self:
        given = [key for key in PLAYERS if getattr(self, key)]
        if len(given) > 1:
            raise ValueError(f"give only one of {' and '.join(given)}")
        if self.snapshots.probability and not self.same_as:
            raise ValueError("snapshots are for self-play: add same_as")
        if self.snapshots.weighting != "uniform" and not self.snapshots.probability:
            raise ValueError("snapshots.weighting needs a snapshots.probability above 0")
        return self

    @property
    def learns(self) -> bool:
        return not (self.random or self.frozen or self.same_as)
