"""mamujoco/ROBOT-PARTS: a MuJoCo robot whose joints are split among agents."""

import json
import math
from typing import Any

import mujoco
import numpy as np
import torch
from gymnasium_robotics.envs.multiagent_mujoco.mujoco_multi import MultiAgentMujocoEnv
from numpy.typing import NDArray

from marl_rllib.envs.pictures.mujoco import draw_robot
from marl_rllib.errors import InputError

# The package has no list of these. The last two take any AGENTSxSEGMENTS.
_PARTS = {
    "Ant": ("2x4", "2x4d", "4x2"),
    "CoupledHalfCheetah": ("1p1",),
    "HalfCheetah": ("2x3", "6x1"),
    "Hopper": ("3x1",),
    "Humanoid": ("9|8",),
    "HumanoidStandup": ("9|8",),
    "Pusher": ("3p",),
    "Reacher": ("2x1",),
    "Swimmer": ("2x1",),
    "Walker2d": ("2x3",),
    "ManySegmentAnt": ("2x3",),
    "ManySegmentSwimmer": ("10x2",),
}
_PHYSICS = mujoco.mjtState.mjSTATE_INTEGRATION
_PLACES = ("xpos", "xipos")  # derived a substep ago, and read by the next step's reward


class Robot(MultiAgentMujocoEnv):
    """The package's PettingZoo environment, which can also be saved, and drawn with no display."""

    def __init__(self, *args: Any, speed_limit: float | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._speed_limit = speed_limit
        # Pusher's joints share one label, so the package orders them differently in each instance.
        if self.agent_obsk is not None:
            for by_distance in self.k_dicts:
                for joints in by_distance.values():
                    joints.sort(key=lambda joint: (joint.label, joint.act_ids or 0))
        self.observation_factorization = self.create_observation_mapping()

    def step(self, actions: Any) -> Any:
        """Under a speed limit, each step above it costs every agent 1."""
        *outcome, infos = super().step(actions)
        if self._speed_limit is None:
            return *outcome, infos
        for info in infos.values():
            if "x_velocity" not in info:
                raise InputError("env.kwargs.speed_limit: this robot does not travel")
            speed = math.hypot(info["x_velocity"], info.get("y_velocity", 0))
            info["cost"] = float(speed > self._speed_limit)
        return *outcome, infos

    def render(self) -> NDArray[Any]:
        robot = self.single_agent_env.unwrapped
        return np.asarray(draw_robot(robot.model, robot.data))

    def snapshot(self) -> dict[str, Any]:
        robot = self.single_agent_env.unwrapped
        physics = np.empty(mujoco.mj_stateSize(robot.model, _PHYSICS))
        mujoco.mj_getState(robot.model, robot.data, physics, _PHYSICS)
        return {
            "physics": torch.from_numpy(physics),
            "places": [torch.tensor(getattr(robot.data, name)) for name in _PLACES],
            "steps": self.single_agent_env.get_wrapper_attr("_elapsed_steps"),
            "random": json.dumps(robot.np_random.bit_generator.state),
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        robot = self.single_agent_env.unwrapped
        mujoco.mj_setState(robot.model, robot.data, snapshot["physics"].numpy(), _PHYSICS)
        for name, values in zip(_PLACES, snapshot["places"], strict=True):
            getattr(robot.data, name)[:] = values.numpy()
        self.single_agent_env.set_wrapper_attr("_elapsed_steps", snapshot["steps"])
        robot.np_random.bit_generator.state = json.loads(snapshot["random"])


def names() -> list[str]:
    return [f"{robot}-{parts}" for robot, splits in _PARTS.items() for parts in splits]


def make(
    name: str, /, agent_obsk: int | None = 1, speed_limit: float | None = None, **kwargs: Any
) -> Robot:
    robot, parts = name.split("-")
    if robot == "CoupledHalfCheetah":
        raise InputError(
            f"env.id: mamujoco/{name} is not supported: gymnasium-robotics reads its tendon's "
            "Jacobian as a dense matrix, which today's MuJoCo does not give."
        )
    before = mujoco.get_mju_user_warning()
    # Else each cheetah prints that its model is dated, and leaves a MUJOCO_LOG.TXT behind.
    mujoco.set_mju_user_warning(lambda _: None)
    try:
        env = Robot(robot, parts, agent_obsk, speed_limit=speed_limit, **kwargs)
    finally:
        mujoco.set_mju_user_warning(before)
    env.metadata = env.metadata | {"render_fps": round(1 / env.single_agent_env.unwrapped.dt)}
    return env
