"""Rewrites the score tables of docs/results.md from the result files in benchmarks/results.

Usage: python benchmarks/results.py [NAME...]
First it trains and scores each seed of the NAMEs that has no file yet. A name is `all`, a task
such as spread, a row such as spread/qmix, or a seed such as spread/qmix/5. A seed that was cut
short goes on from its run in runs/results. Delete a file to have it measured again.
"""

import json
import math
import shutil
import statistics
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from common import EXPERIMENTS, MARL, MINUS, RESULTS, clock, finished, number, processor, step_count
from scored import ROWS, Row

DOCS = EXPERIMENTS.parent / "docs"
MISSED = ", **missed**"
MEASURED, FILE = ("Score", "Range", "Steps", "Time"), "`marl train experiments/`"
DRAWN = ("maddpg", "qmix", "ippo", "coma", "iql")  # few enough to tell apart


def on_gpu(result: dict[str, Any]) -> bool:
    return "cuda" in result["made_with"].get("device", "")


def measure(row: Row, seed: int) -> None:
    run = finished(
        Path("runs/results", row.task, f"{row.method}-{seed}"), f"{row.line} --seed {seed}"
    )
    with TemporaryDirectory() as out:
        options = ["--checkpoint", "last", *row.scoring.split(), "--out", out]
        subprocess.run([*MARL, "report", run, *options], check=True, stdout=sys.stderr)
        (made,) = Path(out, "results").iterdir()
        text, start = made.read_text(), '"made_with": {'
        if not on_gpu(json.loads(text)):  # which the file names already
            text = text.replace(start, f'{start}"processor":{json.dumps(processor())},')
        row.file(seed).parent.mkdir(parents=True, exist_ok=True)
        row.file(seed).write_text(text)
    shutil.rmtree(run)  # so that it is not scored again once its settings have changed


def value_of(cell: str) -> float:
    return float(cell.replace(MINUS, "-").replace(",", "").rstrip("†"))


def cells(row: Row, in_part: bool = False) -> dict[str, str] | None:
    """By column, once each seed has its file or, `in_part`, once any has."""
    results, scores = row.results(), row.scores()
    if len(results) < (1 if in_part else len(row.seeds)):
        return None
    mean = statistics.fmean(scores)
    steps, seconds = (
        statistics.fmean(it[key] for it in results) for key in ("env_steps", "seconds")
    )
    target = ""
    if row.target is not None:
        limit = f", in {clock(row.most_seconds)}" if row.most_seconds < math.inf else ""
        each = " for each" * row.for_each_seed
        missed = (
            min(scores) if row.for_each_seed else mean
        ) < row.target or seconds > row.most_seconds
        target = f"{float(f'{row.target:.3g}'):,g}{limit}{each}{MISSED * missed}"
    return {
        "Task": row.task.removeprefix(f"{row.table}-"),
        "Algorithm": f"`{row.method}`",
        "Score": number(mean),
        "Range": f"{number(min(scores))} to {number(max(scores))}" * (len(scores) > 1),
        "Seeds": f"{len(scores)}" + f" of {len(row.seeds)}" * (len(scores) < len(row.seeds)),
        "Steps": step_count(steps),
        "Time": "GPU" if any(map(on_gpu, results)) else clock(seconds),
        FILE: f"`{row.line}`",
        row.published_as: row.published,
        "Target": target.replace("-", MINUS),
    }


def markdown(headers: list[str], lines: list[list[str]]) -> str:
    lines = [headers, ["---"] * len(headers), *lines]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def task_table(rows: list[Row], old: str) -> str:
    """The best first. A row that lacks some seed's file stays as it is."""
    headers = ["Algorithm", *MEASURED, FILE] + ["Target"] * any(row.target for row in rows)
    lines = [line[2:-2].split(" | ") for line in old.splitlines() if line.startswith("| `")]
    lines += [[made[key] for key in headers] for made in map(cells, rows) if made]
    ranked = sorted(
        {line[0]: line for line in lines}.values(),
        key=lambda each: -value_of(each[1]),
    )
    return f"Scored with `{rows[0].scoring}`.\n\n{markdown(headers, ranked)}" if ranked else ""


def suite_table(rows: list[Row]) -> str:
    """A task's published figures and its target stand beside its best algorithm."""
    headers = ["Task", "Algorithm", *MEASURED, rows[0].published_as, "Target"]
    found = [made for made in map(cells, rows) if made]
    for task in {each["Task"] for each in found}:
        rivals = [each for each in found if each["Task"] == task]
        for other in sorted(rivals, key=lambda it: -value_of(it["Score"]))[1:]:
            other[rows[0].published_as] = other["Target"] = ""
    return markdown(headers, [[each[key] for key in headers] for each in found]) if found else ""


def defaults_table(rows: list[Row]) -> str:
    headers = ["Task", "Algorithm", "Seeds", *MEASURED, "Target"]
    found = filter(None, (cells(row, in_part=True) for row in rows))
    return markdown(headers, [[made[key] for key in headers] for made in found])


def publish() -> bool:
    """Returns whether all targets are met."""
    page, met = (DOCS / "results.md").read_text(), True
    for name in dict.fromkeys(row.table for row in ROWS):
        before, start, rest = page.partition(f"<!-- {name} -->\n")
        old, end, after = rest.partition("<!-- end -->")
        rows = [row for row in ROWS if row.table == name]
        if name == "defaults":
            new = defaults_table(rows)
        else:
            new = suite_table(rows) if rows[0].line.startswith("tuned/") else task_table(rows, old)
        page, met = before + start + new + end + after, met and MISSED not in new
    (DOCS / "results.md").write_text(page)
    return met


def draw_curves() -> None:
    files = [file for name in DRAWN for file in RESULTS.glob(f"spread/{name}-*")]
    if len(files) == len(DRAWN) * len(ROWS[0].seeds):
        with TemporaryDirectory() as out:
            subprocess.run([*MARL, "report", *files, "--out", out], check=True, stdout=sys.stderr)
            (curves,) = Path(out, "figures").glob("*-steps.png")
            shutil.copy(curves, DOCS / "spread.png")


def main() -> None:
    seeds = {f"{row.name}/{seed}": (row, seed) for row in ROWS for seed in row.seeds}
    for name in sys.argv[1:]:
        chosen = [each for each in seeds if name == "all" or f"{each}/".startswith(f"{name}/")]
        if not chosen:
            sys.exit(f"Nothing is called {name}. The rows are: {', '.join(r.name for r in ROWS)}")
        for row, seed in map(seeds.__getitem__, chosen):
            if not row.file(seed).exists():
                measure(row, seed)
    draw_curves()
    sys.exit(not publish())


if __name__ == "__main__":
    main()
