"""What `marl train` says before it starts, and all that --dry-run prints."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import yaml

from marl_rllib.cli.terminal import console
from marl_rllib.messages import warn
from marl_rllib.redaction import without_secrets

if TYPE_CHECKING:
    from marl_rllib.experiment.schema import Experiment
    from marl_rllib.planning.plan import Plan


def print_plan(
    experiment: "Experiment", plan: "Plan", debug: bool, why_this_algorithm: str
) -> None:
    seeds = ", ".join(map(str, experiment.seed))
    if space := experiment.tune.space:
        count = experiment.tune.settings
        console().print(f"A sweep over {', '.join(space)}: {count:,} in all. The first:")
    work = f"{plan.steps:,} steps in {plan.stated_copies} copies" if plan.steps else "no steps"
    where = f"{plan.env.name}: {work}" if experiment.has_env else "No environment"
    console().print(f"{where}, seed{'s' if len(experiment.seed) > 1 else ''} {seeds}")
    if plan.data:
        dataset = plan.data.dataset
        first = " first" if plan.steps else ""
        console().print(
            f"  {plan.data.updates:,} updates{first} on {dataset.table.name}, "
            f"which has {dataset.steps:,} steps in {dataset.episodes:,} episodes."
        )
        if not (experiment.has_env or dataset.table.stored):
            console().print("  Its spaces are inferred, as `marl check` shows them.")
    if experiment.teacher:
        console().print(f"  The teacher is {experiment.teacher.run}.")
    for name, team in plan.teams.items():
        console().print(f"  {name}: {team.player} for {team.spec.listed_agents()}")
    if why_this_algorithm:
        console().print(f"  The algorithm was chosen because {why_this_algorithm}.")
    if plan.evaluation_samples:
        console().print("  The policy is scored and deployed with sampled actions.")
    if plan.findings.no_state and plan.reads_state:
        console().print(
            f"  The joined observations stand in for a state: {plan.findings.no_state}."
        )
    if plan.processes and plan.steps and (plan.env.processes or not debug):
        console().print(f"  {_processes(plan)}")
    for warning in plan.warnings:
        warn(warning)


def _processes(plan: "Plan") -> str:
    where = "Each copy runs in a process of its own."
    if plan.processes < plan.copies:
        where = f"The copies run in {plan.processes} processes."
    if not plan.env.processes:
        where = f"A step takes {1_000 * plan.findings.inspection.step_seconds:.2g} ms. {where}"
    if evaluating := plan.stated_copies - plan.copies:
        where += f" Evaluation has {evaluating} of the copies, and runs beside training."
    elif plan.evaluation_episodes:
        where += f" Evaluation opens {plan.evaluation_copies} more."
    return where


def print_settings(config: str, reasons: Mapping[str, str]) -> None:
    """The file, and after it the `reasons` as comments."""
    shown = without_secrets(yaml.safe_load(config))
    console().print(f"\n{yaml.safe_dump(shown, sort_keys=False, allow_unicode=True)}", end="")
    if reasons:
        console().print("\n# What was chosen, and why:")
    for choice, reason in reasons.items():
        console().print(f"#   {choice}, because {reason}.", soft_wrap=True)
