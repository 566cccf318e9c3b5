"""A jaxmarl environment's start and step for many copies, each as one compiled call."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box
from jax import Array

from marl_rllib.envs.spec import EnvSpec
from marl_rllib.envs.suites.jax import spaces
from marl_rllib.envs.suites.jax.rows import RowCodec
from marl_rllib.envs.suites.jax.rules import Rules


class Frame(NamedTuple):
    """Copies between two steps, as JAX's arrays or as torch's."""

    rows: Any  # [E, K] each copy's random key and the suite's own state
    obs: Any  # [E, N, O]
    state: Any  # [E, S]
    legal: Any  # [E, N, A]
    alive: Any  # [E, N]
    acting: Any  # [E, N]


class Simulation:
    """Holds no copy itself, so instances of an environment share it and what it has compiled."""

    def __init__(self, rules: Rules) -> None:
        self.rules, env = rules, rules.env
        key = jax.ShapeDtypeStruct((2,), jnp.uint32)
        obs, state = jax.eval_shape(env.reset, key)
        examples = zip(rules.agents, jax.eval_shape(rules.by_agent, obs), strict=True)
        self.spec = EnvSpec(
            tuple(rules.agents),
            tuple(spaces.observation_space(env.observation_space(a), it) for a, it in examples),
            tuple(spaces.action_space(env.action_space(agent)) for agent in rules.agents),
            turn_based=rules.turn_based,
        )
        world = jax.eval_shape(rules.world_state, state, jax.eval_shape(self._flattened, obs))
        if world is not None:
            space = Box(-np.inf, np.inf, world.shape)
            self.spec = replace(self.spec, state_size=world.size, state_space=space)
        self.codec = RowCodec((key, state))
        self.start = jax.jit(self._start)
        self.step = jax.jit(self._step, static_argnames="metrics")
        self._advance = jax.jit(self._advance_one)  # traced once, whatever the number of copies
        self.reported: tuple[str, ...] = ()  # the numbers that every step gives
        self.offered: tuple[str, ...] = ()  # those that env.metrics may add
        row = jax.eval_shape(self.codec.pack, (key, state))
        shape = (self.spec.size, self.spec.action_size)[: 1 + self.spec.continuous]
        action = jax.ShapeDtypeStruct(shape, jnp.float32 if self.spec.continuous else jnp.int32)
        *_, reported, offered = jax.eval_shape(self._advance, row, action)
        self.reported, self.offered = tuple(reported), tuple(offered)

    def _start(self, seed: Array, episodes: Array) -> Frame:
        """An episode's start depends on the seed and on its number, and on nothing else."""

        def one(episode: Array) -> Frame:
            key, later = jax.random.split(jax.random.fold_in(jax.random.PRNGKey(seed), episode))
            obs, state = self.rules.env.reset(key)
            frame = self._frame(later, state, obs, jnp.array(False))
            return self._shown(frame._replace(state=self._world_state(frame.rows, frame.obs)))

        return jax.vmap(one)(episodes)

    def _step(
        self, rows: Array, action: Array, with_state: Array, metrics: tuple[str, ...]
    ) -> tuple[Array, ...]:
        """Small results are laid end to end, as each array costs time to hand over."""
        frame, reward, flags, reported, offered = jax.vmap(self._advance)(rows, action)
        # Decided as it runs: evaluation needs no state, and should not compile the step again.
        state = jax.lax.cond(
            with_state,
            jax.vmap(self._world_state),
            lambda *_: jnp.zeros((len(rows), self.spec.state_size)),
            frame.rows,
            frame.obs,
        )
        numbers = [reward, *((offered | reported)[name] for name in metrics)]
        return (
            frame.rows,
            self._shown(frame).obs,
            state,
            jnp.concatenate([each.astype(jnp.float32).ravel() for each in numbers]),
            jnp.concatenate([each.ravel() for each in (*frame[3:], *flags)]),
        )

    def _advance_one(self, row: Array, action: Array) -> tuple[Any, ...]:
        rules, (key, before) = self.rules, self.codec.unpack(row)
        key, later = jax.random.split(key)
        actions = [
            action[index, : space.low.size].reshape(space.shape)
            if isinstance(space, Box)
            else action[index]
            for index, space in enumerate(self.spec.action_spaces)
        ]
        obs, after, rewards, dones, infos = rules.step(key, before, actions)
        over = jnp.reshape(dones["__all__"], ()).astype(bool)
        terminated = over & rules.terminal(before, actions, after)
        return (
            self._frame(later, after, obs, terminated),
            jnp.stack([jnp.reshape(reward, ()) for reward in rules.by_agent(rewards)]),
            (rules.living(after), terminated, over & ~terminated),
            rules.numbers(after, infos),
            dict(rules.infos(infos)),
        )

    def _frame(self, key: Array, state: Any, obs: Any, terminated: Array) -> Frame:
        rules, spec = self.rules, self.spec
        masks = rules.masks(state) or [jnp.ones(codec.size) for codec in spec.action_codecs]
        alive = rules.living(state) & ~terminated
        return Frame(
            rows=self.codec.pack((key, state)),
            obs=self._flattened(obs),
            state=None,
            legal=spaces.padded([mask.astype(bool) for mask in masks], spec.action_size),
            alive=alive,
            acting=alive & rules.in_turn(state),
        )

    def _flattened(self, obs: Any) -> Array:
        each = map(spaces.flattened, self.spec.observation_spaces, self.rules.by_agent(obs))
        return spaces.padded(list(each), self.spec.obs_size)

    def _world_state(self, row: Array, obs: Array) -> Array:
        world = self.rules.world_state(self.codec.unpack(row)[1], obs)
        return jnp.zeros(0) if world is None else world.astype(jnp.float32).ravel()

    def _shown(self, frame: Frame) -> Frame:
        """Between its turns an agent sees nothing, as when deployed."""
        if not self.spec.turn_based:
            return frame
        waiting = frame.alive & ~frame.acting
        return frame._replace(obs=jnp.where(waiting[..., None], 0, frame.obs))
