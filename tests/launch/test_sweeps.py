"""Search spaces, proposals and ranking. tests/cli/test_sweep.py runs whole sweeps."""

import math
import statistics

import pytest
from rich.console import Console

from marl_rllib import InputError
from marl_rllib.cli.trials import check_experiment
from marl_rllib.experiment.reader import parse_change, read_experiment, read_stored
from marl_rllib.experiment.resolution import resolve
from marl_rllib.launch import searchers, sweeps
from marl_rllib.tracking.progress import TrainingProgress
from tests.support.tuning import created, experiment_of

BASE = {"env": "batched/simple_spread", "algorithm": "qmix", "steps": 900}
SCORE = "evaluation/return/mean"


def sweep(folder, space, seed=0, **tune):
    return experiment_of(folder, **BASE, seed=seed, tune={"space": space, **tune})


def ended(trial, *scores, state="done"):
    trial.set_state(state)
    trial.write_metrics(
        [{"env_steps": 300 * (n + 1), SCORE: each} for n, each in enumerate(scores)]
    )


def test_grids_multiply_and_the_rest_is_drawn(tmp_path):
    space = {
        "algorithm": ["vdn", "iql"],
        "env": {"kwargs": {"N": {"grid": [2, 3, 4]}}},
        "Algorithm.LR": {"log-uniform": ["1e-5", 0.1]},
        "algorithm.tau": {"uniform": [0.2, 0.4]},
        "algorithm.batch_steps": {"integer": [1, 3]},
        "algorithm.hidden": {"choice": [[8], [8, 8]]},
    }
    experiment = sweep(tmp_path, space, samples=50)
    drawn = sweeps.drawn(experiment)
    values = {key: [each[key] for each in drawn] for key in drawn[0]}
    pairs = list(zip(values["algorithm"], values["env.kwargs.N"], strict=True))
    assert [pairs.count(pair) for pair in set(pairs)] == [50] * 6
    assert statistics.mean(map(math.log10, values["algorithm.lr"])) == pytest.approx(-3, abs=0.2)
    assert 0.2 <= min(values["algorithm.tau"]) < 0.21 and 0.39 < max(values["algorithm.tau"]) <= 0.4
    assert set(values["algorithm.batch_steps"]) == {1, 2, 3}
    setting = sweeps.of_setting(experiment, drawn[-1])
    assert (setting.algorithm_name, setting.env.kwargs) == ("iql", {"N": 4})
    assert setting.settings().lr == drawn[-1]["algorithm.lr"] and not setting.tune.space
    with created(experiment, tmp_path / "run") as run:
        assert sweeps.drawn(read_stored(run.path / "config.yaml")) == drawn


def test_paths_among_the_values_start_from_the_file_and_set_replaces_a_distribution(tmp_path):
    (tmp_path / "a.py").touch()
    experiment_of(
        tmp_path,
        algorithm="iql",
        tune={"space": {"env": ["a.py:A", "batched/matrix"], "algorithm.lr": [1]}},
    )
    change = parse_change("tune.space.algorithm.lr={uniform: [1, 2]}")
    space = read_experiment(tmp_path / "it.yaml", [change]).tune.space
    assert space["env"].grid == [f"{tmp_path}/a.py:A", "batched/matrix"]
    assert (space["algorithm.lr"].grid, space["algorithm.lr"].uniform) == (None, [1, 2])


@pytest.mark.parametrize(
    ("space", "more", "message"),
    [
        ({"algorithm.lrr": [1]}, {}, "Did you mean 'lr'"),
        (
            {"algorithm.gamma": {"uniform": [0.5, 1.5]}},
            {},
            "gamma: should be less than or equal to 1",
        ),
        ({"algorithm.lr": {"uniform": [2, 1]}}, {}, "low below high"),
        ({"algorithm.lr": {"log_uniform": [0, 1]}}, {}, "greater than 0"),
        ({"algorithm.lr": {"grid": []}}, {}, "at least 1 item"),
        ({"algorithm": ["qmix", "vdn"], "algorithm.mixer_width": [8]}, {}, "with algorithm=vdn"),
        ({"algorithm.lr": [1]}, {"metric": "return/mena"}, "Did you mean 'return/mean'"),
        ({"algorithm.lr": [0.1, 0.2]}, {"scheduler": "pbt", "concurrency": 1}, "take turns"),
        ({"seed": [1, 2]}, {}, "List the seeds under"),
        ({"algorithm.lr": {"uniform": [1, 2]}}, {"samples": "1M"}, "the most is 10,000"),
        ({"algorithm.hidden": [8, 16]}, {"scheduler": "pbt"}, "pbt copies weights"),
        ({"algorithm.lr": [0.1]}, {"scheduler": "pbt", "seed": [0, 1]}, "with pbt, give one"),
    ],
)
def test_a_bad_space_is_refused_before_any_trial(tmp_path, space, more, message):
    with pytest.raises(InputError, match=message):
        list(sweeps.examples(sweep(tmp_path, space, **more)))


