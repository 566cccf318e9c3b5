"""`preset: paper`. docs/algorithms.md gives each one's source, and what still differs."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from pydantic import model_validator

from marl_rllib.algorithms.situation import Situation
from marl_rllib.settings import Schedule, Settings

EPISODE_STEPS = 100  # the assumed length of an episode that has no known limit


# A preset's value may be a function of an episode's steps and the team's size.
PLAIN = {
    "layer_norm": False,
    "normalize_observations": False,
    "normalize_rewards": False,
    "lr_final_fraction": 1.0,
}
UNCLIPPED = PLAIN | {  # one step of the plain policy gradient for each batch
    "clip": None,
    "epochs": 1,
    "minibatches": 1,
    "normalize_advantages": False,
    "normalize_values": False,
}
PYMARL = PLAIN | {
    "hidden": [64],
    "memory": "gru",
    "last_action": True,
    "gamma": 0.99,
    "td_lambda": 0.0,
    "bound_targets": False,
    "epsilon": {"start": 1.0, "end": 0.05, "anneal_steps": 50_000},
    "optimizer": "rmsprop",
    "lr": 5e-4,
    "target_update": "hard",
    "target_period": 200,
    "warmup_steps": lambda episode, _: 32 * episode,
    "steps_per_update": lambda episode, _: float(episode),
    "batch_steps": lambda episode, _: 32 * episode,
    "replay_steps": lambda episode, _: 5_000 * episode,
}


# Pydantic would let the fields that a first base inherits hide the later bases' own.
if TYPE_CHECKING:
    from marl_rllib.algorithms.settings import MethodSettings as _Base
else:
    _Base = Settings


class Preset(_Base):
    paper: ClassVar[dict[str, Any]]

    preset: Literal["paper"] | None = None
    """paper takes the authors' settings in place of our defaults. Any that you give still hold."""

    @model_validator(mode="before")
    @classmethod
    def _over_the_preset(cls, data: Any) -> Any:
        if not isinstance(data, Mapping) or str(data.get("preset")).lower() != "paper":
            return data
        merged = {k: v for k, v in cls.paper.items() if not callable(v)} | dict(data)
        for name, section in cls.paper.items():
            if isinstance(section, dict):
                given = Schedule.from_shorthand({} if merged[name] is None else merged[name])
                if isinstance(given, Mapping):
                    replaced = {"anneal_steps": None} if given.get("anneal_fraction") else {}
                    merged[name] = {**section, **replaced, **given}
        return merged | {"preset": "paper"}

    def is_open(self, name: str) -> bool:
        """The papers have no rules. Only an action's parts are none of their business."""
        needed = getattr(self, name) is None or name == "action_parts"
        return super().is_open(name) and (needed or not self.preset)

    def chosen_for(self, situation: Situation) -> tuple[Self, dict[str, str]]:
        sizes = {
            name: size(situation.time_limit or EPISODE_STEPS, situation.spec.size)
            for name, size in self.paper.items()
            if self.preset and callable(size) and getattr(self, name) is None
        }
        settings, reasons = super(Preset, self.model_copy(update=sizes)).chosen_for(situation)
        return settings, reasons | dict.fromkeys(sizes, "the paper counts it in episodes or agents")

    def warnings_for(self, steps: int) -> Iterator[str]:
        yield from super().warnings_for(steps)
        if self.preset:
            pure, fixed = self.parse({"preset": self.preset}), self.paper.items()
            names = [name for name, value in fixed if not callable(value)]
            if 2 * sum(getattr(self, name) != getattr(pure, name) for name in names) > len(names):
                yield "most of the preset's settings are given too, and so it has little effect."
