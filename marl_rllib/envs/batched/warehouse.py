"""The multi-robot warehouse (Papoudakis et al., 2021), with the rules of rware 2.0."""

import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor
from torch.nn.functional import one_hot, pad

from marl_rllib.envs.batched.base import FixedLengthEnv, whole
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.errors import InputError

FORWARD, TOGGLE = 1, 4  # the other actions are none, left and right
SHELF, REQUESTED = 1, 2  # what a cell may hold
HEADINGS = ((-1, 0), (1, 0), (0, -1), (0, 1))  # up, down, left and right, in rows and columns
SIZES = {"tiny": (1, 3), "small": (2, 3), "medium": (2, 5), "large": (3, 5)}
_REQUESTS_PER_AGENT = {"-easy": 2, None: 1, "-hard": 0.5}
_TURNED = ((0, 0, 2, 3, 0), (1, 1, 3, 2, 1), (2, 2, 1, 0, 2), (3, 3, 0, 1, 3))  # [heading][action]


class Floor(NamedTuple):
    """Cells are numbered row by row. One more stands for all that is outside, and stays empty."""

    corridor: Tensor  # [cells + 1] where no shelf can be put down
    ahead: Tensor  # [cells * 4] by heading, or the same cell at a wall
    turned: Tensor  # [4 * 5] the heading after each action
    around: Tensor  # [cells, 9]
    own: Tensor  # [cells * 2 * 4, 8] an agent's features, by its cell, load and heading
    sights: Tensor  # [5 * 3, 7] a cell's, by its agent's heading plus one and by its shelf


