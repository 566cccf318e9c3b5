"""`marl status`"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from marl_rllib.cli.terminal import JsonOption, RunArgument, console, print_json, print_table

if TYPE_CHECKING:
    from marl_rllib.runs.folder import Run


def status(run: RunArgument, as_json: JsonOption = False) -> None:
    """Show one row per trial, also while the run goes on."""
    from marl_rllib.runs.folder import Run
    from marl_rllib.runs.health import examined

    rows = examined(opened := Run(run))
    if as_json:
        print_json(rows)
    else:
        print_status(opened, rows)
    warn_of([opened.fault, *(f"{row['trial']}: {it}" for row in rows for it in row["skipped"])])


def warn_of(faults: Iterable[str]) -> None:
    for fault in filter(None, faults):
        console(stderr=True).print(f"Warning: {fault}")


def print_status(run: "Run", status: list[dict[str, Any]] | None = None) -> None:
    from marl_rllib.runs.health import examined
    from marl_rllib.tracking.progress import clock, describe

    found = status or examined(run)
    running = any(row["seconds_since_step"] is not None for row in found)

    def ago(seconds: float | None) -> str:
        return "-" if seconds is None else f"{clock(seconds)} ago"

    rows = (
        (
            row["trial"],
            row["state"],
            f"{row['env_steps']:,}",
            "-" if row["resume_step"] is None else f"{row['resume_step']:,}",
            "-" if row["return"] is None else f"{row['return']:.4g}",
            clock(row["seconds"]),
            row["device"] or "-",
            *[ago(row["seconds_since_step"])] * running,
            *[describe(row["params"])] * bool(run.trials[0].setting),
        )
        for row in found
    )
    headers = ["trial", "state", "steps", "resumes from", "return per agent", "time", "device"]
    headers += ["last step"] * running
    print_table(headers + ["values"] * bool(run.trials[0].setting), rows, numbers_from=2)
