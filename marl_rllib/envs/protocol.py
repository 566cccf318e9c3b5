"""The one protocol that the trainer steps: E copies of an environment, as tensors."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from marl_rllib.envs.inspection import Inspection
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.trees import tensor_tree

# Only a user's environment leaves these fields out, and Guarded fills them in.
_LEFT_OUT: Any = None


@tensor_tree
@dataclass(kw_only=True)
class Observation:
    """What the agents of all copies observe, and which of them are in play."""

    obs: Tensor  # [E, N, O] flattened and zero-padded
    state: Tensor = _LEFT_OUT  # [E, S]; needed only if the environment's `with_state`
    legal: Tensor = _LEFT_OUT  # [E, N, A] legal actions, or the dimensions that exist
    alive: Tensor = _LEFT_OUT  # [E, N] not terminated; a time limit leaves an agent alive
    acting: Tensor = _LEFT_OUT  # [E, N] must choose, or would but for the time limit
    waiting: Tensor | None = None  # [E, N] its turn is yet to come; only if `spec.turn_based`
    # For mean-field neighbourhoods. They may be left out unless the environment's `with_places`.
    position: Tensor | None = None  # [E, N, D]
    neighbors: Tensor | None = None  # [E, N, K] other agents' indices, padded with -1
    advice: Tensor | None = (
        None  # the actions that controllers or a teacher would take; ours to set
    )


@tensor_tree
@dataclass(kw_only=True)
class Step:
    """The outcome of one step of all copies."""

    observation: Observation  # the true next one, also when the episode is over
    reward: Tensor  # [E, N]
    terminated: Tensor  # [E] the episode is over, and nothing follows
    truncated: Tensor  # [E] the episode is over because of a time limit
    survivors: Tensor | None = None  # [E, N] who lived to this step's end; by default the alive
    info: dict[str, Tensor] = field(default_factory=dict)  # [E] or [E, N]; NaN where there is none
    # [E, N] each, for those of the `summed_infos` that `info` holds only the agents' mean of.
    agent_info: dict[str, Tensor] = field(default_factory=dict)
    lost: Tensor | None = None  # [E] the episode had to be given up, and counts in no score
    occupants: Tensor | None = None  # [E, N] how many agents have had each seat; if `spec.pools`


class BatchedEnv(ABC):
    """E copies of an environment, stepped as tensors. It never resets a copy by itself.

    For `marl render`, it may have a `render()` that returns a picture [H, W, 3] of the first copy.
    """

    spec: EnvSpec
    copies: int
    device: torch.device
    interface = "batched tensors"
    no_state = ""  # why the joined observations stand in for a state, if they do
    with_state = True  # the trainer clears this when no method reads the state
    with_places = False  # and sets this when one reads positions or neighbours
    won_by_survival = False  # whether the team with more survivors wins, whatever the returns
    can_pause = False  # whether it has step_only()
    in_python = False  # whether each copy is a Python object, whose steps are dear
    in_processes = False  # and whether other processes hold them
    runs_controllers = False  # whether its copies do, once adjust() has named them
    has_fixed_length = False  # whether its episodes last at most `length` steps, all in step
    is_users_own = False  # whether it has to be checked for what ours are known to do
    is_built_in = False  # whether its steps are pure functions of `tensors`, which can be traced
    is_pure = False  # whether it can pause, never waits for its GPU, and has its state in `tensors`
    reductions: Mapping[str, str] = {}  # an info's sum, mean or max is reported; else its last
    summed_infos: tuple[str, ...] = ()  # those that add up like rewards, such as a cost

    @property
    def steps_taken(self) -> int:
        """By all copies, if they are in Python."""
        return 0

    @property
    def lost_episodes(self) -> int:
        """To processes that crashed or hung."""
        return 0

    def by_group(self) -> Sequence["BatchedEnv"]:
        """The parts of it that can each go at their own pace."""
        return [self]

    @abstractmethod
    def seed(self, seed: int) -> None:
        """Restarts the random streams, from the next reset on. Each copy gets its own."""

    @abstractmethod
    def reset(self, mask: Tensor | None = None) -> Observation:
        """Starts an episode in the copies where `mask` [E] holds, or in all; observes all."""

    @abstractmethod
    def step(self, action: Tensor) -> Step:
        """Takes indices [E, N], or values [E, N, A] within the action spaces' bounds."""

    def step_only(self, action: Tensor, mask: Tensor) -> Step:
        """Steps the copies where `mask` [E] holds. The others look as before, and pay nothing."""
        raise NotImplementedError

    def observe_precisely(self, precise: bool) -> None:  # noqa: B027 - most have only 32 bits
        """From the next reset on, observations and states come in 64 bits, if it has them."""

    def adjust(self, **options: Any) -> None:  # noqa: B027 - only Python environments have any
        """Takes `reseeds` and the switches of a Python environment's Options, from a reset on."""

    def inspect(self) -> Inspection:
        return Inspection()

    def chance(self) -> list[str]:
        """The states of the random generators that it is seen to hold."""
        return []

    def get_state(self) -> Any:
        """All that its future depends on, as nested tensors and numbers; None if it cannot say."""
        return None

    def set_state(self, state: Any) -> None:  # noqa: B027 - only for those with a get_state()
        """Goes on from what get_state() gave."""

    def close(self) -> None:  # noqa: B027 - most have nothing to release
        """Releases what the copies hold."""
