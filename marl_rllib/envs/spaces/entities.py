"""Which values of a flattened observation describe entities, of which there may be any number."""

from __future__ import annotations

import fnmatch
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from gymnasium import spaces

from marl_rllib.envs.settings import Stretch
from marl_rllib.envs.spaces.gymnasium_spaces import Space, keyed_leaves
from marl_rllib.envs.spaces.names import prefix
from marl_rllib.envs.spaces.observations import ObservationCodec
from marl_rllib.errors import InputError

if TYPE_CHECKING:  # a simulator's process does without torch
    from torch import Tensor

Stretches = Mapping[str, Sequence[Stretch]]  # by the agents' prefix, or by a pattern


@dataclass(frozen=True)
class Marks:
    """One agent's stretches, and what their counts come to."""

    stretches: tuple[Stretch, ...]
    counts: tuple[int, ...]

    def to_json(self) -> dict[str, Any]:
        stretches = [each.model_dump() for each in self.stretches]
        return {"stretches": stretches, "counts": list(self.counts)}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Marks:
        return cls(tuple(map(Stretch.parse, data["stretches"])), tuple(map(int, data["counts"])))


def marks_for(given: Stretches, sizes: Mapping[str, int]) -> tuple[Marks | None, ...]:
    """Each agent's, if any. `sizes` are those of all the agents' observations."""
    sides, made = Counter(map(prefix, sizes)), dict[tuple[str, int, int], Marks]()
    found: list[Marks | None] = []
    for agent, size in sizes.items():
        side = prefix(agent)
        key = next((key for key in given if key == side or fnmatch.fnmatchcase(agent, key)), None)
        if key is None:
            found.append(None)
            continue
        if (case := (key, size, sides[side])) not in made:
            made[case] = _counted(given[key], size, len(sizes), sides[side], agent)
        found.append(made[case])
    return tuple(found)


def _counted(stretches: Sequence[Stretch], size: int, agents: int, side: int, agent: str) -> Marks:
    named: dict[str | int, int] = {"agents": agents, "others": agents - 1, "rest": 0}
    named |= {"teammates": side - 1, "opponents": agents - side}

    def counts() -> tuple[int, ...]:
        return tuple(int(named.get(each.count, each.count)) for each in stretches)

    def total() -> int:
        return sum(each.size * count for each, count in zip(stretches, counts(), strict=True))

    if each_of_rest := sum(each.size for each in stretches if each.count == "rest"):
        named["rest"] = max((size - total()) // each_of_rest, 0)
    if total() != size:
        raise InputError(
            f"env.entities: it marks {total():,} values, and agent {agent!r} observes {size:,}"
        )
    return Marks(tuple(stretches), counts())


class Span(NamedTuple):
    start: int
    size: int
    rows: int = 1

    def of(self, x: Tensor) -> Tensor:
        return x[..., self.start : self.start + self.size * self.rows]


@dataclass(frozen=True)
class Entities:
    """An observation of `size`, as plain values and a set of entities of each kind."""

    size: int
    plain: tuple[Span, ...]
    kinds: Mapping[str, tuple[Span, ...]]  # an entity's features are its row in each span
    plain_space: Space = field(compare=False)
    form: Any  # what the values mean, however many entities there are
    targets: str | None = None  # the kind that the last actions point at, one for each entity

    @classmethod
    def of(cls, space: Space, marks: Marks | None, targets: str | None) -> Entities | None:
        """Without marks, the sets are the Boxes with two axes."""
        plain: dict[str, tuple[Span, Space]] = {}
        kinds: dict[str, tuple[Span, ...]] = {}
        start = 0
        if marks:
            for stretch, count in zip(marks.stretches, marks.counts, strict=True):
                span, start = Span(start, stretch.size, count), start + stretch.size * count
                if stretch.name and not stretch.ignored:
                    kinds[stretch.name] = (*kinds.get(stretch.name, ()), span)
                elif not stretch.ignored:
                    plain[str(len(plain))] = span, spaces.Box(-np.inf, np.inf, (span.size * count,))
        else:
            for keys, leaf in keyed_leaves(space):
                name, size = ".".join(map(str, keys)) or "entities", spaces.flatdim(leaf)
                if isinstance(leaf, spaces.Box) and len(leaf.shape) == 2:
                    kinds[name] = (Span(start, leaf.shape[1], leaf.shape[0]),)
                else:
                    plain[name] = Span(start, size), leaf
                start += size
        if not kinds:
            return None
        if start != spaces.flatdim(space):
            raise InputError(f"env.entities: it marks {start:,} values of {space}")
        for name, spans in kinds.items():
            if len({it.rows for it in spans}) > 1:
                raise InputError(
                    f"env.entities: the stretches called {name!r} differ in their count"
                )
        rest = spaces.Tuple([leaf for _, leaf in plain.values()])
        sizes = [(name, [span.size for span in spans]) for name, spans in kinds.items()]
        targets = targets if targets in kinds else None
        form = [*plain], ObservationCodec(rest).layout, sizes, targets
        return cls(start, tuple(span for span, _ in plain.values()), kinds, rest, form, targets)

    @property
    def plain_size(self) -> int:
        return sum(span.size * span.rows for span in self.plain)

    def count(self, kind: str | None) -> int:
        return self.kinds[kind][0].rows if kind else 0

    def features(self, kind: str) -> int:
        return sum(span.size for span in self.kinds[kind])

    def plain_values(self, x: Tensor) -> Tensor:
        """[..., size] to [..., plain_size]"""
        return _joined([span.of(x) for span in self.plain]) if self.plain else x[..., :0]

    def rows(self, x: Tensor, kind: str) -> Tensor:
        """[..., size] to [count, ..., features]"""
        parts = [it.of(x).reshape(*x.shape[:-1], it.rows, it.size) for it in self.kinds[kind]]
        return _joined([part.movedim(-2, 0) for part in parts])

    def __str__(self) -> str:
        sets = (f"{self.count(kind)} {kind} of {self.features(kind)}" for kind in self.kinds)
        pointing = f"; its last actions point at the {self.targets}" if self.targets else ""
        return f"{self.plain_size} plain values, {', '.join(sets)}{pointing}"


def _joined(parts: list[Tensor]) -> Tensor:
    """torch's compiler gives the cat of a single tensor other strides than torch does."""
    import torch

    return torch.cat(parts, -1) if len(parts) > 1 else parts[0].contiguous()


def present(rows: Tensor) -> Tensor:
    """A row of zeros is an absent entity."""
    return (rows != 0).any(-1)
