"""A jaxmarl environment's start and step for many copies, each as one compiled call."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import torch
from gymnasium.spaces import Box
from jax import Array
from torch import Tensor

from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.envs.suites.jax import spaces
from marl_rllib.envs.suites.jax.rules import Rules
from marl_rllib.errors import InputError

GENERATOR = "philox4x32"  # JAX's default takes twice as long to compile for a CPU
# For XLA on a CPU. YNNPACK's kernels are slow on small axes: without them SMAX is twice as fast.
FAST = {
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_multi_thread_eigen": False,
    "xla_cpu_parallel_codegen_split_count": 1,
}
_SOON = {**FAST, "xla_backend_optimization_level": 1}
if jax.__version_info__ < (0, 11):  # later versions refuse this option
    _SOON["xla_cpu_use_fusion_emitters"] = False
_SOONEST = {**_SOON, "xla_backend_optimization_level": 0}


class Wanted(NamedTuple):
    """The numbers in the infos that a step should give."""

    by_agent: tuple[str, ...]
    means: tuple[str, ...]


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
        key = jax.eval_shape(lambda: jax.random.key(0, impl=GENERATOR))
        obs, state = jax.eval_shape(rules.reset, key)
        bits = jax.eval_shape(jax.random.key_data, key)
        examples = zip(rules.agents, jax.eval_shape(rules.by_agent, obs), strict=True)
        self.spec = EnvSpec(
            tuple(rules.agents),
            tuple(spaces.observation_space(env.observation_space(a), it) for a, it in examples),
            tuple(spaces.action_space(env.action_space(agent)) for agent in rules.agents),
            turn_based=rules.turn_based,
        )
        if self.spec.continuous and not all(isinstance(it, Box) for it in self.spec.action_spaces):
            raise InputError(
                "its actions must be all Box, or all discrete with at most 1,024 combinations"
            )
        world = jax.eval_shape(rules.world_state, state, jax.eval_shape(self._flattened, obs))
        if world is not None:
            space = Box(-np.inf, np.inf, world.shape)
            self.spec = replace(self.spec, state_size=world.size, state_space=space)
        self.codec = RowCodec((bits, state))
        self._advance = jax.jit(self._advance_one)  # traced once, whatever the number of copies
        self._start: Callable[[Array], Frame] = jax.jit(self._start_one)
        self._starting = self.start  # one object, which JAX's caches are keyed by
        self._compiled: dict[bool, tuple[Any, Any]] = {}
        row = jax.eval_shape(self.codec.pack, (bits, state))
        shape = (self.spec.size, self.spec.action_size)[: 1 + self.spec.continuous]
        action = jax.ShapeDtypeStruct(shape, jnp.float32 if self.spec.continuous else jnp.int32)
        *_, reported, offered = jax.eval_shape(self._advance, row, action)
        self.reported, self.offered = tuple(reported), tuple(offered)  # always, and on request

    def compiled(self, copies: int) -> tuple[Any, Any]:
        """The start and the step on a CPU. One copy plays too briefly to repay optimising."""
        if (alone := copies == 1) not in self._compiled:
            self._compiled[alone] = (
                jax.jit(self._starting, compiler_options=_SOON),
                jax.jit(self.step, static_argnums=3, compiler_options=_SOONEST if alone else FAST),
            )
        return self._compiled[alone]

    def unpack(self, row: Any) -> tuple[Array, Any]:
        """One copy's random key, and its state as jaxmarl has it."""
        bits, state = self.codec.unpack(row)
        return jax.random.wrap_key_data(bits, impl=GENERATOR), state

    def start(self, seed: Array, episodes: Array) -> Frame:
        """An episode's start depends on the seed and on its number, and on nothing else."""
        key = jax.random.key(seed, impl=GENERATOR)
        return jax.vmap(lambda episode: self._start(jax.random.fold_in(key, episode)))(episodes)

    def restart(self, rows: Array) -> Frame:
        """A start for each copy that follows from its own random key."""
        return jax.vmap(lambda row: self._start(jax.random.fold_in(self.unpack(row)[0], 2)))(rows)

    def _start_one(self, key: Array) -> Frame:
        key, later = jax.random.split(key)
        obs, state = self.rules.reset(key)
        frame = self._frame(later, state, obs, jnp.array(False))
        return self._shown(frame._replace(state=self._world_state(frame.rows, frame.obs)))

    def step(
        self, rows: Array, action: Array, with_state: Array | bool, metrics: Wanted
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
        by_agent = offered | {name: each.reshape(-1, 1) for name, each in reported.items()}
        means = (by_agent[name].mean(1) for name in metrics.means)
        own = (jnp.broadcast_to(by_agent[name], reward.shape) for name in metrics.by_agent)
        numbers = [reward, *own, *means]
        return (
            frame.rows,
            self._shown(frame).obs,
            state,
            jnp.concatenate([each.astype(jnp.float32).ravel() for each in numbers]),
            jnp.concatenate([each.ravel() for each in (*frame[3:], *flags)]),
        )

    def _advance_one(self, row: Array, action: Array) -> tuple[Any, ...]:
        rules, (key, before) = self.rules, self.unpack(row)
        key, later = jax.random.split(key)
        actions = [
            spaces.action_value(space, action[index])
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
            rows=self.codec.pack((jax.random.key_data(key), state)),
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
        world = self.rules.world_state(self.unpack(row)[1], obs)
        return jnp.zeros(0) if world is None else world.astype(jnp.float32).ravel()

    def _shown(self, frame: Frame) -> Frame:
        """Between its turns an agent sees nothing, as when deployed."""
        if not self.spec.turn_based:
            return frame
        waiting = frame.alive & ~frame.acting
        return frame._replace(obs=jnp.where(waiting[..., None], 0, frame.obs))


class RowCodec:
    """A tree of JAX arrays as one row of int32, which torch can select, merge and save."""

    def __init__(self, like: Any) -> None:
        """`like` is a tree with the shapes and types, none of them wider than 32 bits."""
        self._leaves = jax.tree.leaves(like)
        self._tree: Any = jax.tree.structure(like)
        self._bits = [jax.eval_shape(_bits, it) if _is_key(it) else it for it in self._leaves]
        self.sizes = [math.prod(each.shape) for each in self._bits]

    def pack(self, tree: Any) -> jax.Array:
        parts = []
        for leaf, like in zip(self._tree.flatten_up_to(tree), self._bits, strict=True):
            flat = _bits(jnp.asarray(leaf)).astype(like.dtype).ravel()
            if jnp.issubdtype(like.dtype, jnp.floating):
                flat = flat.astype(jnp.float32).view(jnp.int32)
            parts.append(flat.astype(jnp.int32))
        return jnp.concatenate(parts)

    def tensors(self, row: Tensor) -> Any:
        """unpack() for torch, of a tree of float32, int32 and bool."""
        leaves = []
        for flat, like in zip(row.split_with_sizes(self.sizes), self._leaves, strict=True):
            floating = jnp.issubdtype(like.dtype, jnp.floating)
            flat = flat.view(torch.float32) if floating else flat
            leaves.append((flat.bool() if like.dtype == bool else flat).view(like.shape))
        return self._tree.unflatten(leaves)

    def unpack(self, row: jax.Array) -> Any:
        leaves, start = [], 0
        for size, like, own in zip(self.sizes, self._bits, self._leaves, strict=True):
            flat = row[start : (start := start + size)]
            if jnp.issubdtype(like.dtype, jnp.floating):
                flat = flat.view(jnp.float32)
            leaf = flat.astype(like.dtype).reshape(like.shape)
            if _is_key(own):
                leaf = jax.random.wrap_key_data(leaf, dtype=own.dtype)
            leaves.append(leaf)
        return self._tree.unflatten(leaves)


def _is_key(leaf: Any) -> bool:
    return bool(jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key))


def _bits(leaf: Array) -> Array:
    """A state may hold a random key, which is no plain array."""
    return jax.random.key_data(leaf) if _is_key(leaf) else leaf
