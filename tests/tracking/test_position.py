"""Which of a trial's rows a W&B server holds."""

import pytest

from marl_rllib.tracking.position import Position, on_server

ROWS = [100, 200, 300, 400, 500]


@pytest.mark.parametrize(
    ("last_step", "summary", "env_steps"),
    [
        pytest.param(-1, Position(), 0, id="a new run"),
        pytest.param(2, Position(2, 300), 300, id="a whole upload"),
        pytest.param(8, Position(8, 900), 900, id="steps that the trial has lost"),
        pytest.param(3, Position(1, 200), 400, id="a summary behind the history"),
        pytest.param(2, Position(), 300, id="no summary"),
        pytest.param(300, Position(300, 300), 300, id="0.2"),
        pytest.param(300, Position(100, 100), 300, id="0.2, with a summary behind"),
        pytest.param(300, Position(), 300, id="0.2, with no summary"),
        pytest.param(202, Position(201, 300), 400, id="0.2 and then a resume"),
    ],
)
def test_the_last_row_is_found(last_step, summary, env_steps):
    assert on_server(last_step, summary, ROWS) == (last_step, env_steps)