@pytest.mark.parametrize(("mode", "best"), [("max", 0.2), ("min", 0.1)])
def test_settings_rank_by_their_mean_over_seeds_and_not_by_the_luckiest(tmp_path, mode, best):
    experiment = sweep(tmp_path, {"algorithm.lr": [0.1, 0.2, 0.3]}, seed=[4, 5], mode=mode)
    with created(experiment, tmp_path / "run") as run:
        proposals = searchers.Proposals(experiment, run)
        for trial, score in zip(run.trials, [10, 0, 6, 7, 50, 50], strict=True):
            proposals.params(trial)
            ended(trial, 99, score, state="stopped" if score == 50 else "done")
        assert [row["mean"] for row in sweeps.conclude(experiment, run)][2] == 50
    winner = read_experiment(run.path / "best.yaml")
    assert (winner.settings().lr, winner.seed, winner.tune.space) == (best, (4, 5), {})
    assert run.trial().params == run.trial(5).params == {"algorithm.lr": best}


@pytest.mark.parametrize("algorithm", ["qmix", "mappo", "maddpg", "auto"])
def test_an_automatic_sweep_starts_from_the_defaults(tmp_path, algorithm):
    task = {"env": "batched/simple_spread", "algorithm": algorithm, "steps": 100_000}
    defaults = resolve(experiment_of(tmp_path, **task))[0]
    checked = check_experiment(experiment_of(tmp_path, **task, tune="auto"), None, True)
    experiment = checked.experiment
    assert {"algorithm.lr", "algorithm.gamma"} < experiment.tune.space.keys()
    with created(experiment, tmp_path / "run") as run:
        proposals = searchers.Proposals(read_stored(run.path / "config.yaml"), run)
        first = proposals.params(run.trials[0])
        ended(run.trials[0], 1)
        second = proposals.params(run.trials[1])
    assert resolve(sweeps.of_setting(experiment, first))[0].algorithm == defaults.algorithm
    assert second["algorithm.lr"] != first["algorithm.lr"]


def test_an_automatic_sweep_leaves_alone_what_was_given(tmp_path):
    tune = {"auto": True, "samples": 3, "space": {"algorithm.tau": {"choice": [0.5, 1]}}}
    given = experiment_of(tmp_path, **BASE | {"algorithm": {"name": "qmix", "lr": 0.01}}, tune=tune)
    found = check_experiment(given, None, True).experiment.tune
    assert "algorithm.lr" not in found.space and found.settings == 3
    assert found.space["algorithm.tau"].choice == [0.5, 1]


def test_a_first_setting_outside_the_space_is_refused(tmp_path):
    tune = {"space": {"algorithm.lr": {"uniform": [0.1, 0.2]}}, "first": {"algorithm.lr": 0.5}}
    with pytest.raises(InputError, match=r"tune: first\.algorithm\.lr: should be a value"):
        experiment_of(tmp_path, **BASE, tune=tune)


def test_optuna_learns_from_the_means_of_finished_settings(tmp_path):
    space = {"algorithm.tau": {"uniform": [0.01, 1]}, "algorithm.hidden": [[8], [16]]}
    experiment, chosen = sweep(tmp_path, space, seed=[0, 1], search="optuna", samples=30), []
    with created(experiment, tmp_path / "run") as run:
        for trial in run.trials:
            chosen.append(
                tau := searchers.Proposals(experiment, run).params(trial)["algorithm.tau"]
            )
            # Alone, either seed would point to an end of the range.
            ended(trial, -abs(tau - 0.3) + (5 * tau if trial.seed else -5 * tau))
    assert chosen[::2] == chosen[1::2]
    assert statistics.median(abs(tau - 0.3) for tau in chosen[30:]) < 0.15  # 0.25 at random


def test_after_a_resume_asha_remembers_each_trials_rungs(tmp_path):
    experiment = sweep(tmp_path, {"algorithm.lr": [0.1, 0.2, 0.3]}, scheduler="asha", interval=300)
    with created(experiment, tmp_path / "run") as run:
        ended(run.trials[0], 5, 5, 5)
        ended(run.trials[1], 5, state="interrupted")
        for trial, score, decision in ((2, 4, "STOP"), (2, 6, "CONTINUE"), (1, 0, "CONTINUE")):
            asha, name = searchers.scheduler(experiment, run, 900), run.trials[trial].name
            asha.on_trial_add(None, name)
            assert (
                asha.on_trial_result(None, name, {"env_steps": 310, "objective": score}) == decision
            )


def test_one_swept_section_leaks_into_no_other(tmp_path):
    space = {"algorithm": [{"name": "qmix", "lr": 0.05}, {"name": "vdn"}]}
    experiment = experiment_of(tmp_path, env="batched/matrix", tune={"space": space})
    assert sweeps.of_setting(experiment, sweeps.drawn(experiment)[1]).algorithm == {"name": "vdn"}


def test_the_largest_resources_that_a_search_may_ask_for_are_checked(tmp_path):
    experiment = sweep(tmp_path, {"resources.env_runners": {"integer": [0, 99]}}, samples=2)
    assert {"resources.env_runners": 99} in sweeps.resource_cases(experiment)


def test_the_live_table_puts_running_trials_first_and_keeps_text_as_text():
    screen = Console(force_terminal=True, width=100, height=8, record=True)
    progress = TrainingProgress(screen, 5, (SCORE, True))
    for name, score, state in (("low", 1, "done"), ("high", 3, "done"), ("now", 2, "running")):
        progress.report(
            name, {"objective": score, "env_steps": 1_500, "params": "env=[red]", "state": state}
        )
    screen.print(progress._render())
    assert [line.split() for line in screen.export_text().splitlines()[1:]] == [
        ["now", "running", "1.5k", "2", "env=[red]"],
        ["high", "done", "1.5k", "3", "env=[red]"],
        ["2", "done,", "1", "running,", "2", "pending"],
    ]
