"""Everything about a trial that must be settled before it starts, and the checks that it can."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import torch

from marl_rllib.algorithms.method import Method
from marl_rllib.algorithms.registry import ALGORITHMS, method_class
from marl_rllib.algorithms.settings import MethodSettings
from marl_rllib.envs.make import find_factory, is_batched, make_env
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.envs.spec import EnvSpec
from marl_rllib.errors import InputError
from marl_rllib.policy.team import Blueprint
from marl_rllib.seeds import derive
from marl_rllib.training.probe import PROBE_STEPS, probe
from marl_rllib.training.settings import TrialSettings

LONGEST_WHOLE_EPISODE = 64
CUT_ROW_STEPS = 32


@dataclass(frozen=True)
class Team:
    """Agents that one instance of an algorithm trains."""

    name: str
    spec: EnvSpec
    algorithm: str
    settings: MethodSettings

    @property
    def method_class(self) -> type[Method[Any]]:
        return method_class(self.algorithm)

    @property
    def blueprint(self) -> Blueprint:
        return self.method_class.blueprint(self.settings, self.spec)

    def build(self, seed: int) -> Method[Any]:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(derive(seed, "weights", self.name))
            return self.method_class(self.settings, self.spec)


@dataclass(frozen=True)
class Plan:
    env: EnvSettings
    spec: EnvSpec
    batched: bool
    teams: Mapping[str, Team]
    steps: int
    seed: int
    copies: int
    row_steps: int
    burn_in: int
    evaluate_every: int
    evaluation_episodes: int
    max_episode_steps: int

    def describe_teams(self) -> dict[str, dict[str, Any]]:
        """The teams as policy.json holds them."""
        return {
            name: {
                "policy": team.blueprint.to_json(),
                "algorithm": {"name": team.algorithm, **team.settings.model_dump(mode="json")},
            }
            for name, team in self.teams.items()
        }


def make_plan(trial: TrialSettings, algorithm: str, settings: MethodSettings, seed: int) -> Plan:
    """Builds the environment, plays it at random, and settles what was left to choose."""
    env, steps, rollout, evaluation = trial.env, trial.steps, trial.rollout, trial.evaluation
    batched = is_batched(find_factory(env.id))
    with closing(make_env(env, copies=1)) as instance:
        spec = instance.spec
        teams = {"team": Team("team", spec, algorithm, settings.for_run(steps))}
        for team in teams.values():
            _check_fit(team, env.name)
        instance.with_state = any(team.method_class.uses_state for team in teams.values())
        episode_steps = probe(instance).episode_steps or PROBE_STEPS
    whole = episode_steps <= LONGEST_WHOLE_EPISODE
    row_steps = rollout.steps or (episode_steps if whole else CUT_ROW_STEPS)
    recurrent = any(team.settings.memories for team in teams.values())
    every = evaluation.every or max(steps // 20, 1)
    episodes = evaluation.episodes
    return Plan(
        env=env,
        spec=spec,
        batched=batched,
        teams=teams,
        steps=steps,
        seed=seed,
        copies=trial.resources.envs or max(64 if batched else 16, trial.resources.env_runners),
        row_steps=row_steps,
        burn_in=min(rollout.burn_in, row_steps) if recurrent else 0,
        evaluate_every=every,
        evaluation_episodes=(
            min(max(every // (20 * episode_steps), 8), 512) if episodes is None else episodes
        ),
        max_episode_steps=evaluation.max_episode_steps,
    )


def _fits(algorithm: str, spec: EnvSpec) -> bool:
    method = method_class(algorithm)
    return method.continuous if spec.continuous else method.discrete


def _check_fit(team: Team, env: str) -> None:
    if not _fits(team.algorithm, team.spec):
        fitting = ", ".join(name for name in ALGORITHMS if _fits(name, team.spec))
        kind = "continuous" if team.spec.continuous else "discrete"
        raise InputError(
            f"{team.algorithm} cannot train {env}, whose actions are {kind}. "
            f"Algorithms that fit: {fitting or 'none'}."
        )
