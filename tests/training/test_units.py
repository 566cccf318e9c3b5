"""Learning does not depend on an observation's units or offset, nor on a team-mate's."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from marl_rllib import InputError
from marl_rllib.deploy.deployed import Policy
from marl_rllib.migrations.policies import with_added_epsilon
from marl_rllib.networks.normalizers import AgentStandardizer, Standardizer
from marl_rllib.networks.per_agent import only_agents
from tests.support.cues import CUES, Cues, cues
from tests.support.making import rig

CASES = {
    "faint": (lambda self, agent, cue: 1e-12 * CUES[cue].astype(float), True),
    "huge": (lambda self, agent, cue: 1e8 * CUES[cue], True),
    "unlike": (lambda self, agent, cue: CUES[cue] * (1, 300)[agent == "bot_1"], "per_agent"),
    "apart": (lambda self, agent, cue: CUES[cue] + (0, 500)[agent == "bot_1"], "per_agent"),
    "clock": (lambda self, agent, cue: 1.7e9 + CUES[cue].astype(float), "precise"),
    "whole clock": (lambda self, agent, cue: 10**9 + CUES[cue].astype(np.int64), "precise"),
    "microseconds": (lambda self, agent, cue: 1.712345e15 + CUES[cue].astype(float), "precise"),
    "latitude": (lambda self, agent, cue: 48.85 + 1e-7 * CUES[cue].astype(float), "precise"),
}


def inputs(env, algorithm):
    made = rig(algorithm, env, trial={"rollout": {"steps": 40}, "resources": {"envs": 20}})
    made.method.observe(batch := made.batch())
    return made, made.method.policy.inputs(batch)[batch.acting]


@pytest.mark.parametrize("algorithm", ["mappo", "qmix"])
@pytest.mark.parametrize("case", CASES)
def test_the_network_gets_the_same_inputs_in_any_units(case, algorithm):
    show, chosen = CASES[case]
    made, found = inputs(cues(show=show), algorithm)
    assert made.method.settings.normalize_observations == chosen
    # Each agent's own mean is a little off the pooled one.
    torch.testing.assert_close(found, inputs(Cues, algorithm)[1], atol=0.15, rtol=0)


@pytest.mark.parametrize("algorithm", ["iql", "maddpg"])
@pytest.mark.parametrize("case", ["unlike", "clock"])
def test_it_is_learnt_from_replay_and_deployed(case, algorithm):
    env = cues(show=CASES[case][0])
    made = rig(algorithm, env, trial={"steps": 2_000}, hidden=[32], lr=0.01, batch_steps=64)
    made.train()
    policy, game = Policy(made.plan.spec, {"team": made.method.policy}), env()
    for cue in range(3):
        seen = {agent: game.show(agent, cue) for agent in game.possible_agents}
        assert policy.act(seen) == dict.fromkeys(seen, cue)


def test_bounds_tell_what_random_play_does_not_show():
    def space(self, agent):
        return spaces.Box(0, (1, 5_000)[agent == "bot_1"], (3,))

    made = rig("iql", cues(observation_space=space))
    assert made.method.settings.normalize_observations == "per_agent"


@pytest.mark.parametrize(
    "env", ["batched/simple_spread", "batched/rware-tiny-4ag", "batched/lbf-10x10-3p-3f"]
)
def test_like_agents_pool_their_statistics(env):
    assert rig("iql", env).method.settings.normalize_observations is True


def test_attention_refuses_statistics_for_each_agent():
    with pytest.raises(InputError, match="normalize_observations"):
        rig("iql", "batched/simple_spread", encoder="attention", normalize_observations="precise")


@pytest.mark.parametrize("precise", [False, True])
def test_each_agent_has_the_mean_and_deviation_of_its_own_valid_values(precise):
    generator = torch.Generator().manual_seed(0)
    values = torch.randn(2, 6, 5, 3, 4, generator=generator) * torch.tensor([[1.0], [9], [0.1]]) + 2
    mask = torch.rand(2, 6, 5, 3, generator=generator) < 0.7
    scaler = AgentStandardizer(3, 4, precise)
    for part, valid in zip(values, mask, strict=True):
        scaler.update(part, valid)
    for agent in range(3):
        own = values[..., agent, :][mask[..., agent]].numpy()
        expected = (values[0, :, :, agent].numpy() - own.mean(0)) / own.std(0)
        assert scaler(values[0])[:, :, agent].numpy() == pytest.approx(expected, abs=1e-3)
    with only_agents(scaler, torch.tensor([[2, 0]]).expand(6, 2)):
        sampled = scaler(values[0][:, :, [2, 0]])
    assert sampled.equal(scaler(values[0])[:, :, [2, 0]])


def test_old_weights_divide_as_they_did():
    scaler, variance = Standardizer(4), torch.tensor([0, 1e-18, 1e-8, 2.0])
    old = {"n.count": torch.tensor(5), "n.mean": torch.zeros(4), "n.variance": variance}
    scaler.load_state_dict({key[2:]: each for key, each in with_added_epsilon(old).items()})
    assert scaler.deviation.equal((variance + 1e-8).sqrt())
