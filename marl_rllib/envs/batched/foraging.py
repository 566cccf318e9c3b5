"""Level-based foraging (Albrecht and Ramamoorthy, 2013), with the rules of lbforaging 2.0."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from marl_rllib.envs.batched.base import FixedLengthEnv, flag, whole
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.errors import InputError

LOAD = 5  # after none, north, south, west and east
MOST_LEVEL = 2  # an agent's
_GONE = 2**20  # the cell of food that is not there, which is far from all others


class _Board(NamedTuple):
    """Cells are numbered row by row."""

    after: Tensor  # [cells * 6] where each action leads, or the same cell at the edge
    places: Tensor  # [cells, 2] rows and columns
    starts: Tensor  # [cells] where an agent may start
    inside: Tensor  # [cells] where food may
    crowds: Tensor  # [cells, cells] whether food on one rules out food on the other
    order: Tensor  # [N * (F + N)] what each agent lists: the food, itself, and then the others
    is_food: Tensor  # [F + N]
    unseen: Tensor  # [3]


class Foraging(FixedLengthEnv):
    """Agents beside an item load it together if their levels add up to its own.

    With `paper_rules`, as in Papoudakis et al. (2021), food that is not `coop` never needs all of
    the three weakest agents' levels, and no agent starts in the last row or column.
    """

    terminates = ends_early = True

    def __init__(
        self,
        *,
        copies: int,
        device: torch.device,
        size: int,
        players: int,
        foods: int,
        coop: bool,
        sight: int | None,
        max_episode_steps: int = 50,
        paper_rules: bool = False,
    ) -> None:
        self.size, self.foods = whole("size", size, 5, 32), whole("foods", foods, 1, 32)
        players = whole("players", players, 2, min(32, (size - 2) ** 2 - 1))
        self.sight = whole("sight", size if sight is None else sight, 1, size)
        self._coop, self._paper = flag("coop", coop), flag("paper_rules", paper_rules)
        highest = [size - 1, size - 1, MOST_LEVEL * min(players, 3)] * foods
        highest += [size - 1, size - 1, MOST_LEVEL] * players
        low, high = (np.array(it, np.float32) for it in ([-1, -1, 0] * (foods + players), highest))
        spec = EnvSpec(
            tuple(f"agent_{index}" for index in range(players)),
            (spaces.Box(low, high),) * players,
            (spaces.Discrete(6),) * players,
            state_size=players * len(highest),
        )
        length = whole("max_episode_steps", max_episode_steps, 1, 10**9)
        super().__init__(spec, length, copies, device)
        self._board = _Board(*(each.to(device) for each in self._tables()))
        self.cell, self.level = torch.zeros(2, copies, players, dtype=torch.long, device=device)
        self.food_cell, self.food_level = self.cell.new_zeros(2, copies, foods)  # in cells' order
        self.spawned = self.cell.new_ones(copies, 1)  # the sum of the food's levels at the start
        self.seen = torch.zeros(copies, players, len(highest), device=device)

    def _tables(self) -> _Board:
        size, foods, players = self.size, self.foods, self.spec.size
        places = torch.cartesian_prod(torch.arange(size), torch.arange(size))
        moves = torch.tensor([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1], [0, 0]])
        after = (places[:, None] + moves).clamp(0, size - 1)
        lists = [
            [*range(foods), *(foods + j for j in sorted(range(players), key=i.__ne__))]
            for i in range(players)
        ]
        return _Board(
            after=(after[..., 0] * size + after[..., 1]).flatten(),
            places=places,
            starts=(places < size - self._paper).all(1),
            inside=((places > 0) & (places < size - 1)).all(1),
            crowds=(places[:, None] - places).abs().sum(-1) <= 2,
            order=torch.tensor(lists).flatten(),
            is_food=torch.arange(foods + players) < foods,
            unseen=torch.tensor([-1, -1, 0]),
        )

    def seed(self, seed: int) -> None:
        super().seed(seed)
        self._spare: dict[str, Tensor] = {}  # the starts of the next episodes

    def get_state(self) -> Any:
        return super().get_state() | {"spare": self._spare}

    def set_state(self, state: Any) -> None:
        super().set_state(state)
        self._spare = state.get("spare", {})

    def restart(self, mask: Tensor) -> None:
        """Some episodes end in most steps, and a few starts take about as long to make as many."""
        count = len(which := self._restarting(mask))
        if not self._spare or len(self._spare["cell"]) < count:
            self._spare = self._starts(self.copies)
        sizes = [count, len(self._spare["cell"]) - count]
        parts = {name: each.split_with_sizes(sizes) for name, each in self._spare.items()}
        self._put(mask, which, **{name: each[0] for name, each in parts.items()})
        self._spare = {name: each[1] for name, each in parts.items() if sizes[1]}

    def _starts(self, count: int) -> dict[str, Tensor]:
        board, players, foods = self._board, self.spec.size, self.foods
        draws = self._draw(count, 2 * len(board.places) + players + foods)
        for_agents, for_food, levels, food_levels = draws.split_with_sizes(
            [len(board.places)] * 2 + [players, foods], 1
        )
        cell = torch.where(board.starts, for_agents, -1).topk(players).indices
        level = 1 + (levels * MOST_LEVEL).long()
        weakest = level.sort().values[:, :3].sum(1, keepdim=True)
        chances, found = torch.where(board.inside, for_food, -1).scatter(1, cell, -1), []
        for _ in range(foods):  # fewer may fit
            best, place = chances.max(1)
            found.append(place.masked_fill(best < 0, _GONE))
            chances = chances.masked_fill(board.crowds[place], -1)
        food_cell = torch.stack(found, 1).sort().values
        drawn = weakest if self._coop else 1 + (food_levels * (weakest - int(self._paper))).long()
        food_level = drawn * (food_cell < _GONE)
        start = {"cell": cell, "level": level, "food_cell": food_cell, "food_level": food_level}
        return start | {"seen": self.view(**start), "spawned": food_level.sum(1, keepdim=True)}

    def advance(self, action: Tensor) -> Tensor:
        food = self.food_cell.unsqueeze(1)
        wanted = self._board.after.take(self.cell * 6 + action)
        wanted = torch.where((wanted.unsqueeze(2) == food).any(2), self.cell, wanted)
        claims = (wanted.unsqueeze(2) == wanted.unsqueeze(1)).sum(2)
        self.cell = torch.where(claims == 1, wanted, self.cell)
        # Food is never on the border, so a cell whose number differs by one is in the same row.
        gap = (self.cell.unsqueeze(2) - food).abs()
        lifting = ((gap == 1) | (gap == self.size)) * (self.level * (action == LOAD)).unsqueeze(2)
        strength = lifting.sum(1)  # [E, F]
        loaded = strength >= self.food_level
        pay = self.food_level * loaded / (strength * self.spawned).clamp(min=1)
        self.food_cell = self.food_cell.masked_fill(loaded, _GONE)
        self.food_level = self.food_level.masked_fill(loaded, 0)
        self.seen = self.view(self.cell, self.level, self.food_cell, self.food_level)
        return torch.sum(lifting * pay.unsqueeze(1), 2)

    def _ended(self) -> Tensor:
        return torch.all(self.food_level == 0, 1)

    def look(self) -> tuple[Tensor, Tensor]:
        return self.seen, self.seen.flatten(1)

    def view(self, cell: Tensor, level: Tensor, food_cell: Tensor, food_level: Tensor) -> Tensor:
        """The observations [E, N, O] of such boards."""
        board, (copies, players), foods = self._board, cell.shape, self.foods
        cells, levels = torch.cat([food_cell, cell], 1), torch.cat([food_level, level], 1)
        rows = cells // self.size
        things = torch.stack([rows, cells - rows * self.size, levels], 1)  # [E, 3, F + N]
        if self.sight == self.size:
            food = _seen_first(things[..., :foods], food_level[:, None] > 0, board.unseen)
            seen = torch.cat([food, things[..., foods:]], 2).index_select(2, board.order)
        else:
            seen = self._in_sight(things.index_select(2, board.order).view(copies, 3, players, -1))
        return seen.flatten(2).transpose(1, 2).reshape(copies, players, -1).float().contiguous()

    def _in_sight(self, things: Tensor) -> Tensor:
        """[E, 3, N, F + N]. Places count from the view's corner, which stays on the board."""
        foods, places = self.foods, things[:, :2]
        own = places[..., foods, None]
        corner = (own - self.sight).clamp(min=0)
        # By the top and left edges, an agent sees other agents further off than it sees food.
        far = torch.where(self._board.is_food, own + self.sight, corner + 2 * self.sight)
        visible = ((places >= corner) & (places <= far)).all(1, keepdim=True)
        things = torch.cat([places - corner, things[:, 2:]], 1)
        parts = (slice(foods), slice(foods, None))
        unseen = self._board.unseen.unsqueeze(1)
        return torch.cat(
            [_seen_first(things[..., it], visible[..., it], unseen) for it in parts], 3
        )


def _seen_first(things: Tensor, visible: Tensor, unseen: Tensor) -> Tensor:
    """Along the last axis, the `visible` things in their order, and then `unseen` for the rest."""
    count = things.shape[-1]
    slots = torch.where(visible, visible.cumsum(-1) - 1, count).expand_as(things)
    blank = unseen.unsqueeze(-1).expand(*things.shape[:-1], count + 1)
    return blank.scatter(-1, slots, things)[..., :count]


def named(name: str) -> Callable[..., Foraging]:
    """From what follows `Foraging-` in lbforaging's ids."""
    if not (found := re.fullmatch(r"(?:(\d+)s-)?(\d+)x\2-(\d+)p-(\d+)f(-coop)?(?:-v3)?", name)):
        raise InputError(
            f"env: batched/lbf-{name} should look like batched/lbf-8x8-2p-2f-coop or "
            "batched/lbf-2s-10x10-3p-3f, on a square board."
        )
    sight, size, players, foods = (None if it is None else int(it) for it in found.groups()[:4])
    given = {"size": size, "players": players, "foods": foods, "sight": sight}
    return partial(Foraging, **given, coop=bool(found[5]))  # type: ignore[arg-type]
