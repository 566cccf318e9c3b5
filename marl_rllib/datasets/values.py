"""A piece's numbers, checked against the spaces and made dense. Each array has a row for each."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from marl_rllib.datasets.table import Entries
from marl_rllib.envs.spaces import numbers
from marl_rllib.envs.spaces.numbers import Array
from marl_rllib.envs.spaces.spec import EnvSpec

TOO_LARGE = 1e19  # float32 cannot hold its square


def refuse(entries: Entries, faulty: Array, text: str) -> None:
    """At the first of the rows where `faulty` [R] holds."""
    if faulty.any():
        raise entries.fault(int(faulty.argmax()), text)


def vectors(
    entries: Entries, column: str, width: int, rows: Any = slice(None)
) -> tuple[Array, Array]:
    """The `rows` as [.., width], with zeros for blank ones, and which are not blank.

    Past `width`, there may be blanks or zeros, as for an agent that observes less than another.
    """
    given = entries.numbers[column][rows]
    if given.shape[1] < width:
        given = np.pad(given, ((0, 0), (0, width - given.shape[1])), constant_values=np.nan)
    values, spare = given[:, :width], given[:, width:]
    with np.errstate(all="ignore"):
        present = np.einsum("ij,ij->i", values, values) < TOO_LARGE**2
    odd = ~present | (abs(spare) > 0).any(1)
    odd[odd] = ~np.isnan(given[odd]).all(1)
    for at in odd.nonzero()[0][:1]:
        index = np.arange(len(entries.agent))[rows][at]
        raise entries.fault(index, f"its {column} {_what_is_wrong(given[at], width)}")
    return (values if present.all() else np.where(present[:, None], values, 0)), present


def _what_is_wrong(given: Array, width: int) -> str:
    count = int((~np.isnan(given)).nonzero()[0].max()) + 1
    if np.isnan(given[: min(count, width)]).any():
        return f"has a missing value, at index {np.isnan(given).argmax()}"
    if count < width:
        return f"has {count} values and should have {width}, so one is missing"
    if count > width:
        return f"has {count} values, and should have {width}"
    return "is not a finite number" if width == 1 else "has a value that is not a finite number"


def scalars(entries: Entries, column: str, needed: Array | bool) -> Array:
    values, present = vectors(entries, column, 1)
    refuse(entries, needed & ~present, f"its {column} is missing")
    return values[:, 0]


def flags(entries: Entries, column: str, needed: Array | bool) -> Array:
    given = entries.numbers[column][:, 0]
    refuse(entries, (abs(given) > 0) & (given != 1), f"its {column} should be true or false")
    raised: Array = scalars(entries, column, needed) == 1
    return raised


def _kinds(entries: Entries, codecs: tuple[Any, ...]) -> Iterator[tuple[Any, Any]]:
    """Each codec with its agents' rows."""
    if all(codec.space == codecs[0].space for codec in dict.fromkeys(codecs)):
        yield codecs[0], slice(None)
        return
    for codec in dict.fromkeys(codecs):
        yield codec, np.array([each is codec for each in codecs])[entries.agent]


def _among(entries: Entries, rows: Any, faulty: Array) -> Array:
    whole = np.zeros(len(entries.agent), bool)
    whole[rows] = faulty
    return whole


def observations(entries: Entries, spec: EnvSpec) -> tuple[Array, Array]:
    """[R, O], and which rows have one."""
    count, kind = len(entries.agent), entries.numbers["observation"].dtype
    obs, present = np.zeros((count, spec.obs_size), kind), np.zeros(count, bool)
    for codec, rows in _kinds(entries, spec.observation_codecs):
        width = numbers.observation_numbers(codec).width
        given, present[rows] = vectors(entries, "observation", width, rows)
        dense, fits = numbers.dense_observations(codec, given)
        outside = _among(entries, rows, present[rows] & ~fits)
        refuse(entries, outside, f"its observation is not in {codec.space}")
        obs[rows, : codec.size] = dense if dense is given else dense * present[rows, None]
    return obs, present


def actions(entries: Entries, spec: EnvSpec) -> tuple[Array, Array, Array]:
    """[R, A] each: actions with one-hot choices, and masks. And which rows have an action."""
    legal, present = spec.slots[entries.agent], np.zeros(len(entries.agent), bool)
    action = np.zeros(legal.shape, np.float32)
    for codec, rows in _kinds(entries, spec.action_codecs):
        given, taken = vectors(entries, "action", numbers.action_numbers(codec).width, rows)
        dense, fits = numbers.dense_actions(codec, given)
        outside = _among(entries, rows, taken & ~fits)
        refuse(entries, outside, f"its action is illegal, since it is not in {codec.space}")
        if codec.takes_mask:
            mask, masked = vectors(entries, "action_mask", codec.size - codec.dimensions, rows)
            odd = _among(entries, rows, ((mask != 0) & (mask != 1)).any(1))
            refuse(entries, odd, "its action_mask should hold only 0 and 1")
            _require_masks(entries, _among(entries, rows, taken), _among(entries, rows, masked))
            legal[rows, codec.dimensions : codec.size] = (mask > 0) | ~masked[:, None]
            forbidden = _among(entries, rows, taken & ~numbers.are_legal(codec, dense, legal[rows]))
            refuse(entries, forbidden, "its action is illegal, since its action_mask forbids it")
        action[rows, : codec.size], present[rows] = dense * taken[:, None], taken
    return action, legal, present


def _require_masks(entries: Entries, taken: Array, masked: Array) -> None:
    """In one episode, an agent has a mask at each of its actions or at none."""
    if masked.any() and (lacking := taken & ~masked).any():
        life = entries.episode * len(entries.agents) + entries.agent
        refuse(entries, lacking & np.isin(life, life[masked]), "its action_mask is missing")
