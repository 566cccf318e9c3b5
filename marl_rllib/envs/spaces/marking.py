"""Marks an environment's entities: as `env.entities` says, or as we know them to be."""

import re
from contextlib import suppress
from dataclasses import replace

from gymnasium import spaces

from marl_rllib.envs.settings import EnvSettings, Stretch
from marl_rllib.envs.spaces.entities import Stretches, marks_for
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.errors import InputError, unknown

_PARTICLES = re.compile(r"(?:batched/|jaxmarl/mpe_|mpe2?[./]|pettingzoo\.mpe\.)simple_([a-z]+)")
_MOTION, _GOAL = Stretch(size=4), Stretch(size=2)
_LANDMARKS = Stretch(name="landmarks", size=2, count="rest")
_OTHERS = Stretch(name="others", size=2, count="others")
_MATES = Stretch(name="teammates", size=2, count="teammates")
_FOES = Stretch(name="opponents", size=2, count="opponents")
_KNOWN: dict[str, Stretches] = {
    "spread": {"*": (_MOTION, _LANDMARKS, _OTHERS, Stretch(size=2, count="others", ignored=True))},
    "tag": {  # the prey's velocities come last
        "adversary": (_MOTION, _LANDMARKS, _MATES, _FOES, _FOES),
        "agent": (_MOTION, _LANDMARKS, _FOES, _MATES, _MATES),
    },
    "adversary": {"adversary": (_LANDMARKS, _FOES), "agent": (_GOAL, _LANDMARKS, _FOES, _MATES)},
}
_UNITS = (
    Stretch(name="allies", size=13, count="teammates"),
    Stretch(name="enemies", size=13, count="rest"),
    Stretch(size=10),
)


def marked(spec: EnvSpec, settings: EnvSettings) -> EnvSpec:
    if not settings.entities and not any(spec.marks):
        stretches, targets = _known(settings, spec)
        with suppress(InputError):  # its arguments have changed what it observes
            spec = with_marks(spec, stretches, targets) if stretches else spec
    if settings.entities or settings.targets:
        spec = with_marks(spec, settings.entities, settings.targets)
        if settings.targets:
            _require_targets(spec, settings.targets)
    return spec


def with_marks(spec: EnvSpec, stretches: Stretches, targets: str | None) -> EnvSpec:
    sizes = zip(spec.agents, (codec.size for codec in spec.observation_codecs), strict=True)
    marks = marks_for(stretches, dict(sizes)) if stretches else spec.marks
    if stretches and not any(marks):
        raise InputError(f"env.entities: none of {', '.join(stretches)} is an agent's prefix")
    spec = replace(spec, marks=marks, targets=targets)
    _ = spec.agents_entities  # which checks them
    return spec


def _known(settings: EnvSettings, spec: EnvSpec) -> tuple[Stretches, str | None]:
    name, kwargs = settings.name.lower(), settings.kwargs
    if settings.wrappers:
        return {}, None
    if re.fullmatch(r"smax/.*|jaxmarl/.*smax", name):
        listed = kwargs.get("observation_type", "unit_list") == "unit_list"
        return {"*": _UNITS} if listed else {}, None if spec.continuous else "enemies"
    nearest_only = any(value for key, value in kwargs.items() if key.endswith("_neighbors"))
    match = _PARTICLES.match(name)
    return _KNOWN.get(match[1], {}) if match and not nearest_only else {}, None


def _require_targets(spec: EnvSpec, targets: str) -> None:
    kinds = dict.fromkeys(kind for each in spec.agents_entities if each for kind in each.kinds)
    if not kinds:
        raise InputError("env.targets: the observations have no entities. See env.entities.")
    if targets not in kinds:
        raise unknown("kind of entity", targets, kinds, "env.targets")
    for agent, each, space in zip(
        spec.agents, spec.agents_entities, spec.action_spaces, strict=True
    ):
        count = each.count(each.targets) if each else 0
        if count and not (isinstance(space, spaces.Discrete) and int(space.n) >= count):
            raise InputError(
                f"env.targets: agent {agent!r} sees {count} {targets}, and so needs a Discrete "
                f"space of at least as many actions (it has {space})"
            )
