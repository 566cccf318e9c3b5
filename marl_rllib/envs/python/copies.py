"""Copies of a Python environment behind the batched protocol."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from numbers import Real
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from marl_rllib.envs.faults import doubt, no_exit
from marl_rllib.envs.protocol import BatchedEnv, Observation, Step
from marl_rllib.envs.python.dicts import DenseObservations
from marl_rllib.envs.python.pettingzoo import Parallel
from marl_rllib.envs.python.seated import Seated
from marl_rllib.envs.python.seats import NoSeat
from marl_rllib.envs.python.simulator import Outcome, Simulator, as_reward
from marl_rllib.envs.python.states import States
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.envs.spaces.gymnasium_spaces import with_tables
from marl_rllib.envs.spaces.masks import like_masks
from marl_rllib.envs.spaces.observations import MASK_KEY
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.errors import InputError
from marl_rllib.seeds import derive
from marl_rllib.torch_defaults import as_the_user_left_them


class Copies(BatchedEnv):
    """The only place that loops over copies and agents in Python."""

    can_pause = True

    def __init__(
        self, make: Callable[[int], Simulator], copies: int, settings: EnvSettings
    ) -> None:
        self.reseeds = bool(settings.reseed)  # whether every reset gets a seed
        self.copies, self.device = copies, torch.device("cpu")
        self.simulators: list[Simulator] = []
        self._closing = ExitStack()
        self._steps = [0] * copies  # within each copy's episode
        try:
            with as_the_user_left_them():
                for copy in range(copies):
                    self.simulators.append(make(copy))
                    self._closing.callback(self.simulators[-1].close)
                if settings.max_agents:
                    self.simulators = [Seated(it, settings.max_agents) for it in self.simulators]
                try:
                    self.simulators[0].reset(seed=0)
                except InputError as error:
                    raise self._with_step(error, 0) from None
            about = self.simulators[0].about()
            seen, done = tuple(about.observation_spaces), tuple(about.action_spaces)
            if most := settings.max_entities:
                tables = {id(space): with_tables(space, most) for space in seen}
                if all(tables[id(space)] is space for space in seen):
                    raise InputError("env.max_entities: no observation space holds a Sequence")
                seen = tuple(tables[id(space)] for space in seen)
            spec = EnvSpec(
                tuple(about.agents),
                seen,
                done,
                turn_based=about.turn_based,
                masks=settings.masks,
                pools=tuple(settings.max_agents.items()),
            )
            with as_the_user_left_them():
                self.states = States(
                    self.simulators[0], about.state_space, spec, copies, settings.state
                )
        except BaseException:
            self.close()
            raise
        self.spec, self.interface = self.states.spec, about.interface
        self.no_state, self.won_by_survival = self.states.lack, about.won_by_survival
        self._dense = DenseObservations(self.spec, copies)
        self._seeds: list[int | None] = [None] * copies
        self.numbers_met: dict[str, float] | None = None  # a dict gathers all those in the infos
        self._keys_met: dict[str, None] = {}  # in observations and infos, gathered alongside
        self._respawns: bool | None = None  # whether it plays on once all were flagged as done
        self._outcomes: dict[int, Outcome] = {}  # each copy's latest

    @property
    def envs(self) -> list[Any]:
        """The user's own objects, for callbacks."""
        return [getattr(simulator, "env", None) for simulator in self.simulators]

    def _with_step(self, error: InputError, copy: int) -> InputError:
        when = f"step {self._steps[copy]} of an episode" if self._steps[copy] else "reset"
        error.args = (f"env: at {when}, {error}",)
        return error

    def observe_precisely(self, precise: bool) -> None:
        kind = np.float64 if precise else np.float32
        self._dense.obs = self._dense.obs.astype(kind)
        self.states.values = self.states.values.astype(kind)

    def join_observations(self) -> None:
        """For an environment whose state() only repeats them, and takes as long again."""
        self.no_state = "state() gives the same"

    def take_turns(self, itself: bool = True) -> bool:
        """Of environments that PettingZoo made parallel, which is faster. False for any other."""
        converted = [it for it in self.simulators if isinstance(it, Parallel) and it.converted]
        for simulator in converted:
            simulator.by_turns = itself
        return bool(converted)

    def raise_doubts(self) -> None:
        """After some play with `numbers_met`, points out masks that are not where they are read."""
        if self._dense.met_a_mask or not any(it.takes_mask for it in self.spec.action_codecs):
            return
        keys = [key for key in self._keys_met if key.lower() in ("mask", "masks", "legal")]
        for name in [*like_masks(self._keys_met), *keys, *self.simulators[0].mask_sources()][:1]:
            doubt(
                f"The environment has `{name}`, which is not read, so illegal actions may be "
                f"played. Put each agent's mask of 0 and 1 under {MASK_KEY!r} in its info."
            )

    def _inspect(self, outcome: Outcome) -> None:
        """What only random play has the time to look for."""
        for holder in (
            outcome.shared_info,
            *outcome.infos.values(),
            *outcome.observations.values(),
        ):
            if isinstance(holder, Mapping):
                self._keys_met |= {str(key): None for key, it in holder.items() if it is not None}
                inner = (each for each in holder.values() if isinstance(each, Mapping))
                self._keys_met |= {str(key): None for each in inner for key in each}

    def seed(self, seed: int) -> None:
        # 31 bits, because some environments hand the seed to C or to numpy's legacy generator.
        self._seeds = [derive(seed, "copy", copy) % 2**31 for copy in range(self.copies)]

    @no_exit
    def reset(self, mask: Tensor | None = None) -> Observation:
        copies = range(self.copies) if mask is None else mask.nonzero().flatten().tolist()
        with as_the_user_left_them():
            for copy in copies:
                try:
                    self._reset(copy)
                except InputError as error:
                    raise self._with_step(error, copy) from None
        return self._observe()

    def _reset(self, copy: int) -> None:
        seed, self._seeds[copy], self._steps[copy] = self._seeds[copy], None, 0
        if self.reseeds and seed is not None:
            self._seeds[copy] = derive(seed, "next") % 2**31
        outcome = self.simulators[copy].reset(seed)
        if not outcome.playing:
            raise InputError("no agent is in play")
        self._dense.obs[copy] = self._dense.acting[copy] = self._dense.waiting[copy] = 0
        self._take_in(copy, outcome)

    def step(self, action: Tensor) -> Step:
        return self._step(action, range(self.copies))

    def step_only(self, action: Tensor, mask: Tensor) -> Step:
        return self._step(action, mask.nonzero().flatten().tolist())

    @no_exit
    def _step(self, action: Tensor, copies: Sequence[int]) -> Step:
        dense, actions = self._dense, action.cpu().numpy()
        rows = actions if self.spec.continuous else actions.tolist()
        reward = [[0.0] * self.spec.size for _ in range(self.copies)]
        info = {name: np.full(self.copies, np.nan, np.float32) for name in self.reductions}
        survivors, over = dense.acting | dense.waiting, np.zeros(self.copies, bool)
        lost = np.zeros(self.copies, bool)
        chosen = {at: dense.decode_all(at, self._outcomes[at].expected, rows[at]) for at in copies}
        with as_the_user_left_them():
            started = [self.simulators[copy].start_step(chosen[copy]) for copy in copies]
            for copy, finish in zip(copies, started, strict=True):
                self._steps[copy] += 1
                try:
                    outcome = finish()
                    if outcome.if_respawning and self._respawns:
                        outcome = outcome.if_respawning
                    self._take_in(copy, outcome)
                    for agent, value in outcome.rewards.items():
                        reward[copy][dense.index(agent)] = as_reward(value, agent)
                except InputError as error:
                    raise self._with_step(error, copy) from None
                over[copy] = not outcome.playing
                if info or self.numbers_met is not None:
                    self._read_numbers(copy, outcome, info)
                if outcome.if_respawning and self._respawns is None:  # finding out spoils this one
                    simulator, steps = self.simulators[copy], self._steps[copy]
                    lost[copy] = self._respawns = simulator.plays_on(chosen[copy], steps)
        goes_on = dense.alive.any(1)
        survivors[goes_on] = dense.alive[goes_on]
        for copy in copies:
            if (stated := self._outcomes[copy].survivors) is not None:
                survivors[copy] = self._mask(stated)
        return Step(
            observation=self._observe(),
            reward=torch.tensor(reward, dtype=torch.float32),
            terminated=torch.from_numpy(over & ~goes_on),
            truncated=torch.from_numpy(over & goes_on),
            survivors=torch.from_numpy(survivors),
            info={name: torch.from_numpy(values) for name, values in info.items()},
            lost=torch.from_numpy(lost) if lost.any() else None,
            occupants=self._occupants() if self.spec.pools else None,
        )

    def _occupants(self) -> Tensor:
        counts = (self._outcomes[copy].occupants for copy in range(self.copies))
        return torch.tensor([[each.get(seat, 0) for seat in self.spec.agents] for each in counts])

    def _read_numbers(self, copy: int, outcome: Outcome, info: Mapping[str, NDArray[Any]]) -> None:
        numbers = _numbers_in(outcome, self.spec.index)
        if self.numbers_met is not None:
            self.numbers_met |= numbers
            self._inspect(outcome)
        for name in info.keys() & numbers.keys():
            info[name][copy] = numbers[name]

    def _mask(self, agents: Iterable[Any]) -> NDArray[np.bool_]:
        mask = np.zeros(self.spec.size, bool)
        if indices := list(map(self._dense.index, agents)):
            mask[indices] = True
        return mask

    def _take_in(self, copy: int, outcome: Outcome) -> None:
        dense, self._outcomes[copy] = self._dense, outcome
        usual = not (outcome.truncated or self.spec.turn_based)
        try:
            if usual and outcome.playing == [*outcome.observations]:  # those observed all act
                dense.write(copy, outcome.observations, outcome.infos)
            else:
                self._write_with_care(copy, outcome)
        except InputError as error:
            if unlisted := [it for it in outcome.playing if str(it) not in self.spec.index]:
                advice = "If it is named at run time, set env.max_agents."
                raise NoSeat(f"{error} {advice}", unlisted[0]) from None
            raise
        if self.with_places:
            dense.locate(copy, outcome.infos, self.simulators[copy].positions())
        # Nothing reads a terminal state, and MAgent2's raises.
        if self.with_state and not self.no_state and dense.alive[copy].any():
            self.states.write(copy, self.simulators[copy], dense.obs[copy], not outcome.playing)

    def _write_with_care(self, copy: int, outcome: Outcome) -> None:
        """Writes observations, and marks who is alive, who acts next and who waits."""
        dense = self._dense
        alive = playing = self._mask(outcome.playing)
        if outcome.truncated:
            before = dense.acting[copy] | dense.waiting[copy]
            alive = playing | (
                before & self._mask(outcome.truncated) & ~self._mask(outcome.terminated)
            )
        # An agent that times out without a final observation bootstraps from its last one.
        held = alive.nonzero()[0].tolist() if outcome.truncated or self.spec.turn_based else []
        seen = {
            agent: each
            for agent, each in outcome.observations.items()
            if playing[dense.index(agent)] or not dense.is_blank(agent, each)
        }
        dense.write(copy, seen, outcome.infos, keep=held)
        if not outcome.playing:  # a time limit bootstraps as if the survivors went on
            playing = alive
        acting = playing
        if self.spec.turn_based:
            turn = outcome.observations if outcome.next_in_turn is None else outcome.next_in_turn
            acting = playing & self._mask(turn)
        dense.alive[copy], dense.acting[copy], dense.waiting[copy] = (
            alive,
            acting,
            playing & ~acting,
        )

    def _observe(self) -> Observation:
        observation = self._dense.read(
            self.states.values[:, : self.spec.state_size * self.with_state]
        )
        if self.spec.turn_based:  # between its turns an agent sees nothing, as when deployed
            going = np.array([bool(self._outcomes[copy].playing) for copy in range(self.copies)])
            observation.obs[torch.from_numpy(self._dense.waiting & going[:, None])] = 0
        if self.with_state and self.no_state:
            observation.state = observation.obs.flatten(1)
        return observation

    def get_state(self) -> Any:
        states = [simulator.get_state() for simulator in self.simulators]
        return None if None in states else {"simulators": states, "steps": list(self._steps)}

    def set_state(self, state: Any) -> None:
        self._steps = list(state["steps"])
        for simulator, own in zip(self.simulators, state["simulators"], strict=True):
            simulator.set_state(own)

    def close(self) -> None:
        self._closing.close()


