"""Trains the shipped experiments, scores them with `marl report`, and rewrites docs/results.md.

Usage: python benchmarks/results.py [NAME...]
Runs are kept in runs/results, so it can be stopped and started again. A task's name, such as
spread, makes only that table. A run's, such as spread-qmix, only trains that run.
"""

import csv
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from common import EXPERIMENTS, MARL, ask, resume, train

from marl_rllib.algorithms.registry import ALGORITHMS

FOLDER, DOCS = Path("runs/results"), EXPERIMENTS.parent / "docs"
THREE = " --seed 0,1,2"


@dataclass(frozen=True)
class Task:
    runs: dict[str, str]  # by algorithm, what follows `marl train experiments/`
    scoring: str  # the options of `marl report`
    targets: dict[str, float] = field(default_factory=dict)


def variants(file: str, *others: str, own: str) -> dict[str, str]:
    return {own: file + THREE} | {name: f"{file} --algo {name}{THREE}" for name in others}


TASKS = {
    "spread": Task(
        {name: f"spread_{name}.yaml" for name in ALGORITHMS},
        "--env mpe2.simple_spread_v4 --episodes 200",
        {"maddpg": -8.5, "matd3": -8.5, "qmix": -9, "mappo": -9, "iql": -12}
        | dict.fromkeys(("coma", "vdn", "ippo", "maa2c", "ia2c"), -10),
    ),
    "speaker-listener": Task(
        variants("speaker_listener.yaml", "iddpg", "matd3", own="maddpg"),
        "--env mpe2.simple_speaker_listener_v4 --episodes 200",
    ),
    "tag": Task(
        {"maddpg": "tag.yaml" + THREE, "mappo": "tag_mappo.yaml" + THREE},
        "--env mpe2.simple_tag_v4 --episodes 100",
    ),
    "lbf": Task({"mappo": "lbf.yaml" + THREE}, "--episodes 300", {"mappo": 0.45}),
    "ising": Task({"mfq": "ising.yaml" + THREE}, "--episodes 20 --sample"),
    "battle": Task({"mfq": "battle.yaml" + THREE}, "--episodes 20"),
}
RUNS = {f"{task}-{name}": line for task in TASKS for name, line in TASKS[task].runs.items()}


def finished(name: str) -> Path:
    run, (file, *options) = FOLDER / name, RUNS[name].split()
    if not run.exists():
        train(run, EXPERIMENTS / file, *options)
    elif any(trial["state"] != "done" for trial in ask("status", run)):
        resume(run)
    return run


def scores(name: str, task: Task) -> Iterator[tuple[str, dict[str, str]]]:
    """Each algorithm's row of the report, the best first."""
    runs, out = [finished(f"{name}-{each}") for each in task.runs], FOLDER / f"report-{name}"
    options = ["--checkpoint", "last", *task.scoring.split(), "--out", out]
    subprocess.run([*MARL, "report", *runs, *options], check=True, stdout=sys.stderr)
    with (out / "scores.csv").open() as file:
        for row in csv.DictReader(file):
            yield re.findall(r"\w+", row["method"])[0], row


def number(value: float, form: str = "#.3g") -> str:
    return format(value, form).rstrip(".").replace("-", "\N{MINUS SIGN}")


def table(name: str, task: Task) -> tuple[str, bool]:
    """Markdown, and whether every target is met."""
    headers = ["Algorithm", "Score", "95% interval", "Steps", "Time", "`marl train experiments/`"]
    headers += ["Target"] * bool(task.targets)
    lines, all_met = [headers, ["---"] * len(headers)], True
    for algorithm, row in scores(name, task):
        mean, low, high = (float(row[key]) for key in ("mean", "mean_low", "mean_high"))
        steps, (minutes, seconds) = float(row["env_steps"]), divmod(int(float(row["seconds"])), 60)
        cells = [f"`{algorithm}`", number(mean), f"{number(low)} to {number(high)}"]
        cells.append(f"{steps / 1e6:.2g}M" if steps >= 1e6 else f"{steps / 1e3:.0f}k")
        cells += [f"{minutes}:{seconds:02}", f"`{task.runs[algorithm]}`"]
        if (target := task.targets.get(algorithm)) is not None:
            all_met &= mean >= target
            cells.append(f"{number(target, 'g')}{'' if mean >= target else ', **missed**'}")
        lines.append(cells + [""] * (len(headers) - len(cells)))
    rows = "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
    return f"Scored with `{task.scoring}`.\n\n{rows}", all_met


def publish(name: str) -> bool:
    """Rewrites a task's part of the page. Returns whether every target is met."""
    text, all_met = table(name, TASKS[name])
    print(text)
    page, start, end = DOCS / "results.md", f"<!-- {name} -->\n", "<!-- end -->"
    before, rest = page.read_text().split(start)
    page.write_text(before + start + text + rest[rest.index(end) :])
    if name == "spread":
        (curves,) = (FOLDER / "report-spread/figures").glob("*-steps.png")
        shutil.copy(curves, DOCS / "spread.png")
    return all_met


def main() -> None:
    names, known = sys.argv[1:] or [*TASKS], [*TASKS, *RUNS]
    if strange := set(names) - set(known):
        sys.exit(f"Nothing is called {', '.join(strange)}. Choose from: {', '.join(known)}")
    met = []
    for name in names:
        if name in RUNS:
            finished(name)
        else:
            met.append(publish(name))
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
