"""The defaults of a run that has a dataset or a teacher."""

from typing import Any

from marl_rllib.algorithms.situation import Choice, Rule, Situation
from marl_rllib.settings import Schedule

FADES_WITHIN = 0.2  # of the run


def _fading(at: Situation, weight: float, reason: str, within: float = FADES_WITHIN) -> Choice:
    if not at.takes_steps:
        return Choice(weight, reason)
    schedule = Schedule(start=weight, end=0, anneal_fraction=within)
    return Choice(schedule, f"{reason}, and the learner should then be free to do better")


def imitation(weight: float, within: float = FADES_WITHIN) -> Rule:
    def rule(at: Situation, settings: Any) -> Choice | None:
        return _fading(at, weight, "there is play to imitate", within) if at.is_guided else None

    return rule


def imitation_beside_a_critic(at: Situation, settings: Any) -> Choice | None:
    """The critic's values, and so its pull on the actor, grow with the horizon."""
    if not at.is_guided:
        return None
    if not at.spec.has_box:
        return _fading(at, 0.1, "there is play to imitate")
    horizon = 1 / max(1 - settings.gamma, 0.01)
    return _fading(
        at, round(0.2 * horizon, 1), "an actor should keep to actions that its critic knows"
    )


def _if_guided(choice: Choice, otherwise: Rule) -> Rule:
    return lambda at, settings: choice if at.is_guided else otherwise(at, settings)


def exploring(little: Schedule, otherwise: Rule = lambda at, settings: None) -> Rule:
    return _if_guided(Choice(little, "the policy starts from play that works"), otherwise)


def layer_norm(otherwise: Rule) -> Rule:
    return _if_guided(Choice(True, "a critic must judge actions that it was not shown"), otherwise)
