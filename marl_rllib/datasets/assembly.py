"""From a piece's rows to its Tape: where each belongs, and who is in play when.

docs/data.md has the rules.
"""

from dataclasses import replace

import numpy as np

from marl_rllib.datasets import values
from marl_rllib.datasets.table import Entries
from marl_rllib.datasets.tape import Tape
from marl_rllib.datasets.values import refuse
from marl_rllib.envs.spaces.numbers import Array
from marl_rllib.envs.spaces.spec import EnvSpec


class _Timeline:
    """Each row's cell among the frames [F] and agents [N]. It refuses gaps and repeats."""

    def __init__(self, entries: Entries, is_step: Array) -> None:
        """A row that `is_step` is no mere observation."""
        self._entries, episode, count = entries, entries.episode, len(entries.episodes)
        step = values.scalars(entries, "step", needed=True).astype(np.float64)
        refuse(entries, step != np.floor(step), "its step should be a whole number")
        first, last = np.full(count, np.inf), np.full(count, -np.inf)
        np.minimum.at(first, episode, step)
        np.maximum.at(last, episode[is_step], step[is_step])
        refuse(entries, np.isinf(last[episode]), "its action is missing, like all in its episode")
        refuse(entries, step > last[episode] + 1, "an action is missing, at this step or before")
        if (last - first >= np.bincount(episode)).any():
            self._refuse_gap(step)
        self.lengths = (last - first + 1).astype(np.int64)
        self.finals = np.cumsum(self.lengths + 1) - 1
        self.starts = self.finals - self.lengths
        self.frame = self.starts[episode] + (step - first[episode]).astype(np.int64)
        self._shape = self.finals[-1] + 1, len(entries.agents)
        self._cell = self.frame * self._shape[1] + entries.agent
        self.is_final = np.zeros(self._shape[0], bool)
        self.is_final[self.finals] = True
        rows = np.arange(len(step))
        self.row = self.spread(rows + 1) - 1  # [F, N], and -1 where there is none
        for index in (self.row.ravel()[self._cell] != rows).nonzero()[0][:1]:
            repeat = self.row.flat[self._cell[index]]
            raise entries.fault(repeat, f"it repeats {entries.place_of(index)}")
        if not (self.is_final | (self.row >= 0).any(1)).all():
            self._refuse_gap(step)

    def _refuse_gap(self, step: Array) -> None:
        order = np.lexsort((step, self._entries.episode))
        jumps = (np.diff(step[order]) > 1) & (np.diff(self._entries.episode[order]) == 0)
        before, after = order[jumps.argmax() :][:2]
        missing = f"there is a gap before it: step {step[before] + 1:.15g} is missing"
        raise self._entries.fault(after, missing)

    def spread(self, by_row: Array) -> Array:
        """[F, N, ...] with zeros where there is no row."""
        cells = np.zeros((self._shape[0] * self._shape[1], *by_row.shape[1:]), by_row.dtype)
        cells[self._cell] = by_row
        return cells.reshape(*self._shape, *by_row.shape[1:])

    def refuse(self, faulty: Array, text: str) -> None:
        """`faulty` [F, N] holds only where there are rows."""
        if faulty.any():
            raise self._entries.fault(self.row[faulty].min(), text)

    def latest(self, happens: Array) -> Array:
        """[F, N] the last frame so far in its episode in which it `happens`, or else -1."""
        frames = np.arange(len(happens))[:, None]
        latest = np.maximum.accumulate(np.where(happens, frames, -1))
        return np.where(latest >= self.by_frame(self.starts)[:, None], latest, -1)

    def by_frame(self, by_episode: Array) -> Array:
        return by_episode.repeat(self.lengths + 1, 0)


def _before(x: Array) -> Array:
    """A final frame holds no step, so nothing held before an episode's first."""
    return np.roll(x, 1, 0)


def _after(x: Array) -> Array:
    return np.roll(x, -1, 0)


