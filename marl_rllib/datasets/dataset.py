"""A table that has been checked from end to end. It is small, and holds none of the rows."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from marl_rllib.datasets.assembly import assemble
from marl_rllib.datasets.inference import inferred_spec
from marl_rllib.datasets.table import LogTable, RowSpan
from marl_rllib.datasets.tape import Tape
from marl_rllib.envs.spaces.numbers import Array
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.errors import InputError

MOST_RETURNS = 1_000
_NUMBERS = ("step", "observation", "action", "reward", "terminated", "truncated")
_NUMBERS_OR_BLANK = ("action_mask", "waiting")


@dataclass(frozen=True, kw_only=True)
class Dataset:
    table: LogTable
    spec: EnvSpec
    with_state: bool  # or else the joined observations stand in for it
    pieces: Sequence[RowSpan]
    lengths: Mapping[int, int]  # how many episodes have each
    longest_wait: int
    actors: frozenset[str]  # the agents that ever act
    returns: Array  # [episodes, N] of a sample

    def __deepcopy__(self, memo: object) -> "Dataset":
        return self  # RLlib copies its config many times

    @property
    def episodes(self) -> int:
        return sum(self.lengths.values())

    @property
    def steps(self) -> int:
        return sum(length * count for length, count in self.lengths.items())

    def rows(self, row_steps: int) -> int:
        return sum(-(-length // row_steps) * count for length, count in self.lengths.items())

    def tape(self, piece: int) -> Tape:
        columns = _columns(self.with_state)
        return assemble(
            self.table.entries(self.pieces[piece], self.spec.agents, columns), self.spec
        )


def _columns(with_state: bool) -> list[str]:
    return [*_NUMBERS, *_NUMBERS_OR_BLANK, *["state"] * with_state]


def open_dataset(
    table: LogTable,
    spec: EnvSpec | None,
    with_state: bool = True,
    visit: Callable[[Tape], None] = lambda tape: None,
) -> Dataset:
    """Without an environment's `spec`, it takes the stored one, or else infers one."""
    pieces, agents = table.survey()
    with_state &= table.has("state")
    if spec is None:
        entries = (table.entries(each, agents, _columns(with_state)) for each in pieces)
        spec = _stored_spec(table) if table.stored else inferred_spec(entries, agents)
        with_state &= spec.state_size > 0
        spec = spec if with_state else spec.with_joined_state()
    unchecked = Dataset(
        table=table,
        spec=spec,
        with_state=with_state,
        pieces=pieces,
        lengths={},
        longest_wait=0,
        actors=frozenset(),
        returns=np.zeros((0, spec.size)),
    )
    lengths, wait, acts = Counter[int](), 0, np.zeros(spec.size, bool)
    returns = []
    for tape in map(unchecked.tape, range(len(pieces))):
        lengths.update(tape.lengths.tolist())
        wait, acts = max(wait, tape.longest_wait), acts | tape.acting.any(0)
        returns.append(tape.returns)
        visit(tape)
    actors = frozenset(agent for agent, has in zip(spec.agents, acts, strict=True) if has)
    sample = np.random.default_rng(0).permutation(np.concatenate(returns))[:MOST_RETURNS].copy()
    return replace(
        unchecked, lengths=dict(lengths), longest_wait=wait, actors=actors, returns=sample
    )


def _stored_spec(table: LogTable) -> EnvSpec:
    by_recording = {each["recording"]: each["spec"] for each in table.stored}
    try:
        first, *others = map(EnvSpec.from_json, by_recording.values())
    except (AssertionError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{table.name} is damaged: its spaces are unreadable ({error}).") from None
    for difference in filter(None, (other.difference(first) for other in others)):
        raise InputError(f"data: its recordings are of unlike environments: {difference}.")
    return first
