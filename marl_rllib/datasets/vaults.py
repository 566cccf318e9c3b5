"""OG-MARL's Vaults, shown as tables. They are read with TensorStore, and need no JAX."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from marl_rllib.datasets.fragments import Fragment
from marl_rllib.envs.loading.catalog import install_extra
from marl_rllib.envs.spaces.numbers import Array
from marl_rllib.errors import InputError
from marl_rllib.storage import Place

MARK = "manifest.ocdbt"
STEPS_AT_ONCE = 4_096
# Our columns, and the keys of their arrays [B, T, N, ...]. A state has no N.
_KEYS = {
    "observation": ("observations",),
    "action": ("actions",),
    "reward": ("rewards",),
    "terminated": ("terminals",),
    "truncated": ("truncations",),
    "action_mask": ("infos", "legals"),
    "state": ("infos", "state"),
}


def _array(folder: Place, path: str, index: Any) -> Array:
    import tensorstore

    store = {"driver": "ocdbt", "base": f"file://{folder.resolve()}/", "path": path}
    try:
        opened = tensorstore.open({"driver": "zarr", "kvstore": store}, read=True).result()
        return np.asarray(opened[index].read().result())
    except ValueError as error:
        raise InputError(f"The Vault {folder} has no readable {path} {error}"[:400]) from None


def _column(folder: Place, name: str, index: Any) -> Array:
    return _array(folder, "".join(f"{key}." for key in _KEYS[name]), index)


@dataclass(frozen=True, kw_only=True)
class VaultFragment(Fragment):
    """Its agents are numbered."""

    tape: int  # the index in B
    episodes: Array  # of each of its steps
    steps: Array
    agents: int

    def read(self, names: Sequence[str], text: Sequence[str]) -> pa.Table:
        count, made = len(self.steps), {}
        for name in names:
            if name == "agent":
                values = np.tile(np.arange(self.agents), count)
            elif name in ("episode", "step"):
                values = np.repeat(getattr(self, f"{name}s"), self.agents)
            else:
                span = self.tape, slice(self.first_row, self.first_row + count)
                values = _column(self.file, name, span)
                values = values.repeat(self.agents, 0) if name == "state" else values
            rows = values.reshape(count * self.agents, -1)
            flat = pa.array(rows.ravel())
            is_scalar = rows.shape[1] == 1
            made[name] = (
                flat if is_scalar else pa.FixedSizeListArray.from_arrays(flat, rows.shape[1])
            )
        return pa.table(made)

    def place_of(self, row: int) -> str:
        return f"{self.file}, time {self.first_row + row // self.agents}"


def of_vault(folder: Path, scope: str) -> Iterator[Fragment]:
    """An episode ends where all agents are flagged. None has a final observation."""
    if not find_spec("tensorstore"):
        raise InputError(f"{folder} is a Vault, which needs tensorstore.{install_extra('vault')}")
    try:
        infos = json.loads((folder / "metadata.json").read_text())["structure_shape"].get("infos")
    except (OSError, ValueError, LookupError, AttributeError):
        raise InputError(f"The Vault {folder} has no readable metadata.json.") from None
    held = (name for name, keys in _KEYS.items() if len(keys) == 1 or keys[1] in (infos or ()))
    names = ("episode", "step", "agent", *held)
    whole = slice(None), slice(0, int(_array(folder, "vault_index", ...).flat[0]))
    flagged = np.logical_or(*(_column(folder, it, whole) for it in ("terminated", "truncated")))
    for tape, flags in enumerate(flagged):
        time, starts = np.arange(len(flags)), np.roll(flags.reshape(len(flags), -1).all(1), 1)
        starts[:1] = True
        episodes, steps = starts.cumsum() - 1, time - np.maximum.accumulate(time * starts)
        for first in range(0, len(flags), STEPS_AT_ONCE):
            span = slice(first, first + STEPS_AT_ONCE)
            yield VaultFragment(
                file=folder,
                scope=f"{scope} {tape}",
                names=names,
                first_row=first,
                tape=tape,
                episodes=episodes[span],
                steps=steps[span],
                agents=flags.shape[1],
            )
