"""Checks each scenario before training, since a run may come to one only hours later."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from marl_rllib.envs.protocol import BatchedEnv
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.errors import InputError

Open = Callable[[EnvSettings], AbstractContextManager[BatchedEnv]]


def specs_of(settings: EnvSettings, opened: Open, where: str) -> tuple[EnvSpec, ...]:
    specs = []
    for index, scenario in enumerate(settings.each_scenario()):
        try:
            with opened(scenario) as env:
                specs.append(env.spec)
        except InputError as error:
            error.args = (f"{where}.{index}: {error}",)
            raise
    return tuple(specs)


def require_alike_scenarios(settings: EnvSettings, opened: Open) -> None:
    if not settings.scenarios:
        return
    first, *others = specs_of(settings, opened, "env.scenarios")
    for index, spec in enumerate(others, 1):
        if spec.agents != first.agents:
            fault = f"its agents are {spec.listed_agents()}"
        elif spec.state_size != first.state_size:
            fault = f"its state has {spec.state_size:,} values"
        elif not (fault := spec.difference(first)):
            continue
        raise InputError(
            f"env.scenarios.{index}: it should have the first one's agents and spaces, but "
            f"{fault}. To train on other sizes, use `stages`."
        )
