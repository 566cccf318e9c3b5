"""Everything about a trial that must be settled before it starts, and the checks that it can."""

import math
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from marl_rllib.algorithms.method import Method
from marl_rllib.algorithms.settings import FreshSettings
from marl_rllib.envs.make import find_factory, is_batched, make_env
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.envs.spec import EnvSpec
from marl_rllib.policy.joint import columns
from marl_rllib.seeds import seeded_globals
from marl_rllib.training.grouping import opponents
from marl_rllib.training.probe import PROBE_STEPS, probe
from marl_rllib.training.settings import TrialSettings
from marl_rllib.training.teams import Team, make_teams

LONGEST_WHOLE_EPISODE = 64
CUT_ROW_STEPS = 32
FEWEST_EPISODES = 8
TRAINING_EVALUATION_STEPS = 1_000
AGENTS_AT_ONCE = 4_096  # over all copies, unless the user asks for more


@dataclass(frozen=True)
class Plan:
    env: EnvSettings
    spec: EnvSpec
    batched: bool
    teams: Mapping[str, Team]  # the first learns, and its return is the run's headline
    steps: int
    seed: int
    copies: int
    time_limit: int | None
    row_steps: int
    burn_in: int
    evaluate_every: int
    evaluation_episodes: int
    max_episode_steps: int
    has_state: bool
    warnings: tuple[str, ...]

    @property
    def learning(self) -> list[str]:
        return [name for name, team in self.teams.items() if team.learns]

    @property
    def has_fixed_opponents(self) -> bool:
        """Whether a higher return means a better policy, and not perhaps a weaker opponent."""
        return sum(team.algorithm is not None for team in self.teams.values()) == 1

    def watched_by(self, name: str) -> list[str]:
        """The other teams whose rows a team's critic reads, in order.

        A mirror reads them in its main team's order, with the two sides' places swapped.
        """
        team = self.teams[name]
        if team.algorithm is None or not team.method_class.watches_others:
            return []
        main = team.given.same_as or name
        return [main if other == name else other for other in self.teams if other != main]

    def build_method(self, name: str) -> Method[Any]:
        others = [self.teams[other].spec for other in self.watched_by(name)]
        return self.teams[name].build_method(self.seed, others)

    def describe_teams(self) -> dict[str, dict[str, Any]]:
        """The teams as policy.json holds them."""
        described: dict[str, dict[str, Any]] = {}
        for name, team in self.teams.items():
            random = {"head": "random", "spec": team.spec.to_json()}
            described[name] = {"policy": team.blueprint.to_json() if team.blueprint else random}
            if team.learns and team.settings:
                settings = team.settings.model_dump(mode="json")
                described[name]["algorithm"] = {"name": team.algorithm, **settings}
        return described


def make_plan(trial: TrialSettings, algorithm: Mapping[str, Any], seed: int) -> Plan:
    """Builds the environment, plays it at random, and settles what was left to choose.

    `algorithm` is the section, with its `name`, for teams that have none of their own.
    """
    env, steps, rollout, evaluation = trial.env, trial.steps, trial.rollout, trial.evaluation
    batched = is_batched(find_factory(env.id))
    with seeded_globals(0, "probe"), closing(make_env(env, copies=1)) as instance:
        instance.with_state = False
        spec, played = instance.spec, probe(instance)
        teams = make_teams(spec, trial.teams, algorithm, played, steps)
        if any(team.uses_state and not team.self_play for team in teams.values()):
            instance.with_state = True  # so that a fault in state() shows before training
            probe(instance, min(played.episode_steps or 1, PROBE_STEPS))
    max_episode_steps = evaluation.max_episode_steps or TRAINING_EVALUATION_STEPS
    episode_steps = played.episode_steps or max(max_episode_steps, PROBE_STEPS)
    whole = episode_steps <= LONGEST_WHOLE_EPISODE
    copies = min(128 if batched else 16, max(AGENTS_AT_ONCE // spec.size, 1))
    copies = trial.resources.envs or max(copies, trial.resources.env_runners)
    # A collection is no larger than the smallest fresh batch, so that each team keeps its own pace.
    fresh = (team.settings for team in teams.values() if isinstance(team.settings, FreshSettings))
    limits = [math.ceil(each.batch_steps / copies) for each in fresh if each.batch_steps]
    row_steps = rollout.steps or min([episode_steps if whole else CUT_ROW_STEPS, *limits])
    recurrent = any(team.settings and team.settings.memories for team in teams.values())
    every = evaluation.every or max(steps // 20, 4 * FEWEST_EPISODES * episode_steps)
    episodes = evaluation.episodes
    if episodes is None:
        episodes = min(max(every // (20 * episode_steps), FEWEST_EPISODES), 512)
    return Plan(
        env=env,
        spec=spec,
        batched=batched,
        teams=teams,
        steps=steps,
        seed=seed,
        copies=copies,
        time_limit=played.time_limit,
        row_steps=row_steps,
        burn_in=min(rollout.burn_in, row_steps) if recurrent else 0,
        evaluate_every=every,
        evaluation_episodes=episodes,
        max_episode_steps=max_episode_steps,
        has_state=instance.has_state,
        warnings=tuple(_warnings(spec, teams, played.reward, steps)),
    )


def _warnings(
    spec: EnvSpec, teams: Mapping[str, Team], reward: Tensor, steps: int
) -> Iterator[str]:
    for name, team in teams.items():
        if not (team.learns and team.settings):
            continue
        yield from (f"In team {name!r}, {doubt}" for doubt in team.settings.doubts(steps))
        common = team.settings.reward != "own"
        if common and opponents(reward[:, columns(spec, team.spec)]) is not None:
            yield (
                f"In team {name!r}, some agents' rewards oppose each other, and {team.algorithm} "
                "maximises their total. Split the team, or train on each agent's own reward."
            )
