"""One team's experience, joint and dense."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any, Self, TypeVar

import torch
from torch import Tensor

Tree = TypeVar("Tree")


def map_tensors(function: Callable[..., Any], first: Tree, *rest: Tree) -> Tree:
    """Applies `function` to matching tensors of nested dataclasses, dicts and tuples."""
    trees: tuple[Any, ...] = (first, *rest)
    tree = trees[0]
    result: Any = tree
    if isinstance(tree, Tensor):
        result = function(*trees)
    elif isinstance(tree, tuple):
        result = tuple(map_tensors(function, *parts) for parts in zip(*trees, strict=True))
    elif isinstance(tree, dict):
        result = {key: map_tensors(function, *(each[key] for each in trees)) for key in tree}
    elif is_dataclass(tree):
        result = type(trees[0])(**map_tensors(function, *map(vars, trees)))
    return result  # type: ignore[no-any-return]


@dataclass(kw_only=True)
class Percept:
    """What a team knows at a moment. Shapes start with [E] when acting, [B, T+1] in a Batch."""

    obs: Tensor  # [..., N, O] flattened, and zero-padded for unlike agents
    state: Tensor  # [..., S]; S is 0 for a method that uses no state
    legal: Tensor  # [..., N, A] legal actions; for continuous ones, the dimensions that exist
    alive: Tensor  # [..., N] has a future to bootstrap from
    acting: Tensor  # [..., N] must choose; an agent that left by a time limit is only alive
    last_action: Tensor  # [..., N, A] one-hot or continuous; A is 0 when it is not an input


PERCEPT_FIELDS = tuple(each.name for each in fields(Percept))
STEP_FIELDS = ("action", "reward", "terminated", "truncated", "valid")


@dataclass(kw_only=True)
class Batch(Percept):
    """B rows, each of up to T steps from inside one episode, with T+1 percepts.

    A row's valid steps are consecutive. Steps before them are a burn-in prefix, which only warms
    memories up; steps after them are padding, which holds finite values of no meaning.
    """

    action: Tensor  # [B, T, N] indices, or [B, T, N, A] in the policy's units
    reward: Tensor  # [B, T, N] as the environment paid it
    terminated: Tensor  # [B, T] the episode ended, and nothing follows
    truncated: Tensor  # [B, T] the episode met its time limit
    valid: Tensor  # [B, T]
    history: Tensor  # [B, K, N, O] the K observations before the row
    memory: Tensor  # [B, N, H] the policy's memory before the row
    # The same rows as each other team saw them, for methods whose critics watch opponents.
    others: tuple["Batch", ...] = ()
    # What Method.prepare worked out, by name; each is [B, T, ...].
    prepared: dict[str, Tensor] = field(default_factory=dict)

    @property
    def rows(self) -> int:
        return self.valid.shape[0]

    @property
    def steps(self) -> int:
        return self.valid.shape[1]

    @property
    def acted(self) -> Tensor:
        """[B, T, N] the decisions to learn from."""
        return self.acting[:, :-1] & self.valid.unsqueeze(-1)

    def take(self, rows: Tensor) -> Self:
        return map_tensors(lambda tensor: tensor.index_select(0, rows), self)

    def to(self, device: torch.device) -> Self:
        return map_tensors(lambda tensor: tensor.to(device), self)

    def with_prepared(self, **prepared: Tensor) -> Self:
        return replace(self, prepared={**self.prepared, **prepared})

    def resized(self, steps: int) -> Self:
        """The same rows with T = `steps`: a view without the last steps, or a padded copy."""
        if steps == self.steps:
            return self
        extra = steps - self.steps

        def resize(tensor: Tensor) -> Tensor:
            if extra < 0:
                return tensor[:, :extra]
            return torch.cat([tensor, tensor.new_zeros(self.rows, extra, *tensor.shape[2:])], 1)

        return replace(
            self,
            **{name: resize(getattr(self, name)) for name in PERCEPT_FIELDS + STEP_FIELDS},
            others=tuple(other.resized(steps) for other in self.others),
            prepared=map_tensors(resize, self.prepared),
        )

    def single_steps(self, row: Tensor, time: Tensor) -> "Batch":
        """One row of T = 1 for each (row, time) pair. Only for networks without memory."""
        rows, now = row.unsqueeze(1), time.unsqueeze(1)
        pair = torch.cat([now, now + 1], 1)
        history = self.history[row]
        if window := history.shape[1]:
            past = now + torch.arange(-window, 0, device=now.device)  # [B, K]; < 0: before the row
            history = torch.where(
                (past < 0)[..., None, None],
                self.history[rows, past.clamp(max=-1)],
                self.obs[rows, past.clamp(min=0)],
            )
        return Batch(
            **{name: getattr(self, name)[rows, pair] for name in PERCEPT_FIELDS},
            **{name: getattr(self, name)[rows, now] for name in STEP_FIELDS},
            history=history,
            memory=self.memory[row],
            others=tuple(other.single_steps(row, time) for other in self.others),
        )


def join(batches: Sequence[Batch]) -> Batch:
    """The rows of all `batches`, padded to the longest."""
    if len(batches) == 1:
        return batches[0]
    steps = max(batch.steps for batch in batches)
    return map_tensors(lambda *parts: torch.cat(parts), *(each.resized(steps) for each in batches))
