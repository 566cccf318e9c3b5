"""Losses on the episodes of a dataset that were not learnt from."""

from collections.abc import Mapping
from typing import Any

import torch

from marl_rllib.algorithms.method import Method
from marl_rllib.data.batch import Batch
from marl_rllib.data.masked import masked_mean
from marl_rllib.networks.layers import along_rows


@torch.no_grad()
def held_out_losses(
    methods: Mapping[str, Method[Any]], rows: Mapping[str, Batch]
) -> dict[str, float]:
    """`imitation` is the first team's, and is the same measure for every algorithm."""
    found: dict[str, float] = {}
    for team, batch in rows.items():
        method = methods[team]
        with along_rows(batch.played):
            mismatch = masked_mean(Method.mismatch(method, batch, batch.action), batch.acted)
            found.setdefault("imitation", float(mismatch))
            found[f"{team}/imitation"] = float(mismatch)
            if method.settings.buffer_needs().on_policy:  # whose prepare() moves its statistics
                continue
            prepared = method.prepare(batch)
            for name, phase in method.named_phases.items():
                if phase.loss != method.imitation_loss:
                    loss = method.losses(prepared, [name])[name]
                    found[f"{team}/{name}/loss"] = float(masked_mean(loss.entries, loss.mask))
    return {f"held_out/{name}": value for name, value in found.items()}
