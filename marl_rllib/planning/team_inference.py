"""Which agents form a team, and whether teams oppose, by names and the rewards of random play."""

from collections.abc import Sequence

import torch
from torch import Tensor

from marl_rllib.envs.spaces.names import prefix
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.planning.rivalry import FEWEST_UNUSUAL_ROWS, Pay, find_rivalry, opponents

ONLY_TEAM = "team"
FIRST_OF_A_KIND = {"0", "1", "00", "01", "a"}  # what follows the prefix in its name
MOST_SIDES = 8  # more rivals than this stay one team, and learn from their own rewards
ENOUGH_CHANGES = 48  # of the rewards from one step to the next: two for each rare payment


def infer_teams(agents: Sequence[str], pay: Pay, turn_based: bool) -> dict[str, list[str]]:
    """Groups by name, splits groups that hold rivals, and merges those that share a reward."""
    teams: dict[str, list[int]] = {}
    for stem, members in groups_by_name(agents).items():
        groups = _split(members, pay, turn_based)
        for group in groups:
            name = stem if len(groups) == 1 else _name_of(group, agents)
            paid = pay.steps[:, group].mean(1)
            allies = (
                key
                for key, team in teams.items()
                if _share_a_reward(pay.steps[:, team].mean(1), paid)
            )
            teams.setdefault(next(allies, name), []).extend(group)
    return {name: [agents[index] for index in sorted(team)] for name, team in teams.items()}


def groups_by_name(agents: Sequence[str]) -> dict[str, list[int]]:
    """By prefix if the names list sides, as red_0, red_1 and blue_0 do. Mere ids are one group."""
    groups: dict[str, list[int]] = {}
    for index, agent in enumerate(agents):
        groups.setdefault(prefix(agent), []).append(index)
    loners = [agents[members[0]] for members in groups.values() if len(members) == 1]
    suffixes = {agent[len(prefix(agent)) :].strip("_-. ").lower() for agent in loners}
    if "" not in groups and suffixes <= FIRST_OF_A_KIND:
        return groups
    return {ONLY_TEAM: list(range(len(agents)))}


def _name_of(side: list[int], agents: Sequence[str]) -> str:
    """The prefix that only its agents have, or else its first agent's name."""
    stem = prefix(agents[side[0]])
    with_stem = [index for index, agent in enumerate(agents) if prefix(agent) == stem]
    return stem if stem and with_stem == side else agents[side[0]].replace("/", "-")


def _split(agents: list[int], pay: Pay, turn_based: bool) -> list[list[int]]:
    own = pay.of(agents)
    if find_rivalry(own, turn_based=turn_based, prizes=turn_based):
        sides = _sides(own.episodes if len(own.episodes) >= FEWEST_UNUSUAL_ROWS else own.steps)
        if len(sides) > MOST_SIDES:
            return [agents]
        if len(sides) > 1:
            return [[agents[index] for index in side] for side in sides]
    opposed = opponents(own.steps, turn_based)
    if opposed is None:
        return [agents]
    halves = torch.tensor(agents)[~opposed].tolist(), torch.tensor(agents)[opposed].tolist()
    return sorted(group for half in halves for group in _split(half, pay, turn_based))


def _sides(paid: Tensor) -> list[list[int]]:
    """The agents whose rewards [rows, N] rise and fall together."""
    centred = torch.nn.functional.normalize(paid.double() - paid.double().mean(0), dim=0)
    sides: list[list[int]] = []
    left = list(range(paid.shape[1]))
    while left and len(sides) <= MOST_SIDES:
        alike = (centred[:, left[0]] @ centred > 0.8).tolist()
        sides.append([agent for agent in left if agent == left[0] or alike[agent]])
        left = [agent for agent in left[1:] if not alike[agent]]
    return sides


def _share_a_reward(first: Tensor, second: Tensor) -> bool:
    """Equal constants, and zeros above all, are no evidence: tag pays nothing for long spells."""
    return bool(first.unique().numel() > 1 and torch.allclose(first, second, rtol=1e-5, atol=1e-7))


def teams_oppose(teams: list[list[int]], pay: Pay, turn_based: bool) -> bool:
    """Whether one team's gain is another's loss, so that an episode has a winner."""
    means = pay.by_group(teams)
    if opponents(means.steps, turn_based) is not None:
        return True
    if any(find_rivalry(each, turn_based=turn_based, prizes=True) for each in (pay, means)):
        return True
    return _move_apart(means.episodes) or (not turn_based and _move_apart(means.steps.diff(dim=0)))


def _move_apart(paid: Tensor) -> bool:
    """Whether two columns' correlation is negative by three standard errors, and below -0.3."""
    if len(paid) < FEWEST_UNUSUAL_ROWS:
        return False
    correlation = torch.corrcoef(paid.double().T).nan_to_num().min()
    return bool(correlation < -0.3 and correlation.atanh() * (len(paid) - 3) ** 0.5 < -3)


def tells_enough(spec: EnvSpec, steps: Tensor) -> bool:
    """Whether rewards [steps, N] are plainly common or opposed, or vary often enough to judge."""
    changed = steps[1:] != steps[:-1]
    if changed.any(1).sum() > 2 and (steps == steps[:, :1]).all():
        return True
    groups = list(groups_by_name(spec.agents).values())
    if len(groups) > 1 and teams_oppose(groups, Pay(steps, steps[:0]), spec.turn_based):
        return True
    return all(changed[:, group].any(1).sum() >= ENOUGH_CHANGES for group in groups)
