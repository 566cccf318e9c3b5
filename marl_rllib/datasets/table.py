"""All of a dataset's rows, in pieces of whole episodes that are read one at a time."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from marl_rllib.datasets import cells, fragments, vaults
from marl_rllib.datasets.fragments import Fragment
from marl_rllib.datasets.settings import DataSettings
from marl_rllib.envs.spaces.numbers import Array
from marl_rllib.errors import InputError, first_few, unknown
from marl_rllib.storage import Place, locate

PARQUET, SHEETS = (".parquet", ".pq"), (".csv", ".tsv")
PIECE_VALUES, LARGEST_PIECE_VALUES = 2**20, 2**25
Key = tuple[int, int, str]  # an episode's scope, and its name after that's length, to sort numbers


class RowSpan(NamedTuple):
    """A piece: the episodes from `first` to `last`."""

    first: Key
    last: Key
    fragments: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class Entries:
    """A piece's rows, in the files' order. Nothing has been checked but their agents."""

    episode: Array  # [R] its index in `episodes`
    agent: Array  # [R] its index in `agents`
    numbers: Mapping[str, Array]  # by column, [R, width] as cells.numbers_in() gives them
    episodes: Sequence[str]
    agents: Sequence[str]
    sources: Sequence[tuple[Fragment, Array]]  # with the rows that it gave

    def place_of(self, index: int) -> str:
        for fragment, rows in self.sources:
            if index < len(rows):
                return fragment.place_of(int(rows[index]))
            index -= len(rows)
        raise IndexError

    def where(self, kept: Array) -> "Entries":
        ends = np.cumsum([len(rows) for _, rows in self.sources])
        parts = zip(self.sources, np.split(kept, ends[:-1]), strict=True)
        return replace(
            self,
            episode=self.episode[kept],
            agent=self.agent[kept],
            numbers={name: each[kept] for name, each in self.numbers.items()},
            sources=[(fragment, rows[part]) for (fragment, rows), part in parts],
        )

    def fault(self, index: int, text: str) -> InputError:
        step = self.numbers["step"][index, 0]
        which = [f"episode {self.episodes[self.episode[index]]}"]
        which += [f"step {step:.15g}"] if np.isfinite(step) else []
        which += [f"agent {self.agents[self.agent[index]]!r}"]
        return InputError(f"{self.place_of(index)} ({', '.join(which)}): {text}.")


class LogTable:
    def __init__(self, settings: DataSettings) -> None:
        """Reads only the files' headers."""
        self.name = ", ".join(path.partition("?")[0] for path in settings.paths)
        self.stored: list[dict[str, Any]] = []  # by `marl record`, if it wrote every file
        self._fragments: list[Fragment] = []
        for index, path in enumerate(settings.paths):
            for file in _files_at(locate(path)):
                self._add(file, scope=str(index))
        if len({each.file for each in self._fragments}) > len(self.stored):
            self.stored = []
        self._columns = [cells.columns_of(each, settings.columns) for each in self._fragments]
        scopes = dict.fromkeys(each.scope for each in self._fragments)
        self._scopes = {scope: index for index, scope in enumerate(scopes)}

    def _add(self, file: Place, scope: str) -> None:
        if isinstance(file, Path) and (file / vaults.MARK).exists():
            self._fragments += vaults.of_vault(file, f"{scope} {file}")
        elif file.name.lower().endswith(SHEETS):
            self._fragments.append(fragments.of_csv(file, scope))
        else:
            found, stored = fragments.of_parquet(file, scope)
            self._fragments += found
            self.stored += [stored] if stored else []

    def has(self, column: str) -> bool:
        return all(column in columns for columns in self._columns)

    def survey(self) -> tuple[list[RowSpan], list[str]]:
        """The pieces, and the agents' names. It reads two columns of all rows."""
        homes: dict[Key, dict[int, int]] = defaultdict(dict)  # its rows in each fragment
        agents, sizes = set[str](), []
        for index in range(len(self._fragments)):
            read = self._read(index, ["episode", "agent"])
            (episodes, episode), (names, actors) = (self._names(index, read, it) for it in read)
            self._require_blank(index, _unnamed(episodes)[episode], _unnamed(names)[actors])
            agents.update(filter(None, names))
            sizes.append(len(episode))
            for name, count in zip(episodes, np.bincount(episode).tolist(), strict=True):
                if name:
                    home = homes[self._key(index, name)]
                    home[index] = home.get(index, 0) + count
        if not agents:
            raise InputError(f"{self.name} has no rows.")
        return list(self._spans(homes, sizes)), sorted(agents, key=lambda name: (len(name), name))

    def _key(self, fragment: int, episode: str) -> Key:
        return self._scopes[self._fragments[fragment].scope], len(episode), episode

    def _spans(self, homes: Mapping[Key, Mapping[int, int]], sizes: list[int]) -> Iterator[RowSpan]:
        """Reading a piece takes whole fragments, so it is larger where they are."""
        first = next(index for index, size in enumerate(sizes) if size)
        observations = self._read(first, ["observation"], rows=np.arange(min(sizes[first], 64)))
        width = 8 + self._numbers(first, observations, "observation").shape[1]
        keys, begins, rows, touched = sorted(homes), 0, 0, set[int]()
        for at, key in enumerate(keys):
            rows += sum(homes[key].values())
            touched.update(homes[key])
            half = sum(sizes[each] for each in touched) / 2
            enough = min(max(half, PIECE_VALUES / width), LARGEST_PIECE_VALUES / width)
            if rows >= enough or key is keys[-1]:
                yield RowSpan(keys[begins], key, tuple(sorted(touched)))
                begins, rows, touched = at + 1, 0, set()

    def entries(self, span: RowSpan, agents: Sequence[str], columns: Sequence[str]) -> Entries:
        """`columns` are those of numbers. An agent goes by its name, or else by its index."""
        index_of = {str(at): at for at in range(len(agents))} if not _numbered(agents) else {}
        index_of |= {name: at for at, name in enumerate(agents)}
        sources, keys, episode, agent = [], list[Key](), [], []
        numbers: dict[str, list[Array]] = {name: [] for name in columns}
        for index in span.fragments:
            read = self._read(
                index, ["episode", "agent", *filter(self._columns[index].get, columns)]
            )
            (episodes, codes), (names, actors) = (
                self._names(index, read, it) for it in ("episode", "agent")
            )
            own = [self._key(index, name) for name in episodes]
            wanted = np.array([span.first <= key <= span.last for key in own], bool)[codes]
            wanted &= ~_unnamed(episodes)[codes]
            if not (rows := wanted.nonzero()[0]).size:
                continue
            sources.append((fragment := self._fragments[index], rows))
            episode.append(codes[rows] + len(keys))
            keys += own
            agent.append(np.array([index_of.get(name, -1) for name in names])[actors[rows]])
            for row in rows[agent[-1] < 0][:1]:
                if not (name := names[actors[row]]):
                    raise InputError(f"{fragment.place_of(row)}: its agent is missing.")
                raise unknown("agent", name, agents, fragment.place_of(row))
            read = {name: _taken(each, rows) for name, each in read.items()}
            for name, parts in numbers.items():
                blank = np.full((len(rows), 1), np.nan, np.float32)
                parts.append(self._numbers(index, read, name) if name in read else blank)
        used = np.concatenate(episode)
        ordered = sorted({keys[each] for each in np.unique(used)})
        rank = {key: at for at, key in enumerate(ordered)}
        return Entries(
            episode=np.array([rank.get(key, -1) for key in keys])[used],
            agent=np.concatenate(agent),
            numbers={name: _stacked(parts) for name, parts in numbers.items()},
            episodes=[name for *_, name in ordered],
            agents=agents,
            sources=sources,
        )

    def _require_blank(self, index: int, no_episode: Array, no_agent: Array) -> None:
        """A spreadsheet may have empty rows. Any other needs its episode."""
        if (rows := no_episode.nonzero()[0]).size:
            read = self._read(index, ["observation"], rows)
            filled = ~np.isnan(self._numbers(index, read, "observation")).all(1)
            for row in rows[filled | ~no_agent[rows]][:1]:
                raise InputError(f"{self._fragments[index].place_of(row)}: its episode is missing.")

    def _read(
        self, index: int, columns: Sequence[str], rows: Array | None = None
    ) -> dict[str, pa.Table]:
        theirs = {ours: self._columns[index][ours] for ours in columns}
        names = dict.fromkeys(name for names in theirs.values() for name in names)
        text = [*theirs.get("episode", ()), *theirs.get("agent", ())]
        table = self._fragments[index].read(list(names), text)
        table = table if rows is None else table.take(rows)
        return {ours: table.select(names) for ours, names in theirs.items()}

    def _names(
        self, index: int, read: Mapping[str, pa.Table], name: str
    ) -> tuple[list[str], Array]:
        with self._converting(index, name):
            return cells.names_in(read[name].column(0))

    def _numbers(self, index: int, read: Mapping[str, pa.Table], name: str) -> Array:
        with self._converting(index, name):
            columns, decimal_commas = read[name].columns, self._fragments[index].has_decimal_commas
            if name in ("observation", "action") and len(columns) == 1 and not decimal_commas:
                cells.refuse_bare_lists(columns[0])
            return cells.numbers_in(columns, decimal_commas)

    @contextmanager
    def _converting(self, index: int, column: str) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, TypeError, ValueError) as error:
            file = self._fragments[index].file
            raise InputError(f"{file}: the column of {column} cannot be used: {error}") from None


