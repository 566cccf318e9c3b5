"""The spaces of a table that came with neither spaces nor an environment."""

from collections.abc import Iterable, Sequence

import numpy as np
from gymnasium import spaces

from marl_rllib.datasets.table import Entries
from marl_rllib.envs.spaces.gymnasium_spaces import Space
from marl_rllib.envs.spaces.numbers import Array
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.errors import InputError

MOST_OPTIONS = 256  # whole numbers that range wider than this count as continuous


class _Seen:
    """What one agent's rows have held."""

    def __init__(self) -> None:
        self.widths: dict[str, int] = {}
        self.extremes: list[Array] = []  # of its actions
        self.are_whole = True

    def add(self, entries: Entries, rows: Array) -> None:
        for name, numbers in entries.numbers.items():
            filled = np.flatnonzero((~np.isnan(numbers[rows])).any(0))
            self.widths[name] = max(self.widths.get(name, 0), int(filled.max(initial=-1)) + 1)
        actions = entries.numbers["action"][rows, : self.widths["action"]]
        if (actions := actions[np.isfinite(actions).all(1)]).size:
            self.extremes += [actions.min(0), actions.max(0)]
            self.are_whole &= bool((actions == np.floor(actions)).all())

    def action_space(self, agent: str) -> Space:
        if not (whole := [it for it in self.extremes if len(it) == self.widths["action"]]):
            raise InputError(f"data: agent {agent!r} has no action that is a number.")
        low, high = np.min(whole, 0), np.max(whole, 0)
        if not self.are_whole or (high - low.clip(max=0) >= MOST_OPTIONS).any():
            return spaces.Box(low.astype(np.float32), high.astype(np.float32))
        start = low.clip(max=0).astype(int)
        counts = high.astype(int) - start + 1
        if len(counts) > 1:
            return spaces.MultiDiscrete(counts, start=start)
        return spaces.Discrete(self.widths.get("action_mask") or counts[0], start=start[0])


def inferred_spec(pieces: Iterable[Entries], agents: Sequence[str]) -> EnvSpec:
    """The agents take turns if no two ever act in the same step."""
    seen, together = [_Seen() for _ in agents], False
    for entries in pieces:
        order = entries.agent.argsort(kind="stable")
        ends = np.bincount(entries.agent, minlength=len(agents)).cumsum()
        for each, rows in zip(seen, np.split(order, ends[:-1]), strict=True):
            each.add(entries, rows)
        if not together:
            acts = ~np.isnan(entries.numbers["action"]).all(1)
            cells = np.stack([entries.episode, entries.numbers["step"][:, 0], entries.agent], 1)
            cells = np.unique(cells[acts], axis=0)
            together = len(np.unique(cells[:, :2], axis=0)) < len(cells)
    widths = [max(each.widths["observation"], 1) for each in seen]
    return EnvSpec(
        tuple(agents),
        tuple(spaces.Box(-np.inf, np.inf, (width,)) for width in widths),
        tuple(map(_Seen.action_space, seen, agents)),
        state_size=max(each.widths.get("state", 0) for each in seen),
        turn_based=len(agents) > 1 and not together,
        inferred=True,
    )
