"""One entry of `stages`."""

from typing import Any, Self

from pydantic import field_validator, model_validator

from marl_rllib.envs.settings import EnvSettings
from marl_rllib.runs.cut_scores import SCORE
from marl_rllib.settings import Count, Settings

SCORED_AT = "evaluation/env_steps"  # of the weights, if training went on while they were scored
MOST_STAGES = 100


class Stage(Settings):
    step: Count | None = None
    """The stage starts at this environment step of the run."""
    score: float | None = None
    """The stage starts when `metric` reaches this value in the stage before, unless `step` comes
    first."""
    metric: str = SCORE
    """What `score` is compared with, such as evaluation/info/won."""
    env: dict[str, Any] = {}
    """What changes in `env`, such as `kwargs`. Earlier stages' changes still hold."""
    algorithm: dict[str, Any] = {}
    """What changes in `algorithm`, which may not be the policy's network."""

    @field_validator("env", mode="before", json_schema_input_type=dict[str, Any] | str | None)
    @classmethod
    def _may_be_an_id(cls, env: Any) -> Any:
        return EnvSettings.from_shorthand({} if env is None else env)

    @model_validator(mode="after")
    def _starts_and_changes(self) -> Self:
        if self.step is None and self.score is None:
            raise ValueError("needs the `step` or the `score` that starts it")
        if self.score is None and self.metric != SCORE:
            raise ValueError("`metric` needs a `score`")
        if not (self.env or self.algorithm):
            raise ValueError("changes nothing: give it an `env` or an `algorithm`")
        return self

    def is_due(self, row: dict[str, float]) -> bool:
        """After this row of metrics in the stage before."""
        scored = self.score is not None and row.get(self.metric, -float("inf")) >= self.score
        return scored or (self.step is not None and row["env_steps"] >= self.step)
