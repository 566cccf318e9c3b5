"""`marl status`"""

from typing import TYPE_CHECKING

from marl_rllib.cli.terminal import JsonOption, RunArgument, print_json, print_table

if TYPE_CHECKING:
    from marl_rllib.runs.folder import Run


def status(run: RunArgument, as_json: JsonOption = False) -> None:
    """Show one row per trial, also while the run goes on."""
    from marl_rllib.runs.folder import Run

    if as_json:
        print_json(Run(run).status())
    else:
        print_status(Run(run))


def print_status(run: "Run") -> None:
    from marl_rllib.tracking.progress import clock, describe

    found = run.status()
    running = any(row["seconds_since_step"] is not None for row in found)

    def ago(seconds: float | None) -> str:
        return "-" if seconds is None else f"{clock(seconds)} ago"

    rows = (
        (
            row["trial"],
            row["state"],
            f"{row['env_steps']:,}",
            "-" if row["return"] is None else f"{row['return']:.4g}",
            clock(row["seconds"]),
            *[ago(row["seconds_since_step"])] * running,
            *[describe(row["params"])] * bool(run.trials[0].setting),
        )
        for row in found
    )
    headers = ["trial", "state", "steps", "return per agent", "time"] + ["last step"] * running
    print_table(headers + ["values"] * bool(run.trials[0].setting), rows, numbers_from=2)
