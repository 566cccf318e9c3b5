"""`marl resume`"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from marl_rllib.cli.status import warn_of
from marl_rllib.cli.terminal import AddressOption, DebugOption, RunArgument, console
from marl_rllib.cli.trials import check_experiment, run_trials, wandb_tracking
from marl_rllib.errors import InputError
from marl_rllib.rllib.signals import exit_on_signals

if TYPE_CHECKING:
    from marl_rllib.experiment.schema import Experiment
    from marl_rllib.runs.folder import Run
    from marl_rllib.runs.trial import Trial

_CHANGEABLE = (
    "resources",
    "env.python",
    "data.memory_gib",
    "checkpoint",
    "wandb",
    "tune.concurrency",
    "tune.minutes",
    "tune.target",
)


def resume(
    run: RunArgument,
    steps: Annotated[
        str | None, typer.Option(help="A new total for each trial. Schedules keep their length.")
    ] = None,
    changes: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="Other resources: resources.env_runners=4."
        ),
    ] = None,
    address: AddressOption = None,
    debug: DebugOption = False,
) -> None:
    """Continue a run or a sweep from its checkpoints, or extend a finished one."""
    from marl_rllib.experiment.reader import parse_change, read_stored, with_changes
    from marl_rllib.runs import lock
    from marl_rllib.runs.folder import Run
    from marl_rllib.runs.layout import CONFIG

    exit_on_signals()
    given = list(map(parse_change, changes or []))
    for key, _ in given:
        if not f"{key}.".startswith(tuple(f"{each}." for each in _CHANGEABLE)):
            raise InputError(f"--set {key}: a resume can change only {', '.join(_CHANGEABLE)}.")
    opened = Run(run)
    experiment = read_stored(opened.path / CONFIG, given)
    if steps and not experiment.steps:
        name = experiment.algorithm_name
        lends_weights = name != "bc" and experiment.has_env
        raise InputError(
            f"--steps: {run} was planned with none. To go on from it, use: marl train "
            f"--env ENV --data DATA --steps {steps}"
            + f" --algo {name} --set init_from={run} --set data.updates=0"
            * lends_weights
        )
    total = with_changes(experiment, {"steps": steps}).steps if steps else None
    with lock.held(opened.path):
        _mend(opened, experiment)
        trials = _unfinished(opened, total, "tune.target" in dict(given))
        over = [trial for trial in opened.trials if trial not in trials]
        retracked = any(key.partition(".")[0] == "wandb" for key, _ in given)
        if over and retracked and (tracking := wandb_tracking(experiment)):
            with tracking(opened) as tracker:  # W&B gets what it lacks of them
                for trial in over:
                    tracker.report(trial.name, {"state": trial.state})
        if not trials:
            _rank_if_lost(opened, experiment)
            console().print(f"{run} has finished. To extend it, give a larger total with --steps.")
            return
        checked = check_experiment(experiment, address, debug)
        last_step = total or opened.manifest.get("last_step")

        @contextmanager
        def reopening() -> "Iterator[tuple[Run, list[Trial]]]":
            opened.record(last_step=last_step)
            yield opened, trials

        code = opened.manifest.get("code")
        run_trials(
            experiment,
            opened.path,
            reopening,
            checked=checked,
            count=len(trials),
            last_step=last_step,
            address=address,
            code=Path(code) if code else None,
            debug=debug,
        )


def _mend(run: "Run", experiment: "Experiment") -> None:
    """Says what is damaged, and writes again what the run's other files tell."""
    from marl_rllib.launch import sweeps
    from marl_rllib.runs.trial import Trial

    warn_of([run.fault, *(fault for trial in run.trials for fault in trial.faults())])
    if run.fault:
        run.record(trials=sweeps.trial_names(experiment))
        run.trials = [Trial.of(run.path, name) for name in run.manifest["trials"]]
    for trial in run.trials:
        if trial.setting and trial.params is None:
            with suppress(InputError, LookupError, TypeError):  # the search then gives them
                sweeps.recover_params(experiment, trial)


def _rank_if_lost(run: "Run", experiment: "Experiment") -> None:
    from marl_rllib.experiment.reader import read_stored
    from marl_rllib.launch import sweeps

    with suppress(InputError):
        if run.best_setting() and read_stored(run.path / sweeps.BEST):
            return
    if sweeps.conclude(experiment, run) and (run.path / sweeps.BEST).exists():
        console().print(f"The ranking and {sweeps.BEST} are written again.")


def _unfinished(run: "Run", total: int | None, retargeted: bool) -> "list[Trial]":
    """A trial that a scheduler stopped stays stopped."""
    over = ("stopped",) if total or retargeted else ("stopped", "done")
    trials = [trial for trial in run.trials if trial.state not in over]
    done = [trial.latest().get("env_steps", 0) for trial in trials]
    if total and trials and total <= max(done):
        raise InputError(f"--steps: give a total above the {max(done):,} steps done.")
    if trials:
        from marl_rllib.runs.checkpoints import Checkpoints

        for trial in trials:
            if trial.state == "done" and not Checkpoints(trial.path).exist():
                raise InputError(
                    f"{trial.path} has no checkpoint to extend. To start a new run from its "
                    f"policy, use: marl train {run.path / 'config.yaml'} --set init_from={run.path}"
                )
    return trials
