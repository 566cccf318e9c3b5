"""What `marl check` says of a dataset: its episodes, returns and coverage."""

from typing import Any

import numpy as np

from marl_rllib.datasets.dataset import Dataset, open_dataset
from marl_rllib.datasets.table import LogTable
from marl_rllib.datasets.tape import Tape
from marl_rllib.envs.spaces.numbers import Array
from marl_rllib.envs.spaces.spec import EnvSpec


class _Totals:
    def __init__(self) -> None:
        self.returns: list[Array] = []  # [episodes, N] each
        self.ends = np.zeros(3, int)
        self.parts: list[dict[str, Array]] = []  # each [N, ...]

    def add(self, tape: Tape) -> None:
        self.returns.append(tape.returns)
        blind = tape.ends_blindly.sum()
        self.ends += tape.terminated.sum() - blind, tape.truncated.sum(), blind
        acted = (tape.acting & ~np.roll(tape.terminated | tape.truncated, 1)[:, None])[..., None]
        action = tape.action
        if action.ndim == 2:
            action = action[..., None] == np.arange(tape.legal.shape[-1])
        part = {"steps": acted.sum((0, 2)), "taken": ((action > 0) & acted).sum(0)}
        for name, values in (("obs", tape.obs), ("action", action.astype(np.float32))):
            part[f"{name}_low"] = values.min(0, initial=np.inf, where=acted)
            part[f"{name}_high"] = values.max(0, initial=-np.inf, where=acted)
        self.parts.append(part)

    def of(self, name: str, agent: int) -> Array:
        """[pieces, ...]"""
        return np.array([part[name][agent] for part in self.parts])


def describe(table: LogTable, spec: EnvSpec | None, with_state: bool) -> dict[str, Any]:
    totals = _Totals()
    dataset = open_dataset(table, spec, with_state, visit=totals.add)
    returns = np.concatenate(totals.returns)
    agents = {
        agent: _of_agent(dataset, totals, at) | {"return": _summary(returns[:, at])}
        for at, agent in enumerate(dataset.spec.agents)
        if agent in dataset.actors
    }
    lengths = np.repeat(list(dataset.lengths), list(dataset.lengths.values()))
    ends = ("terminated", "truncated", "without_final_observation")
    recordings = dict.fromkeys(f"{each['player']} in {each['env']}" for each in table.stored)
    return {
        "data": table.name,
        "recorded": list(recordings),
        "spaces": "given" if spec else "stored" if table.stored else "inferred",
        "episodes": dataset.episodes,
        "steps": dataset.steps,
        "episode_steps": _summary(lengths),
        "ends": dict(zip(ends, totals.ends.tolist(), strict=True)),
        "return": _summary(returns[:, [dataset.spec.index[agent] for agent in agents]].mean(1)),
        "turn_based": dataset.spec.turn_based,
        "masks": table.has("action_mask"),
        "state": dataset.with_state,
        "agents": agents,
    }


def _summary(values: Array) -> dict[str, float]:
    quantiles = np.quantile(values, [0, 0.1, 0.5, 0.9, 1]).tolist()
    named = dict(zip(("min", "tenth", "median", "ninth_tenth", "max"), quantiles, strict=True))
    return {"mean": float(values.mean()), "std": float(values.std()), **named}


def _of_agent(dataset: Dataset, totals: _Totals, at: int) -> dict[str, Any]:
    seeing, acting = dataset.spec.kinds_of_agent[at]
    steps = int(totals.of("steps", at).sum())
    varies = totals.of("obs_low", at).min(0) < totals.of("obs_high", at).max(0)
    ranges = np.stack([totals.of("action_low", at).min(0), totals.of("action_high", at).max(0)], 1)
    shares = totals.of("taken", at).sum(0)[acting.dimensions : acting.size] / max(steps, 1)
    return {
        "steps": steps,
        "observation": str(seeing.space),
        "action": str(acting.space),
        "observed_values": seeing.size,
        "constant_values": int((~varies[: seeing.size]).sum()),
        "action_shares": shares.tolist(),
        "action_ranges": ranges[: acting.dimensions].tolist(),
    }
