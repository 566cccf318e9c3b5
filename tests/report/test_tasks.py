"""What is pooled, what is scored against whom, and the curves."""

import numpy as np
import pytest

from marl_rllib import InputError
from marl_rllib.play.players import Match, Venue
from marl_rllib.play.scores import score, score_match
from marl_rllib.report import final_scores, scorer, sections
from marl_rllib.report.comparison import Comparison
from marl_rllib.report.curves import curve_of
from marl_rllib.report.records import read_records
from marl_rllib.report.tasks import tasks_of
from marl_rllib.runs.folder import Run
from marl_rllib.runs.players import open_player
from tests.report.making import env, made_run
from tests.support.paths import SAMPLES


@pytest.fixture
def run(tmp_path):
    paths = (tmp_path / f"run-{number}" for number in range(99))
    return lambda *args, **keys: made_run(next(paths), *args, **keys)


@pytest.fixture
def judge(tmp_path):
    """Scores runs, and gives their tasks and the scorer."""

    def judge(*runs, **options):
        rules = {"episodes": 4, "checkpoint": "best", "sample": None, "env": None, "against": None}
        made = scorer.Scorer(scorer.Terms(**rules | options), tmp_path)
        tasks = tasks_of(read_records(runs))
        for task in tasks:
            final_scores.require_playable(task, made)
            final_scores.score_task(task, made, lambda record: None)
        return tasks, made

    return judge


def scores(tasks):
    return {t.name.split(":")[1]: {m.name: list(m.scores) for m in t.methods} for t in tasks}


def test_only_trials_that_differ_in_their_seed_are_pooled(run, judge):
    first = run([1, 2])
    others = [
        run([3], seed=7, name="another name", checkpoint={"keep": 1}),
        run([4], algorithm={"name": "iql", "lr": 0.5}),
        run([5], algorithm="vdn"),
        run([6], algorithm="vdn", steps="2M"),
        run([7], env=env(scale=10)),
    ]
    assert scores(judge(first, *others, first)[0]) == {
        "Dial": {
            f"iql lr={read_records([first])[0].config.algorithm['lr']}": [1, 2, 3],
            "iql lr=0.5": [4],
            "vdn steps=300": [5],
            "vdn steps=2M": [6],
        },
        "Dial scale=10": {"iql": [70]},
    }


def test_the_same_seed_counts_once_and_an_extended_run_stands_apart(run, judge):
    short, full, extended = run([1], [{"env_steps": 5, "seconds": 1}]), run([2]), run([3])
    extended.record(last_step=9_000)
    records = read_records([short, full])
    tasks_of(records)
    assert "the seed and the settings of" in records[0].problem and not records[1].problem
    assert scores(judge(short, full, extended)[0])["Dial"] == {
        "iql": [2],
        "iql extended_to=9k": [3],
    }


def test_a_damaged_policy_loses_only_its_own_score(run, judge):
    made = run([1, 2, None])
    (made.trials[0].policy_folder / "best.safetensors").write_bytes(b"cut short")
    (task,), _ = judge(made)
    assert [it.score for it in task.records] == [None, 2, None]
    assert "damaged" in task.records[0].problem and "no policy yet" in task.records[2].problem
    assert scores(judge(made, checkpoint="last")[0]) == {"Dial": {"iql": [1, 2]}}


def test_another_environment_must_fit(run, judge):
    made = run([3], env=env(scale=10))
    assert scores(judge(made, env=env("Doubled")["id"])[0]) == {"Dial": {"iql": [60]}}
    with pytest.raises(InputError, match=r"--env .* has the agents"):
        judge(made, env=env("Duel")["id"])


def test_on_a_suite_only_new_policies_and_new_rules_are_played(run, judge, monkeypatch):
    played = []
    monkeypatch.setattr(scorer, "score", lambda *a, **k: played.append(1) or score(*a, **k))

    def plays(*runs, **options):
        played.clear()
        judge(*runs, **options)
        return len(played)

    def game(actions, best=1, **keys):
        kwargs = {"payoff": [[best] * 10] * 10}
        return run(actions, env={"id": "batched/matrix", "kwargs": kwargs}, **keys)

    first, second = game([1, 2]), game([3], algorithm="vdn")
    assert [plays(first), plays(first), plays(first, second)] == [2, 0, 1]
    assert plays(game([1, 9])) == plays(game([1], best=2)) == 1
    assert plays(second, episodes=5) == plays(second, sample=True) == 1
    assert plays(second, sample=False) == 0


def test_a_score_is_what_evaluate_gives_with_the_trials_seed(run, judge):
    made = run([1, 1], env=env(noise=1))
    first, second = judge(made)[0][0].records
    play = {"episodes": 4, "seed": 1}
    player = open_player(str(made.path), "", "seed-1")
    same = score_match(Match(Venue.of(second.config, player), player), **play)
    assert first.score != second.score == pytest.approx(same["return"]["mean"])


