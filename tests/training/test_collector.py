import pytest
import torch

from marl_rllib.envs.loading.make import make_env
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.errors import InputError, NonFiniteError
from marl_rllib.games.episodes import play_episodes
from marl_rllib.policy.weightless import (
    RandomPolicy,
)
from marl_rllib.training.collector import Collector
from marl_rllib.training.source import Players
from marl_rllib.trees import map_tensors
from tests.support.envs import Faulty, Skirmish
from tests.support.making import rig


class Diary(Skirmish):
    """Writes down each transition, and each episode's return, by itself."""

    def __init__(self):
        super().__init__()
        self.transitions, self.returns = [], []

    def total(self, observations):
        return round(sum(float(value[0]) for value in observations.values()), 3)

    def reset(self, **kwargs):
        observations, infos = super().reset(**kwargs)
        self.seen, self.earned = self.total(observations), 0
        return observations, infos

    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        reward, seen = sum(rewards.values()), self.total(observations)
        self.transitions.append((self.seen, sum(actions.values()) - len(actions), reward, seen))
        self.seen, self.earned = seen, self.earned + reward
        if not self.agents:
            self.returns.append(self.earned)
        return observations, rewards, *rest


@pytest.mark.parametrize("pauses", [True, False])
@pytest.mark.parametrize(("steps", "burn_in"), [(9, 0), (1, 0), (4, 2), (3, 3), (20, 5)])
def test_rows_hold_every_transition_once_with_its_true_next_observation(steps, burn_in, pauses):
    made = rig("qmix", Diary, trial={"rollout": {"steps": steps, "burn_in": burn_in}}, memory="gru")
    made.collector.game.env.can_pause = pauses
    stored, returns, latest = [], [], None
    for _ in range(10):
        sample = made.collector.collect()
        batch = sample.batches[made.team]
        assert batch.valid.shape == (5, burn_in + steps) and batch.valid.sum() == sample.env_steps
        ends = batch.terminated | batch.truncated
        assert not batch.played[:, 1:][ends[:, :-1]].any()
        if pauses:  # only the step after an episode's end is lost
            assert batch.valid[:, burn_in + 1 :].equal(~ends[:, burn_in:-1])
        for row in range(5) if latest else ():  # the prefix repeats the steps that came last
            repeated = batch.obs[row, :burn_in][batch.played[row, :burn_in]]
            earlier = latest.obs[row, :-1][latest.played[row]]
            assert len(repeated) >= burn_in // 2
            assert repeated.equal(earlier[len(earlier) - len(repeated) :])
        latest = batch
        seen = batch.obs[..., 0].sum(-1)
        columns = (
            seen[:, :-1],
            (batch.action * batch.acted).sum(-1),
            batch.reward.sum(-1),
            seen[:, 1:],
        )
        stored += torch.stack(columns, -1)[batch.valid].tolist()
        returns += sample.episodes.returns.sum(1).tolist()
        clock = batch.state[..., 0]
        # No valid step crosses into another episode. A terminal state is never asked for.
        assert (clock.diff(dim=1)[batch.valid & ~batch.terminated] == 1).all()
        assert not batch.memory[clock[:, 0] == 0].any()
    copies = made.collector.game.env.envs
    written = torch.tensor([each for copy in copies for each in copy.transitions])
    assert torch.cdist(written, torch.tensor(stored), p=1).amin(1).max() < 2e-3
    assert len(stored) == len(written)
    assert sorted(returns) == pytest.approx(sorted(r for c in copies for r in c.returns), abs=1e-4)


def test_a_time_limit_resets_memory_and_still_bootstraps():
    made = rig("qmix", "batched/simple_spread", memory="gru", gamma=0.5)
    first, second = made.batch(), made.batch()
    assert first.truncated[:, -1].all()
    assert (made.method.team_transitions(first).discount[:, -1] == 0.5).all()
    assert not second.memory.any()


@pytest.mark.parametrize(("steps", "length"), [(4, 4), (12, 14)])
def test_episodes_that_fit_a_row_exactly_need_no_burn_in_and_lose_no_step(steps, length):
    trial = {"rollout": {"steps": steps}}
    made = rig("qmix", "batched/simple_spread", {"max_cycles": 4}, trial, memory="gru")
    for batch in (made.batch(), made.batch()):
        assert batch.valid.shape == (5, length) and batch.valid.sum() == 5 * steps


def test_runs_and_runners_share_no_stream():
    starts = set()
    for seed in (0, 1, 2):
        made = rig("qmix", "batched/simple_spread", seed=seed)
        for runner in range(3):
            env = make_env(made.plan.env, 5)
            game = Collector(made.plan, env, Players({made.team: made.method.policy}), runner).game
            starts |= {game.policy.generator.initial_seed(), *env.position[:, 0, 0].tolist()}
    assert len(starts) == 3 * 3 * 6


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        ("reward", NonFiniteError, "non-finite reward for agent 'unit_1'"),
        ("nan", NonFiniteError, "non-finite observation for agent 'unit_1'"),
        ("shape", InputError, "observation of agent 'unit_1' does not fit"),
    ],
)
def test_a_bad_value_stops_collection_and_names_the_agent(fault, error, message):
    made = rig("qmix", Faulty, {"fault": fault}, trial={"rollout": {"steps": 400}})
    with pytest.raises(error, match=message):
        made.batch()


def test_the_gpus_way_of_stepping_collects_the_same_rows_and_finds_the_same_faults():
    """It resets under a mask at every step, and looks for non-finite values only at the end."""
    usual, deferred = rig("qmix", memory="gru"), rig("qmix", memory="gru")
    deferred.collector.game._on_cpu = False
    for _ in range(3):
        expected, found = usual.collector.collect(), deferred.collector.collect()
        found.seconds = expected.seconds
        map_tensors(torch.testing.assert_close, vars(found), vars(expected))
    faulty = rig("qmix", Faulty, {"fault": "reward"}, trial={"rollout": {"steps": 400}})
    faulty.collector.game._on_cpu = False
    with pytest.raises(NonFiniteError, match="reward for agent 'unit_1'"):
        faulty.batch()


def evaluate(episodes, max_steps):
    env = make_env(EnvSettings(id=Skirmish), copies=4)
    policies = {"team": RandomPolicy(env.spec)}
    return play_episodes(env, policies, episodes, seed=0, max_steps=max_steps)


def test_evaluation_takes_a_fixed_share_of_episodes_from_each_copy():
    assert evaluate(22, max_steps=99).copy.bincount().tolist() == [6, 6, 5, 5]


def test_evaluation_cuts_an_episode_that_goes_on_too_long():
    assert evaluate(20, max_steps=3).lengths.max() == 3
