"""Copies of a Python environment in one process, as dense arrays. It does not import torch."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from marl_rllib.envs.faults import no_exit, warn_once
from marl_rllib.envs.inspection import Inspection
from marl_rllib.envs.python.controlled import Controlled
from marl_rllib.envs.python.dicts import DenseObservations
from marl_rllib.envs.python.frames import Frames, Options, Records, record_type
from marl_rllib.envs.python.infos import keys_in, numbers_in, paid_in
from marl_rllib.envs.python.pettingzoo import Parallel
from marl_rllib.envs.python.seated import Seated
from marl_rllib.envs.python.seats import NoSeat
from marl_rllib.envs.python.simulator import About, Outcome, Simulator, as_reward
from marl_rllib.envs.python.states import States
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.envs.spaces.gymnasium_spaces import with_tables
from marl_rllib.envs.spaces.masks import like_masks
from marl_rllib.envs.spaces.observations import MASK_KEY
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.errors import InputError, first_few
from marl_rllib.torch_defaults import as_the_user_left_them


@dataclass(frozen=True)
class Description:
    spec: EnvSpec
    interface: str
    no_state: str
    won_by_survival: bool


class Copies:
    """The only place that loops over copies and agents in Python."""

    @no_exit
    @as_the_user_left_them()
    def __init__(self, makers: Sequence[Callable[[], Simulator]], settings: EnvSettings) -> None:
        self.simulators: list[Simulator] = []
        self._closing = ExitStack()
        self._steps = [0] * len(makers)  # within each copy's episode
        try:
            for make in makers:
                simulator = make()
                self._closing.callback(simulator.close)
                pools = settings.max_agents
                self.simulators.append(Seated(simulator, pools) if pools else simulator)
            first = self.simulators[0]
            try:
                first.reset(seed=0)
            except InputError as error:
                raise self._with_step(error, 0) from None
            self._about = about = first.about()
            spec = _spec_of(about, settings)
            self.states = States(first, about.state_space, spec, len(makers), settings.state)
        except BaseException:
            self.close()
            raise
        self.spec = self.states.spec
        self._dense = DenseObservations(self.spec, len(makers))
        self._outcomes: dict[int, Outcome] = {}  # each copy's latest
        self._respawns: bool | None = None  # whether it plays on once all were flagged as done
        self._numbers_met: dict[str, float] = {}
        self._keys_met: dict[str, None] = {}
        self._timings: list[tuple[float, float]] = []  # of steps: by the clock, and of the CPU
        self.configure(Options())

    def describe(self) -> Description:
        about = self._about
        return Description(self.spec, about.interface, self.states.lack, about.won_by_survival)

    def configure(self, options: Options) -> None:
        self._options, dense, states = options, self._dense, self.states
        if options.agents and options.agents != self.spec.agents:
            self.spec = _in_order(self.spec, options.agents)
            self._dense = dense = DenseObservations(self.spec, len(self.simulators))
        states.strict = options.strict_state
        self._asks_for_state = options.state and not (states.lack or options.state_repeats)
        kind = record_type(self.spec, self.spec.state_size * self._asks_for_state, options)
        self._records = Records(len(self.simulators), kind)
        for name in ("obs", "legal", "alive", "acting", "waiting"):
            setattr(dense, name, self._records.hold(name, getattr(dense, name)))
        if self._asks_for_state:
            states.values = self._records.hold("state", states.values)
        for simulator in self._converted():
            simulator.by_turns = options.by_turns
        controlled = self.simulators if options.controllers else []
        self._controlled = [Controlled(it, options.controllers, self.spec) for it in controlled]

    def _converted(self) -> list[Parallel]:
        return [it for it in self.simulators if isinstance(it, Parallel) and it.converted]

    def _with_step(self, error: InputError, copy: int) -> InputError:
        when = f"step {self._steps[copy]} of an episode" if self._steps[copy] else "reset"
        error.args = (f"env: at {when}, {error}",)
        return error

    @no_exit
    @as_the_user_left_them()
    def reset(self, seeds: Mapping[int, int | None]) -> Frames:
        """Starts an episode in each copy that has an entry."""
        dense = self._dense
        self._records.forget_outcomes()
        for copy, seed in seeds.items():
            self._steps[copy] = 0
            try:
                outcome = self.simulators[copy].reset(seed)
                if not outcome.playing:
                    raise InputError("no agent is in play")
                dense.obs[copy] = dense.acting[copy] = dense.waiting[copy] = 0
                self._take_in(copy, outcome)
                if self._controlled:
                    self._controlled[copy].reset()
                    self._advise(copy, outcome)
            except InputError as error:
                raise self._with_step(error, copy) from None
        return self.frames()

    @no_exit
    @as_the_user_left_them()
    def step(self, copies: Sequence[int], actions: Any) -> Frames:
        """`actions` has a row for every copy, and only `copies` take theirs."""
        self._records.forget_outcomes()
        fields = self._records.fields
        for copy in copies:
            if copy not in self._outcomes:  # its episode was in a process that has been replaced
                fields["lost"][copy] = fields["truncated"][copy] = True
                continue
            try:
                self._step(copy, actions[copy], fields)
            except InputError as error:
                raise self._with_step(error, copy) from None
        return self.frames()

    def _step(self, copy: int, action: Any, fields: Mapping[str, NDArray[Any]]) -> None:
        simulator, options = self.simulators[copy], self._options
        before = self._outcomes[copy]
        chosen = self._dense.decode_all(copy, before.expected, action)
        self._steps[copy] += 1
        outcome = (
            self._inspected_step(simulator, chosen)
            if options.inspecting
            else simulator.step(chosen)
        )
        if outcome.if_respawning and self._respawns:
            outcome = outcome.if_respawning
        self._take_in(copy, outcome)
        self._write_outcome(copy, outcome, before, fields)
        if self._controlled:
            self._advise(copy, outcome)
        if options.metrics:
            numbers = numbers_in(outcome, self.spec.index)
            fields["info"][copy] = [numbers.get(name, np.nan) for name in options.metrics]
        if options.summed_infos:
            fields["agent_info"][copy] = paid_in(outcome, self.spec, options.summed_infos)
        if outcome.if_respawning and self._respawns is None:  # finding out spoils this episode
            fields["lost"][copy] = self._respawns = simulator.plays_on(chosen, self._steps[copy])

    def _advise(self, copy: int, outcome: Outcome) -> None:
        own = (self._records.fields[name][copy] for name in ("acting", "legal", "advice"))
        self._controlled[copy].advise(outcome, *own)

    def _write_outcome(
        self, copy: int, outcome: Outcome, before: Outcome, fields: Mapping[str, NDArray[Any]]
    ) -> None:
        dense, rewards = self._dense, [0.0] * self.spec.size
        for agent, value in outcome.rewards.items():
            rewards[dense.index(agent)] = as_reward(value, agent)
        fields["reward"][copy] = rewards
        survivors = dense.alive[copy]
        if not outcome.playing and survivors.any():
            fields["truncated"][copy] = True
        elif not outcome.playing:
            fields["terminated"][copy], survivors = True, self._mask(before.playing)
        if outcome.survivors is not None:
            survivors = self._mask(outcome.survivors)
        fields["survivors"][copy] = survivors
        if self.spec.pools:
            fields["occupants"][copy] = [outcome.occupants.get(it, 0) for it in self.spec.agents]

    def _inspected_step(self, simulator: Simulator, actions: dict[Any, Any]) -> Outcome:
        cpu, clock = simulator.cpu_seconds(), time.perf_counter()
        outcome = simulator.step(actions)
        self._timings.append((time.perf_counter() - clock, simulator.cpu_seconds() - cpu))
        self._numbers_met |= numbers_in(outcome, self.spec.index)
        self._keys_met |= dict.fromkeys(keys_in(outcome))
        return outcome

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
        if self._options.places:
            dense.locate(copy, outcome.infos, self.simulators[copy].positions())
        # Nothing reads a terminal state, and MAgent2's raises.
        if self._asks_for_state and dense.alive[copy].any():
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

    def frames(self) -> Frames:
        """As the last reset or step left them."""
        dense, table = self._dense, self._records.copy()
        if self.spec.turn_based:  # between its turns an agent sees nothing, as when deployed
            for copy, outcome in self._outcomes.items():
                if outcome.playing:
                    table["obs"][copy, dense.waiting[copy]] = 0
        return Frames(table, dense.places.read())

    def inspect(self) -> Inspection:
        """What the steps taken while `inspecting` have shown. It warns of unread masks."""
        if not self._dense.met_a_mask and any(it.takes_mask for it in self.spec.action_codecs):
            keys = [key for key in self._keys_met if key.lower() in ("mask", "masks", "legal")]
            if names := [*like_masks(self._keys_met), *keys, *self.simulators[0].mask_sources()]:
                warn_once(
                    f"The environment has `{names[0]}`, which is not read, so illegal actions may "
                    f"be played. Put each agent's mask of 0 and 1 under {MASK_KEY!r} in its info."
                )
        seconds, cpu_seconds = np.median(self._timings or [(0, 0)], axis=0).tolist()
        return Inspection(
            numbers=tuple(self._numbers_met),
            state_fault=self.states.fault,
            state_repeats=self._asks_for_state and self.states.repeats,
            converted=bool(self._converted()),
            step_seconds=seconds,
            step_cpu_seconds=cpu_seconds,
        )

    def chance(self) -> list[str]:
        return self.simulators[0].chance()

    def get_state(self) -> Any:
        states = [simulator.get_state() for simulator in self.simulators]
        return None if None in states or self._controlled else (states, list(self._steps))

    def set_state(self, states: Sequence[Any], steps: Sequence[int]) -> None:
        self._steps = list(steps)
        for simulator, own in zip(self.simulators, states, strict=True):
            simulator.set_state(own)

    def close(self) -> None:
        self._closing.close()


def _spec_of(about: About, settings: EnvSettings) -> EnvSpec:
    seen = tuple(about.observation_spaces)
    if most := settings.max_entities:
        tables = {id(space): with_tables(space, most) for space in seen}
        if all(tables[id(space)] is space for space in seen):
            raise InputError("env.max_entities: no observation space holds a Sequence")
        seen = tuple(tables[id(space)] for space in seen)
    return EnvSpec(
        tuple(about.agents),
        seen,
        tuple(about.action_spaces),
        turn_based=about.turn_based,
        masks=settings.masks,
        pools=tuple(settings.max_agents.items()),
    )


def _in_order(spec: EnvSpec, agents: tuple[str, ...]) -> EnvSpec:
    if set(agents) != set(spec.agents):
        raise InputError(
            f"env: one instance has the agents {first_few(agents, 8)}, and another "
            f"{spec.listed_agents()}."
        )
    return spec.subset(agents)