def _unnamed(names: Sequence[str]) -> Array:
    return np.array([not name for name in names], bool)


def _numbered(agents: Sequence[str]) -> bool:
    return any(map(str.isdigit, agents))


def _taken(table: pa.Table, rows: Array) -> pa.Table:
    are_adjacent = rows[-1] - rows[0] + 1 == len(rows)
    return table.slice(rows[0], len(rows)) if are_adjacent else table.take(rows)


def _stacked(parts: Sequence[Array]) -> Array:
    width = max(part.shape[1] for part in parts)
    padded = [
        np.pad(it, ((0, 0), (0, width - it.shape[1])), constant_values=np.nan)
        if it.shape[1] < width
        else it
        for it in parts
    ]
    return np.concatenate(padded) if len(parts) > 1 else parts[0]


def _files_at(place: Place) -> list[Place]:
    if not place.exists():
        near = sorted(place.parent.iterdir()) if place.parent.is_dir() else []
        raise unknown("dataset", place, near, "data")
    if not (files := list(_found_at(place))):
        raise InputError(f"data: {place} is no Parquet or CSV file, and holds none, nor a Vault.")
    if len(files) > 1 and place.name.endswith(".vlt"):
        inside = first_few([each.name for each in files], 8)
        raise InputError(f"data: {place} holds the datasets {inside}. Name one, or list several.")
    return files


def _found_at(place: Place) -> Iterator[Place]:
    """Names that begin with a dot, an underscore or a tilde are other programs' scratch."""
    if (isinstance(place, Path) and (place / vaults.MARK).exists()) or (
        place.name.lower().endswith(PARQUET + SHEETS) and not place.is_dir()
    ):
        yield place
    elif place.is_dir():
        inside: list[Place] = list(place.iterdir())
        for each in sorted(inside, key=str):
            yield from () if each.name.startswith((".", "_", "~")) else _found_at(each)
