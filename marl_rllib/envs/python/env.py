"""Groups of copies of a Python environment behind the batched protocol, stepped together."""

from collections.abc import Sequence
from contextlib import ExitStack
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from marl_rllib.envs.inspection import Inspection
from marl_rllib.envs.protocol import BatchedEnv, Observation, Step
from marl_rllib.envs.python.frames import Frames, Options, as_sent
from marl_rllib.envs.python.groups import Group
from marl_rllib.envs.python.reliability import Reliability


class PythonEnv(BatchedEnv):
    can_pause = in_python = is_users_own = runs_controllers = True

    def __init__(
        self, groups: Sequence[Group], reliability: Reliability, closing: ExitStack
    ) -> None:
        """It takes over what `closing` holds. Only the first group is waited for."""
        self.groups, self.reliability = groups, reliability
        self.copies, self.device = sum(len(it.indices) for it in groups), torch.device("cpu")
        self.in_processes = groups[0].is_process
        about = groups[0].call("describe")
        self.spec, self.interface = about.spec, about.interface
        self.no_state, self.won_by_survival = about.no_state, about.won_by_survival
        self.options = Options()
        self._configured: Options | None = None
        self._latest: dict[Group, Frames] = {}
        self._closing = closing.pop_all()

    @property
    def envs(self) -> list[Any]:
        """The user's own objects, for callbacks. One in another process is None."""
        return [env for group in self.groups for env in group.envs]

    @property
    def steps_taken(self) -> int:
        return sum(group.steps_taken for group in self.groups)

    @property
    def lost_episodes(self) -> int:
        return self.reliability.lost_episodes

    def by_group(self) -> list[Self]:
        """Each group as an environment of its own, which only this one closes."""
        parts = [copy(self) for _ in self.groups]
        for part, group in zip(parts, self.groups, strict=True):
            part.groups, part.copies, part._closing = [group], len(group.indices), ExitStack()
            part._latest, part._configured = {}, None
        self._configured = None
        return parts

    def adjust(self, *, reseeds: bool | None = None, **options: Any) -> None:
        self.options = replace(self.options, **options)
        for group in self.groups if reseeds is not None else ():
            group.reseeds = bool(reseeds)

    def observe_precisely(self, precise: bool) -> None:
        self.adjust(precise=precise)

    def configure(self) -> None:
        """Tells the groups what is wanted of them, if that has changed."""
        self.options = replace(
            self.options,
            agents=self.spec.agents,
            state=self.with_state,
            places=self.with_places,
            metrics=tuple(self.reductions),
            summed_infos=self.summed_infos,
        )
        if self.options != self._configured:
            self._configured = self.options
            for group in self.groups:
                group.configure(self.options)

    def seed(self, seed: int) -> None:
        for group, rows in self._rows():
            group.seed(seed, rows.start)

    def _rows(self) -> list[tuple[Group, slice]]:
        first = self.groups[0].indices.start
        return [
            (it, slice(it.indices.start - first, it.indices.stop - first)) for it in self.groups
        ]

    def reset(self, mask: Tensor | None = None) -> Observation:
        self.configure()
        asked = self._asked(mask)
        for group, copies, _ in asked:
            group.start_reset(copies)
        return as_observation(self._finish(asked), self)

    def step(self, action: Tensor) -> Step:
        return self.step_only(action, None)

    def step_only(self, action: Tensor, mask: Tensor | None) -> Step:
        asked, actions = self._asked(mask), action.cpu().numpy()
        for group, copies, rows in asked:
            group.start_step(copies, as_sent(actions[rows]))
        return as_step(self._finish(asked), self)

    def _asked(self, mask: Tensor | None) -> list[tuple[Group, list[int], slice]]:
        """The groups that have copies in `mask`, with those copies and the group's rows."""
        wanted = np.ones(self.copies, bool) if mask is None else mask.numpy()
        found = ((it, wanted[rows].nonzero()[0].tolist(), rows) for it, rows in self._rows())
        return [each for each in found if each[1]]

    def _finish(self, asked: list[tuple[Group, list[int], slice]]) -> Frames:
        for frames in self._latest.values() if len(asked) < len(self.groups) else ():
            frames.forget_outcomes()
        self._latest |= {group: group.finish() for group, *_ in asked}
        parts = [self._latest[group] for group in self.groups]
        return parts[0] if len(parts) == 1 else Frames.join(parts)

    def inspect(self) -> Inspection:
        inspection: Inspection = self.groups[0].call("inspect")
        return inspection

    def chance(self) -> list[str]:
        return list(self.groups[0].call("chance"))

    def get_state(self) -> Any:
        parts = [group.call("get_state") for group in self.groups]
        if None in parts:
            return None
        return {
            "simulators": [state for states, _ in parts for state in states],
            "steps": [count for _, counts in parts for count in counts],
        }

    def set_state(self, state: Any) -> None:
        for group, rows in self._rows():
            group.call("set_state", state["simulators"][rows], state["steps"][rows])

    def close(self) -> None:
        self._closing.close()


def _tensor(values: NDArray[Any]) -> Tensor:
    return torch.from_numpy(values.copy())


def as_observation(frames: Frames, env: BatchedEnv) -> Observation:
    table = frames.table
    obs = _tensor(table["obs"])
    is_joined = env.with_state and not table["state"].size
    advice = _tensor(table["advice"]) if table["advice"].size else None
    return Observation(
        advice=advice if advice is None or env.spec.continuous else advice[..., 0].long(),
        obs=obs,
        state=obs.flatten(1) if is_joined else _tensor(table["state"]),
        legal=_tensor(table["legal"]),
        alive=_tensor(table["alive"]),
        acting=_tensor(table["acting"]),
        waiting=_tensor(table["waiting"]) if env.spec.turn_based else None,
        **{name: _tensor(each) for name, each in frames.places.items()},
    )


def as_step(frames: Frames, env: BatchedEnv) -> Step:
    table = frames.table
    return Step(
        observation=as_observation(frames, env),
        reward=_tensor(table["reward"]),
        terminated=_tensor(table["terminated"]),
        truncated=_tensor(table["truncated"]),
        survivors=_tensor(table["survivors"]),
        info={name: _tensor(table["info"][:, at]) for at, name in enumerate(env.reductions)},
        agent_info={
            name: _tensor(table["agent_info"][:, at]) for at, name in enumerate(env.summed_infos)
        },
        lost=_tensor(table["lost"]) if table["lost"].any() else None,
        occupants=_tensor(table["occupants"]).long() if env.spec.pools else None,
    )
