"""Objects that are not one game in Python: those of batched suites, and vectors of games."""

from typing import Any

from marl_rllib.envs.loading.arguments import parameters
from marl_rllib.errors import InputError

# Classes as package.name, so that none of those packages has to be imported.
_SUITES = {"jaxmarl.MultiAgentEnv": "jax", "vmas.BaseScenario": "vmas"}
_VECTORS = {
    *("gymnasium.VectorEnv", "gym.VectorEnv", "stable_baselines3.VecEnv"),
    *("supersuit.VectorAECEnv", "ray.BaseEnv", "ray.VectorEnv", "ray.VectorMultiAgentEnv"),
}


class OfASuite(InputError):
    """make_env() catches it, unless the object was built in another process."""

    def __init__(self, name: str, suite: str) -> None:
        super().__init__(f"env: {name} is batched, and takes no wrappers or processes")
        self.name, self.suite = name, suite

    def __reduce__(self) -> tuple[Any, ...]:
        return OfASuite, (self.name, self.suite)


def _classes(env: Any) -> set[str]:
    return {f"{kind.__module__.partition('.')[0]}.{kind.__name__}" for kind in type(env).__mro__}


def suite_of(env: Any) -> str | None:
    """The package in envs.suites whose `own` module runs this object."""
    if known := _classes(env) & _SUITES.keys():
        return _SUITES[min(known)]
    first = next(iter(parameters(getattr(env, "reset", dict)).values()), None)
    needs_a_key = first and first.name in ("key", "rng") and first.default is first.empty
    return "jax" if needs_a_key and hasattr(env, "step_env") else None


def require_one_game(env: Any, name: str) -> None:
    if suite := suite_of(env):
        raise OfASuite(name, suite)
    classes, games = _classes(env), getattr(env, "num_envs", None)
    if "vmas.Environment" in classes:
        raise InputError(
            f"env.id: {name} gave a VMAS simulator, which the trainer builds itself. Give the "
            "scenario: its class, a function that returns one, or an id such as vmas/navigation."
        )
    # An environment that names its agents may count them, or anything else, in num_envs.
    counts_games = isinstance(games, int) and not hasattr(env, "possible_agents")
    if classes & _VECTORS or (counts_games and (games != 1 or hasattr(env, "single_action_space"))):
        raise InputError(
            f"env.id: {name} gave a {type(env).__name__}, which is a vector of games. Give a "
            "single game, and set resources.envs to the number of copies."
        )
