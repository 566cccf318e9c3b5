from dataclasses import replace

import psutil
import pytest
import torch

from marl_rllib.data.replay import Replay
from tests.support.making import rig


def numbered(batch):
    """Gives each step a reward that says where it is: 100 · row + time."""
    batch.reward = 100.0 * torch.arange(batch.rows)[:, None] + torch.arange(batch.steps)
    batch.reward = batch.reward[..., None].expand(-1, -1, 3)
    return batch


def replay_of(batch, capacity):
    replay = Replay(batch, capacity, batch.steps + 2, torch.Generator().manual_seed(0))
    replay.add(batch)
    return replay


def test_new_rows_replace_the_oldest_in_the_same_memory():
    batch = numbered(rig("qmix", trial={"resources": {"envs": 6}}).batch())
    replay = replay_of(batch.take(torch.arange(3)), capacity=4)
    address = replay._rows.obs.data_ptr()
    replay.add(batch.take(torch.arange(3, 6)))
    assert set(replay.sample_rows(200).reward[:, 0, 0].tolist()) == {200, 300, 400, 500}
    assert replay._rows.obs.data_ptr() == address


def test_more_rows_than_fit_keeps_the_newest():
    batch = numbered(rig("qmix").batch())
    kept = replay_of(batch, capacity=2).sample_rows(50).reward[:, 0, 0] // 100
    assert set(kept.tolist()) == {batch.rows - 2, batch.rows - 1}


def test_single_steps_are_uniform_over_valid_steps():
    made = rig("qmix", memory="gru", trial={"rollout": {"steps": 4, "burn_in": 2}})
    made.batch()
    batch = numbered(made.batch())
    assert not batch.valid[:, 0].all()  # there is a prefix to skip
    drawn = replay_of(batch, 100).sample_steps(20_000)
    places, counts = drawn.reward[:, 0, 0].unique(return_counts=True)
    assert places.equal(batch.reward[..., 0][batch.valid])
    assert counts.max() / counts.min() < 1.25


def test_a_single_step_has_the_inputs_that_it_had_in_its_row():
    made = rig("qmix", window=3, last_action=True, trial={"rollout": {"steps": 9}})
    made.batch()
    batch, policy = numbered(made.batch()), made.method.policy
    drawn = replay_of(batch, 100).sample_steps(60)
    whole = policy.inputs(batch)
    assert not batch.played[:, :-2].all()  # some windows would reach into an earlier episode
    for inputs, place in zip(policy.inputs(drawn), drawn.reward[:, 0, 0].long(), strict=True):
        assert inputs.equal(whole[place // 100, place % 100 : place % 100 + 2])


def test_memory_follows_the_rows_that_are_held_also_when_widened_and_restored():
    batch = rig("qmix").batch()
    batch.obs = torch.full((*batch.obs.shape[:-1], 300), 0.5)
    narrow = replace(batch, obs=batch.obs.to(torch.uint8))
    capacity = 2**28 // Replay.bytes_per_row(narrow, batch.steps)
    before = psutil.Process().memory_info().rss
    replay = Replay(narrow, capacity, batch.steps, torch.Generator())
    with pytest.warns(UserWarning, match="replay grows"):
        replay.add(batch)
    restored = Replay(narrow, capacity, batch.steps, torch.Generator())
    restored.put_back(replay.numbered(range(replay.added)))
    assert psutil.Process().memory_info().rss - before < 2**26
    assert restored.sample_steps(50).obs.unique().tolist() == [0.5]
