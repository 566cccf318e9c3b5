"""Policies playing an environment, episode after episode."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from marl_rllib.data.batch import TeamObservation
from marl_rllib.envs.faults import warn_once
from marl_rllib.envs.protocol import BatchedEnv, Observation, Step
from marl_rllib.errors import NonFiniteError
from marl_rllib.games.stepper import Stepper
from marl_rllib.games.tally import Tally
from marl_rllib.policy.joint import JointPolicy, forget
from marl_rllib.trees import map_tensors, tensor_tree

HUGE = 2e9  # from about the largest 32-bit integer on, a value may stand for none
TOO_LARGE = 1e19  # float32 cannot hold its square


@tensor_tree
@dataclass(kw_only=True)
class Episodes:
    """Finished episodes, in the order that they ended."""

    returns: Tensor  # [episodes, N] undiscounted and unscaled
    lengths: Tensor  # [episodes]
    copy: Tensor  # [episodes] where each was played
    survivors: Tensor  # [episodes, N]
    info: dict[str, Tensor]  # [episodes] each; NaN where the environment did not say
    cut: Tensor  # [episodes] stopped at `max_steps` before the environment ended it
    # [episodes, N] the agents whose returns each seat's is the sum of
    occupants: Tensor | None = None
    sums: dict[str, Tensor] = field(default_factory=dict)  # [episodes, N] of the `summed_infos`

    def __len__(self) -> int:
        return len(self.lengths)

    def where(self, keep: Tensor) -> "Episodes":
        kept = keep.nonzero()[:, 0]
        return map_tensors(lambda tensor: tensor.index_select(0, kept), self)

    @staticmethod
    def join(parts: Sequence["Episodes"]) -> "Episodes":
        names = dict.fromkeys(name for part in parts for name in part.info)
        filled = [
            replace(part, info=dict.fromkeys(names, part.lengths * torch.nan) | part.info)
            for part in parts
        ]
        return map_tensors(lambda *tensors: torch.cat(tensors), *filled)


@tensor_tree
@dataclass(kw_only=True)
class Move:
    """One step of all copies."""

    before: dict[str, TeamObservation]
    actions: dict[str, Tensor]
    after: dict[str, TeamObservation]  # before any reset
    reward: Tensor  # [E, N]
    terminated: Tensor  # [E]
    truncated: Tensor  # [E]
    only: Tensor | None = None  # [E] the copies that took it, if not all did
    lost: Tensor | None = None  # [E] those in which it failed, if any did
    info: dict[str, Tensor] = field(default_factory=dict)  # [E, N] each of the `summed_infos`


class Game:
    """Steps all copies together, and starts a new episode in each one that ends."""

    def __init__(
        self,
        env: BatchedEnv,
        policy: JointPolicy,
        seed: int,
        max_steps: int | None = None,
        precise: bool = False,
    ) -> None:
        """`precise` asks for observations in 64 bits, even if no policy needs them."""
        self.env, self.policy, self._max_steps = env, policy, max_steps
        # Asking a GPU a question stalls it. There we reset under a mask at every step instead, and
        # ask about non-finite values only in finished().
        self._on_cpu = env.device.type == "cpu"
        self._copies = torch.arange(env.copies, device=env.device)
        self._returns = torch.zeros(env.copies, env.spec.size, device=env.device)
        self._sums = dict.fromkeys(env.summed_infos, self._returns)
        self._lengths = torch.zeros_like(self._copies)
        self._ended: list[tuple[Episodes, Tensor]] = []
        self._peaks: dict[str, Tensor] = {}
        self._limits = defaultdict[str, float](lambda: HUGE)
        self._survivors = torch.ones_like(self._returns, dtype=torch.bool)
        self.in_last_episode: Tensor | None = None  # [E] the copies that need no reset after it
        self.info = Tally(env.reductions)
        env.with_places = policy.needs_places
        self._occupants = torch.zeros_like(self._returns).long() if env.spec.pools else None
        env.observe_precisely(precise or any(each.precise for each in policy.policies.values()))
        env.seed(seed)
        self.stepper = Stepper(env, policy)
        self._take_in(*self.stepper.reset(None))

    @torch.no_grad()
    def step(self, explore: bool, only: Tensor | None = None) -> Move:
        """`only` [E] leaves the other copies as they are, in an environment that can pause."""
        before = self.observations
        if only is None:
            actions, step, after = self.stepper.step(before, explore)
        else:
            actions, step, after = self.stepper.step_only(before, explore, only)
        self.last_step = step
        self._lengths = self._lengths + (1 if only is None else only)
        self._watch("reward", step.reward.unsqueeze(-1))
        self._take_in(step.observation, after)
        self._returns = self._returns + step.reward
        paid = {name: self._paid(step, name) for name in self._sums}
        self._sums = {name: total + paid[name] for name, total in self._sums.items()}
        self._survivors = step.observation.alive if step.survivors is None else step.survivors
        self._occupants = step.occupants
        self.info.add(step.info)
        truncated = step.truncated
        if self._max_steps is not None:
            truncated = truncated | (self._lengths >= self._max_steps)
        over = step.terminated | truncated
        if not self._on_cpu or over.any():
            counted = over if step.lost is None else over & ~step.lost
            self._ended.append((self._so_far(cut=~(step.terminated | step.truncated)), counted))
            self._returns, self._sums = forget((self._returns, self._sums), over)
            self._lengths = self._lengths.masked_fill(over, 0)
            self.info.reset(over)
            done = None if self.in_last_episode is None else counted & self.in_last_episode
            self._take_in(*self.stepper.reset(over if done is None else over & ~done))
        return Move(
            before=before,
            actions=actions,
            after=after,
            reward=step.reward,
            terminated=step.terminated,
            truncated=truncated,
            only=only,
            lost=step.lost,
            info=paid,
        )

    def _paid(self, step: Step, name: str) -> Tensor:
        """[E, N] an info that adds up like a reward."""
        given = step.agent_info.get(name, step.info.get(name))
        if given is None:
            return torch.zeros_like(self._returns)
        paid = given.where(~given.isnan(), 0).view(len(given), -1).expand_as(self._returns)
        self._watch(f"info {name!r}", paid.unsqueeze(-1))
        return paid

    def finished(self) -> Episodes:
        """The episodes that ended since the last call, on the CPU."""
        peaks, self._peaks = self._peaks, {}
        usual = [(values < self._limits[source]).all() for source, values in peaks.items()]
        if usual and not torch.stack(usual).all():
            for source, values in peaks.items():
                self._examine(source, values)
        (episodes, over), self._ended = self._joined(), []
        return map_tensors(Tensor.cpu, episodes.where(over))

    def _joined(self) -> tuple[Episodes, Tensor]:
        nowhere = self._copies < 0
        episodes, over = zip(*self._ended or [(self._so_far(cut=nowhere), nowhere)], strict=True)
        return Episodes.join(episodes), torch.cat(over)

    def take_out(self) -> tuple[Any, ...]:
        """Every tensor that a step replaces, bar the environment's."""
        ended = [self._joined()] if self._ended else []
        held = self.observations, self._returns, self._sums, self._lengths, self._survivors
        return *held, self.policy.memories, dict(self.info.held), dict(self._peaks), ended

    def put_back(self, taken: tuple[Any, ...]) -> None:
        self.observations, self._returns, self._sums, self._lengths, self._survivors, *rest = taken
        self.policy.memories, info, peaks, ended = rest
        self.info.held, self._peaks, self._ended = dict(info), dict(peaks), list(ended)

    def get_state(self) -> dict[str, Any]:
        """Between calls of finished()."""
        return {
            "env": self.env.get_state(),
            "percepts": self.observations,
            "returns": self._returns,
            "sums": self._sums,
            "lengths": self._lengths,
            "info": self.info.held,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self.env.set_state(state["env"])
        self.observations, self.info.held = state["percepts"], state["info"]
        self._returns, self._lengths = state["returns"], state["lengths"]
        self._sums = {name: state["sums"][name] for name in self._sums}

    def _so_far(self, cut: Tensor) -> Episodes:
        return Episodes(
            returns=self._returns,
            lengths=self._lengths,
            copy=self._copies,
            survivors=self._survivors,
            info=self.info.read(),
            cut=cut,
            occupants=self._occupants,
            sums=self._sums,
        )

    def _take_in(self, observation: Observation, observations: dict[str, TeamObservation]) -> None:
        self._watch("observation", observation.obs)
        if self.env.with_state:
            self._watch("state", observation.state.unsqueeze(1))
        self.observations, self.observation = observations, observation

    def _watch(self, source: str, values: Tensor) -> None:
        """Stops at a NaN or too large a number in `values` [E, N, F], and warns of a huge one."""
        if not self._on_cpu:
            self._peaks[source] = values.abs().maximum(self._peaks.get(source, values))
        elif not float(torch.linalg.vector_norm(values)) < self._limits[source]:
            self._examine(source, values)

    def _examine(self, source: str, values: Tensor) -> None:
        sizes = values.abs()
        if (faulty := ~(sizes < TOO_LARGE)).any():
            copy, agent, entry = faulty.nonzero()[0].tolist()
            value, whose = values[copy, agent, entry], self._whose(source, agent, entry)
            what = f"too large a value ({value:.3g}) as the" if value.isfinite() else "a non-finite"
            when = f", at step {int(self._lengths[copy])} of an episode" if self._on_cpu else ""
            raise NonFiniteError(f"The environment gave {what} {whose}{when}, in copy {copy}.")
        if (huge := (sizes >= self._limits[source]).any(0)).any():
            agent, entry = huge.nonzero()[0].tolist()
            self._limits[source] = TOO_LARGE
            warn_once(
                f"The environment gave {HUGE:g} or more as the {self._whose(source, agent, entry)}"
                ", which may drown all else. Scale it, or clip it if it stands for no value."
            )

    def _whose(self, source: str, agent: int, entry: int) -> str:
        spec = self.env.spec
        key = spec.observation_codecs[agent].key_of(entry) if source == "observation" else ""
        return source if source == "state" else f"{source} for agent {spec.agents[agent]!r}{key}"
