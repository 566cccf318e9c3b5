"""Plays fresh episodes, and remembers their results."""

import json
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from functools import cache
from importlib import metadata
from pathlib import Path

import safetensors.torch

from marl_rllib import imports
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.experiment.named_files import named_path
from marl_rllib.files import write_atomically
from marl_rllib.play.players import open_opponent
from marl_rllib.play.scores import episode_limit, limited, score, scoring_env, with_seeds
from marl_rllib.policy.fitting import regrouped
from marl_rllib.policy.store import SavedPolicy
from marl_rllib.policy.team import TeamPolicy, in_mode
from marl_rllib.policy.weightless import (
    POOL,
    RandomPolicy,
    Weightless,
    controllers_of,
)
from marl_rllib.report import metrics
from marl_rllib.report.folder import digest
from marl_rllib.report.hidden import identity, shared, texts_in
from marl_rllib.report.records import Record, Terms
from marl_rllib.report.settings import is_from_a_suite, plain
from marl_rllib.runs.players import Policies
from marl_rllib.runs.policies import open_saved
from marl_rllib.runs.trial import Trial
from marl_rllib.storage import Place


class Scorer:
    def __init__(self, rules: Terms, cache: Place) -> None:
        self.rules, self._cache = rules, cache
        self._opened: dict[Record, SavedPolicy] = {}
        self._longest: dict[Record, int] = {}
        self._players: dict[str, Policies] = {}

    def open(self, record: Record) -> SavedPolicy:
        """Once, since a trial that is running replaces its files."""
        if record not in self._opened:
            assert record.policy_folder
            self._opened[record] = open_saved(record.policy_folder, None, self.rules.checkpoint)
        return self._opened[record]

    def players(self, player: str, teams: Mapping[str, EnvSpec], side: str) -> Policies:
        """Also once, so that every trial meets the same ones if their run is still training."""
        key = identity([player, side, {name: spec.to_json() for name, spec in teams.items()}])
        if key not in self._players:
            opened = open_opponent(player, None, self.rules.checkpoint)
            self._players[key] = opened.policies_for(teams, side)
        return self._players[key]

    def admit(self, records: Sequence[Record]) -> None:
        """The trials of one task, whose episodes are all cut at the same step."""
        trials = [Trial(each.policy_folder.parent) for each in records if each.policy_folder]
        self._longest |= dict.fromkeys(records, episode_limit(records[0].config, trials))

    def forget(self) -> None:
        self._opened.clear()

    def play(
        self, record: Record, policies: Mapping[str, TeamPolicy], episodes: int | None = None
    ) -> dict[str, list[float]]:
        """Each metric's values in `record`'s environment, from starts that follow from its seed."""
        env, episodes = self.rules.env_of(record.config), episodes or self.rules.episodes
        played = [
            self._play_in(*each, record, policies, episodes)
            for each in with_seeds(env, record.seed)
        ]
        return metrics.pooled(played) if env.scenarios else played[0]

    def _play_in(
        self,
        env: EnvSettings,
        seed: int,
        record: Record,
        policies: Mapping[str, TeamPolicy],
        episodes: int,
    ) -> dict[str, list[float]]:
        longest, limits, own = (
            self._longest[record],
            record.config.constraints,
            self.open(record).policies,
        )
        first, *others = policies  # which may be a baseline's
        paying = limited(
            record.config, [first, *(it for it in others if policies[it] is own.get(it))]
        )
        policies, file = in_mode(policies, self.rules.sample), None
        resources = record.config.resources
        if _needs_only_packages(env, policies):
            players = [[name, _fingerprint(policy)] for name, policy in policies.items()]
            facts = [
                _installed(),
                env.model_dump(),
                players,
                episodes,
                seed,
                longest,
                [*limits],
                paying,
            ]
            facts += [resources.envs] if resources.processes else []
            file = self._cache / f"{digest(repr(facts).encode())}.json"
            with suppress(FileNotFoundError, ValueError, TypeError):
                return dict(json.loads(file.read_bytes()))
        with closing(scoring_env(env, resources, self.open(record).spec, episodes)) as instance:
            scores = score(
                instance,
                regrouped(policies, instance.spec, env.name),
                episodes=episodes,
                seed=seed,
                max_steps=longest,
                in_full=True,
                has_winner=env.win_by != "nobody",
                limits=limits,
                limited=paying,
            )
        result = metrics.of_scores(scores)
        if file:
            write_atomically(file, json.dumps(result))
        return result


def _needs_only_packages(env: EnvSettings, policies: Mapping[str, TeamPolicy]) -> bool:
    """A user's code may read any file, variable or server, so its scores are never remembered."""
    given = [env.kwargs, env.wrappers, env.imports]
    points_outside = any(imports.is_reference(it) or named_path(it) for it in texts_in(given))
    own_code = controllers_of(policies.values()) or any(
        policy.mode == POOL if isinstance(policy, Weightless) else policy.blueprint.has_own_code
        for policy in policies.values()
    )
    private = shared("env.kwargs", plain(env.kwargs)) != plain(env.kwargs)
    return is_from_a_suite(env.name) and not (
        env.imports or env.python or points_outside or own_code or private
    )


@cache
def _installed() -> list[str]:
    """Every package's version, and this one's code, which a checkout changes within a version."""
    versions = sorted(f"{each.name} {each.version}" for each in metadata.distributions())
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return [*versions, digest(b"".join(map(Path.read_bytes, sources)))]


def _fingerprint(policy: TeamPolicy) -> object:
    if isinstance(policy, RandomPolicy):
        return policy.spec.agents
    weights = {name: each.contiguous().clone() for name, each in policy.state_dict().items()}
    return [policy.blueprint.to_json(), policy.mode, digest(safetensors.torch.save(weights))]
