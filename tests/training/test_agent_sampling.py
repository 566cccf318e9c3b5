"""Minibatches that hold some of a large team's agents."""

import pytest
import torch

from marl_rllib.networks.per_agent import only_agents
from tests.support.making import VARIANTS, losses, rig, shake
from tests.support.populations import Flock

SAMPLING = [case for case in VARIANTS if case[0] in ("iql", "mfq", "mfac", "ia2c", "ippo", "iddpg")]
UNSHARED = {"share_weights": False, "memory": "gru", "window": 2, "reward": "team_mean"}


@pytest.mark.parametrize("settings", [{"agent_id": True}, UNSHARED], ids=["shared", "unshared"])
@pytest.mark.parametrize(("algorithm", "continuous"), SAMPLING)
def test_each_sampled_agent_has_the_loss_that_it_has_in_the_whole_team(
    algorithm, continuous, settings, monkeypatch
):
    monkeypatch.setattr("marl_rllib.policy.heads.gumbel_like", lambda like, _: 0 * like)
    if algorithm in ("mfac", "ia2c", "ippo"):  # these statistics are of the minibatch
        settings = {**settings, "normalize_advantages": False, "normalize_values": False}
    made = rig(algorithm, Flock, {"continuous": continuous}, **settings)
    batch, method = made.batch(), made.method
    shake(method)
    rows = torch.arange(batch.rows)
    agents = (torch.tensor([7, 2, 5]) + rows[:, None] * method.settings.share_weights) % 9
    with only_agents(method, agents):
        sampled = losses(method, batch.with_team_reward().take_agents(rows, agents))
    for name, whole in losses(method, batch).items():
        index = agents[:, None].expand(-1, batch.steps, -1)
        mask = whole.mask.gather(2, index)
        assert sampled[name].mask.equal(mask)
        expected = whole.entries.gather(2, index)[mask]
        # Products of other shapes round differently, by 6e-6 through a wide critic.
        torch.testing.assert_close(sampled[name].entries[mask], expected, rtol=1e-4, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        ("mfq", {"td_lambda": 0, "steps_per_update": 1}),
        ("mfq", {"steps_per_update": 1}),
        ("ia2c", {}),
    ],
)
def test_a_minibatch_holds_a_fair_sample_that_knows_its_agents(algorithm, settings, shared):
    trial = {
        "steps": 240,
        "rollout": {"steps": 1 if algorithm == "ia2c" else 6},
        "resources": {"envs": 1},
    }
    made = rig(
        algorithm,
        Flock,
        {"size": 10},
        trial,
        batch_agents=3,
        batch_steps=2,
        share_weights=shared,
        **settings,
    )
    seen = []
    made.updater().after_update.append(lambda update: seen.append(update.batch))
    made.train()
    for batch in seen:
        assert batch.obs.shape[2] == 3 and all(len(set(row)) == 3 for row in batch.agents.tolist())
        alive = batch.acting[:, 0]
        assert batch.obs[:, 0, :, 0][alive].equal(batch.agents[alive].float())
        assert shared or (batch.agents == batch.agents[0]).all()
    counts = torch.cat([batch.agents for batch in seen]).flatten().bincount(minlength=10)
    assert counts.min() > 0.6 * counts.max()
