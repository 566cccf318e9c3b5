"""The Learner: it keeps each team's data on its device, and takes many gradient steps per call."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from torch import Tensor

from marl_rllib.data.batch import Batch
from marl_rllib.rllib.callbacks import Hooks
from marl_rllib.training.updater import Hook, Updater


class JointLearner(TorchLearner):
    def configure_optimizers(self) -> None:
        plan, hooks = self.config.plan, Hooks(self.config)
        self.updaters: dict[str, Updater] = {}
        for team in plan.teams:
            updater = Updater(team, self.module[team].method, plan, self.device)
            updater.before_update += map(self._bind, hooks["on_before_update"])
            updater.after_update += map(self._bind, hooks["on_after_update"])
            for phase in updater.phases:
                self.register_optimizer(
                    module_id=team,
                    optimizer_name=phase.name,
                    optimizer=updater.optimizers[phase.name],
                    params=phase.parameters,
                )
            self.updaters[team] = updater

    def _bind(self, hook: Callable[..., None]) -> Hook:
        return lambda update: hook(update=update, learner=self, metrics_logger=self.metrics)

    def _log_trainable_parameters(self) -> None:
        """`self.metrics` is left to users' callbacks."""

    def compute_loss_for_module(self, *, fwd_out: dict[str, Any], **kwargs: Any) -> Tensor:
        """The sum of a TeamModule's losses. Training itself steps them one by one, in learn()."""
        return torch.stack([loss.mean() for loss in fwd_out.values()]).sum()

    def learn(self, batches: Mapping[str, Batch], span: range) -> None:
        """Takes the rows of the environment steps in `span`, and runs the updates that fall due."""
        for team, updater in self.updaters.items():
            updater.learn(batches[team].to(self.device), span)

    def acting_weights(self) -> dict[str, dict[str, Tensor]]:
        return {team: self._export(self.module[team].policy) for team in self.updaters}

    def weights(self) -> dict[str, dict[str, Tensor]]:
        """Each team's networks and normalisers, without the target networks."""
        return {
            team: {
                name: tensor
                for name, tensor in self._export(updater.method).items()
                if not name.startswith("target.")
            }
            for team, updater in self.updaters.items()
        }

    def _export(self, module: torch.nn.Module) -> dict[str, Tensor]:
        """On the CPU if another process will read it, since that may have no GPU."""
        state = module.state_dict()
        if self.config.num_learners or self.config.num_env_runners:
            return {name: tensor.cpu() for name, tensor in state.items()}
        return state

    def report(self) -> tuple[dict[str, dict[str, float]], dict[str, Any]]:
        """Since the last call: each team's metrics, and what callbacks logged."""
        return {team: each.metrics() for team, each in self.updaters.items()}, self.metrics.reduce()

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        updates = {team: updater.updates for team, updater in self.updaters.items()}
        return {**super().get_state(*args, **kwargs), "updates": updates}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        for team, updates in state.get("updates", {}).items():
            self.updaters[team].updates = updates
