"""What one short probe finds out about an environment. It is plain data, and only a guess."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

from marl_rllib.datasets.dataset import Dataset, open_dataset
from marl_rllib.datasets.playback import Logged
from marl_rllib.datasets.table import LogTable
from marl_rllib.envs.faults import gathered_warnings
from marl_rllib.envs.inspection import Inspection
from marl_rllib.envs.loading.lookup import Seat
from marl_rllib.envs.loading.make import make_env
from marl_rllib.envs.protocol import BatchedEnv, Observation
from marl_rllib.envs.python.seats import NoSeat
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.envs.spaces.marking import marked
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.errors import InputError
from marl_rllib.planning.probe import PROBE_STEPS, Probe, probe, random_policy
from marl_rllib.planning.rivalry import Pay
from marl_rllib.planning.scenarios import require_alike_scenarios, specs_of
from marl_rllib.planning.seating import with_enough_seats
from marl_rllib.planning.settings import TrialSettings
from marl_rllib.planning.sharing import with_default_processes
from marl_rllib.planning.survey import pay_for_teams, survey
from marl_rllib.seeds import seeded_globals

SHORTEST_RUN_BY_TURNS = 100 * PROBE_STEPS  # to repay a second probe


@dataclass(frozen=True)
class Needs:
    """What the teams' methods read, beside their own observations."""

    state: bool = False
    places: bool = False


@dataclass(frozen=True, kw_only=True)
class Findings:
    asked: TrialSettings
    needs: Needs
    env: EnvSettings  # with `processes`, `reseed`, `state` and `max_agents` settled
    spec: EnvSpec
    in_python: bool
    is_built_in: bool
    fills_rows: bool  # whether each copy can fill its row, wherever the others' episodes end
    resumes_exactly: bool
    no_state: str  # why the joined observations stand in for a state, if they do
    won_by_survival: bool
    played: Probe
    pay: Pay
    inspection: Inspection
    by_turns: bool  # taking a converted environment's turns directly changed nothing
    first_frames: tuple[Observation, ...]  # with positions and neighbours, if they are needed
    evaluation_env: EnvSettings | None = None  # if it differs
    evaluation_spec: EnvSpec | None = None
    held_out_specs: tuple[EnvSpec, ...] = ()
    dataset: Dataset | None = None
    steps_taken: int = 0  # of a Python environment
    warnings: tuple[str, ...] = ()

    @property
    def data_steps(self) -> int:
        return self.dataset.steps if self.dataset else 0

    def hold_for(self, trial: TrialSettings, needs: Needs) -> bool:
        """Whether another probe would find the same, as it does for a run's other seeds."""
        env = trial.env.model_copy(update={"win_by": self.env.win_by})
        same_env = env in (self.asked.env, self.env) and trial.env.win_by in (env.win_by, "nobody")
        same_run = (trial.steps, trial.evaluation.env) == (
            self.asked.steps,
            self.asked.evaluation.env,
        )
        same_run &= _read_from(trial) == _read_from(self.asked)
        covered = needs.places == self.needs.places and needs.state <= self.needs.state
        return same_env and same_run and covered


def _read_from(trial: TrialSettings) -> object:
    return trial.data and (trial.data.paths, trial.data.columns)


class _Instances:
    """Opens single copies, and counts the steps that they take."""

    def __init__(self, check: Callable[[EnvSpec], None]) -> None:
        """`check` sees the first one's spec, before it has taken a step."""
        self._check: Callable[[EnvSpec], None] | None = check
        self.steps_taken = 0

    @contextmanager
    def open(
        self, settings: EnvSettings, index: int = 0, processes: int = 0
    ) -> Iterator[BatchedEnv]:
        seat = Seat(vector_index=index)
        with closing(make_env(settings, copies=1, seat=seat, processes=processes)) as env:
            if check := self._check:
                self._check = None
                check(env.spec)
            try:
                yield env
            finally:
                self.steps_taken += env.steps_taken


