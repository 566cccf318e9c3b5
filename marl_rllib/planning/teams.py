"""From the `teams` section, and from what is inferred, to the teams of a trial."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from marl_rllib.algorithms.buffer_needs import BufferNeeds
from marl_rllib.algorithms.method import Method
from marl_rllib.algorithms.registry import (
    ALL_ALGORITHMS,
    method_class,
    short_name,
)
from marl_rllib.algorithms.settings import MethodSettings
from marl_rllib.algorithms.situation import Situation
from marl_rllib.envs.controllers.names import Controller
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.errors import InputError, unknown
from marl_rllib.planning.fit import require_entities, require_fit
from marl_rllib.planning.membership import agents_named, is_a_contest, members_of
from marl_rllib.planning.pools import members_of_pool
from marl_rllib.planning.probe import Probe
from marl_rllib.planning.rivalry import Pay, Totals
from marl_rllib.planning.settings import TrialSettings
from marl_rllib.planning.situations import filled_in, situation_of
from marl_rllib.planning.team_settings import FrozenSource, PlayerSource, TeamSettings
from marl_rllib.planning.units import REASONS
from marl_rllib.policy.blueprints import Blueprint
from marl_rllib.policy.building import built, built_whole
from marl_rllib.policy.network import NetworkPolicy
from marl_rllib.policy.pool import PoolPolicy
from marl_rllib.policy.settings import PolicySettings
from marl_rllib.policy.team import TeamPolicy
from marl_rllib.policy.weightless import ControllerPolicy, RandomPolicy, Weightless
from marl_rllib.runs.players import open_player
from marl_rllib.seeds import derive


@dataclass(frozen=True)
class Team:
    """Agents that play one policy. It learns, mirrors a team that does, is frozen, or is random."""

    name: str
    spec: EnvSpec
    given: TeamSettings
    blueprint: Blueprint | None = None  # None for random play or a controller
    controller: Controller | None = None
    algorithm: str | None = None  # also a mirror's
    settings: MethodSettings | None = None
    frozen_weights: Mapping[str, Tensor] | None = None
    members: tuple["Team", ...] = ()  # of a pool
    self_play: bool = False  # on either side
    sampled: bool = False  # a frozen team's mode
    untrained: Totals | None = None  # in random play, if it maximises a common reward
    rivals: bool = False  # its agents compete with each other
    situation: Situation | None = None  # of a team that learns
    reasons: Mapping[str, str] = field(default_factory=dict)  # for the settings that we chose

    @property
    def learns(self) -> bool:
        return self.given.learns

    @property
    def method_class(self) -> type[Method[Any]]:
        return method_class(str(self.algorithm))

    @property
    def buffer_needs(self) -> BufferNeeds:
        assert self.settings, "only a team with an algorithm has a buffer"
        return self.settings.buffer_needs()

    @property
    def uses_state(self) -> bool:
        return self.settings is not None and self.method_class.reads_state(self.settings)

    @property
    def player(self) -> str:
        """Who plays for the team, in a few words."""
        if self.given.same_as:
            return f"same as {self.given.same_as}"
        if self.members:
            return f"a pool of {len(self.members):,} players"
        if self.controller:
            return f"the controller {self.controller.reference}"
        if self.given.frozen and self.blueprint:
            return f"frozen from {self.given.frozen.players[0].run}"
        return short_name(self.algorithm or "random")

    def frozen_section(self) -> dict[str, Any]:
        """Its `frozen` with each player and mode spelt out, so that it always means the same."""
        assert self.given.frozen
        if self.members:
            return {"run": [each.frozen_section() for each in self.members]}
        return self.given.frozen.model_dump() | ({"sample": self.sampled} if self.blueprint else {})

    def build_method(
        self, seed: int, others: Sequence[EnvSpec], limits: Mapping[str, float] = {}
    ) -> Method[Any]:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(derive(seed, "weights", self.name))
            method = self.method_class(self.settings, self.spec, others)
            for name, limit in limits.items():
                method.add_cost(name, limit)
        return method

    def sketch_method(self, others: Sequence[EnvSpec]) -> Method[Any]:
        """One with shapes and no storage, unless a user's module needs real tensors."""
        try:
            with torch.device("meta"):
                return self.build_method(0, others)
        except (RuntimeError, TypeError):
            return self.build_method(0, others)

    def build_policy(self) -> TeamPolicy:
        """A policy to act with. Unless it is frozen or random, its weights are yet to come."""
        if self.members:
            return PoolPolicy(self.spec, [each.build_policy() for each in self.members])
        if self.controller:
            return ControllerPolicy(self.spec, self.controller)
        if self.blueprint is None:
            return RandomPolicy(self.spec)
        policy = built(self.blueprint)
        if self.frozen_weights is not None:
            policy.load_state_dict(self.frozen_weights)
            policy.sampled, policy.explores = self.sampled, False
        return policy