def test_learning_opponents_are_replaced_for_the_score_and_met_in_cross_play(run, judge):
    teams = {"red": None, "blue": None}
    first = run([(8, 1), (6, 3)], env=env("Duel"), teams=teams)
    second = run([(4, 4), (2, 2)], env=env("Duel"), teams={"red": None, "blue": {"same_as": "red"}})
    (task,), made = judge(first, second, episodes=2_000)
    assert task.against == "random" and task.logged("return") == "evaluation/return/teams/red/mean"
    assert [it.score for it in task.records] == pytest.approx([3.5, 1.5, -0.5, -2.5], abs=0.2)
    matrix = final_scores.cross_play(task, made)
    assert matrix.names == ["iql", "iql self-play"] and matrix.returns == [[5, 4], [1, 0]]
    assert matrix.win_rates == [[1, 1], [1, 0.5]]  # a seed's own opponent would give 0 for 0.5
    (task,), made = judge(first, against=str(second.path))
    assert [it.score for it in task.records] == [4, 2]
    assert final_scores.cross_play(task, made).returns == [[7, 5], [5, 3]]


@pytest.mark.slow
def test_a_fixed_opponent_makes_another_task_and_allies_are_no_opponents(run, judge):
    duels = [
        run([(5, 1)], env=env("Duel"), teams={"red": None, "blue": it}) for it in ("random", None)
    ]
    assert [task.learning_opponents for task in judge(*duels)[0]] == [[], ["blue"]]
    allies = run([3], teams={"a": {"agents": "a_0"}, "b": {"agents": "a_1", "algorithm": "ippo"}})
    (task,), made = judge(allies)
    assert scores([task]) == {"Dial": {"iql + ippo": [3]}} and not task.against
    assert final_scores.cross_play(task, made) is None


@pytest.mark.slow
def test_across_tasks_each_is_scaled_by_all_its_trials(run, judge):
    runs = [run([2, 4]), run([6], algorithm="vdn"), run([0], algorithm="ippo")]
    runs += [run([9, 7], env=env(scale=10)), run([5], algorithm="vdn", env=env(scale=10))]
    means = Comparison.across(judge(*runs)[0]).means
    assert {name: it.value for name, it in means.items()} == pytest.approx(
        {"iql": 0.625, "vdn": 0.5}
    )


def test_curves_of_unlike_lengths_are_never_extended(run):
    made = run([1, 1, 1], evaluation={"episodes": 0})
    logged = [{100: 0, 200: 1, 300: 2}, {100: 3, 300: 5}, {100: 6, 200: 7}]
    for trial, values in zip(made.trials, logged, strict=True):
        pace = 1 + trial.seed
        trial.write_metrics(
            [{"env_steps": n, "seconds": n * pace, "return/mean": it} for n, it in values.items()]
        )
    (task,) = tasks_of(read_records([made]))
    curve = curve_of(task.methods[0], task.logged("return"))
    assert list(curve.band.value) == [3, 4, 3.5] and list(curve.seconds) == [200, 400, 450]
    np.testing.assert_allclose([curve.whole, curve.band.low], [[3, 4, np.nan], [0, 1, np.nan]])


def test_a_run_of_the_first_format_is_scored(judge):
    (task,), _ = judge(Run(SAMPLES / "run-format-1"))
    assert len(task.records[0].returns) == 4


def test_an_opponent_that_is_still_training_is_the_same_for_every_trial(run, judge):
    duel = {"env": env("Duel"), "teams": {"red": None, "blue": None}}
    ours, theirs = run([(8, 1), (6, 3)], **duel), run([(4, 4), (2, 2)], **duel)
    (task,), made = judge(ours, against=str(theirs.path))
    now, later = (trial.policy_folder / "best.safetensors" for trial in theirs.trials)
    now.write_bytes(later.read_bytes())
    final_scores.score_task(task, made, lambda record: None)
    assert [it.score for it in task.records] == [4, 2]


def test_notes_tell_of_a_failure(run, judge):
    made = run([1, None])
    made.trials[1].set_state("failed")
    (task,), judged = judge(made)
    notes = sections.of_task(task, Comparison.within(task), {}, None, {}, judged.rules).notes
    assert "it failed before" in " ".join(notes)


def test_a_config_that_cannot_be_read_names_its_run(run):
    made = run([1])
    (made.path / "config.yaml").write_text("env: batched/two_step\nalgorithm: iql\nnovelty: 1")
    with pytest.raises(InputError, match=r"run-0.config.yaml: .*novelty"):
        read_records([made])
