"""Fits trained policies to other numbers of agents and entities, if no weight depends on them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import torch
from gymnasium import spaces

from marl_rllib.envs.spaces.names import prefix
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.errors import InputError, first_few
from marl_rllib.policy.blueprints import Blueprint, JointObservationBlueprint
from marl_rllib.policy.building import built, built_whole
from marl_rllib.policy.inferred import as_inferred, true_names
from marl_rllib.policy.team import EXTRA, TeamPolicy
from marl_rllib.policy.weightless import Weightless

Shapes = Mapping[str, list[int]]


def team_of(agents: Sequence[str], teams: Mapping[str, EnvSpec]) -> dict[str, str | None]:
    """Each agent's team: its own, or else the only one with agents of the same prefix."""
    own = {agent: name for name, team in teams.items() for agent in team.agents}
    by_prefix: dict[str, str | None] = {}
    for agent, name in own.items():
        by_prefix[prefix(agent)] = name if by_prefix.get(prefix(agent), name) == name else None
    return {agent: own.get(agent) or by_prefix.get(prefix(agent)) for agent in agents}


def regrouped(
    policies: Mapping[str, TeamPolicy], spec: EnvSpec, where: str
) -> dict[str, TeamPolicy]:
    """The policies for all the agents of an environment, which `where` names."""
    policies = {name: _named_as_in(spec, policy) for name, policy in policies.items()}
    teams = {name: policy.spec for name, policy in policies.items()}
    trained, seats = (
        [a for team in teams.values() for a in team.agents],
        team_of(spec.agents, teams),
    )
    if set(trained) != set(spec.agents):
        where = (
            f"{where} has the agents {spec.listed_agents()}, "
            f"and the policy was trained for {first_few(trained, 8)}"
        )
        if set(seats.values()) != set(teams):
            raise InputError(f"{where}.")
    found = {}
    for name, policy in policies.items():
        agents: Sequence[str] = [agent for agent in spec.agents if seats[agent] == name]
        agents = policy.spec.agents if set(agents) == set(policy.spec.agents) else agents
        team = spec.subset(agents)
        team = team if isinstance(policy, Weightless) else as_inferred(team, policy.spec)
        same = agents == policy.spec.agents and not _difference(team, policy, policy.spec)
        found[name] = policy if same else fitted(policy, team, where)
    return found


def _named_as_in(spec: EnvSpec, policy: TeamPolicy) -> TeamPolicy:
    own = policy.spec
    if not own.inferred or (agents := true_names(own.agents, spec)) == own.agents:
        return policy
    return fitted(policy, replace(own, agents=agents), "data")


def playing(policy: TeamPolicy, team: EnvSpec, where: str) -> TeamPolicy:
    """As fitted(), but `team` may also be some of the policy's own agents."""
    if isinstance(policy, Weightless):
        return policy.for_agents(team)
    whole = policy.blueprint.spec
    team = as_inferred(team, whole)
    if set(team.agents) < set(whole.agents) and not _difference(
        team, policy, whole.subset(team.agents)
    ):
        if isinstance(policy.blueprint, JointObservationBlueprint):
            raise InputError(f"{where}: a MADQN policy sees its whole team, and cannot be split.")
        return _with_weights(replace(policy.blueprint, plays=team.agents), policy)
    return fitted(policy, team, where)


def fitted(policy: TeamPolicy, team: EnvSpec, where: str) -> TeamPolicy:
    """The policy for the agents of `team`, in their order. Raises if it cannot play them."""
    if isinstance(policy, Weightless):
        return policy.for_agents(team)
    trained, attends = policy.blueprint.spec, policy.blueprint.settings.encoder == "attention"
    blueprint = replace(policy.blueprint, spec=team, plays=())
    if not (difference := _difference(team, policy, trained)):
        spec = replace(team, marks=trained.marks, targets=trained.targets)
        return _with_weights(replace(blueprint, spec=spec), policy)
    if attends and (fault := _unlike_entities(team, trained)):
        raise InputError(f"{where}: {fault}.")
    with torch.device("cpu" if policy.blueprint.has_own_code else "meta"):
        shapes = _shapes(built_whole(blueprint))
    if ties := list(_ties(blueprint, trained, _shapes(policy), shapes)):
        raise InputError("\n".join([f"{where}: {difference}.", *ties]))
    if fault := _unlike_actions(team, trained) if attends else _unlike_agents(team, trained):
        raise InputError(f"{where}: {fault}.")
    return _with_weights(blueprint, policy)