def make_teams(
    spec: EnvSpec,
    trial: TrialSettings,
    default: Mapping[str, Any],
    played: Probe,
    pay: Pay,
    data_steps: int = 0,
) -> dict[str, Team]:
    """Teams that learn come first. `default` is the experiment's `algorithm` section."""
    given = trial.teams
    teams = {}
    members = members_of(spec, given, pay)
    contest = is_a_contest(spec, given, members, pay)
    for name, agents in members.items():
        team = Team(name, spec.subset(agents), given.get(name, TeamSettings()))
        if team.learns:
            situation = situation_of(team.spec, spec, played, trial, data_steps)
            situation = replace(situation, opponents_learn=contest)
            team = _learning(replace(team, situation=situation), default, trial.defaults_of, played)
        elif team.given.frozen:
            team = frozen(team, team.given.frozen)
        teams[name] = team
    if not any(team.learns for team in teams.values()):
        raise InputError("teams: at least one team must learn.")
    for name in [name for name, team in teams.items() if team.given.same_as]:
        teams |= _mirrored(teams[name], teams)
    teams = dict(sorted(teams.items(), key=lambda item: not item[1].learns))
    return {
        name: _with_blueprint(team, [teams[other].spec for other in watched_by(teams, name)])
        for name, team in teams.items()
    }


def require_possible(
    given: Mapping[str, TeamSettings], default: Mapping[str, Any], spec: EnvSpec
) -> None:
    """Refuses what could not be done whatever the probe finds."""
    for name, team in given.items():
        if team.agents:
            agents_named(name, team, spec, {})
    if not given and len({codec.continuous for codec in spec.action_codecs}) == 1:
        require_fit(default["name"], spec)
        if default.get("encoder") == "attention" and not any(spec.agents_entities):
            require_entities(spec)


def watched_by(teams: Mapping[str, Team], name: str) -> list[str]:
    """The other teams whose rows a team's critic reads, in order.

    A mirror reads them in its main team's order, with the two sides' places swapped.
    """
    team = teams[name]
    if team.algorithm is None or not team.method_class.watches_others:
        return []
    main = team.given.same_as or name
    return [
        main if other == name else other
        for other in teams
        if other != main and not teams[other].members
    ]


