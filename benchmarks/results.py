"""Rewrites the score tables of docs/results.md from the result files in benchmarks/results.

Usage: python benchmarks/results.py [NAME...]
First it trains and scores each seed of the NAMEs that has no file yet. A name is `all`, a task
such as spread, a row such as spread/qmix, or a seed such as spread/qmix/5. A seed that was cut
short goes on from its run in runs/results. Delete a file to have it measured again.
"""

import json
import math
import shutil
import subprocess
import sys
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

from common import EXPERIMENTS, MARL, MINUS, RESULTS, clock, finished, number, processor
from scored import ROWS, Row
from seeds import chosen

DOCS = EXPERIMENTS.parent / "docs"
PAGE = DOCS / "results.md"
MISSED = ", **missed**"
DRAWN = "spread"  # the task whose curves the manual shows


def measure(row: Row, seed: int) -> None:
    line = f"--algo {row.method} --env {row.env} --steps {row.steps} --seed {seed}"
    run = finished(Path("runs/results", row.task, f"{row.method}-{seed}"), line)
    with TemporaryDirectory() as out:
        options = ["--checkpoint", "last", *row.scoring.split(), "--out", out]
        subprocess.run([*MARL, "report", run, *options], check=True, stdout=sys.stderr)
        (made,) = Path(out, "results").iterdir()
        start = '"made_with": {'
        text = made.read_text().replace(start, f'{start}"processor":{json.dumps(processor())},')
        row.file(seed).parent.mkdir(parents=True, exist_ok=True)
        row.file(seed).write_text(text)
    shutil.rmtree(run)  # so that it is not scored again once its settings have changed


def _target(row: Row, seconds: float) -> str:
    if row.target is None:
        return ""
    score = min(row.scores()) if row.for_each_seed else fmean(row.scores())
    limit = f", in {clock(row.most_seconds)}" if row.most_seconds < math.inf else ""
    missed = score < row.target or seconds > row.most_seconds
    rounded = f"{float(f'{row.target:.3g}'):,g}".replace("-", MINUS)
    return rounded + limit + " for each" * row.for_each_seed + MISSED * missed


def _seconds(results: list[dict[str, Any]]) -> float:
    """The mean on the first seed's processor, since another may take four times as long."""
    first = results[0]["made_with"]["processor"]
    return fmean(it["seconds"] for it in results if it["made_with"]["processor"] == first)


def cells(row: Row) -> dict[str, str]:
    results, scores = row.results(), row.scores()
    seconds = _seconds(results)
    spread = f" ({number(min(scores))} to {number(max(scores))})" * (len(scores) > 1)
    made = {
        "Task": row.task.removeprefix(f"{row.table}-").replace("-paper", ", paper's rules"),
        "Algorithm": f"`{results[0]['experiment']['algorithm']['name']}`",
        "Steps": row.steps,
        "Time": clock(seconds),
        "Seeds": str(len(scores)),
        "Score": number(fmean(scores)) + spread,
    }
    if row.table == "smax":
        made["Training"] = number(100 * fmean(it["curves"]["info/won"][-1][2] for it in results))
    return made | {"Target": _target(row, seconds)}


def markdown(lines: list[dict[str, str]]) -> str:
    """It leaves out a column that says nothing."""
    headers = [key for key in lines[0] if any(line[key] for line in lines)]
    text = [
        f"| {' | '.join(each)} |" for each in (headers, *(map(it.get, headers) for it in lines))
    ]
    return "\n".join([text[0], "|---" * len(headers) + "|", *text[1:], ""])


def table(rows: list[Row]) -> str:
    """Of the rows that have some seed's file."""
    no_task = {"Task": ""} if len({row.env for row in rows}) == 1 else {}
    return markdown([cells(row) | no_task for row in rows if row.results()])


def rewrite(name: str, new: str) -> None:
    """The table between the manual's marks of that name."""
    before, start, rest = PAGE.read_text().partition(f"<!-- {name} -->\n")
    _, end, after = rest.partition("<!-- end -->")
    PAGE.write_text(before + start + new + end + after)


def publish() -> bool:
    """Returns whether all targets are met."""
    names = {row.table for row in ROWS if row.results()}
    tables = {name: table([row for row in ROWS if row.table == name]) for name in names}
    for name, new in tables.items():
        rewrite(name, new)
    return not any(MISSED in each for each in tables.values())


def draw_curves() -> None:
    with TemporaryDirectory() as out:
        command = [*MARL, "report", *(RESULTS / DRAWN).iterdir(), "--out", out]
        subprocess.run(command, check=True, stdout=sys.stderr)
        (curves,) = Path(out, "figures").glob("*-steps.png")
        shutil.copy(curves, DOCS / "spread.png")


def main() -> None:
    rows = {row.name: row for row in ROWS}
    for name, seed in chosen({name: row.seeds for name, row in rows.items()}):
        if not rows[name].file(seed).exists():
            measure(rows[name], seed)
            if rows[name].task == DRAWN:
                draw_curves()
    sys.exit(not publish())


if __name__ == "__main__":
    main()