def find(trial: TrialSettings, needs: Needs, check: Callable[[EnvSpec], None]) -> Findings:
    """Plays the environment at random, and reads the data. Raises at a fault in either."""
    if not trial.data:
        return _of_env(trial, needs, check)
    table = LogTable(trial.data)
    if not trial.has_env:
        dataset = open_dataset(table, None, needs.state)
        check((logged := Logged(dataset)).spec)
        logged.spec = marked(logged.spec, trial.env)
        return replace(_probed(logged, trial.env, trial, needs), dataset=dataset)
    found = _of_env(trial, needs, check)
    has_own_state = needs.state and not found.played.state_is_joined
    if has_own_state and not table.has("state"):
        if trial.env.state == "env":
            raise InputError(f"env.state: {table.name} has no column for the state.")
        env = trial.env.model_copy(update={"state": "observations"})
        found = _of_env(trial.model_copy(update={"env": env}), needs, check)
        found = replace(found, asked=trial, no_state="the data has no state")
    return replace(found, dataset=open_dataset(table, found.spec, has_own_state))


def _of_env(trial: TrialSettings, needs: Needs, check: Callable[[EnvSpec], None]) -> Findings:
    instances, asked = _Instances(check), trial.resources
    processes = 1 if asked.processes else 0  # so that a crash or a hang is survived here too
    may_share = not (asked.processes and asked.envs and asked.processes >= asked.envs)
    if trial.evaluation.env_changes:
        _require_working(trial.evaluation_env, processes)

    def with_these_seats(settings: EnvSettings) -> Findings:
        with gathered_warnings() as gathered, seeded_globals(0, "probe"):
            opened = partial(instances.open, processes=processes)
            require_alike_scenarios(settings, opened)
            if may_share:
                settings = with_default_processes(settings, instances.open, trial.steps)
            with opened(settings) as env:
                found = _probed(env, settings, trial, needs)
            if trial.evaluation.env_changes:
                found = _with_evaluation_env(found, instances)
            if trial.evaluation.held_out:
                held_out = trial.model_copy(update={"env": found.env}).scored_env
                found = replace(found, held_out_specs=specs_of(held_out, opened, "evaluation.env"))
        return replace(found, warnings=tuple(gathered))

    found = with_enough_seats(trial.env, with_these_seats)
    return replace(found, steps_taken=instances.steps_taken)


def _require_working(evaluation_env: EnvSettings, processes: int) -> None:
    """Before the first step. Agents without a seat get one later."""
    with gathered_warnings(), seeded_globals(0, "probe"), suppress(NoSeat):
        make_env(evaluation_env, copies=1, processes=processes).close()


def _probed(env: BatchedEnv, settings: EnvSettings, trial: TrialSettings, needs: Needs) -> Findings:
    env.with_state = needs.state
    played, reseeds = survey(env, settings)
    if reseeds:
        settings = settings.model_copy(update={"reseed": True})
    pay = pay_for_teams(env, played, trial.steps)
    inspection, spec, no_state = env.inspect(), env.spec, env.no_state
    if fault := inspection.state_fault:
        if settings.state == "env":
            raise InputError(f"env.state: {fault}")
        settings = settings.model_copy(update={"state": "observations"})
        spec, no_state = spec.with_joined_state(), fault
        inspection = replace(inspection, state_repeats=False)
    worth_trying = inspection.converted and trial.steps >= SHORTEST_RUN_BY_TURNS
    return Findings(
        asked=trial,
        needs=needs,
        env=settings,
        spec=spec,
        in_python=env.in_python,
        is_built_in=env.is_built_in,
        fills_rows=env.can_pause or env.has_fixed_length,
        resumes_exactly=not env.in_python or env.get_state() is not None,
        no_state=no_state,
        won_by_survival=env.won_by_survival,
        played=played,
        pay=pay,
        inspection=inspection,
        by_turns=worth_trying and _same_by_turns(env, played),
        first_frames=_first_frames(env) if needs.places else (),
    )


def _same_by_turns(env: BatchedEnv, played: Probe) -> bool:
    """It would not be if observing had an effect."""
    env.adjust(by_turns=True)
    again = probe(env)
    return again.seen.equal(played.seen) and again.reward.equal(played.reward)


def _first_frames(env: BatchedEnv) -> tuple[Observation, Observation]:
    """Before and after a step, since mean field needs no places until someone has acted."""
    joint = random_policy(env)
    env.with_places = True
    env.observe_precisely(False)
    env.seed(0)
    start = env.reset()
    actions = joint.act(joint.by_team(start), explore=True)
    return start, env.step(joint.for_env(actions)).observation


def _with_evaluation_env(found: Findings, instances: _Instances) -> Findings:
    settings = found.asked.model_copy(update={"env": found.env}).evaluation_env
    settings = with_default_processes(settings, instances.open, found.asked.steps)
    with instances.open(settings) as env:
        return replace(found, evaluation_env=settings, evaluation_spec=env.spec)
