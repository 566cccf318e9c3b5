"""Everything about a trial that must be settled before it starts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from marl_rllib.algorithms.method import Method
from marl_rllib.compiling.compiled import Speedups
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.planning.teams import Team, watched_by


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
    evaluation_samples: bool
    max_episode_steps: int
    no_state: str  # why the joined observations stand in for a state, if they do
    won_by_survival: bool
    warnings: tuple[str, ...]
    speedups: Speedups
    state_repeats: bool = False  # state() is the joined observations, and so need not be called
    by_turns: bool = False  # Copies.take_turns() changed nothing in random play
    episodes_per_row: int = 0  # if in random play they all had one length, which divides row_steps
    finds_episode_steps: bool = False  # evaluation raises max_episode_steps to fit whole episodes
    evaluation_env: EnvSettings | None = None  # if it differs
    evaluation_steps: int = 0  # if they are counted in place of episodes
    evaluation_copies: int = 1
    # If evaluation has other agents or entities than training, or has them in another order:
    evaluation_spec: EnvSpec | None = None
    evaluation_teams: Mapping[str, EnvSpec] | None = None

    @property
    def row_length(self) -> int:
        """T: burn-in, `row_steps`, and the steps between episodes that are known to fit exactly."""
        return self.burn_in + self.row_steps + max(self.episodes_per_row - 1, 0)

    @property
    def learning(self) -> list[str]:
        return [name for name, team in self.teams.items() if team.learns]

    @property
    def reads_state(self) -> bool:
        """Whether the environment has to build its state. Self-play joins observations instead."""
        return any(team.uses_state and not team.self_play for team in self.teams.values())

    @property
    def has_fixed_opponents(self) -> bool:
        """Whether a higher return means a better policy, and not perhaps a weaker opponent."""
        learning = [team for team in self.teams.values() if team.algorithm]
        return len(learning) == 1 and not learning[0].rivals

    @property
    def prioritises_snapshots(self) -> bool:
        return any(team.given.snapshots.weighting != "uniform" for team in self.teams.values())

    def watched_by(self, name: str) -> list[str]:
        return watched_by(self.teams, name)

    def build_method(self, name: str) -> Method[Any]:
        others = [self.teams[other].spec for other in self.watched_by(name)]
        return self.teams[name].build_method(self.seed, others)

    def describe_teams(self) -> dict[str, dict[str, Any]]:
        """The teams as policy.json holds them."""
        described: dict[str, dict[str, Any]] = {}
        for name, team in self.teams.items():
            random = {"head": "random", "spec": team.spec.to_json()}
            described[name] = {"policy": team.blueprint.to_json() if team.blueprint else random}
            described[name]["sample"] = self.evaluation_samples if team.algorithm else team.sampled
            if team.learns and team.settings:
                settings = team.settings.model_dump(mode="json")
                described[name]["algorithm"] = {"name": team.algorithm, **settings}
        return described