class Warehouse(FixedLengthEnv):
    """An agent earns 1 for carrying a requested shelf to a goal, and another is then requested.

    Where equally long queues want one cell, the one whose first agent has the lower index gets it.
    """

    terminates = True

    def __init__(
        self,
        *,
        copies: int,
        device: torch.device,
        shelf_rows: int,
        shelf_columns: int,
        n_agents: int,
        request_queue_size: int,
        column_height: int = 8,
        max_steps: int = 500,
    ) -> None:
        block = whole("column_height", column_height, 1, 16) + 1
        self.height = block * whole("shelf_rows", shelf_rows, 1, 8) + 2
        self.width = 3 * whole("shelf_columns", shelf_columns, 3, 15) + 1
        if shelf_columns % 2 == 0:
            raise InputError(f"env.kwargs.shelf_columns: should be odd (got {shelf_columns})")
        count = whole("n_agents", n_agents, 1, 32)
        spec = EnvSpec(
            tuple(f"agent_{index}" for index in range(count)),
            (spaces.Box(-np.inf, np.inf, (71,)),) * count,
            (spaces.Discrete(5),) * count,
            state_size=71 * count,
        )
        super().__init__(spec, whole("max_steps", max_steps, 1, 10**9), copies, device)
        floor = self._tables(block)
        self._shelves = int((~floor.corridor).sum())
        self._requests = whole("request_queue_size", request_queue_size, 0, self._shelves - 1)
        self._outside = self.height * self.width
        self.floor = Floor(*(each.to(device) for each in floor))
        self.goals = [self._outside - self.width // 2 - 1, self._outside - self.width // 2]
        self.cell, self.heading = torch.zeros(2, copies, count, dtype=torch.long, device=device)
        self.loaded = self.cell > 0
        self.shelf = self.cell.new_zeros(copies, self._outside + 1)

    def _tables(self, block: int) -> Floor:
        height, width = self.height, self.width
        places = torch.cartesian_prod(torch.arange(height), torch.arange(width))
        row, column = places.unbind(1)
        corridor = (column % 3 == 0) | (row % block == 0) | (row == height - 1)
        corridor |= (row > height - block - 2) & ((2 * column - width + 1).abs() == 1)

        def cells(offsets: Tensor, outside: Tensor | int) -> Tensor:
            rows, columns = (places[:, None] + offsets).unbind(-1)
            inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
            return torch.where(inside, rows * width + columns, outside)

        every, near = torch.arange(len(places)), torch.arange(-1, 2)
        cell, load, heading = torch.cartesian_prod(every, torch.arange(2), torch.arange(4)).T
        own = [column[cell], row[cell], load, one_hot(heading), corridor[cell]]
        agent, shelf = torch.cartesian_prod(torch.arange(5), torch.arange(3)).T
        sights = [agent > 0, one_hot((agent - 1).clamp(min=0)), shelf > 0, shelf == REQUESTED]
        return Floor(
            corridor=pad(corridor, (0, 1), value=True),
            ahead=cells(torch.tensor(HEADINGS), every[:, None]).flatten(),
            turned=torch.tensor(_TURNED).flatten(),
            around=cells(torch.cartesian_prod(near, near), len(places)),
            own=torch.column_stack(own).float(),
            sights=torch.column_stack(sights).float(),
        )

    def restart(self, mask: Tensor) -> None:
        which, corridor, count = self._restarting(mask), self.floor.corridor, self.spec.size
        cell = self._draw(len(which), self._outside).topk(count).indices
        wanted = (
            self._draw(len(which), len(corridor)).masked_fill(corridor, -1).topk(self._requests)
        )
        shelf = (~corridor).long().expand(len(which), -1).scatter(1, wanted.indices, REQUESTED)
        heading = (4 * self._draw(len(which), count)).long()
        self._put(mask, which, cell=cell, heading=heading, loaded=cell < 0, shelf=shelf)

    def advance(self, action: Tensor) -> Tensor:
        floor, cell, toggles = self.floor, self.cell, action == TOGGLE
        target = torch.where(action == FORWARD, floor.ahead.take(cell * 4 + self.heading), cell)
        carried = ((target.unsqueeze(2) == cell.unsqueeze(1)) & self.loaded.unsqueeze(1)).any(2)
        blocked = self.loaded & (self.shelf.gather(1, target) > 0) & ~carried
        target = torch.where(blocked, cell, target)
        self.cell = torch.where(_may_move(cell, target), target, cell)
        self.heading = floor.turned.take(self.heading * 5 + action)
        here = self.shelf.gather(1, cell)
        left, reached = (
            each.masked_fill(~self.loaded, self._outside) for each in (cell, self.cell)
        )
        self.shelf = self.shelf.scatter(1, left, 0).scatter(1, reached, here * self.loaded)
        held = torch.where(self.loaded, floor.corridor.take(cell), here > 0)
        self.loaded = torch.where(toggles, held, self.loaded)
        first, second = map(self._deliver, self.goals)
        return (first | second).float()

    def _deliver(self, goal: int) -> Tensor:
        """[E, N] who has brought a requested shelf there. Any other shelf is then requested."""
        arrived = self.shelf[:, goal, None] == REQUESTED
        nth = (self._draw(self.copies, 1) * (self._shelves - self._requests)).long()
        chosen = ((self.shelf == SHELF).cumsum(1) <= nth).sum(1, keepdim=True)
        changed = torch.cat([chosen, torch.full_like(chosen, goal)], 1)
        self.shelf = self.shelf.scatter_add(1, changed, torch.cat([1 * arrived, -1 * arrived], 1))
        return torch.logical_and(arrived, self.cell == goal)

    def look(self) -> tuple[Tensor, Tensor]:
        floor, shape = self.floor, (*self.cell.shape, -1)
        codes = self.shelf.scatter_add(1, self.cell, 3 * (self.heading + 1))
        around = floor.around.index_select(0, self.cell.flatten()).view(self.copies, -1)
        seen = floor.sights.index_select(0, codes.gather(1, around).flatten())
        own = floor.own.index_select(
            0, ((self.cell * 2 + self.loaded) * 4 + self.heading).flatten()
        )
        obs = torch.cat([own.view(shape), seen.view(shape)], 2)
        return obs, obs.flatten(1)


def _may_move(cell: Tensor, target: Tensor) -> Tensor:
    """[E, N]. A ring of agents turns unless it is a swap, and else the longest queue advances."""
    count = cell.shape[1]
    follows = target.unsqueeze(2) == cell.unsqueeze(1)  # [E, i, j]: i wants j's cell
    behind = torch.zeros_like(cell)  # in a ring, or for one that stays, it outgrows any queue's
    for _ in range(count - 1):
        behind = (follows * (behind + 1).unsqueeze(2)).amax(1)
    rank = behind * count - torch.arange(count, device=cell.device)
    rivals = (target.unsqueeze(2) == target.unsqueeze(1)) & (rank.unsqueeze(2) < rank.unsqueeze(1))
    stuck = (rivals | (follows & follows.transpose(1, 2))).any(2)
    for _ in range(count - 1):
        stuck = stuck | (follows & stuck.unsqueeze(1)).any(2)
    return ~stuck


def named(name: str) -> Callable[..., Warehouse]:
    """From what follows `rware-` in rware's ids."""
    if not (found := re.fullmatch(rf"({'|'.join(SIZES)})-(\d+)ag(-easy|-hard)?(?:-v2)?", name)):
        raise InputError(
            f"env: batched/rware-{name} should look like batched/rware-tiny-4ag, with a size from "
            f"{', '.join(SIZES)}, and perhaps -easy or -hard at the end."
        )
    (rows, columns), agents = SIZES[found[1]], int(found[2])
    return partial(
        Warehouse,
        shelf_rows=rows,
        shelf_columns=columns,
        n_agents=agents,
        request_queue_size=int(agents * _REQUESTS_PER_AGENT[found[3]]),
    )