def _difference(team: EnvSpec, policy: TeamPolicy, trained: EnvSpec) -> str:
    """Other numbers of entities may happen to fill a vector of the same length."""
    if difference := team.difference(trained):
        return difference
    if isinstance(policy, Weightless) or policy.blueprint.settings.encoder != "attention":
        return ""
    ours, theirs = team.entities, trained.entities
    if ours and theirs and ours.form == theirs.form and ours.kinds != theirs.kinds:
        return f"the agents observe {ours}, and the policy was trained for {theirs}"
    return ""


def _with_weights(blueprint: Blueprint, source: TeamPolicy) -> TeamPolicy:
    policy = built(blueprint)
    policy.load_state_dict({key: source.state_dict()[key] for key in _shapes(source)})
    policy.sampled, policy.explores = source.sampled, source.explores
    return policy


def _shapes(policy: TeamPolicy) -> Shapes:
    state = policy.state_dict().items()
    return {key: list(each.shape) for key, each in state if key.split(".")[0] != EXTRA}


def _unlike_agents(team: EnvSpec, trained: EnvSpec) -> str:
    """Each agent must be like one that was trained."""
    models = dict(zip(trained.kinds_of_agent, trained.agents, strict=True)).values()
    for agent in dict(zip(team.kinds_of_agent, team.agents, strict=True)).values():
        faults = [team.subset([agent]).difference(trained.subset([each])) for each in models]
        if all(faults):
            return faults[0]
    return ""


def _unlike_entities(team: EnvSpec, trained: EnvSpec) -> str:
    ours, theirs = team.entities, trained.entities
    assert theirs
    if not ours or ours.form != theirs.form:
        seen = ours or f"{team.observation_spaces[0]}, with no entities alike for all"
        return f"agent {team.agents[0]!r} observes {seen}, and the policy was trained for {theirs}"
    return ""


def _unlike_actions(team: EnvSpec, trained: EnvSpec) -> str:
    """Only the actions that point at entities may differ in number."""
    ours, theirs = team.entities, trained.entities
    assert ours and theirs
    more = ours.count(ours.targets) - theirs.count(theirs.targets)
    wanted = [
        spaces.Discrete(int(it.n) + more, start=int(it.start))
        if isinstance(it, spaces.Discrete)
        else it
        for it in dict(zip(trained.action_codecs, trained.action_spaces, strict=True)).values()
    ]
    for agent, space in zip(team.agents, team.action_spaces, strict=True):
        if space not in wanted:
            return f"agent {agent!r} has the space {space}, and the policy needs {wanted[0]}"
    return ""


def _ties(new: Blueprint, trained: EnvSpec, had: Shapes, needs: Shapes) -> Iterator[str]:
    """A sentence for each thing that ties the weights to the sizes that they were trained with."""
    unfit = [key for key in {**had, **needs} if had.get(key) != needs.get(key)]
    spec, settings = new.spec, new.settings
    agents, actions = spec.size != trained.size, spec.action_size != trained.action_size
    flat = spec.obs_size != trained.obs_size and settings.encoder != "attention"
    sees_team = isinstance(new, JointObservationBlueprint)
    causes = [
        (agents, "network.identity", "agent_id: false"),
        (agents and not settings.share_weights, "network.head.bias", "share_weights: true"),
        (agents and sees_team, "network.first", "another algorithm than madqn"),
        (agents and not flat, "normalizer", "normalize_observations: true"),
        (flat, "network.first", "encoder: attention"),
        (flat, "normalizer", "encoder: attention"),
        (actions, "network.head", "encoder: attention and env.targets"),
        (actions and settings.last_action, "network.first", "last_action: false"),
        (actions and new.mean_field(), "network.first", "an algorithm without a mean action"),
    ]
    found: dict[str, str] = {}
    for holds, start, cure in causes:
        for key in (key for key in unfit if holds and key.startswith(start)):
            found.setdefault(f" To free it, train with {cure}.", key)
    if unfit and not found:  # no cure is known
        found[""] = unfit[0]
    for cure, key in found.items():
        was, now = had.get(key, "absent"), needs.get(key, "absent")
        yield f"Its weight {key} is {was}, and would have to be {now}.{cure}"
