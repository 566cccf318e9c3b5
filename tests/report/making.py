"""Runs that were never trained, whose policies always take one action, so scores are known."""

import csv

import torch
from gymnasium import spaces

from marl_rllib.envs.batched.base import FixedLengthEnv
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.experiment.resolution import resolve
from marl_rllib.experiment.schema import Experiment
from marl_rllib.launch import sweeps
from marl_rllib.policy import store
from marl_rllib.runs.folder import Run
from marl_rllib.runs.layout import CONFIG

_RESOLVED = {}


class Dial(FixedLengthEnv):
    """One step by default, in which each agent earns `scale` times its action, from 0 to 9."""

    agents = ("a_0", "a_1")

    def __init__(self, *, copies, device, scale=1, noise=0, tag="", steps=1):
        spec = EnvSpec(self.agents, (spaces.Box(0, 1, (1,)),) * 2, (spaces.Discrete(10),) * 2, 2)
        super().__init__(spec, steps, copies, device)
        self.scale, self.noise = scale, noise

    def restart(self, mask):
        pass

    def advance(self, action):
        luck = torch.rand(action.shape, generator=self.generator)
        return self.scale * action.float() + self.noise * luck

    def look(self):
        return torch.ones(self.copies, 2, 1), torch.ones(self.copies, 2)


class Counted(Dial):
    """It reports 9 minus the action as `misses`."""

    def advance(self, action):
        self.misses = 9.0 - action[:, 0]
        return super().advance(action)

    def info(self):
        return {"misses": self.misses}


class Doubled(Dial):
    def advance(self, action):
        return 2 * super().advance(action)


class Duel(Dial):
    """Each earns its action minus the other's."""

    agents = ("red_0", "blue_0")

    def advance(self, action):
        return (action - action.flip(1)).float()


def env(kind="Dial", **kwargs):
    return {"id": f"{__name__}:{kind}", "kwargs": kwargs}


def made_run(path, actions, rows=None, **keys):
    """`actions` has an entry per trial: an action, one for each team, or None for no policy."""
    keys = {"env": env(), "algorithm": "iql", "seed": list(range(len(actions))), **keys}
    experiment = Experiment.parse({"steps": 300, **keys})
    drawn = sweeps.drawn(experiment)
    resolved = [_resolved(sweeps.of_setting(experiment, params)) for params in drawn]
    whole = experiment if experiment.tune.space else resolved[0][0]
    with Run.create(
        path, whole.to_yaml(), sweeps.trial_names(whole), "test", name=whole.name
    ) as run:
        for trial, action in zip(run.trials, actions, strict=True):
            if action is None:
                continue
            setting, plan = resolved[int(trial.setting or 0)]
            trial.set_state("done")
            if trial.setting:
                trial.set_params(drawn[int(trial.setting)])
                (trial.path / CONFIG).write_text(setting.to_yaml())
            by_team = action if isinstance(action, tuple) else (action,) * len(plan.teams)
            weights = dict(zip(plan.teams, map(_always, plan.teams.values(), by_team), strict=True))
            store.write_description(trial.policy_folder, plan.spec, plan.describe_teams())
            store.write_weights(trial.policy_folder, ["best", "last"], weights, 300)
            counted = experiment.env.name.endswith("Counted")
            trial.write_metrics(rows or _rows(dict(zip(plan.teams, by_team, strict=True)), counted))
    return run


def _resolved(experiment):
    """Probing an environment is most of the cost of making a run."""
    if (key := experiment.to_yaml()) not in _RESOLVED:
        _RESOLVED[key] = resolve(experiment)
    return _RESOLVED[key]


def _always(team, action):
    policy = team.build_policy()
    with torch.no_grad():
        for parameter in policy.parameters():
            parameter.zero_()
            if parameter.numel() == 10:
                parameter.view(-1)[action] = 1
    return {f"policy.{name}": tensor for name, tensor in policy.state_dict().items()}


def _rows(actions, counted):
    """Logged returns are 100 above the true ones, so that no final score can come from them."""
    names = {"return/mean": next(iter(actions.values()))}
    names |= {f"return/teams/{team}/mean": action for team, action in actions.items()}
    names |= {"info/misses": -names["return/mean"]} if counted else {}
    values = {when + name: 100 + it for name, it in names.items() for when in ("", "evaluation/")}
    return [{"env_steps": 100 * n, "seconds": 2.0 * n, **values} for n in (1, 2, 3)]


def read_csv(path):
    return list(csv.DictReader(path.read_text().splitlines()))
