"""What a release saved in mid-training must go on training, and its users' code must run.

The samples of format 1 were made with commit 4ccf4fe. In all, only the paths were changed, to
relative ones.
"""

import json
import pickle
import runpy
import shutil
from dataclasses import dataclass, field

import pytest
import torch
from ray.rllib.algorithms.algorithm import Algorithm
from safetensors.torch import load_file

from marl_rllib import MARLCallback, QMIXConfig
from tests.support.command import succeeds
from tests.support.paths import SAMPLES

USER_CODE = SAMPLES / "user-code-format-1"
RLLIB = SAMPLES / "rllib-checkpoint-format-1"
COPIES, SAVED_AGE = 8, 30  # of the runs on Errands, whose observations name their copy and step


@dataclass
class Seen:
    collections: list = field(default_factory=list)
    minibatches: list = field(default_factory=list)
    first_replay_steps: int | None = None


class Watch(MARLCallback):
    seen = Seen()

    def on_sample_end(self, *, samples, **kwargs):
        self.seen.collections += samples.batches.values()

    def on_before_update(self, *, update, learner, **kwargs):
        if not self.seen.minibatches:  # nothing public says how much replay holds
            replays = [each.replay for each in learner.league.replay_buffers().values()]
            self.seen.first_replay_steps = sum(replay.steps for replay in replays)
        self.seen.minibatches.append(update.batch)


@pytest.fixture
def resume(marl_on_shared_ray, tmp_path, monkeypatch):
    """Extends a copy of a sample. Gives what a callback saw, and the metrics before and after."""
    monkeypatch.chdir(USER_CODE)
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    monkeypatch.setattr(Watch, "seen", Seen())

    def resume(sample, steps):
        run = shutil.copytree(SAMPLES / sample, tmp_path / "run")
        config, metrics = run / "config.yaml", run / "trials/seed-0/metrics.jsonl"
        watched = f"callbacks: ['{__name__}:Watch']"
        config.write_text(config.read_text().replace("callbacks: []", watched))
        before = json.loads(metrics.read_text().splitlines()[-1])
        status, out, err = marl_on_shared_ray("resume", run, "--steps", steps, "--debug")
        assert status == 0, out + err
        after = json.loads(metrics.read_text().splitlines()[-1])
        assert after["env_steps"] >= steps and after["episodes"] > before["episodes"]
        saved, trained = (
            load_file(each / "trials/seed-0/policy/last.safetensors")
            for each in (SAMPLES / sample, run)
        )
        assert all(each.isfinite().all() for each in trained.values())
        assert any(not saved[key].equal(trained[key]) for key in saved if key.endswith("weight"))
        return Watch.seen, before, after

    return resume


def errands_in(batches):
    """The (copy, age) of each valid step, which is checked against the environment's rules."""
    steps = set()
    for batch in batches:
        now, then = batch.obs[:, :-1][batch.valid], batch.obs[:, 1:][batch.valid]  # [M, N, 4]
        assert (then - now)[..., 1:].eq(torch.tensor([0, 1, 1])).all()
        right = batch.action[batch.valid] == (now[..., 0] > 0)
        assert batch.reward[batch.valid].equal(right.float())
        steps |= {(int(copy), int(age)) for _, copy, _, age in now[:, 0].tolist()}
    return steps


def errands_between(first, last):
    return {(copy, age) for copy in range(COPIES) for age in range(first, last)}


def due(before, after, steps_per_update):
    """The updates so far, if there was no new warm-up."""
    more = after["env_steps"] // steps_per_update - before["env_steps"] // steps_per_update
    return before["loss/team/updates"] + more


