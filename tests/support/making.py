"""Plans, methods and batches, made without Ray."""

from dataclasses import dataclass

import torch

from marl_rllib.algorithms.registry import ALGORITHMS, method_class
from marl_rllib.envs.make import make_env
from marl_rllib.rllib.classes import config_class
from marl_rllib.training.collector import Collector
from marl_rllib.training.plan import Plan, make_plan
from marl_rllib.training.settings import TrialSettings
from marl_rllib.training.updater import Updater
from tests.support.envs import Skirmish

CPU = torch.device("cpu")
# Every algorithm with each kind of action that it takes: (name, continuous).
VARIANTS = [
    (name, continuous)
    for name in ALGORITHMS
    for continuous in (False, True)
    if (method_class(name).continuous if continuous else method_class(name).discrete)
]


@dataclass
class Rig:
    """A trial's parts. `method` and `batch()` are the first team's."""

    plan: Plan
    methods: dict
    collector: Collector

    @property
    def team(self):
        return next(iter(self.methods))

    @property
    def method(self):
        return self.methods[self.team]

    def batch(self):
        return self.collector.collect().batches[self.team]

    def updater(self):
        return Updater(self.team, self.method, self.plan, CPU)


def rig(algorithm, env=Skirmish, kwargs=None, trial=None, seed=0, **settings):
    trial = {"env": {"id": env, "kwargs": kwargs}, "resources": {"envs": 5}, **(trial or {})}
    settings = method_class(algorithm).Settings.parse({"hidden": [8], **settings})
    plan = make_plan(TrialSettings.parse(trial), algorithm, settings, seed)
    methods = {name: team.build(seed) for name, team in plan.teams.items()}
    for method in methods.values():
        method.policy.head.exploration.fill_(0.3)
    policies = {name: method.policy for name, method in methods.items()}
    return Rig(plan, methods, Collector(plan, make_env(plan.env, plan.copies), policies))


@torch.no_grad()
def shake(module, size=0.3):
    """Moves every weight, so that a target differs from its online network."""
    generator = torch.Generator().manual_seed(1)
    for parameter in module.parameters():
        parameter += size * torch.randn(parameter.shape, generator=generator)


def losses(method, batch):
    with torch.no_grad():
        batch = method.prepare(batch)
    return {phase.name: phase.loss(batch) for phase in method.phases()}


def config(algorithm, env, kwargs=None, seed=0, **settings):
    made = config_class(algorithm)().environment(env, env_config=kwargs or {})
    return made.training(**settings).debugging(seed=seed)


def finish(algorithm):
    """Trains to the configured number of steps, and gives the last result."""
    while not (result := algorithm.train())["done"]:
        pass
    return result


def weights(algorithm):
    by_team = algorithm.on_learner(lambda learner: learner.weights())
    return {(team, name): w.clone() for team, each in by_team.items() for name, w in each.items()}


def same(first, second):
    return first.keys() == second.keys() and all(first[key].equal(second[key]) for key in first)
