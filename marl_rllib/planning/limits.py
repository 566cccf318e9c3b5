"""Refusing work that would never end, and more processes than a machine can hold."""

import math

from marl_rllib.algorithms.settings import MOST_UPDATES
from marl_rllib.errors import InputError
from marl_rllib.planning.footprint import GIB, machine_bytes
from marl_rllib.planning.plan import Plan
from marl_rllib.planning.settings import Resources

MOST_PROCESS_COPIES = 4_096  # in each runner
# The least that a process takes for itself, beside what it shares with the others.
COPY_BYTES, WORKER_BYTES = 20 * 2**20, 150 * 2**20


def require_feasible(plan: Plan, resources: Resources) -> None:
    """Holds on any machine that runs the trial or one of its runners."""
    for name in plan.learning:
        updates, remedy = _updates_in_a_row(plan, name)
        if updates > MOST_UPDATES:
            raise InputError(
                f"Team {name!r} would take {updates:,.0f} gradient steps between two collections, "
                f"and the most is {MOST_UPDATES:,}. {remedy}."
            )
    scenarios, copies = len(plan.env.scenarios), plan.copies // max(resources.env_runners, 1)
    if plan.batched and copies < scenarios:
        raise InputError(
            f"resources.envs: each of the {scenarios:,} scenarios of a batched environment needs a "
            f"copy, and a runner has {copies:,}."
        )
    scenarios = len((plan.findings.evaluation_env or plan.env).scenarios)
    if plan.batched and plan.evaluation_episodes and plan.evaluation_copies < scenarios:
        raise InputError(
            f"evaluation: each of the {scenarios:,} scenarios needs an episode and a copy, and it "
            f"would play in {plan.evaluation_copies:,} copies."
        )
    memory = max(machine_bytes(), (resources.memory_gib or 0) * GIB)
    most = int(min(MOST_PROCESS_COPIES, memory / COPY_BYTES))
    processes = math.ceil(plan.processes / max(resources.env_runners, 1))
    if processes > most:
        key = (
            "envs: with env.processes, each copy is a process"
            if plan.env.processes
            else "processes"
        )
        raise InputError(
            f"resources.{key}. A runner would start {processes:,}, and the most here is {most:,}."
        )


def _updates_in_a_row(plan: Plan, team: str) -> tuple[float, str]:
    buffer, collected = plan.teams[team].buffer_needs, plan.collection_steps
    if not buffer.on_policy:
        return collected / buffer.interval, "Raise algorithm.steps_per_update"
    rows = collected // plan.row_steps * math.ceil(buffer.batch_steps / collected)
    return buffer.epochs * min(buffer.minibatches, rows), "Lower algorithm.epochs"


def require_local_room(processes: int, resources: Resources, trials: int) -> None:
    """For so many `trials` at a time on this machine, each with `processes` for its copies."""
    workers = trials * (1 + resources.env_runners + resources.learners)
    copies = trials * processes
    if (needed := workers * WORKER_BYTES + copies * COPY_BYTES) > machine_bytes():
        envs = ", resources.envs" if copies else ""
        raise InputError(
            f"This starts {workers + copies:,} processes, which need at least {needed / GIB:,.0f} "
            f"GiB of memory, and this machine has {machine_bytes() / GIB:,.0f}. Lower "
            f"resources.env_runners{envs} or tune.concurrency, or "
            "name a cluster with --address."
        )
