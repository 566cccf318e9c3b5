"""Environments to film, runs made without training, and the frames of a video."""

import imageio.v2 as imageio
import numpy as np
import yaml
from gymnasium import spaces
from pettingzoo import ParallelEnv

from marl_rllib.experiment.schema import Experiment
from marl_rllib.planning.planner import make_plan
from marl_rllib.policy import store
from marl_rllib.runs.folder import Run


def untrained_run(folder, env, algorithm="ippo"):
    config = {"env": env, "algorithm": {"name": algorithm, "hidden": [8]}}
    plan = make_plan(Experiment.parse(config), config["algorithm"], 0)
    weights = {name: plan.build_method(name).state_dict() for name in plan.learning}
    with Run.create(folder, yaml.safe_dump(config), ["seed-0"], plan.env.name) as run:
        store.write_description(run.trial().policy_folder, plan.spec, plan.describe_teams())
        store.write_weights(run.trial().policy_folder, ["last"], weights, 0)
    return folder


def frames(video):
    """[frames, height, width, 3]"""
    with imageio.get_reader(video) as reader:
        return np.stack([frame[..., :3] for frame in reader]).astype(np.int16)


class Lamp(ParallelEnv):
    """Its picture is 33 by 21, and its red is 40 times the step. `fault` spoils the third one."""

    metadata = {"render_fps": 2}
    possible_agents = ["a"]

    def __init__(self, length=3, fault=None):
        self.length, self.fault, self.render_mode = length, fault, None

    def observation_space(self, agent):
        return spaces.Discrete(1)

    action_space = observation_space

    def reset(self, seed=None, options=None):
        self.agents, self.time = ["a"], 0
        return {"a": 0}, {}

    def step(self, actions):
        self.time += 1
        self.agents = ["a"] * (self.time < self.length)
        return {"a": 0}, 1.0, False, not self.agents, {}

    def render(self):
        assert self.render_mode == "rgb_array"
        picture = np.full((21, 33, 3), (40 * self.time % 256, 0, 0), np.uint8)
        match self.fault if self.time == 2 else None:
            case "raise":
                raise KeyError("the lamp broke")
            case "text":
                return "a lamp"
            case "channels first":
                return picture.transpose(2, 0, 1)
            case "floats":
                return picture / 255
            case "alpha":
                return np.dstack([picture, np.full((21, 33), 255, np.uint8)])
            case "larger":
                return picture.repeat(20, 0).repeat(20, 1)
        return picture


def passes_arguments_on(**kwargs):
    return Lamp(**kwargs)


def takes_a_mode(render_mode=None):
    lamp = Lamp()
    if render_mode != "rgb_array":
        lamp.render = None
    lamp.render_mode = render_mode
    return lamp


class OldLamp(Lamp):
    def render(self, mode="human"):
        self.render_mode = mode
        return super().render()
