"""`marl status`"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from marl_rllib.cli.terminal import JsonOption, RunArgument, console, print_json, print_table
from marl_rllib.errors import InputError
from marl_rllib.redaction import scrubbed

if TYPE_CHECKING:
    from marl_rllib.runs.folder import Run


def status(run: RunArgument, as_json: JsonOption = False) -> None:
    """Show one row per trial, also while the run goes on."""
    from marl_rllib.runs.folder import Run

    rows, fault = _examined(opened := Run(run))
    if as_json:
        print_json([row | {"skipped": [*filter(None, [fault]), *row["skipped"]]} for row in rows])
    else:
        print_status(opened, rows)
    warn_of([opened.fault, fault])
    warn_of(f"{row['trial']}: {it}" for row in rows for it in row["skipped"])
    warn_of(
        "{trial} ended in stage {stage}, and never reached stage {last_stage}.".format(**row)
        for row in rows
        if row["state"] == "done" and row.get("stage") != row.get("last_stage")
    )


def _examined(run: "Run") -> tuple[list[dict[str, Any]], str]:
    """Each trial's row, with its stage in a curriculum; and the fault of config.yaml, if any."""
    from marl_rllib.experiment.reader import read_stored
    from marl_rllib.runs.health import examined
    from marl_rllib.runs.layout import CONFIG

    rows = examined(run)
    try:
        last_stage = len(read_stored(run.path / CONFIG).stages)
    except InputError as error:
        fault = scrubbed(f"The run's {CONFIG} cannot be used. {error}")
        return [row | {"resume_step": None} for row in rows], fault
    if last_stage:
        for trial, row in zip(run.trials, rows, strict=True):
            row |= {"stage": int(trial.latest().get("stage", 0)), "last_stage": last_stage}
    return rows, ""


def warn_of(faults: Iterable[str]) -> None:
    for fault in filter(None, faults):
        console(stderr=True).print(f"Warning: {fault}")


def print_status(run: "Run", status: list[dict[str, Any]] | None = None) -> None:
    from marl_rllib.runs.trial import DATA_UPDATES, HELD_OUT
    from marl_rllib.tracking.progress import clock, describe

    found = status or _examined(run)[0]
    any_is_running = any(row["seconds_since_step"] is not None for row in found)
    rows = []
    for row in found:
        cells = {
            "trial": row["trial"],
            "state": row["state"],
            "steps": f"{row['env_steps']:,}",
            "resumes from": "-" if row["resume_step"] is None else f"{row['resume_step']:,}",
            "return per agent": "-" if row["return"] is None else f"{row['return']:.4g}",
            "time": clock(row["seconds"]),
            "device": row["device"] or "-",
        }
        if DATA_UPDATES in row:
            cells["updates on data"] = f"{row[DATA_UPDATES]:,}"
        if HELD_OUT in row:
            cells |= {"return per agent": "no score", "held-out loss": f"{row[HELD_OUT]:.4g}"}
        if "stage" in row:
            cells["state"] += f" in stage {row['stage']} of {row['last_stage']}"
        if any_is_running:
            seconds = row["seconds_since_step"]
            cells["last step"] = "-" if seconds is None else f"{clock(seconds)} ago"
        if run.trials[0].setting:
            cells["values"] = describe(row["params"])
        rows.append(cells)
    headers = dict.fromkeys(key for row in rows for key in row)
    print_table(headers, ([it.get(key, "-") for key in headers] for it in rows), numbers_from=2)
