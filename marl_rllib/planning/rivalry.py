"""Telling from rewards whether agents compete, so that a common reward would teach them nothing."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

FEWEST_ROWS, FEWEST_UNUSUAL_ROWS = 16, 8
CANCELLED, CONSTANT = 0.1, 1e-6  # shares of the agents' variance that are left in their total
FEWEST_MISSING_TIES = 6  # chance lacks so many less than once in 400 times
MOST_COMPARED = 64  # in a larger group, only this many agents are tried as one side of a split


@dataclass(frozen=True)
class Pay:
    """What agents earned in some play."""

    steps: Tensor  # [steps, N]
    episodes: Tensor  # [episodes, N] of those that ended

    def of(self, agents: slice | list[int]) -> "Pay":
        return Pay(self.steps[:, agents], self.episodes[:, agents])

    def by_group(self, groups: list[list[int]]) -> "Pay":
        """Each group's mean, as if the groups were agents."""
        steps = [self.steps[:, group].mean(1) for group in groups]
        episodes = [self.episodes[:, group].mean(1) for group in groups]
        return Pay(torch.stack(steps, 1), torch.stack(episodes, 1))

    def __add__(self, other: "Pay") -> "Pay":
        return Pay(torch.cat([self.steps, other.steps]), torch.cat([self.episodes, other.episodes]))

    def totals(self) -> "Totals":
        per_episode = float(self.episodes.sum(1).mean()) if len(self.episodes) else None
        return Totals(float(self.steps.sum(1).mean()), per_episode)


@dataclass(frozen=True)
class Totals:
    """The mean of what a group's agents earn together."""

    per_step: float | None = None
    per_episode: float | None = None


@dataclass(frozen=True)
class Rivalry:
    evidence: str
    constant_total: bool = False


def find_rivalry(
    pay: Pay, *, turn_based: bool, prizes: bool, untrained: Totals | None = None
) -> Rivalry | None:
    """Why these agents must be rivals, if they must. `prizes` also looks for a sole winner.

    A team that always finishes its task has a constant total too, however it shares the work. So
    a total counts as constant only while it is still what `untrained` agents earn.
    """
    untrained = untrained or Totals()
    left = _left_in_total(pay.episodes, untrained.per_episode)
    if not turn_based:  # where only the mover is paid, steps cancel out among friends too
        left = min(left, _left_in_total(pay.steps, untrained.per_step))
    if left < CONSTANT:
        return Rivalry("their rewards always add up to the same", constant_total=True)
    if left < CANCELLED:
        return Rivalry("what one of them gains, the others lose")
    if prizes and _have_one_winner(pay.episodes):
        return Rivalry("only one of them can win an episode")
    return None


def _left_in_total(paid: Tensor, expected: float | None) -> float:
    """The variance of the total of `paid` [rows, N], over the sum of the agents' own.

    That is 1 for unrelated rewards, N for a common one, and 0 for a constant sum.
    """
    if len(paid) < FEWEST_ROWS or (paid == paid[:, :1]).all():
        return math.inf
    if (paid != paid.median(0).values).any(1).sum() < FEWEST_UNUSUAL_ROWS:
        return math.inf
    paid = paid.double()
    total = paid.sum(1)
    shift = total - (total.mean() if expected is None else expected)
    return float(shift.square().mean() / paid.var(0).sum())


def _have_one_winner(returns: Tensor) -> bool:
    """Whether each episode [episodes, N] is a draw or has one winning side, beyond chance."""
    if len(returns) < FEWEST_ROWS or (returns == returns[:, :1]).all():
        return False
    sides = returns.unique(dim=1)
    place = (sides - sides.min()) / (sides.max() - sides.min())
    won, lost = place >= 0.75, place <= 0.25
    decided = (won.sum(1) == 1) & (won | lost).all(1)
    drawn = ~won.any(1) & (place.amax(1) - place.amin(1) <= 0.1)
    if not (decided | drawn).all():
        return False
    wins = won.sum(0).double()
    ties_by_chance = (wins.sum().square() - wins.square().sum()) / 2 / len(sides)
    return bool(ties_by_chance >= FEWEST_MISSING_TIES)


def opponents(reward: Tensor, turn_based: bool) -> Tensor | None:
    """[N] the agents whose rewards [steps, N] oppose some first agent's, or None if none do.

    Two agents oppose each other if they are negatively correlated and differ in sign in nine of
    ten steps that pay both, or if they move at once and their rewards mirror each other.
    """
    reward = reward.double()
    centred = torch.nn.functional.normalize(reward - reward.mean(0), dim=0)
    for first in range(min(reward.shape[1], MOST_COMPARED)):
        signs = (reward[:, first, None] * reward).sign()
        against = (signs < 0).sum(0) >= 0.9 * (signs != 0).sum(0).clamp(min=1)
        correlation = centred[:, first] @ centred
        opposed = against & (correlation < -0.5)
        if not turn_based:
            opposed |= correlation < -0.95
        if opposed.any():
            return opposed
    return None
