"""The built-in environments' pictures show what happened."""

import numpy as np
import pytest
import torch

from marl_rllib.envs.pictures.camera import Camera
from marl_rllib.envs.pictures.canvas import AMBER, BLUE, GREEN, INK, RED, SIDE, tint
from marl_rllib.envs.settings import BUILT_IN, EnvSettings


def shoot(env_id, *actions, kwargs=None, **settings):
    """The pictures from the start on, and the last step."""
    pictures = []
    camera = Camera(
        EnvSettings(id=env_id, kwargs=kwargs, **settings),
        lambda picture, _: pictures.append(np.asarray(picture)),
    )
    camera.reset()
    for action in actions:
        step = camera.step(torch.as_tensor(action).expand(1, camera.spec.size))
    return pictures, step


def where(picture, colour):
    """The places (x, y) of the pixels of this colour, as shares of the side."""
    return (np.argwhere((picture == colour).all(-1))[:, ::-1] + 0.5) / SIDE


@pytest.mark.parametrize("env_id", BUILT_IN)
def test_every_built_in_environment_is_drawn_and_moves(env_id):
    (start, *_, end), _ = shoot(env_id, 1, 1, state="observations")
    above_the_caption = slice(int(0.92 * SIDE))
    assert (start != end)[above_the_caption].any()


def test_particles_are_drawn_where_they_are():
    (_, picture), step = shoot("batched/simple_spread", 0, kwargs={"N": 1})
    _, agent, to_landmark = step.observation.obs.view(3, 2).numpy()
    for colour, place in ((tint(BLUE, 0.7), agent), (AMBER, agent + to_landmark)):
        expected = 0.5 + place * [0.4, -0.4]
        assert where(picture, colour).mean(0) == pytest.approx(expected, abs=0.005)


def test_particles_that_leave_the_square_stay_in_the_picture():
    pictures, step = shoot("batched/simple_adversary", *[2] * 15)
    assert step.observation.obs.abs().max() > 1.25
    assert all(len(where(pictures[-1], each)) for each in (tint(RED, 0.7), tint(BLUE, 0.7), GREEN))


@pytest.mark.parametrize(("row", "column"), [(0, 2), (2, 1)])
def test_the_cell_that_was_played_is_framed(row, column):
    (start, end), _ = shoot("batched/matrix", [row, column])
    frame = where((end * (start != end))[: int(0.92 * SIDE)], INK)
    centre = np.array([0.54, 0.53]) + 0.7 / 3 * (np.array([column, row]) - 1)
    assert frame.mean(0) == pytest.approx(centre, abs=0.01)


def test_spins_are_drawn_by_row_and_column():
    up = [1, 0, 0, 0, 0, 0] * 4
    pictures, _ = shoot("batched/ising", up, up, kwargs={"size": 6, "height": 4})
    blue, amber = where(pictures[-1], tint(BLUE, 0.85)), where(pictures[-1], tint(AMBER, 0.6))
    assert len(amber) / len(blue) == pytest.approx(5, rel=0.05)
    assert blue[:, 0].max() < amber[:, 0].min()


def test_the_sum_is_marked_on_the_payoff_curve():
    pictures, _ = shoot("batched/gaussian_squeeze", 4, 9)
    near_the_peak, at_the_end = (where(each, RED).mean(0) for each in pictures[1:])
    assert near_the_peak == pytest.approx([0.08 + 0.84 * 4 / 9, 0.15], abs=0.01)
    assert at_the_end == pytest.approx([0.92, 0.46], abs=0.01)
