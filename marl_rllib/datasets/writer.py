"""Writing frames of play as Parquet files, a few megabytes at a time."""

import json
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from gymnasium import spaces

from marl_rllib.datasets.fragments import FEWEST_ROWS, FORMAT, METADATA_KEY
from marl_rllib.envs.spaces import numbers
from marl_rllib.envs.spaces.numbers import Array
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.files import write_atomically
from marl_rllib.storage import Place

FILE_BYTES = 2**24  # of frames, from which on they are written


@dataclass(kw_only=True)
class Moments:
    """K frames, each with the step that was taken from it. A `final` one has none."""

    episode: Array  # [K]
    step: Array
    final: Array
    obs: Array  # [K, N, O]
    state: Array  # [K, S]; S is 0 to leave it out
    legal: Array
    alive: Array  # [K, N]
    acting: Array
    waiting: Array
    action: Array  # as the environment took it
    reward: Array
    terminated: Array  # [K, N]
    truncated: Array
    info: Array  # [K, the writer's `infos`]


class DatasetWriter:
    def __init__(
        self, folder: Place, spec: EnvSpec, infos: Sequence[str], about: Mapping[str, str]
    ) -> None:
        """`about` names the `env` and the `player`."""
        self._folder, self._spec, self._infos = folder, spec, infos
        stored = {"format": FORMAT, "recording": secrets.token_hex(8), "spec": spec.to_json()}
        self._metadata = {METADATA_KEY: json.dumps(stored | dict(about))}
        self._held: list[Moments] = []
        self._held_bytes = self.files = self.bytes = 0

    def add(self, moments: Moments) -> None:
        self._held.append(moments)
        self._held_bytes += sum(200 + each.nbytes for each in vars(moments).values())
        if self._held_bytes >= FILE_BYTES:
            self.flush()

    def flush(self) -> None:
        if not self._held:
            return
        held, self._held, self._held_bytes = self._held, [], 0
        names = [each.name for each in fields(Moments)]
        joined = {name: np.concatenate([getattr(each, name) for each in held]) for name in names}
        order = np.lexsort((joined["step"], joined["episode"]))
        table = self._table(Moments(**{name: each[order] for name, each in joined.items()}))
        sink = pa.BufferOutputStream()
        pq.write_table(table, sink, row_group_size=FEWEST_ROWS, use_dictionary=["agent"])
        self._folder.mkdir(parents=True, exist_ok=True)
        content = sink.getvalue().to_pybytes()
        write_atomically(self._folder / f"part-{self.files:05}.parquet", content)
        self.files, self.bytes = self.files + 1, self.bytes + len(content)

    def _table(self, at: Moments) -> pa.Table:
        """An agent that does not act has a row only if it observes, earns or ends something."""
        spec, final = self._spec, at.final[:, None]
        acts = at.acting & ~final
        sees = acts | (at.alive & (final | ~at.waiting)) | at.obs.any(-1)
        has_row = sees | (at.reward != 0) | at.terminated | at.truncated
        has_row[:, 0] |= ~has_row.any(1) & ~at.final  # or else its step would seem to be missing
        frame, agent = cell = has_row.nonzero()
        acts, sees = acts[cell], sees[cell]
        seen, taken, masks = self._numbers(at.obs[cell], at.action[cell], at.legal[cell], agent)
        columns: dict[str, Any] = {
            "episode": at.episode[frame],
            "step": at.step[frame],
            "agent": pa.array(spec.agents).take(agent),
            "observation": _lists(seen, sees),
            "action": _lists(taken.astype(np.float32), acts),
            **{name: getattr(at, name)[cell] for name in ("reward", "terminated", "truncated")},
        }
        if all(isinstance(space, spaces.Discrete) for space in spec.action_spaces):
            columns["action"] = pa.array(taken[:, 0].astype(np.int64), mask=~acts)
        if any(codec.takes_mask for codec in spec.action_codecs):
            columns["action_mask"] = _lists(masks, sees).cast(pa.list_(pa.bool_()))
        if at.state.size:
            is_first = np.diff(frame, prepend=-1) > 0
            columns["state"] = _lists(at.state[frame], is_first)
        if spec.turn_based:
            columns["waiting"] = at.waiting[cell]
        for name, values in zip(self._infos, at.info[frame].T, strict=True):
            columns[f"info_{name}"] = pa.array(values, from_pandas=True)
        return pa.table(columns, metadata=self._metadata)

    def _numbers(self, obs: Array, action: Array, legal: Array, agent: Array) -> list[Array]:
        """Each row's observation, action and mask, padded with NaN."""
        kinds = self._spec.kinds_of_agent
        found = [np.full((len(agent), obs.shape[1]), np.nan, obs.dtype)]
        widest = max(numbers.action_numbers(acting).width for _, acting in kinds)
        found += [np.full((len(agent), width), np.nan) for width in (widest, legal.shape[1])]
        for seeing, acting in dict.fromkeys(kinds):
            rows = np.array([kind == (seeing, acting) for kind in kinds])[agent]
            own = (
                numbers.numbers_of_observations(seeing, obs[rows]),
                numbers.numbers_of_actions(acting, action[rows], legal[rows]),
                legal[rows, acting.dimensions : acting.size],
            )
            for whole, part in zip(found, own, strict=True):
                whole[rows, : part.shape[1]] = part
        return found


def _lists(padded: Array, present: Array) -> pa.ListArray:
    filled = ~np.isnan(padded) & present[:, None]
    offsets = np.concatenate([[0], filled.sum(1).cumsum()]).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, padded[filled], mask=pa.array(~present))
