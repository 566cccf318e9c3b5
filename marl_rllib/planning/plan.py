"""Everything about a trial that must be settled before it starts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from marl_rllib.algorithms.method import Method
from marl_rllib.compiling.compiled import Speedups
from marl_rllib.envs.controllers.names import Controllers
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.planning.findings import Findings
from marl_rllib.planning.guidance import DataPlan
from marl_rllib.planning.teams import Team, watched_by
from marl_rllib.policy.weightless import controllers_of


@dataclass(frozen=True, kw_only=True)
class Plan:
    findings: Findings
    env: EnvSettings
    spec: EnvSpec
    teams: Mapping[str, Team]  # the first learns, and its return is the run's headline
    steps: int
    seed: int
    speedups: Speedups
    own_code: bool  # a user's callbacks, Learner or RLModule take part
    warnings: tuple[str, ...] = ()
    why_this_algorithm: str = ""  # if the experiment named none

    data: DataPlan | None
    teacher: Mapping[str, Team]  # in the seats of each team that it teaches
    constraints: Mapping[str, float]  # the limit on each info, for each team that learns

    processes: int  # that hold the training copies
    overlap: bool
    copies: int  # that train
    stated_copies: int  # `resources.envs`, which counts evaluation's if that runs beside training
    row_steps: int
    burn_in: int
    episodes_per_row: int
    rows_per_collection: int

    evaluate_every: int  # steps or, if the trial takes none, updates
    evaluation_episodes: int
    evaluation_steps: int  # if they are counted in place of episodes
    evaluation_copies: int
    evaluation_share: float | None
    evaluation_samples: bool
    max_episode_steps: int
    finds_episode_steps: bool  # evaluation raises max_episode_steps to fit whole episodes
    # If evaluation has other agents or entities than training, or has them in another order:
    evaluation_spec: EnvSpec | None = None
    evaluation_teams: Mapping[str, EnvSpec] | None = None

    @property
    def data_updates(self) -> int:
        return self.data.updates if self.data else 0

    @property
    def controllers(self) -> Controllers:
        """Those that run beside training: the teams', and the teacher."""
        seats = (*self.teams.values(), *self.teacher.values())
        return controllers_of(team.build_policy() for team in seats if team.controller)

    @property
    def summed_infos(self) -> tuple[str, ...]:
        """Those that training's rows hold."""
        own = (name for team in self.learning for name in self.teams[team].method_class.infos)
        return tuple(dict.fromkeys([*self.constraints, *self.env.shaping, *own]))

    @property
    def batched(self) -> bool:
        return not self.findings.in_python

    @property
    def paced(self) -> bool:
        """Whether each process goes at its own pace, and evaluation runs beside training."""
        return self.overlap and self.processes > 0

    @property
    def evaluates_copy_by_copy(self) -> bool:
        return self.paced and self.processes == self.copies and not self.evaluation_steps

    @property
    def has_own_code(self) -> bool:
        return self.own_code or not self.speedups.built_in

    @property
    def row_room(self) -> int:
        """`row_steps`, and the steps between episodes that are known to fit exactly."""
        return self.row_steps + max(self.episodes_per_row - 1, 0)

    @property
    def row_length(self) -> int:
        """T"""
        return self.burn_in + self.row_room

    @property
    def collection_steps(self) -> int:
        """Of all runners, with the room that episodes' ends take."""
        return self.copies * self.row_steps * self.rows_per_collection

    @property
    def most_steps_in_a_round(self) -> int:
        return self.copies * self.row_room * self.rows_per_collection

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
        return self.teams[name].build_method(self.seed, others, self.constraints)

    def describe_teams(self) -> dict[str, dict[str, Any]]:
        """The teams as policy.json holds them."""
        described: dict[str, dict[str, Any]] = {}
        for name, team in self.teams.items():
            policy: Any = team.blueprint or team.build_policy()
            described[name] = {"policy": policy.to_json()}
            described[name]["sample"] = self.evaluation_samples if team.algorithm else team.sampled
            if team.learns and team.settings:
                settings = team.settings.model_dump(mode="json")
                described[name]["algorithm"] = {"name": team.algorithm, **settings}
        return described
