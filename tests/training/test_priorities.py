"""Prioritised replay, and algorithms that weight or choose their rows."""

import pytest
import torch

from marl_rllib import InputError, method_class
from marl_rllib.data.batch import WEIGHT
from marl_rllib.data.priorities import Priorities
from tests.support.envs import Cue
from tests.support.making import config, finish, rig, same, shake, weights

PLAIN = {"normalize_rewards": False, "normalize_observations": False}
OFTEN = {"warmup_steps": 0, "steps_per_update": 10, "batch_steps": 60}


def priorities_of(table):
    return Priorities(torch.tensor(table), torch.Generator().manual_seed(0))


def test_steps_are_drawn_in_proportion_and_their_weights_undo_that():
    table = [[1.0, 3.0, 0.0], [4.0, 0.0, 0.0]]
    draw = priorities_of(table).draw(20_000, torch.tensor(table) > 0, whole_rows=False)
    steps = draw.slots * 3 + draw.time
    assert (steps.bincount() / 20_000).tolist() == pytest.approx([1 / 8, 3 / 8, 0, 1 / 2], abs=0.01)
    corrected = steps.bincount(draw.weights(1)) / 20_000
    assert corrected.tolist() == pytest.approx([1 / 3, 1 / 3, 0, 1 / 3], abs=0.02)
    assert draw.weights(0).unique().tolist() == [1]


def test_a_row_is_drawn_by_the_sum_of_its_steps():
    priorities = priorities_of([[1.0, 1.0], [1.0, 1.0]])
    priorities.write(torch.tensor([1, 2]), None, torch.tensor([[3.0, 2, 1], [0, 0, 0]]))
    draw = priorities.draw(20_000, torch.ones(3, 3, dtype=torch.bool), whole_rows=True)
    assert (draw.slots.bincount() / 20_000).tolist() == pytest.approx([0.25, 0.75], abs=0.01)


@pytest.mark.parametrize("value", [-1.0, torch.nan])
def test_an_impossible_priority_is_refused(value):
    with pytest.raises(InputError, match="must be finite, and not negative"):
        priorities_of([[1.0]]).write(torch.tensor([0]), None, torch.tensor([[value]]))


@torch.no_grad()
def test_a_new_steps_priority_is_its_td_error_to_the_power():
    made = rig("iql", "batched/matrix", priority=0.5, warmup_steps=10**5, **PLAIN)
    shake(made.method)
    made.updater().learn(batch := made.batch(), range(5))
    q = made.method.policy.unroll(batch)
    errors = [
        sum(abs(q[b, 0, n, batch.action[b, 0, n]] - batch.reward[b, 0, n]) for n in range(2)) / 2
        for b in range(batch.rows)
    ]
    _, table = made.updater().buffer.get_state()["priorities"]
    assert table[:, 0].tolist() == pytest.approx([float(it + 1e-3) ** 0.5 for it in errors])


@pytest.mark.parametrize("algorithm", ["iql", "qmix", "maddpg", "masac"])
def test_updates_are_weighted_and_renew_the_priorities(algorithm):
    made, seen = rig(algorithm, priority=0.6, **OFTEN), []
    updater, batch = made.updater(), made.batch()
    updater.before_update.append(lambda update: seen.append(update.batch.extras[WEIGHT]))
    updater.learn(batch, range(1))
    before = updater.buffer.get_state()["priorities"][1]
    updater.learn(made.batch(), range(1, 60))
    after = updater.buffer.get_state()["priorities"][1][: len(before), : before.shape[1]]
    assert seen[0].std() > 0 and not after.equal(before) and (after > 0).equal(before > 0)


@pytest.mark.parametrize("algorithm", ["qmix", "mappo"])
@torch.no_grad()
def test_a_weight_multiplies_every_loss_of_its_step(algorithm):
    made = rig(algorithm)
    batch = made.method.prepare(made.batch())
    weight = torch.rand(batch.valid.shape, generator=torch.Generator().manual_seed(0))
    for phase in made.method.named_phases:
        (plain,) = made.method.losses(batch, [phase]).values()
        (twice,) = made.method.losses(batch.weighted(weight).weighted(weight), [phase]).values()
        torch.testing.assert_close(twice.entries, plain.entries * weight[..., None] ** 2)


@pytest.mark.parametrize("algorithm", ["iql", "qmix"])
def test_a_restored_run_goes_on_exactly(build, tmp_path, algorithm):
    made = config(algorithm, Cue, steps=300, priority=0.6, hidden=[8], replay_steps=100, **OFTEN)
    unbroken, resumed = (build(made.env_runners(envs=4).evaluation(episodes=0)) for _ in range(2))
    while unbroken.train()["env_steps"] < 150:
        pass
    resumed.restore_from_path(unbroken.save_to_path(tmp_path / "checkpoint"))
    assert finish(unbroken)["loss/team/updates"] == finish(resumed)["loss/team/updates"] > 0
    assert same(weights(unbroken), weights(resumed))


class OnlyGains(method_class("iql")):
    def priorities(self, batch):
        return (batch.reward.sum(-1) > 0).float()


def test_an_algorithm_chooses_its_steps():
    made, seen = rig(f"{__name__}:OnlyGains", priority=1, **OFTEN), []
    made.updater().before_update.append(lambda update: seen.append(update.batch.reward.sum(-1)))
    made.updater().learn(batch := made.batch(), range(100))
    assert (batch.reward.sum(-1)[batch.valid] < 0).any() and (torch.cat(seen) > 0).all()
