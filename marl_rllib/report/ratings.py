"""Intervals of win rates, and ratings from a matrix of results."""

import numpy as np

from marl_rllib.report.stats import Array, Estimate

Z = 1.959964
ELO = 400 / np.log(10)  # points for a factor of e in the odds
RESAMPLES = 500


def wilson(wins: float, games: int) -> Estimate:
    """A draw counts as half a win, which makes the interval a little too wide."""
    rate, spread = wins / games, Z**2 / games
    centre = (rate + spread / 2) / (1 + spread)
    half = np.sqrt(spread * rate * (1 - rate) + spread**2 / 4) / (1 + spread)
    return Estimate(rate, max(float(centre - half), 0), min(float(centre + half), 1))


def bradley_terry(wins: Array) -> Array:
    """Ratings [..., P] on Elo's scale, with a mean of 0, from the row's `wins` [..., P, P].

    Each pair is given one drawn game more, so that an unbeaten player's rating is finite.
    """
    count = wins.shape[-1]
    wins = (wins + 0.5) * (1 - np.eye(count))
    games, strength = wins + wins.swapaxes(-1, -2), np.zeros(wins.shape[:-1])
    for _ in range(200):  # Newton's method, in steps that are kept short
        chance = 1 / (1 + np.exp(strength[..., None, :] - strength[..., None]))
        weight = games * chance * (1 - chance)
        curvature = np.eye(count) * weight.sum(-1)[..., None] - weight + 1
        step = np.linalg.solve(curvature, (wins - games * chance).sum(-1)[..., None])[..., 0]
        strength += step / np.maximum(np.abs(step).max(-1, keepdims=True), 1)
        if np.abs(step).max() < 1e-9:
            break
    return np.asarray(ELO * (strength - strength.mean(-1, keepdims=True)))


def ratings(counts: Array) -> list[Estimate]:
    """With bootstrap intervals, from the first seat's wins, draws and losses [P, P, 3]."""

    def rated(counts: Array) -> Array:
        won, drawn, lost = np.moveaxis(counts, -1, 0)
        return bradley_terry(won + drawn / 2 + (lost + drawn / 2).swapaxes(-1, -2))

    games = counts.sum(-1)
    resampled = np.random.default_rng(0).multinomial(
        games.astype(int), counts / games[..., None], (RESAMPLES, *games.shape)
    )
    low, high = np.percentile(rated(resampled.astype(float)), [2.5, 97.5], axis=0)
    return [Estimate(*map(float, each)) for each in zip(rated(counts), low, high, strict=True)]
