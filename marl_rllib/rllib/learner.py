"""The Learner: it keeps each team's data on its device, and takes many gradient steps per call."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.utils.torch_utils import convert_to_torch_tensor
from torch import Tensor

from marl_rllib.data import replicas
from marl_rllib.data.batch import Batch, map_tensors
from marl_rllib.policy.store import Weights
from marl_rllib.rllib.callbacks import Hooks
from marl_rllib.training.league import League
from marl_rllib.training.optimizers import load_moments
from marl_rllib.training.updater import Hook


class JointLearner(TorchLearner):
    def configure_optimizers(self) -> None:
        if self.config.num_learners > 1:
            replicas.join()
        plan, hooks = self.config.plan, Hooks(self.config)
        methods = {team: self.module[team].method for team in plan.learning}
        fixed = {
            name: self.module[name].policy
            for name, team in plan.teams.items()
            if not team.algorithm
        }
        self.league = League(plan, methods, fixed, self.device)
        self.updaters = self.league.updaters
        for team, updater in self.updaters.items():
            updater.before_update += map(self._bind, hooks["on_before_update"])
            updater.after_update += map(self._bind, hooks["on_after_update"])
            for phase in updater.phases:
                self.register_optimizer(
                    module_id=team,
                    optimizer_name=phase.name,
                    optimizer=updater.optimizers[phase.name],
                    params=phase.parameters,
                )

    def _make_modules_ddp_if_necessary(self) -> None:
        """Updaters exchange gradients themselves, weighted by each learner's valid entries.

        torch's wrapper would see only calls of `forward`, and would average with equal weights.
        """

    def _bind(self, hook: Callable[..., None]) -> Hook:
        return lambda update: hook(update=update, learner=self, metrics_logger=self.metrics)

    def _log_trainable_parameters(self) -> None:
        """`self.metrics` is left to users' callbacks."""

    def compute_loss_for_module(self, *, fwd_out: dict[str, Any], **kwargs: Any) -> Tensor:
        """The sum of a TeamModule's losses. Training itself steps them one by one, in learn()."""
        return torch.stack([loss.mean() for loss in fwd_out.values()]).sum()

    def learn(self, batches: Mapping[str, Batch], span: range) -> None:
        """Takes the rows of the environment steps in `span`, and runs the updates that fall due."""
        self.league.learn(batches, span)

    def acting_weights(self, for_training: bool = False) -> Weights:
        return self._export(self.league.acting_weights(for_training))

    def weights(self) -> Weights:
        return self._export(self.league.weights())

    def _export(self, weights: Weights) -> Weights:
        """On the CPU if another process will read them, since that may have no GPU."""
        remote = self.config.num_learners or self.config.num_env_runners
        return map_tensors(Tensor.cpu, weights) if remote else weights

    def report(self) -> tuple[dict[str, dict[str, float]], dict[str, Any]]:
        """Since the last call: each team's metrics, and what callbacks logged."""
        return {team: each.metrics() for team, each in self.updaters.items()}, self.metrics.reduce()

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        updates = {team: updater.updates for team, updater in self.updaters.items()}
        return {**super().get_state(*args, **kwargs), "updates": updates}

    def follow_schedules(self, env_steps: int) -> None:
        for updater in self.updaters.values():
            updater.follow_schedules(env_steps)

    def _set_optimizer_state(self, state: dict[str, Any]) -> None:
        """Only the moments. Rates and schedules follow from the settings and the step."""
        for team, updater in self.updaters.items():
            for phase, optimizer in updater.optimizers.items():
                if saved := state.get(f"{team}_{phase}"):
                    moments = convert_to_torch_tensor(saved["state"]["state"], self.device)
                    load_moments(optimizer, moments)

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        for team, updates in state.get("updates", {}).items():
            self.updaters[team].updates = updates
