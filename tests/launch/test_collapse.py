"""A run whose score falls far below its best says so."""

import pytest

from marl_rllib.runs.collapse import fall_from_best


def rows(scores, deviation=1.0, **more):
    return [
        {
            "env_steps": 1_000 * step,
            "evaluation/return/mean": score,
            "evaluation/return/std": deviation,
            **more,
        }
        for step, score in enumerate(scores, 1)
    ]


def test_a_fall_is_told_with_the_best_score_and_its_step():
    assert "fallen to -18, from -9 at step 3,000" in fall_from_best(rows([-20, -12, -9, -18]), 16)


@pytest.mark.parametrize(
    "told",
    [
        rows([0, 10, 20, 15]),
        rows([0, 20, 2, 19]),
        rows([0, 3, 0], deviation=5),
        rows([0, 20], stage=0) + rows([1], stage=1),
    ],
    ids=["a dip", "a recovery", "noise", "a harder stage"],
)
def test_other_curves_are_not(told):
    assert not fall_from_best(told, 16)


def test_the_command_says_so(marl_on_shared_ray, tmp_path):
    (tmp_path / "sour.py").write_text(
        "from tests.support.envs import Cue\n"
        "class Sour(Cue):\n"
        "    steps = 0\n"
        "    def advance(self, action):\n"
        "        Sour.steps += len(action)\n"
        "        return super().advance(action) * 0 + (1_000 < Sour.steps < 3_900)\n"
    )
    options = ["--env", f"{tmp_path}/sour.py:Sour", "--steps", 4_000, "--out", tmp_path / "run"]
    changes = ["evaluation.every=500", "resources.envs=10", "algorithm.batch_steps=500"]
    status, output, errors = marl_on_shared_ray(
        "train", "--algo", "ia2c", *options, *(f"--set={it}" for it in changes), "--debug"
    )
    assert status == 0 and "The score has fallen to 0, from 5" in " ".join(
        (output + errors).split()
    )
