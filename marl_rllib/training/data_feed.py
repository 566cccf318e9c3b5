"""Keeping a learner supplied with a dataset's rows, in bounded memory."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from itertools import count

import torch
from torch import Tensor

from marl_rllib.data import replicas
from marl_rllib.data.batch import IMITATION, Batch, join
from marl_rllib.data.replay import Replay
from marl_rllib.datasets.dataset import Dataset
from marl_rllib.datasets.merit import merits
from marl_rllib.datasets.rows import TapeRows
from marl_rllib.datasets.tape import Tape
from marl_rllib.planning.plan import Plan
from marl_rllib.policy.team import TeamPolicy
from marl_rllib.seeds import generator
from marl_rllib.training.data_rows import DataRows
from marl_rllib.training.updater import Updater

REUSE = 8  # steps that are drawn for each that a stream brings
ADDED_STEPS = 4_096  # at a time
HELD_OUT_ONE_IN, MOST_HELD_OUT_STEPS = 20, 4_096
FEWEST_PIECES = 256  # in one stream
Stream = Callable[[Dataset, Sequence[int], float], Iterator[Tape]]  # those pieces, within bytes
Rows = dict[str, Batch]  # by team


def read_here(dataset: Dataset, pieces: Sequence[int], room_bytes: float) -> Iterator[Tape]:
    return map(dataset.tape, pieces)


class DataFeed:
    """Data that fits is read once, unless the rows' memories have to follow the weights."""

    def __init__(
        self,
        plan: Plan,
        updaters: Mapping[str, Updater],
        policies: Mapping[str, TeamPolicy],
        rows_to_learn: Callable[[Rows], Rows],
        stream: Stream,
        device: torch.device,
    ) -> None:
        """`policies` are all teams'. It fills the `updaters`' DataRows."""
        assert plan.data
        self._plan, self._data, self._dataset = plan, plan.data, plan.data.dataset
        self._updaters, self._policies, self._device = updaters, policies, device
        self._rows_to_learn, self._stream = rows_to_learn, stream
        self.held_out: Rows = {}
        self._steps_fed, self._progress = 0, max(each.updates for each in updaters.values())
        self._coming: Generator[Rows] | None = None
        self._fill()

    def _fill(self) -> None:
        """What is held out comes from the first pieces, whatever the seed."""
        plan, pieces = self._plan, range(len(self._dataset.pieces))
        first, held_out = self._rows(self._dataset.tape(0))
        row_bytes = sum(
            Replay.bytes_per_row(it.buffer.as_stored(first[team]), first[team].steps)
            for team, it in self._updaters.items()
        )
        sides = sum(team.algorithm is not None for team in plan.teams.values())
        needed = self._dataset.rows(plan.row_steps) * (sides - len(first) + 1)
        self.fits = needed * row_bytes <= self._data.room_bytes
        room = max(int(self._data.room_bytes / row_bytes / replicas.count), 1)
        capacity = needed // replicas.count + len(pieces) * sides if self.fits else room
        self._rings = {}
        for team, updater in self._updaters.items():
            self._rings[team] = updater.data = DataRows(
                updater.buffer, first[team], capacity, plan.row_steps, updater.drawing
            )
        self._hold_out(held_out)
        if self.fits:
            self._add(first, shared=True)
            for piece in pieces[1:]:
                rows, held_out = self._rows(self._dataset.tape(piece))
                self._add(rows, shared=True)
                self._hold_out(held_out)
        remembers = any(rows.memory.numel() for rows in first.values())
        if remembers or not self.fits:
            self._coming = self._slices()
        while self._coming and not self.fits and self._emptiest().size < capacity:
            self._add(next(self._coming))

    def _emptiest(self) -> Replay:
        return min((ring.replay for ring in self._rings.values()), key=lambda each: each.size)

    def _hold_out(self, rows: Rows) -> None:
        most = max(MOST_HELD_OUT_STEPS // self._plan.row_steps, 1)
        for team, each in rows.items():
            held = join([*filter(None, [self.held_out.get(team)]), each])
            self.held_out[team] = held.take(torch.arange(min(held.rows, most), device=self._device))

    def _rows(self, tape: Tape) -> tuple[Rows, Rows]:
        """Those to learn from, and those that are held out."""
        plan = self._plan
        prefix = max(plan.burn_in, self._dataset.longest_wait)
        cut = TapeRows(tape, plan.spec, plan.row_steps, prefix, self._device)
        rows = {}
        for name, team in plan.teams.items():
            state = "none" if not team.uses_state else "own" if team.self_play else "whole"
            rows[name] = batch = cut.of(self._policies[name], state)
            agents = [plan.spec.index[agent] for agent in team.spec.agents]
            by_episode = merits(tape.returns, self._dataset.returns, agents, self._data.focus)
            by_row = torch.from_numpy(by_episode).to(self._device)[cut.episode]
            batch.extras[IMITATION] = by_row[:, None, None].expand_as(batch.reward)
        if not self._data.holds_out or not (held := _held_out(cut.episode)).any():
            return self._rows_to_learn(rows), {}
        kept, apart = (_taken(rows, each.nonzero()[:, 0]) for each in (~held, held))
        return self._rows_to_learn(kept), self._rows_to_learn(apart)

    def _add(self, rows: Rows, shared: bool = False) -> None:
        """Rows that every learner has read are `shared` out."""
        for team, each in rows.items():
            if shared and each.rows >= replicas.count > 1:
                each = each.take(
                    torch.arange(each.rows, device=self._device)[replicas.rank :: replicas.count]
                )
            self._rings[team].add(each)

    def _slices(self) -> Generator[Rows]:
        """Without end. Each learner reads its own shard of the pieces, in a new order each time."""
        pieces = torch.arange(len(self._dataset.pieces))
        shard = pieces[replicas.rank :: replicas.count] if len(pieces) >= replicas.count else pieces
        stream, size = read_here if self.fits else self._stream, ADDED_STEPS // self._plan.row_steps
        for turn in count():
            seed = self._plan.seed, "data", replicas.rank, self._progress, turn
            shuffling = generator(torch.device("cpu"), *seed)
            passes = range(FEWEST_PIECES // len(shard) + 1)
            order = torch.cat(
                [shard[torch.randperm(len(shard), generator=shuffling)] for _ in passes]
            )
            for tape in stream(self._dataset, order.tolist(), self._data.room_bytes):
                rows = self._rows(tape)[0]
                longest = max(each.rows for each in rows.values())
                parts = max(longest // min(max(size, 1), self._emptiest().capacity), 1)
                orders = {
                    team: torch.randperm(each.rows, generator=shuffling).tensor_split(parts)
                    for team, each in rows.items()
                }
                for part in range(parts):
                    yield {t: it.take(orders[t][part].to(self._device)) for t, it in rows.items()}

    def close(self) -> None:
        if self._coming:
            self._coming.close()

    def keep_up(self) -> None:
        """Adds new rows in proportion to those that have been drawn."""
        drawn = max(ring.steps_drawn for ring in self._rings.values())
        while self._coming and self._steps_fed * REUSE < drawn:
            self._add(rows := next(self._coming))
            self._steps_fed += max(each.rows for each in rows.values()) * self._plan.row_steps


def _taken(rows: Rows, indices: Tensor) -> Rows:
    return {team: each.take(indices) for team, each in rows.items()}


def _held_out(episode: Tensor) -> Tensor:
    """[B] every twentieth episode or, if there are fewer, the last twentieth of the rows."""
    if episode[-1] >= HELD_OUT_ONE_IN - 1:
        return episode % HELD_OUT_ONE_IN == HELD_OUT_ONE_IN - 1
    rows = len(episode)
    return torch.arange(rows, device=episode.device) >= rows - max(
        rows // HELD_OUT_ONE_IN, rows > 4
    )
