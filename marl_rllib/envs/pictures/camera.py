"""One copy of any environment, which gives a picture at every step."""

import os
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from marl_rllib.envs.batched.foraging import Foraging
from marl_rllib.envs.batched.games import StageGame
from marl_rllib.envs.batched.guard import Guarded
from marl_rllib.envs.batched.ising import Ising
from marl_rllib.envs.batched.particles import ParticleEnv
from marl_rllib.envs.batched.squeeze import GaussianSqueeze
from marl_rllib.envs.batched.warehouse import Warehouse
from marl_rllib.envs.faults import described, no_exit
from marl_rllib.envs.loading.arguments import parameters, takes_any_keyword
from marl_rllib.envs.loading.factory import opened_factory
from marl_rllib.envs.loading.make import is_batched, make_env
from marl_rllib.envs.pictures.canvas import Painter
from marl_rllib.envs.pictures.games import Payoffs, Spins, Squeeze
from marl_rllib.envs.pictures.grids import Field, Shelves
from marl_rllib.envs.pictures.particles import ParticlePainter
from marl_rllib.envs.protocol import BatchedEnv, Observation, Step
from marl_rllib.envs.python.env import PythonEnv
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.errors import InputError

MODE = "rgb_array"
_PAINTERS: dict[type, Callable[[Any], Painter]] = {
    ParticleEnv: ParticlePainter,
    StageGame: Payoffs,
    Foraging: Field,
    Warehouse: Shelves,
    Ising: Spins,
    GaussianSqueeze: Squeeze,
}


class Camera(BatchedEnv):
    """Calls `show(picture, starts_an_episode)`. `fps` is the rate that the environment asks for."""

    def __init__(self, settings: EnvSettings, show: Callable[[Image.Image, bool], None]) -> None:
        # Not the dummy video driver, under which highway-env draws nothing.
        os.environ.update(SDL_VIDEODRIVER="offscreen", SDL_AUDIODRIVER="dummy")
        self._env = env = _make_drawable(settings)
        self.spec, self.copies, self.device = env.spec, env.copies, env.device
        self.runs_controllers = env.runs_controllers
        self._name, self._show, self._fresh = settings.name, show, True
        own: Any = env.env if isinstance(env, Guarded) else env
        if isinstance(env, PythonEnv):
            own = env.envs[0]
        self._own, self._painter = own, _painter_for(own)
        metadata = getattr(own, "metadata", None)
        asked = metadata.get("render_fps") if isinstance(metadata, dict) else None
        self.fps: float = asked or (self._painter or Painter).fps

    def seed(self, seed: int) -> None:
        self._env.seed(seed)

    def adjust(self, **options: Any) -> None:
        self._env.adjust(**options)

    def observe_precisely(self, precise: bool) -> None:
        self._env.observe_precisely(precise)

    def reset(self, mask: Tensor | None = None) -> Observation:
        self._env.with_state, self._env.with_places = self.with_state, self.with_places
        self._fresh = True  # drawn at the next step, since the last reset starts no episode
        return self._env.reset(mask)

    def step(self, action: Tensor) -> Step:
        if self._fresh:
            self._show(self._picture(None), True)
        self._fresh, step = False, self._env.step(action)
        self._show(self._picture(action[0]), False)
        return step

    def close(self) -> None:
        self._env.close()

    def _picture(self, action: Tensor | None) -> Image.Image:
        if self._painter:
            return self._painter(action)
        try:
            frame = _render(self._own)
        except NotImplementedError:
            frame = None
        except Exception as error:
            windowed = "pyglet" in traceback.format_exc()
            advice = " It draws in a window, so it needs a display." if windowed else ""
            raise InputError(
                f"{self._name} cannot be filmed: render() raised {described(error)}.{advice}"
            ) from error
        return _as_image(frame, self._name)


def _make_drawable(settings: EnvSettings) -> BatchedEnv:
    """With render_mode="rgb_array": as an argument if it takes one, and else as an attribute."""
    settings = settings.each_scenario()[0]
    if is_batched(settings):
        return make_env(settings, 1)
    settings = settings.model_copy(update={"processes": False})  # one copy meets no other
    with opened_factory(settings) as factory:
        names, takes_any = list(parameters(factory)), takes_any_keyword(factory)
    if "render_mode" in (*names, *settings.kwargs):
        return make_env(_with_mode(settings), 1)
    if takes_any:
        with suppress(InputError):  # what the arguments are passed on to may not take it
            return make_env(_with_mode(settings), 1)
    env = make_env(settings, 1)
    if isinstance(env, PythonEnv):
        with suppress(AttributeError):
            getattr(env.envs[0], "unwrapped", env.envs[0]).render_mode = MODE
    return env


def _with_mode(settings: EnvSettings) -> EnvSettings:
    return settings.model_copy(update={"kwargs": {**settings.kwargs, "render_mode": MODE}})


def _painter_for(env: Any) -> Painter | None:
    """For a built-in environment, unless a class derived from it draws itself."""
    painters = (painter for kind, painter in _PAINTERS.items() if isinstance(env, kind))
    return None if hasattr(env, "render") else next((each(env) for each in painters), None)


@no_exit
def _render(env: Any) -> Any:
    """Older environments take the mode here, and today's wrappers do not pass it on."""
    for owner in (env, getattr(env, "unwrapped", None)):
        if callable(render := getattr(owner, "render", None)) and "mode" in parameters(render):
            return render(mode=MODE)
    return env.render() if callable(getattr(env, "render", None)) else None


def _as_image(frame: Any, name: str) -> Image.Image:
    if isinstance(frame, Image.Image):
        return frame.convert("RGB")
    pixels = np.asarray(frame.detach().cpu() if isinstance(frame, Tensor) else frame)
    shaped = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in (1, 3, 4))
    if not (shaped and pixels.size and pixels.dtype.kind in "biuf"):
        got = f"shape {list(pixels.shape)}" if pixels.ndim else f"{frame!r:.40}"
        raise InputError(
            f"{name} cannot be filmed: it needs a render() that returns a picture as an array "
            f"[height, width, 3] (got {got}). See docs/videos.md."
        )
    if pixels.dtype.kind in "bf" and np.nanmax(pixels) <= 1:
        pixels = pixels * 255.0
    pixels = np.nan_to_num(pixels).clip(0, 255).astype(np.uint8)
    grey = pixels.ndim == 3 and pixels.shape[2] == 1
    return Image.fromarray(pixels[..., 0] if grey else pixels).convert("RGB")
