"""Checkpoints of format 1, which version 0.1 wrote, and of format 2, which version 0.2 wrote."""

from dataclasses import make_dataclass, replace
from typing import Any

import torch
from torch import Tensor

from marl_rllib.data.batch import Batch
from marl_rllib.migrations.policies import with_added_epsilon
from marl_rllib.runs.checkpoints import Checkpoint
from marl_rllib.runs.packing import pack, unpack
from marl_rllib.runs.pieces import Pieces, PiecesInMemory, Shard, written

_CPU = torch.device("cpu")


def upgraded(old: Checkpoint) -> Checkpoint:
    if old.format >= 3:
        return old
    pieces, files = PiecesInMemory(), {}
    for index, saved in enumerate(old.numbered("learner")):
        files[f"learner-{index}"] = _learner(saved)
    for index, saved in enumerate(old.numbered("runner")):
        files[f"runner-{index}"] = _runner_of_format_1(saved) if old.format == 1 else saved
    replay = [_shards(saved, pieces) for saved in old.numbered("replay")]
    return replace(old, files=files, replay=replay, pieces=pieces, format=3)


def _learner(saved: bytes) -> bytes:
    state = unpack(saved, _CPU, Batch=_batch)
    for team in state["teams"].values():
        team["weights"] = with_added_epsilon(team["weights"])
    for pool in state["pools"].values():
        pool["snapshots"] = list(map(with_added_epsilon, pool["snapshots"]))
        pool["playing"] = pool["playing"] and with_added_epsilon(pool["playing"])
    return pack(state)


def _shards(saved: bytes, pieces: Pieces) -> dict[str, Shard]:
    """A learner's buffers were one file, with rows in the ring's order."""
    shards = {}
    for team, state in unpack(saved, _CPU, Batch=_batch).items():
        rows, capacity = state["rows"].resized(state["longest"]), state["capacity"]
        oldest = state["cursor"] if rows.rows == capacity else 0
        numbers = range(oldest, oldest + rows.rows)
        content = pack(rows.take(torch.arange(numbers.start, numbers.stop) % capacity))
        piece = written(pieces, numbers, content)
        shards[team] = Shard(capacity, numbers.stop, state["longest"], [piece])
    return shards


def _batch(valid: Tensor, **fields: Any) -> Batch:
    """In a row of format 1, all steps up to the last valid one were played."""
    fields.setdefault("played", valid.flip(1).cumsum(1).flip(1) > 0)
    return Batch(valid=valid, **fields)


def _runner_of_format_1(saved: bytes) -> bytes:
    """It has only the memory from before the first step of the prefix, which stands in for all.

    So the next few rows start from a memory that is some steps old.
    """
    state = unpack(saved, _CPU, **{name: _record(name) for name in ("Percept", "Carry", "Move")})
    if isinstance(first := state["prefix_carries"], dict):
        state["prefix_carries"] = [first] * len(state["prefix"])
    return pack(state)


def _record(name: str) -> type:
    """A dataclass that takes any fields, and is packed again as it was found."""
    takes_any = {"__init__": lambda self, **fields: self.__dict__.update(fields)}
    return make_dataclass(name, [], init=False, namespace=takes_any)
