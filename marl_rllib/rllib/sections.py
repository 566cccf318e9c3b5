"""From a config's attributes, in RLlib's terms, to an experiment file's sections."""

from typing import Any

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig

from marl_rllib.envs.loading.lookup import registered
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.errors import InputError
from marl_rllib.planning.settings import TrialSettings, with_implied_keys

_EVALUATED = {"env": "id", "env_config": "kwargs", "explore": "sample"}  # of evaluation_config
OWN_RESOURCES = {"processes", "memory_gib", "compile", "cuda_graphs", "bf16"}


def trial_of(config: AlgorithmConfig) -> TrialSettings:
    if config.env is None and "data" not in config.guidance:
        raise InputError('Name an environment: .environment("mpe2.simple_spread_v4")')
    envs, entry = config.envs, config.env_entry
    if envs is None and config.num_envs_per_env_runner:
        envs = config.num_envs_per_env_runner * max(config.num_env_runners, 1)
    length = config.rollout_fragment_length
    rollout = {"steps": None if length == "auto" else length, "burn_in": config.burn_in}
    env = {"id": entry if entry and entry.__name__ == config.env else config.env}
    env |= {"kwargs": config.env_config, **config.env_options}
    given = {**config.guidance} if config.env is None else {**config.guidance, "env": env}
    given |= {} if config.steps is None else {"steps": config.steps}
    return TrialSettings.parse(
        {
            **with_implied_keys(given, config.algorithm),
            "teams": config.team_settings,
            "resources": {
                "env_runners": config.num_env_runners,
                "envs": envs,
                "learners": config.num_learners,
                "gpus": config.num_gpus_per_learner,
                "overlap": config.overlap,
                **{name: getattr(config, name) for name in OWN_RESOURCES},
            },
            "rollout": {key: value for key, value in rollout.items() if value is not None},
            "evaluation": _evaluation(config),
        }
    )


def _evaluation(config: AlgorithmConfig) -> dict[str, Any]:
    """The `evaluation` section, from RLlib's ways to ask as well as ours."""
    section, asked = dict(config.greedy_evaluation), dict((config.evaluation_config or {}).items())
    duration, unit = config.evaluation_duration, config.evaluation_duration_unit
    if duration == "auto" or unit not in ("episodes", "timesteps"):
        raise InputError(
            "evaluation_duration: should be a number of the evaluation_duration_unit, "
            "which is episodes or timesteps."
        )
    if unit == "timesteps":
        section = {"steps": duration, **section}
    elif (config.evaluation_interval or duration != 10) and not section.get("steps"):
        section = {"episodes": duration, **section}
    for key in asked.keys() - _EVALUATED.keys():
        if key != "evaluation_config" and asked[key] != config.get(key):
            raise InputError(f"evaluation_config: {key} is not one of {', '.join(_EVALUATED)}.")
    env = {_EVALUATED[key]: asked[key] for key in ("env", "env_config") if key in asked}
    if isinstance(env.get("id"), str):
        env["id"] = registered(env["id"]) or env["id"]
    if env and isinstance(section.get("env"), list | tuple):
        raise InputError("evaluation_config: it cannot change an `env` that lists scenarios.")
    if env:
        section["env"] = env | EnvSettings.from_shorthand(section.get("env") or {})
    return section | ({"sample": asked["explore"]} if "explore" in asked else {})
