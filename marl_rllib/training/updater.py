"""Gradient steps for one team."""

import math
from collections import ChainMap, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor

from marl_rllib.algorithms.method import Method
from marl_rllib.algorithms.settings import MethodSettings
from marl_rllib.compiling.compiled import Compiled
from marl_rllib.data import replicas
from marl_rllib.data.batch import Batch
from marl_rllib.errors import NonFiniteError
from marl_rllib.networks.layers import along_rows
from marl_rllib.networks.per_agent import only_agents
from marl_rllib.seeds import generator, restore
from marl_rllib.training.buffers import make_buffer
from marl_rllib.training.gradients import Differentiator, in_groups
from marl_rllib.training.optimizers import descend, load_moments, make_optimizer
from marl_rllib.training.plan import Plan


@dataclass(frozen=True, kw_only=True)
class Update:
    """One gradient step, as callbacks see it. K is N for agents' values and 1 for a team's.

    Values are in the network's own units, after reward scaling and any value normalisation. They
    are None in a phase that fits no value.
    """

    team: str
    phase: str
    batch: Batch
    loss: Tensor  # a scalar
    mask: Tensor  # [B, T, K] the entries that count
    agent_values: Tensor | None  # [B, T, N] each agent's value, before any mixing
    values: Tensor | None  # [B, T, K] what the loss fits
    targets: Tensor | None  # [B, T, K]

    @property
    def td_errors(self) -> Tensor | None:
        """[B, T, K] targets minus values."""
        return None if self.values is None or self.targets is None else self.targets - self.values


Hook = Callable[[Update], None]
Result = TypeVar("Result")


def _tell(hooks: list[Hook], update: Update | None) -> None:
    if update:
        for hook in hooks:
            hook(update)


class Updater:
    def __init__(self, team: str, method: Method[Any], plan: Plan, device: torch.device) -> None:
        self.team, self.method, self._run_steps = team, method, plan.steps
        self._settings: MethodSettings = method.settings
        own = (team, replicas.rank) if replicas.rank else (team,)
        method.generator = generator(device, plan.seed, "losses", *own)
        self.buffer = make_buffer(
            self._settings, plan, team, generator(device, plan.seed, "replay", *own)
        )
        self.phases = method.phases()
        self.optimizers = {each.name: make_optimizer(each, self._settings) for each in self.phases}

        def faster(name: str, function: Callable[[Batch], Result]) -> Callable[[Batch], Result]:
            if replicas.count > 1 or not plan.speedups.trace_on(device):
                return function
            title = f"The {name} of team {team!r}"
            return Compiled(title, function, plan.speedups, generators, method.buffers())

        # Another team's method, when asked for its next actions, draws from its own generator.
        self.generators = generators = [method.generator]
        self._prepare: Callable[[Batch], Batch] = method.prepare
        if type(method).prepare is not Method.prepare:
            # Once for several updates, it takes too small a share of the time to repay compiling.
            often = self.buffer.updates_per_batch < 4 or device.type != "cpu"
            self._prepare = faster("targets", self._prepared) if often else self._prepared
        plain = [
            Differentiator(method, each, plan.speedups.bf16) for each in in_groups(self.phases)
        ]
        self._gradients = {each: faster(f"{each.phases[-1].name} loss", each) for each in plain}
        self.before_update: list[Hook] = []
        self.after_update: list[Hook] = []
        self.updates = 0
        self._pending: dict[str, list[Tensor]] = defaultdict(list)  # per phase, not yet read
        self._totals: dict[str, tuple[float, int]] = {}
        self.follow_schedules(0)

    def follow_schedules(self, env_steps: int) -> None:
        done = min(env_steps / self._run_steps, 1)
        decay = 1 - done * (1 - self._settings.lr_final_fraction)
        for phase in self.phases:
            self.optimizers[phase.name].param_groups[0]["lr"] = phase.lr * decay
        self.method.follow_schedules(env_steps, self._run_steps)

    def learn(self, fresh: Batch, span: range) -> None:
        """Takes the rows of the environment steps in `span`, and runs the updates that fall due."""
        self.method.observe(fresh)
        for batch in self.buffer.minibatches(fresh, span, self._prepare):
            self.update(batch)
        self.follow_schedules(span.stop)
        self._read_pending(span.stop)

    def _prepared(self, batch: Batch) -> Batch:
        with torch.no_grad(), only_agents(self.method, batch.agents), along_rows(batch.played):
            return self.method.prepare(batch)

    def update(self, batch: Batch) -> None:
        """The gradient steps of the phases that are due, on a prepared minibatch."""
        self.updates += 1
        for group in self._gradients:
            if self.updates % group.phases[0].period == 0:
                self._step(group, batch)
        self.method.after_update(self.updates)

    def _step(self, group: Differentiator, batch: Batch) -> None:
        group.watched = bool(self.before_update or self.after_update)
        for phase, found in zip(group.phases, self._gradients[group](batch), strict=True):
            shown, weights = found.shown, phase.parameters
            update = (
                Update(team=self.team, phase=phase.name, batch=batch, **shown) if shown else None
            )
            _tell(self.before_update, update)
            parts = found.flat.split_with_sizes([each.numel() for each in weights])
            descend(self.optimizers[phase.name], list(map(Tensor.view_as, parts, weights)))
            self._pending[phase.name].append(found.metrics)
            _tell(self.after_update, update)

    def _read_pending(self, env_steps: int) -> None:
        names = ChainMap(*(group.metric_names for group in self._gradients))
        for phase, pending in self._pending.items():
            rows = torch.stack(pending).tolist()
            for norm, loss, *_ in rows:
                if not math.isfinite(loss + norm):
                    source = "gradient" if math.isfinite(loss) else "loss"
                    raise NonFiniteError(
                        f"The {phase} {source} of team {self.team!r} became non-finite by step "
                        f"{env_steps:,}. Try a lower lr, grad_clip, or normalised rewards."
                    )
            for name, column in zip(names[phase], zip(*rows, strict=True), strict=True):
                total, count = self._totals.get(f"{phase}/{name}", (0.0, 0))
                self._totals[f"{phase}/{name}"] = total + sum(column), count + len(rows)
        self._pending.clear()

    def metrics(self) -> dict[str, float]:
        """Means over the updates since the last call, and where the schedules stand."""
        means = {name: total / count for name, (total, count) in self._totals.items()}
        self._totals = {}
        rates = {f"{name}/lr": each.param_groups[0]["lr"] for name, each in self.optimizers.items()}
        exploration = float(self.method.policy.head.exploration)
        return {**means, **rates, "exploration": exploration, "updates": self.updates}

    def get_state(self) -> dict[str, Any]:
        """Rates and schedules are left out: they follow from the settings and the step."""
        return {
            "weights": self.method.state_dict(),
            "optimizers": {name: it.state_dict()["state"] for name, it in self.optimizers.items()},
            "updates": self.updates,
            "generator": self.method.generator.get_state(),
            "feed": self.buffer.get_state(),
        }

    def set_state(self, state: dict[str, Any], env_steps: int, own: bool) -> None:
        """If the state is not this learner's `own`, its random streams and data are not taken."""
        self.method.load_state_dict(state["weights"])
        for name, optimizer in self.optimizers.items():
            load_moments(optimizer, state["optimizers"][name])
        self.updates = state["updates"]
        restore(self.method.generator, state["generator"] if own else None, env_steps)
        self.buffer.set_state(state["feed"] if own else {}, env_steps)
        self.follow_schedules(env_steps)
