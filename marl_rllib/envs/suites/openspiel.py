"""openspiel/GAME: one of OpenSpiel's games."""

import random
from typing import Any

import numpy as np
import pyspiel
from gymnasium import spaces

from marl_rllib.envs.python.simulator import About, Outcome, Simulator
from marl_rllib.envs.spaces.observations import MASK_KEY
from marl_rllib.errors import InputError, unknown

_DYNAMICS = pyspiel.GameType.Dynamics


class OpenSpiel(Simulator):
    """Its `env` is the game. Chance moves by itself, and takes no step."""

    interface = "OpenSpiel"

    def __init__(self, game: Any) -> None:
        super().__init__(game)
        self._agents = [f"player_{index}" for index in range(game.num_players())]
        self._recalls = game.get_type().provides_information_state_tensor
        self._chance = random.Random()

    def about(self) -> About:
        game, count = self.env, len(self._agents)
        size = game.information_state_tensor_size if self._recalls else game.observation_tensor_size
        return About(
            interface=self.interface,
            agents=self._agents,
            observation_spaces=[spaces.Box(-np.inf, np.inf, (size(),), np.float32)] * count,
            action_spaces=[spaces.Discrete(game.num_distinct_actions())] * count,
            turn_based=game.get_type().dynamics == _DYNAMICS.SEQUENTIAL,
        )

    def reset(self, seed: int | None) -> Outcome:
        if seed is not None:
            self._chance.seed(seed)
        self._state, self._paid = self.env.new_initial_state(), [0.0] * len(self._agents)
        self._let_chance_move()
        return self._outcome({})

    def step(self, actions: dict[Any, Any]) -> Outcome:
        state, chosen = self._state, [int(action) for action in actions.values()]
        if state.is_simultaneous_node():
            state.apply_actions(chosen)
        else:
            state.apply_action(*chosen)
        self._let_chance_move()
        before, self._paid = self._paid, state.returns()
        paid = zip(self._agents, self._paid, before, strict=True)
        return self._outcome({agent: now - then for agent, now, then in paid})

    def _let_chance_move(self) -> None:
        while (state := self._state).is_chance_node():
            outcome, _ = pyspiel.sample_action(state.chance_outcomes(), self._chance.random())
            state.apply_action(outcome)

    def _outcome(self, rewards: dict[str, float]) -> Outcome:
        state, agents = self._state, self._agents
        if state.is_terminal():
            return Outcome(
                observations={}, playing=(), expected=(), rewards=rewards, terminated=agents
            )
        movers = range(len(agents)) if state.is_simultaneous_node() else [state.current_player()]
        look = state.information_state_tensor if self._recalls else state.observation_tensor
        seen = {agents[it]: np.array(look(it), np.float32) for it in movers}
        infos = {
            agents[it]: {MASK_KEY: np.array(state.legal_actions_mask(it), np.int8)} for it in movers
        }
        return Outcome(
            observations=seen, playing=agents, expected=[*seen], infos=infos, rewards=rewards
        )

    def state(self) -> None:
        """A game shows numbers only to its players."""


def names() -> list[str]:
    """Those that show their players numbers, and can be played without more arguments."""
    return [
        kind.short_name
        for kind in pyspiel.registered_games()
        if kind.provides_information_state_tensor or kind.provides_observation_tensor
        if kind.default_loadable and kind.dynamics != _DYNAMICS.MEAN_FIELD
    ]


def make(name: str, /, **parameters: Any) -> OpenSpiel:
    (kind,) = (each for each in pyspiel.registered_games() if each.short_name == name)
    for key in parameters.keys() - kind.parameter_specification.keys():
        raise unknown("parameter", key, kind.parameter_specification, "env.kwargs")
    try:
        return OpenSpiel(pyspiel.load_game(name, parameters))
    except pyspiel.SpielError as error:
        raise InputError(f"env.kwargs: {name} refuses them: {error}") from None
