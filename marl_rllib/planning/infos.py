"""Checks the numbers in infos that a trial learns from: costs, shaping, and an algorithm's own."""

from marl_rllib.algorithms.registry import ALGORITHMS, method_class, short_name
from marl_rllib.errors import InputError, first_few, nearest
from marl_rllib.planning.plan import Plan


def require_infos(plan: Plan) -> None:
    """A name that the environment never gives would count as 0, and so fail in silence."""
    users = {"constraints": tuple(plan.constraints), "env.shaping": tuple(plan.env.shaping)}
    for team in (plan.teams[name] for name in plan.learning):
        algorithm = short_name(str(team.algorithm))
        users[f"{algorithm}'s infos"] = team.method_class.infos
        if plan.constraints and not team.method_class.keeps_limits:
            fitting = ", ".join(name for name in ALGORITHMS if method_class(name).keeps_limits)
            raise InputError(
                f"constraints: {algorithm} cannot keep to a limit. These can: {fitting}."
            )
    met = plan.findings.played.numbers
    for where, names in users.items():
        if names and plan.data:
            raise InputError(
                f"{where}: a dataset's infos are not read, so this cannot go with `data`."
            )
        for name in (name for name in names if name not in met):
            advice = "Give it at every step, as 0 where there is none."
            if close := nearest(name, met):
                advice = f"Did you mean {close!r}?"
            elif met:
                advice += f" They hold {first_few(met, 8)}."
            raise InputError(f"{where}: random play never met {name!r} in the infos. {advice}")
