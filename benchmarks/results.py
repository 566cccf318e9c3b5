"""Trains the shipped experiments, scores them with `marl report`, and rewrites docs/results.md.

Usage: python benchmarks/results.py [NAME...]
Runs are kept in runs/results, so it can be stopped and started again. A task's name, such as
spread, makes only that table, and a run's, such as spread-qmix, only that row. `curves` makes
the picture.
"""

import csv
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from common import EXPERIMENTS, MARL, finished

from marl_rllib.algorithms.registry import ALGORITHMS

FOLDER, DOCS = Path("runs/results"), EXPERIMENTS.parent / "docs"
THREE = " --seed 0,1,2"
MINUS, MISSED = "\N{MINUS SIGN}", ", **missed**"
# Seeds 0 to 4 had a say in these files' settings, so others are reported.
UNSEEN = dict.fromkeys(("mappo", "iql", "ia2c", "coma"), " --seed 5,6,7,8,9")
DRAWN = ("maddpg", "qmix", "ippo", "coma", "iql")  # few enough to tell apart


@dataclass(frozen=True)
class Task:
    runs: dict[str, str]  # by algorithm, what follows `marl train experiments/`
    scoring: str  # the options of `marl report`
    targets: dict[str, float] = field(default_factory=dict)


def variants(file: str, *others: str, own: str) -> dict[str, str]:
    return {own: file + THREE} | {name: f"{file} --algo {name}{THREE}" for name in others}


TASKS = {
    "spread": Task(
        {name: f"mpe/spread_{name}.yaml" + UNSEEN.get(name, "") for name in ALGORITHMS},
        "--env mpe2.simple_spread_v4 --episodes 200",
        {"maddpg": -8.5, "matd3": -8.5, "qmix": -9, "mappo": -9, "iql": -12}
        | dict.fromkeys(("coma", "vdn", "ippo", "maa2c", "ia2c"), -10),
    ),
    "speaker-listener": Task(
        variants("mpe/speaker_listener.yaml", "iddpg", "matd3", own="maddpg"),
        "--env mpe2.simple_speaker_listener_v4 --episodes 200",
    ),
    "tag": Task(
        {"maddpg": "mpe/tag.yaml" + THREE, "mappo": "mpe/tag_mappo.yaml" + THREE},
        "--env mpe2.simple_tag_v4 --episodes 100",
    ),
    "lbf": Task({"mappo": "gymnasium/lbf.yaml" + THREE}, "--episodes 300", {"mappo": 0.45}),
    "ising": Task({"mfq": "games/ising.yaml" + THREE}, "--episodes 20 --sample"),
    "battle": Task(
        {"mfq": "magent2/battle.yaml" + THREE}
        | {x: f"magent2/battle_{x}.yaml{THREE}" for x in ("mfac", "iql")},
        "--episodes 20",
    ),
}
RUNS = {f"{task}-{name}": line for task in TASKS for name, line in TASKS[task].runs.items()}


def trained(name: str) -> Path:
    return finished(FOLDER / name, RUNS[name])


def scores(name: str, algorithms: list[str]) -> Iterator[tuple[str, dict[str, str]]]:
    """Each algorithm's row of the report."""
    runs, out = [trained(f"{name}-{each}") for each in algorithms], FOLDER / f"report-{name}"
    shutil.rmtree(out, ignore_errors=True)
    options = ["--checkpoint", "last", *TASKS[name].scoring.split(), "--out", out]
    subprocess.run([*MARL, "report", *runs, *options], check=True, stdout=sys.stderr)
    with (out / "scores.csv").open() as file:
        for row in csv.DictReader(file):
            yield re.findall(r"\w+", row["method"])[0], row


def number(value: float, form: str = "#.3g") -> str:
    return format(value, form).rstrip(".").replace("-", MINUS)


def cells(task: Task, algorithm: str, row: dict[str, str]) -> list[str]:
    mean, low, high = (float(row[key]) for key in ("mean", "mean_low", "mean_high"))
    steps, (minutes, seconds) = float(row["env_steps"]), divmod(int(float(row["seconds"])), 60)
    made = [f"`{algorithm}`", number(mean), f"{number(low)} to {number(high)}"]
    made.append(f"{steps / 1e6:.2g}M" if steps >= 1e6 else f"{steps / 1e3:.0f}k")
    made += [f"{minutes}:{seconds:02}", f"`{task.runs[algorithm]}`"]
    if (target := task.targets.get(algorithm)) is not None:
        return [*made, number(target, "g") + MISSED * (mean < target)]
    return made + [""] * bool(task.targets)


def table(task: Task, old: str, new: list[list[str]]) -> str:
    """The old table with the new rows in it, the best first."""
    kept = [line[2:-2].split(" | ") for line in old.splitlines() if line.startswith("| `")]
    rows = {row[0]: row for row in kept + new}.values()
    headers = ["Algorithm", "Score", "95% interval", "Steps", "Time", "`marl train experiments/`"]
    headers += ["Target"] * bool(task.targets)
    lines = [headers, ["---"] * len(headers)]
    lines += sorted(rows, key=lambda row: -float(row[1].replace(MINUS, "-")))
    return f"Scored with `{task.scoring}`.\n\n" + "".join(f"| {' | '.join(x)} |\n" for x in lines)


def publish(name: str, algorithms: list[str]) -> bool:
    """Rewrites these algorithms' rows of a table. Returns whether they meet their targets."""
    task = TASKS[name]
    new = [cells(task, *each) for each in scores(name, algorithms)]
    page, start, end = DOCS / "results.md", f"<!-- {name} -->\n", "<!-- end -->"
    before, rest = page.read_text().split(start)
    old, after = rest.split(end, 1)
    text = table(task, old, new)
    print(text)
    page.write_text(before + start + text + end + after)
    return not any(row[-1].endswith(MISSED) for row in new)


def draw_curves() -> None:
    runs, out = [trained(f"spread-{each}") for each in DRAWN], FOLDER / "report-curves"
    subprocess.run([*MARL, "report", *runs, "--episodes", "1", "--out", out], check=True)
    (curves,) = (out / "figures").glob("*-steps.png")
    shutil.copy(curves, DOCS / "spread.png")


def main() -> None:
    names, known = sys.argv[1:] or [*TASKS, "curves"], [*TASKS, *RUNS, "curves"]
    if strange := set(names) - set(known):
        sys.exit(f"Nothing is called {', '.join(strange)}. Choose from: {', '.join(known)}")
    met = []
    for name, task in TASKS.items():
        if chosen := [each for each in task.runs if {name, f"{name}-{each}"} & set(names)]:
            met.append(publish(name, chosen))
    if "curves" in names:
        draw_curves()
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