def _number(value: Any, agents: int) -> float | None:
    if getattr(value, "size", 1) == 1 and hasattr(value, "item"):
        value = value.item()
    if isinstance(value, np.ndarray | list | tuple) and len(value) == agents:  # one for each
        each = [_number(part, 0) for part in value]
        return None if None in each or not each else sum(filter(None, each)) / agents
    return float(value) if isinstance(value, Real) else None


def _numbers(
    info: Any, agents: int = 0, prefix: str = "", depth: int = 3
) -> Iterator[tuple[str, float]]:
    for key, value in info.items() if isinstance(info, Mapping) and depth else ():
        if (number := _number(value, agents)) is not None:
            yield f"{prefix}{key}", number
        else:
            yield from _numbers(value, agents, f"{prefix}{key}.", depth - 1)


def _numbers_in(outcome: Outcome, agents: Mapping[str, int]) -> dict[str, float]:
    """Those in the infos, by key, dotted if nested: the value for all, or the agents' mean."""
    own: dict[str, list[float]] = {}
    for agent, info in outcome.infos.items():
        for name, number in _numbers(info) if str(agent) in agents else ():
            own.setdefault(name, []).append(number)
    shared = {key: value for key, value in outcome.shared_info.items() if str(key) not in agents}
    means = {name: sum(values) / len(values) for name, values in own.items()}
    return means | dict(_numbers(shared, len(agents)))
