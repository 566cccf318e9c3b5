import json

import numpy as np
import pytest
from PIL import Image
from scipy import stats

from marl_rllib.report.ratings import bradley_terry, wilson
from tests.report.making import env, made_run, read_csv


def played(marl, out, *runs):
    status, said, errors = marl("tournament", *runs, "--out", out, "--episodes", 10, "--json")
    assert status == 0, errors
    assert json.loads((out / "tournament.json").read_text()) == {"format": 1, **json.loads(said)}
    assert Image.open(out / "matrix.png").width > 200
    return json.loads(said)


def means(entries):
    return [each["mean"] if isinstance(each, dict) else means(each) for each in entries]


def test_opponents_swap_seats(marl, tmp_path):
    first = made_run(tmp_path / "a", [(9, 1), (5, 5)], env=env("Duel")).path
    second = made_run(tmp_path / "=b", [(5, 0)], env=env("Duel")).path
    found = played(marl, tmp_path / "out", first, second)
    assert found["players"] == ["a seed-0", "a seed-1", "=b"] and found["opposed"]
    assert means(found["matrices"]["score"]) == [
        [0.5, 0.5, 0.5],
        [0.5, 0.5, 0.75],
        [0.5, 0.25, 0.5],
    ]
    assert means(found["matrices"]["win_rate"])[1] == [0.5, 0, 0.5]
    assert means(found["matrices"]["return"])[0] == [0, 0, 2.5]
    assert np.argsort(means(found["by_player"]["rating"])).tolist() == [2, 0, 1]
    assert read_csv(tmp_path / "out/players.csv")[-1]["player"] == "'=b"


def test_partners_each_play_half_of_the_team(marl, tmp_path):
    found = played(marl, tmp_path / "out", made_run(tmp_path / "a", [2, 4, 9]).path)
    assert means(found["matrices"]["return"]) == [[2, 3, 5.5], [3, 4, 6.5], [5.5, 6.5, 9]]
    assert means(found["by_player"]["self_play"]) == [2, 4, 9]
    assert means(found["by_player"]["cross_play"]) == [4.25, 4.75, 6]
    said = marl("tournament", *tmp_path.iterdir(), "--out", tmp_path / "out", "--episodes", 2)[1]
    assert "Cross play" in said and "(3) a seed-2" in said


def test_one_trial_is_refused_and_a_users_file_is_kept(marl, tmp_path):
    alone, out = made_run(tmp_path / "a", [2]).path, tmp_path / "out"
    assert "takes 2 to 32 players" in marl("tournament", alone, "--out", out)[2]
    out.mkdir(), (out / "matrix.csv").write_text("mine")
    status, _, errors = marl("tournament", made_run(tmp_path / "b", [1, 2]).path, "--out", out)
    assert status == 2 and "never overwritten" in errors


def test_against_names_the_other_sides_trial(marl, tmp_path):
    run = made_run(tmp_path / "a", [(9, 1), (5, 5)], env=env("Duel")).path
    _, said, errors = marl("evaluate", run, "--against", run, "--json")
    assert json.loads(said)["return"]["mean"] == 8 and "plays against itself" in errors
    _, said, errors = marl("evaluate", run, "--against-trial", 1, "--json")
    assert json.loads(said)["return"]["mean"] == 4 and not errors
    assert json.loads(said)["against_trial"] == "seed-1"


def test_ratings_recover_the_odds_that_made_the_results():
    true = np.array([-300.0, -50, 100, 250])
    chance = 1 / (1 + 10 ** ((true - true[:, None]) / 400))
    np.testing.assert_allclose(bradley_terry(1e6 * chance), true, atol=0.01)
    unbeaten = bradley_terry(np.array([[0, 99.5], [0, 0]]))
    assert unbeaten[0] - unbeaten[1] == pytest.approx(400 * np.log10(200))


@pytest.mark.parametrize("wins", [0, 7, 20])
def test_an_interval_is_wilsons(wins):
    expected = stats.binomtest(wins, 20).proportion_ci(method="wilson")
    assert wilson(wins, 20)[1:] == pytest.approx(expected, abs=1e-6)


def test_a_tournament_leaves_out_a_trial_without_a_policy(marl, tmp_path):
    run = made_run(tmp_path / "a", [2, 4, None]).path
    status, _, errors = marl("tournament", run, "--out", tmp_path / "out", "--episodes", 2)
    assert status == 0 and "seed-2 has no policy" in " ".join(errors.split())
