"""Plays fresh episodes, and remembers their results."""

import json
from collections.abc import Mapping
from contextlib import closing, suppress
from importlib import metadata
from pathlib import Path

import safetensors.torch

from marl_rllib import imports
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.envs.spec import EnvSpec
from marl_rllib.files import write_atomically
from marl_rllib.play.players import open_opponent, opponents_from
from marl_rllib.play.scores import MOST_EPISODE_STEPS, score, scoring_env
from marl_rllib.policy.fitting import regrouped
from marl_rllib.policy.store import SavedPolicy
from marl_rllib.policy.team import RandomPolicy, TeamPolicy
from marl_rllib.report import metrics
from marl_rllib.report.folder import digest
from marl_rllib.report.names import identity
from marl_rllib.report.records import Record, Terms
from marl_rllib.storage import Place

_CACHE_FORMAT = 2


class Referee:
    def __init__(self, rules: Terms, cache: Place) -> None:
        self.rules, self._cache = rules, cache
        self._version = metadata.version("marl-rllib")
        self._opened: dict[Record, SavedPolicy] = {}
        self._opponents: dict[str, dict[str, TeamPolicy]] = {}

    def open(self, record: Record) -> SavedPolicy:
        """Once, since a trial that is running replaces its files."""
        if record not in self._opened:
            assert record.policy_folder
            self._opened[record] = SavedPolicy.open(record.policy_folder, self.rules.checkpoint)
        return self._opened[record]

    def opponents(self, against: str, teams: Mapping[str, EnvSpec]) -> dict[str, TeamPolicy]:
        """Also once, so that every trial meets the same ones if their run is still training."""
        key = identity([against, {name: spec.to_json() for name, spec in teams.items()}])
        if key not in self._opponents:
            self._opponents[key] = opponents_from(
                open_opponent(against, None, self.rules.checkpoint), teams
            )
        return self._opponents[key]

    def forget(self) -> None:
        self._opened.clear()

    def play(
        self, record: Record, policies: Mapping[str, TeamPolicy], episodes: int | None = None
    ) -> dict[str, list[float]]:
        """Each metric's values in `record`'s environment, from starts that follow from its seed."""
        env, seed = self.rules.env_of(record.config), record.seed
        episodes, sample = episodes or self.rules.episodes, self.rules.sample
        longest = record.config.evaluation.max_episode_steps or MOST_EPISODE_STEPS
        players = list(map(_fingerprint, policies.values()))
        facts = [self._version, _CACHE_FORMAT, env.model_dump(), _code(env), players]
        key = digest(identity([*facts, episodes, seed, longest, sample]).encode())
        file = self._cache / f"{key}.json"
        with suppress(FileNotFoundError, ValueError, TypeError):
            return dict(json.loads(file.read_bytes()))
        with closing(scoring_env(env, self.open(record).spec, episodes)) as instance:
            scores = score(
                instance,
                regrouped(policies, instance.spec, env.name),
                episodes=episodes,
                seed=seed,
                max_steps=longest,
                sample=sample,
                in_full=True,
            )
        write_atomically(file, json.dumps(result := metrics.of_scores(scores)))
        return result


def _fingerprint(policy: TeamPolicy) -> object:
    if isinstance(policy, RandomPolicy):
        return policy.spec.agents
    weights = {name: each.contiguous().clone() for name, each in policy.state_dict().items()}
    return [policy.blueprint.to_json(), digest(safetensors.torch.save(weights))]


def _code(env: EnvSettings) -> str | None:
    """An environment in a file is another one once that is edited."""
    file = Path(imports.split(env.name)[0])
    return digest(file.read_bytes()) if file.suffix == ".py" and file.is_file() else None
