"""Pictures of the particle environments."""

from collections import deque

from torch import Tensor

from marl_rllib.envs.batched.particles import GoalEnv, ParticleEnv
from marl_rllib.envs.batched.speaker_listener import SimpleSpeakerListener
from marl_rllib.envs.pictures.canvas import (
    AMBER,
    BLUE,
    FAINT,
    GREEN,
    GREY,
    INK,
    PAPER,
    RED,
    Canvas,
    Painter,
    tint,
)

_TRAIL_STEPS = 8
_LEAST_VIEW = 1.25  # from the centre to the picture's edge; episodes start within 1


class ParticlePainter(Painter):
    """Adversaries are red, other agents blue, and a goal green. A dark rim is a collision."""

    env: ParticleEnv

    def paint(self, canvas: Canvas, action: Tensor | None) -> str:
        env = self.env
        if action is None:
            self._trail: deque[Tensor] = deque(maxlen=_TRAIL_STEPS)
            self._view = _LEAST_VIEW
        self._trail.append(env.position[0].clone())
        # The view only widens within an episode, so that the picture does not pulse.
        self._view = max(self._view, float(self._trail[-1].abs().max()) + 0.2)
        unit = 0.5 / self._view
        canvas.box((0.5 - unit, 0.5 - unit), (0.5 + unit, 0.5 + unit), None, tint(FAINT, 0.6))

        colours = [RED if body.name.startswith("adversary") else BLUE for body in env.bodies]
        paths = [self._on_canvas(position) for position in self._trail]
        for age in range(1, len(paths)):
            for start, end, colour in zip(paths[age - 1], paths[age], colours, strict=True):
                canvas.line([start, end], tint(colour, 0.5 * age / len(paths)), 0.012)
        touching = env.touching()[0].any(1) & env.agents_collide
        for body, at, colour, hit in zip(env.bodies, paths[-1], colours, touching, strict=True):
            canvas.disc(at, body.radius * unit, tint(colour, 0.7), INK if hit else colour)
        # Landmarks go on top, since the point is often to cover them.
        goal = int(env.goal[0]) if isinstance(env, GoalEnv) else None
        others = AMBER if goal is None else GREY
        for index, at in enumerate(self._on_canvas(env.landmarks[0])):
            if env.landmark_radius is not None:
                canvas.disc(at, env.landmark_radius * unit, GREY)
            else:
                canvas.disc(at, 0.06 * unit, GREEN if index == goal else others, PAPER)
        if isinstance(env, SimpleSpeakerListener):
            x, y = paths[-1][0]
            word = "ABC"[int(env.said[0].argmax())] if action is not None else "..."
            canvas.text((x, y - 0.075 * unit - 0.03), f"says {word}")
        return ""

    def _on_canvas(self, places: Tensor) -> list[tuple[float, float]]:
        return [(0.5 + x / 2, 0.5 - y / 2) for x, y in (places / self._view).tolist()]