def _section_of(given: TeamSettings, default: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """A team's algorithm, and its settings."""
    section = dict(given.algorithm or {})
    if section.setdefault("name", default["name"]) == default["name"]:
        for key, value in default.items():
            both = isinstance(value, dict) and isinstance(section.get(key), dict)
            section[key] = {**value, **section[key]} if both else section.get(key, value)
    return section.pop("name"), section


def stated_methods(
    given: Mapping[str, TeamSettings], default: Mapping[str, Any]
) -> list[tuple[type[Method[Any]], MethodSettings]]:
    """Each that a team may turn out to learn with, with its checked settings."""
    own = {f"teams.{name}.algorithm": team for name, team in given.items() if team.algorithm}
    found = []
    for where, team in {"algorithm": TeamSettings(), **own}.items():
        name, section = _section_of(team, default)
        found.append((method_class(name), method_class(name).Settings.parse(section, where)))
    return found


def _learning(
    team: Team, default: Mapping[str, Any], defaults_of: str | None, played: Probe
) -> Team:
    algorithm, section = _section_of(team.given, default)
    require_fit(algorithm, team.spec)
    method = method_class(algorithm)
    given = method.Settings.parse(section, f"teams.{team.name}.algorithm")
    assert team.situation
    settings, reasons = filled_in(given, team.situation, defaults_of)
    if team.spec.continuous and not (method.continuous or settings.action_parts):
        raise InputError(f"algorithm.action_parts: {algorithm} needs it for so many combinations.")
    if settings.normalize_observations == "auto":
        chosen = played.ranges.normalization(team.spec, settings)
        settings = settings.model_copy(update={"normalize_observations": chosen})
        reasons["normalize_observations"] = REASONS[chosen]
    if settings.encoder == "conv" and not settings.images(team.spec.observation_space):
        raise InputError(
            f"algorithm.encoder: conv needs a Box of 2 or 3 axes, alike for all of "
            f"{team.spec.listed_agents()}. The first observes {team.spec.observation_spaces[0]}."
        )
    if settings.encoder == "attention":
        require_entities(team.spec)
    return replace(team, algorithm=algorithm, settings=settings, reasons=reasons)


def _with_blueprint(team: Team, others: Sequence[EnvSpec]) -> Team:
    """It names a user's algorithm only if the usual parts do not add up to that one's policy."""
    if team.settings is None:
        return team
    if team.algorithm in ALL_ALGORITHMS:
        return replace(team, blueprint=team.method_class.blueprint(team.settings, team.spec))
    policy = team.sketch_method(others).policy
    blueprint = policy.blueprint
    if _form(policy) != _form(built_whole(blueprint)):
        settings = team.settings.model_dump(mode="json", exclude=set(PolicySettings.model_fields))
        watched = tuple(replace(each, state_size=0, state_space=None) for each in others)
        section = {"name": team.algorithm, **settings}
        blueprint = replace(blueprint, algorithm=section, watched=watched)
    return replace(team, blueprint=blueprint)


def _form(policy: NetworkPolicy) -> tuple[Any, ...]:
    shapes = {name: each.shape for name, each in policy.state_dict().items()}
    return shapes, {name: type(each) for name, each in policy.named_modules()}


def played_by(team: Team, source: PlayerSource, where: str, side: str) -> Team:
    player = open_player(source.run, where, source.trial, source.checkpoint)
    policy = replace(player, name=where).policy_for(team.spec, side, source.team)
    if player.saved and isinstance(policy, Weightless):
        raise InputError(
            f"{where}: that team was played at random, or by a controller or a pool. Name that, or "
            "give the `team` that learnt."
        )
    if isinstance(policy, Weightless):
        return replace(team, controller=getattr(policy, "controller", None))
    sampled = policy.in_mode(source.sample).sampled
    return replace(
        team, blueprint=policy.blueprint, frozen_weights=policy.state_dict(), sampled=sampled
    )


def frozen(team: Team, source: FrozenSource) -> Team:
    where, members = f"teams.{team.name}.frozen", []
    for each in members_of_pool(source, where):
        seat = replace(team, given=TeamSettings(frozen=FrozenSource(**dict(each))))
        members.append(played_by(seat, each, where, side=team.name))
    if len(members) == 1:
        return replace(members[0], given=team.given)
    for policy in map(Team.build_policy, members):
        if policy.neighborhood or policy.needs_places:
            raise InputError(f"{where}: a pool cannot hold a policy that reads its neighbours.")
    references = [each.controller.reference for each in members if each.controller]
    controller = Controller(references[0], team.name, tuple(references[1:])) if references else None
    members = [replace(it, controller=it.controller and controller) for it in members]
    return replace(team, members=tuple(members), controller=controller)


def _mirrored(mirror: Team, teams: Mapping[str, Team]) -> dict[str, Team]:
    """Both sides of self-play. For a state, each has its own agents' joined observations.

    The environment's state looks the same to both, so one critic could not tell who it is for.
    """
    learning = [name for name, team in teams.items() if team.learns]
    where = f"teams.{mirror.name}.same_as"
    if mirror.given.same_as not in learning:
        raise unknown("learning team", mirror.given.same_as, learning, where)
    main = teams[str(mirror.given.same_as)]
    if difference := mirror.spec.difference(main.spec):
        raise InputError(f"{where}: {difference}.")
    attends = main.settings and main.settings.encoder == "attention"
    if attends and mirror.spec.entities != main.spec.entities:
        raise InputError(
            f"{where}: the two teams' entities differ, so one policy cannot read both."
        )
    sides = {}
    for side in (main, mirror):
        both = replace(side, algorithm=main.algorithm, settings=main.settings, self_play=True)
        sides[side.name] = replace(both, spec=side.spec.with_joined_state())
    return sides
