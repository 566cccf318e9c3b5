"""What a player's name stands for: random play, a controller, or else a run or a bundle."""

import os
from typing import NamedTuple

from marl_rllib import imports
from marl_rllib.storage import is_uri

RANDOM = "random"


class Controller(NamedTuple):
    """Each copy has one instance of it. Teams on the same `side` share that."""

    reference: str
    side: str = ""
    others: tuple[str, ...] = ()  # a pool's further controllers; each episode draws one of them all


Controllers = tuple[tuple[Controller, tuple[str, ...]], ...]  # each with its agents


def is_random(player: str) -> bool:
    return player.strip().lower() == RANDOM


def is_controller(player: str) -> bool:
    return imports.is_reference(player) and not (is_uri(player) or os.path.isdir(player))  # noqa: PTH112
