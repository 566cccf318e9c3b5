"""Where a trial would resume, and what is damaged in its folder. This needs no torch."""

from typing import Any

from marl_rllib.errors import InputError
from marl_rllib.files import read_versioned
from marl_rllib.policy.weight_files import DESCRIPTION, DESCRIPTION_FORMAT, fault_of, weights_file
from marl_rllib.runs.checkpoints import Checkpoints
from marl_rllib.runs.folder import Run
from marl_rllib.runs.trial import Trial
from marl_rllib.storage import RemotePath


def examined(run: Run) -> list[dict[str, Any]]:
    """The run's status, with each trial's `resume_step` and a sentence on each thing `skipped`."""
    rows = zip(run.trials, run.status(), strict=True)
    return [row | _of(trial, row["state"]) for trial, row in rows]


def _of(trial: Trial, state: str) -> dict[str, Any]:
    # A sweep's large files, or those in an object store, take too long to read without a reason.
    at_hand = not (trial.setting or isinstance(trial.path, RemotePath))
    in_full = state in ("interrupted", "failed") or (at_hand and state != "running")
    try:
        step, skipped = Checkpoints(trial.path).newest_step(in_full)
    except InputError as error:
        step, skipped = None, [str(error)]
    if state == "running":  # it may be writing one
        skipped = []
    if step == 0 and state in ("done", "stopped"):
        step = None
    skipped += trial.faults()
    if in_full:
        skipped += _of_policies(trial)
    return {"resume_step": step, "skipped": skipped}


def _of_policies(trial: Trial) -> list[str]:
    files = [weights_file(trial.policy_folder, name) for name in ("best", "last")]
    faults = list(filter(None, map(fault_of, files)))
    try:
        if any(file.exists() for file in files):
            read_versioned(trial.policy_folder / DESCRIPTION, DESCRIPTION_FORMAT)
    except InputError as error:
        faults.append(str(error))
    return faults
