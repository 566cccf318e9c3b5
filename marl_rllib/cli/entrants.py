"""Who takes part in a tournament."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from marl_rllib import imports
from marl_rllib.cli.players import is_run
from marl_rllib.envs.controllers.names import is_controller
from marl_rllib.errors import InputError

if TYPE_CHECKING:
    from marl_rllib.runs.trial import Trial


class Entrant(NamedTuple):
    source: str
    name: str
    method: str
    trial: "Trial | None" = None

    @property
    def trial_name(self) -> str | None:
        return self.trial.name if self.trial else None


def entrants_of(given: Mapping[str, str]) -> list[Entrant]:
    """Every trial of the runs, and then the other players. `given` has any name of each."""
    from marl_rllib.report.names import Names
    from marl_rllib.runs.folder import Run
    from marl_rllib.storage import locate

    found, methods = [], Names()
    runs = {
        str(Run(it).path.resolve()): (Run(it), name) for it, name in given.items() if is_run(it)
    }
    for place, (run, label) in runs.items():
        stem = label or run.path.resolve().name
        for trial in run.trials:
            if not trial.has_policy():
                warnings.warn(
                    f"{run.path} {trial.name} has no policy, and is left out.", stacklevel=1
                )
                continue
            name = stem + f" {trial.name}" * (len(run.trials) > 1)
            method = methods.of((label or place, trial.setting), f"{stem} {trial.setting}")
            found.append(Entrant(str(run.path), name, method, trial))
    for player, label in given.items():
        if not is_run(player):
            name = label or locate(player).name
            found.append(Entrant(player, name, methods.of((label or player, ""), name)))
    return found


def require_held_out(entrants: Sequence[Entrant], partners: Sequence[Entrant]) -> None:
    """No entrant may be one of the partners, or have trained beside one."""
    from marl_rllib.experiment.stages import read_trial
    from marl_rllib.runs.folder import Run
    from marl_rllib.runs.policies import policy_folder

    def identity(player: str, trial: str | int | None = None) -> str:
        if is_controller(player):
            return imports.anchored(player, Path.cwd())
        with suppress(InputError):
            return str(policy_folder(player, trial).resolve())
        return player  # it is random, or a run that has gone

    names = {identity(it.source, it.trial_name): it.name for it in partners}
    for entrant in entrants if partners else ():
        met = [identity(entrant.source, entrant.trial_name)]
        teams = read_trial(Run(entrant.source), entrant.trial).teams if entrant.trial else {}
        for frozen in (team.frozen for team in teams.values() if team.frozen):
            met += [identity(each.run, each.trial) for each in frozen.players]
        for name in filter(None, map(names.get, met)):
            raise InputError(
                f"--partner: {name} is not held out, since {entrant.name} trained with it."
            )
