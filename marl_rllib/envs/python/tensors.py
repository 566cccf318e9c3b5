"""Dense observations as tensors, for a policy that acts outside training."""

from typing import Any

import torch
from numpy.typing import NDArray

from marl_rllib.envs.protocol import Observation
from marl_rllib.envs.python.dicts import DenseObservations


def read_dense(dense: DenseObservations, state: NDArray[Any]) -> Observation:
    """A copy, since the arrays are written again."""
    arrays = {name: getattr(dense, name) for name in ("obs", "legal", "alive", "acting")}
    arrays |= {"state": state, **dense.places.read()}
    if dense.spec.turn_based:
        arrays["waiting"] = dense.waiting
    return Observation(**{name: torch.from_numpy(each.copy()) for name, each in arrays.items()})
