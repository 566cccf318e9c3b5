"""The narrowest types that replay can keep a team's rows in."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch
from gymnasium import spaces

from marl_rllib.algorithms.settings import MethodSettings
from marl_rllib.data.batch import Batch
from marl_rllib.data.replay import LARGEST_HALVED
from marl_rllib.envs.spaces.gymnasium_spaces import Space, leaves
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.networks.images import find_images


def stored_types(spec: EnvSpec, settings: MethodSettings) -> dict[str, torch.dtype]:
    """By the name of the Batch's field."""
    halve = settings.buffer_needs().half_images
    obs = _narrowest((codec.space for codec in dict.fromkeys(spec.observation_codecs)), halve)
    state = torch.float32 if spec.state_space is None else _narrowest([spec.state_space], halve)
    if settings.normalize_observations == "precise":
        obs = state = torch.float64
    types = {"obs": obs, "history": obs, "state": state}
    if spec.continuous:
        return types | {"action": torch.float32, "last_action": torch.float32}
    action = _integer(0, spec.action_size - 1) if spec.action_size <= 2**15 else torch.int64
    return types | {"action": action, "last_action": torch.uint8}


def narrowed(batch: Batch, specs: Sequence[EnvSpec], settings: MethodSettings) -> Batch:
    """`specs` are the team's, and then those of `batch.others`."""
    types = stored_types(specs[0], settings)
    others = zip(batch.others, specs[1:], strict=True)
    return replace(
        batch,
        **{name: getattr(batch, name).to(kind) for name, kind in types.items()},
        others=tuple(narrowed(other, [spec], settings) for other, spec in others),
    )


def _narrowest(of: Iterable[Space], halve: bool) -> torch.dtype:
    boxes = [leaf for space in of for leaf in leaves(space) if isinstance(leaf, spaces.Box)]
    low = min((float(box.low.min(initial=0)) for box in boxes), default=0)
    high = max((float(box.high.max(initial=0)) for box in boxes), default=1)  # others are one-hot
    floats = [box for box in boxes if np.issubdtype(box.dtype, np.floating)]
    if not floats:
        return _integer(low, high)
    halved = halve and max(-low, high) <= LARGEST_HALVED and all(map(find_images, floats))
    return torch.float16 if halved else torch.float32


def _integer(low: float, high: float) -> torch.dtype:
    for kind in (torch.uint8, torch.int8, torch.int16):
        if torch.iinfo(kind).min <= low and high <= torch.iinfo(kind).max:
            return kind
    return torch.float32