@pytest.mark.parametrize("version", [1, 2, 3])
def test_recurrent_replay_comes_back_and_episodes_go_on(resume, version):
    seen, before, after = resume(f"recurrent-replay-format-{version}", 320)
    first, last = (each["env_steps"] // COPIES for each in (before, after))
    assert seen.first_replay_steps == before["env_steps"] + seen.collections[0].valid.sum()
    assert after["loss/team/updates"] == due(before, after, 5)
    assert errands_in(seen.collections) == errands_between(first, last)
    assert errands_in(seen.minibatches) >= errands_between(0, first)


def test_rows_gathered_before_the_checkpoint_finish_their_batch(resume):
    seen, _, after = resume("gathered-rows-format-1", 320)
    assert errands_in(seen.collections) == errands_between(SAVED_AGE, after["env_steps"] // COPIES)
    gathered = errands_between(SAVED_AGE - 10, SAVED_AGE)
    assert errands_in(seen.minibatches) == gathered | errands_in(seen.collections[:2])


def test_turn_based_replay_comes_back(resume):
    seen, before, after = resume("turn-based-replay-format-1", 200)
    assert seen.first_replay_steps == 120 + int(seen.collections[0].valid.sum())
    assert after["loss/team/updates"] == due(before, after, 10)


@pytest.mark.slow
def test_a_sample_resumes_as_a_tune_trial_too(tmp_path):
    run = shutil.copytree(SAMPLES / "recurrent-replay-format-1", tmp_path / "run")
    succeeds("resume", run, "--steps", 320, cwd=shutil.copytree(USER_CODE, tmp_path / "code"))
    last = json.loads((run / "trials/seed-0/metrics.jsonl").read_text().splitlines()[-1])
    assert last["env_steps"] >= 320 and last["loss/team/updates"] == (last["env_steps"] - 200) // 5


def goes_on_from_the_rllib_sample(algorithm, folder):
    algorithm.save_policy(folder)
    saved, restored = (load_file(each / "last.safetensors") for each in (RLLIB / "policy", folder))
    assert saved.keys() == restored.keys() - {"team/reward_range.extremes"}
    assert all(saved[key].equal(restored[key]) for key in saved)
    results = [algorithm.train() for _ in range(4)]
    assert (results[0]["env_steps"], results[0]["training_iteration"]) == (420, 21)
    assert results[-1]["loss/team/updates"] > 18


def test_an_rllib_checkpoint_restores_into_a_new_algorithm(build, tmp_path):
    config = QMIXConfig().environment("batched/two_step").env_runners(envs=10)
    config.training(steps=2_000, hidden=[8], memory="gru", mixer_width=4, hypernet_layers=1)
    config.training(warmup_steps=40, steps_per_update=20, batch_steps=20)
    algorithm = build(config.evaluation(episodes=0).debugging(seed=1))
    algorithm.restore_from_path(str(RLLIB / "checkpoint"))
    goes_on_from_the_rllib_sample(algorithm, tmp_path / "policy")


@pytest.mark.usefixtures("build")  # for its Ray, and its folder for logs
def test_an_rllib_checkpoint_builds_its_own_algorithm(tmp_path):
    algorithm = Algorithm.from_checkpoint(str(RLLIB / "checkpoint"))
    try:
        goes_on_from_the_rllib_sample(algorithm, tmp_path / "policy")
    finally:
        algorithm.stop()


@pytest.mark.usefixtures("build")
def test_a_users_script_learns_with_its_own_parts(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    results = runpy.run_path(str(USER_CODE / "script.py"))["main"](tmp_path)
    # Greedy's batches of 80 hold 64 steps of the environment, and the ends of its short episodes.
    assert results == {
        "Hopeful": {"env_steps": 1_600, "watched": 39, "actions": [0, 1]},
        "Greedy": {"env_steps": 1_600, "watched": 50, "actions": [0, 1]},
    }


def test_every_class_that_an_old_rllib_checkpoint_can_name_is_there():
    """The list is of what the pickles of all algorithms held, with frozen teams and wrappers."""
    for line in (SAMPLES / "rllib-checkpoint-format-1.classes").read_text().split():
        module, _, name = line.partition(":")
        assert callable(pickle.loads(f"c{module}\n{name}\n.".encode())), line


def test_an_old_checkpoints_idle_settings_are_dropped_with_a_warning():
    state = QMIXConfig().environment("batched/matrix", clip_rewards=True).get_state()
    del state["format"]
    with pytest.warns(UserWarning, match="clip_rewards, gamma had no effect"):
        config = QMIXConfig.from_state(state | {"evaluation_config": {"gamma": 0}})
    config.validate()
    assert config.clip_rewards is None