def assemble(entries: Entries, spec: EnvSpec) -> Tape:
    obs, has_obs = values.observations(entries, spec)
    action, legal, has_action = values.actions(entries, spec)
    refuse(entries, has_action & ~has_obs, "its observation is missing")
    grid = _Timeline(entries, is_step=has_action | ~has_obs)
    acted, seen, final = grid.spread(has_action), grid.spread(has_obs), grid.is_final[:, None]
    terminated, truncated = (
        _flags(grid, values.flags(entries, name, has_action), acted, spec.turn_based)
        for name in ("terminated", "truncated")
    )
    left = terminated | truncated
    if not spec.turn_based and (padding := acted & _before(left)).any():
        grid.refuse(padding & ~left, "it acts with no flag, though its previous row has one")
        return assemble(_unpadded(entries, grid, padding, acted), spec)
    in_play = (
        _between_turns(grid, acted, left, spec) if spec.turn_based else _unbroken(grid, acted, left)
    )

    # An episode has ended if those who took its last step have. Otherwise it was cut.
    last = grid.finals - 1
    is_over = ((terminated | ~acted) & ~(truncated & ~terminated))[last].all(1)
    is_over &= terminated[last].any(1)
    stays = _before(in_play & ~terminated) & seen & ~(final & grid.by_frame(is_over)[:, None])
    alive = in_play | stays
    has_life = np.asarray(alive.any(1))
    goes_on, is_last = _after(has_life), _after(grid.is_final)
    waits = grid.spread(values.flags(entries, "waiting", needed=False)) & spec.turn_based
    waiting = np.where(final, alive & waits, in_play & ~acted)
    return Tape(
        lengths=grid.lengths,
        obs=grid.spread(obs),
        state=_states(grid, entries, spec, needed=has_life),
        legal=np.where((grid.row >= 0)[..., None], grid.spread(legal), spec.slots),
        alive=alive,
        acting=np.where(final, alive & ~waiting, acted),
        waiting=waiting,
        action=grid.spread(action if spec.continuous else action.argmax(1)),
        reward=_rewards(grid, values.scalars(entries, "reward", needed=has_action)),
        terminated=is_last & ~goes_on,
        truncated=is_last & goes_on,
        ends_blindly=~is_over & ~goes_on[last],
    )


def _unpadded(entries: Entries, grid: _Timeline, padding: Array, acted: Array) -> Entries:
    """Rows that only repeat a flag keep their reward and state, while anyone else acts."""
    pads = padding[grid.frame, entries.agent]
    blanked = {
        name: np.where(pads[:, None], np.nan, entries.numbers[name])
        for name in ("observation", "action", "terminated", "truncated")
    }
    is_played = np.asarray((acted & ~padding).any(1))
    reward = grid.spread(entries.numbers["reward"][:, 0])
    playing = np.where(acted & ~padding, reward, np.nan)
    is_shared = (np.fmin.reduce(playing, 1)[:, None] == reward) | ~is_played[:, None]
    grid.refuse(
        padding & (reward != 0) & (reward == _before(reward)) & ~is_shared,
        "it repeats a flag and a reward. Give it a reward of 0, or no action if it is still paid",
    )
    is_final = ~pads & _before(is_played)[grid.frame]
    kept = is_played[grid.frame] | is_final
    return replace(entries, numbers={**entries.numbers, **blanked}).where(kept)


def _flags(grid: _Timeline, by_row: Array, acted: Array, turn_based: bool) -> Array:
    """One on a final observation belongs to the step that led there."""
    raised = grid.spread(by_row)
    on_final = raised & (grid.is_final[:, None] if turn_based else ~acted)
    flags: Array = ((raised & ~on_final) | _after(on_final)) & ~grid.is_final[:, None]
    return flags


def _unbroken(grid: _Timeline, acted: Array, left: Array) -> Array:
    """Without turns, an agent acts at every step until it is flagged."""
    absent = _before(acted & ~left) & ~acted & ~grid.is_final[:, None]
    grid.refuse(absent & (grid.row >= 0), "its action is missing, and no flag came before it")
    grid.refuse(
        _after(absent), "there is a gap after it: it has no flag, and no row at the next step"
    )
    return acted


def _between_turns(grid: _Timeline, acted: Array, left: Array, spec: EnvSpec) -> Array:
    """An agent waits from the episode's start, unless it is named at run time."""
    last_turn, last_flag = grid.latest(acted), grid.latest(_before(left))
    takes_part = grid.by_frame(np.logical_or.reduceat(grid.row >= 0, grid.starts))
    is_yet_to_act = (last_turn < 0) & (last_flag < 0) & takes_part & (not spec.pools)
    in_play: Array = ((last_turn >= 0) & (last_turn >= last_flag)) | is_yet_to_act
    return in_play & ~grid.is_final[:, None]


def _rewards(grid: _Timeline, by_row: Array) -> Array:
    """A final observation has none, though its row may repeat the last."""
    reward, final = grid.spread(by_row.astype(np.float32)), grid.is_final[:, None]
    grid.refuse(
        final & (reward != 0) & (reward != _before(reward)),
        "it has a reward, and its action is missing. A row's reward is the one after its action",
    )
    return np.where(final, 0, reward)


def _states(grid: _Timeline, entries: Entries, spec: EnvSpec, needed: Array) -> Array:
    """Any of a step's rows may hold its state."""
    if "state" not in entries.numbers:
        return np.zeros((len(needed), 0), np.float32)
    by_row, present = values.vectors(entries, "state", spec.state_size)
    state, known = np.zeros((len(needed), spec.state_size), by_row.dtype), ~needed
    state[grid.frame[present]], known[grid.frame[present]] = by_row[present], True
    grid.refuse(~known[:, None] & (grid.row >= 0), "its state is missing")
    return state
