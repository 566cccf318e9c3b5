"""What happens to a team that maximises a common reward, when its agents prove to be rivals."""

from dataclasses import replace

from pydantic import ValidationError

from marl_rllib.envs.faults import warn_once
from marl_rllib.errors import InputError
from marl_rllib.planning.rivalry import Pay, Rivalry, find_rivalry, opponents
from marl_rllib.planning.teams import Team


class RivalsError(InputError):
    """A team's common reward means nothing."""

    team = ""  # its name, if it may go on with each agent's own reward
    evidence = ""


def has_common_reward(team: Team) -> bool:
    common = team.settings is not None and team.settings.reward != "own"
    return common and team.spec.size > 1


def with_own_rewards(team: Team) -> Team:
    assert team.settings
    settings = team.settings.model_copy(update={"reward": "own"})
    reasons = {**team.reasons, "reward": "the agents are rivals"}
    return replace(team, settings=settings, reasons=reasons, rivals=True)


def checked(team: Team, pay: Pay) -> Team:
    """The team after a look at `pay`, its agents' in random play."""
    turn_based = team.spec.turn_based
    if not has_common_reward(team):
        compete = not team.spec.pools and find_rivalry(pay, turn_based=turn_based, prizes=True)
        return replace(team, rivals=bool(compete))
    rivalry = find_rivalry(pay, turn_based=turn_based, prizes=True)
    if not rivalry and opponents(pay.steps, turn_based) is not None:
        rivalry = Rivalry("their rewards oppose each other")
    try:
        object_to(team, rivalry)
    except RivalsError as error:
        if not error.team:
            raise
        return with_own_rewards(team)
    return replace(team, untrained=pay.totals())


def _may_choose(team: Team) -> bool:
    """Whether `reward` was left to us, and the other settings would allow `own`."""
    if not team.settings or team.settings.reward != "auto":
        return False
    try:
        team.settings.model_validate(dict(team.settings) | {"reward": "own"})
    except ValidationError:
        return False
    return True


def object_to(team: Team, rivalry: Rivalry | None) -> None:
    """Agents that the user listed as a team stay one, unless their total is constant."""
    # Seats' rewards depend on who sat there, so only their total tells anything.
    if rivalry is None or (team.spec.pools and not rivalry.constant_total):
        return
    found = f"rivals: {rivalry.evidence}, and {team.algorithm} maximises their total."
    remedy = "Put them in teams of their own, or train on each agent's own reward, as ippo does."
    unsure = bool(team.spec.pools) and not _may_choose(team)
    if unsure or (team.given.agents and not rivalry.constant_total):
        warn_once(f"The agents of team {team.name!r} seem to be {found} {remedy}")
        return
    if not rivalry.constant_total:
        remedy += f" If they do cooperate, list them in teams.{team.name}.agents."
    error = RivalsError(f"The agents of team {team.name!r} are {found} {remedy}")
    if _may_choose(team):
        error.team, error.evidence = team.name, rivalry.evidence
    raise error
