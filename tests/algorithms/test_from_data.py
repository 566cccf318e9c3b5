"""Imitation and the offline algorithms: their losses against plain loops, and what they learn."""

import numpy as np
import pytest
import torch

from marl_rllib import InputError
from marl_rllib.algorithms.registry import ALL_ALGORITHMS, method_class
from marl_rllib.data.batch import IMITATION
from marl_rllib.datasets.merit import merits
from marl_rllib.envs.loading.make import make_env
from marl_rllib.games.episodes import play_episodes
from marl_rllib.training.data_rows import imitating
from tests.support.cues import Cues
from tests.support.envs import Cue, Skirmish
from tests.support.logs import cue_rows, parquet
from tests.support.making import fix_noise, rig, shake

REPEAT = "tests.support.logs:repeat"
PLAIN = {"normalize_observations": False, "normalize_rewards": False}


def taught(algorithm, kwargs=None, **settings):
    """Live rows, whose advice is the actions taken."""
    made = rig(algorithm, Skirmish, kwargs, {"teacher": "random"}, **PLAIN, **settings)
    shake(made.method)
    batch = made.batch()
    batch.advice = torch.cat([batch.action, batch.action[:, :1]], 1)
    return made.method, imitating(batch, 0.5)


def outputs(method, batch, b, t):
    return method.policy.network(batch.obs[b, t][None, None], None, None)[0, 0]


def log_sum_exp(values):
    return np.logaddexp.reduce(list(values))


@pytest.mark.parametrize("continuous", [False, True])
@torch.no_grad()
def test_bc_is_a_cross_entropy_or_a_squared_error(continuous):
    (method, batch), errors = taught("bc", {"continuous": continuous}), []
    for b, t, n in batch.acted.nonzero().tolist():
        output, legal, action = (
            outputs(method, batch, b, t)[n],
            batch.legal[b, t, n],
            batch.action[b, t, n],
        )
        if continuous:
            errors.append(float((output.tanh() - action)[legal].square().mean()))
        else:
            errors.append(log_sum_exp(output[legal].tolist()) - float(output[action]))
    (loss,) = method.losses(batch, ["actor"]).values()
    assert loss.mean() == pytest.approx(0.5 * np.mean(errors), rel=1e-4)


@pytest.mark.parametrize("mixer", ["none", "paper", "attention"])
@torch.no_grad()
def test_cql_penalises_each_agents_other_legal_actions(mixer):
    (method, batch), penalties = taught("cql", mixer=mixer), []
    state = method.mixer_state(batch)
    for b, t, n in batch.acted.nonzero().tolist():
        q, values = outputs(method, batch, b, t), {}
        for action in batch.legal[b, t, n].nonzero()[:, 0].tolist():
            joint = batch.action[b, t].clone()
            joint[n] = action
            utilities = q[range(3), joint] * batch.acting[b, t]
            mixed = method.mixer and method.mixer(utilities[None, None], state[b, t][None, None])
            values[action] = float(utilities[n] if mixed is None else mixed)
        penalties.append(log_sum_exp(values.values()) - values[int(batch.action[b, t, n])])
    total = sum(each.mean() for each in method.losses(batch, ["q"]).values())
    assert total - method.loss(batch).mean() == pytest.approx(0.5 * np.mean(penalties), rel=1e-3)


@torch.no_grad()
def test_td3bc_divides_q_by_its_mean_size(monkeypatch):
    fix_noise(monkeypatch)
    (method, batch), values, errors = taught("td3bc", {"continuous": True}), [], []
    for parameter in method.critics.parameters():
        parameter *= 3
    taken = batch.action * batch.acting[:, :-1, :, None]
    for b, t, n in batch.acted.nonzero().tolist():
        legal, joint = batch.legal[b, t, n], taken[b, t].clone()
        joint[n] = outputs(method, batch, b, t)[n].tanh() * legal
        seen = torch.cat([batch.obs[b, t].flatten(), joint.flatten()])
        values.append(
            float(method.critics[0].network.encode(seen[None, None, None], None, head=True))
        )
        errors.append(float((joint[n] - taken[b, t, n])[legal].square().mean()))
    assert (size := np.abs(values).mean()) > 1
    total = sum(each.mean() for each in method.losses(method.prepare(batch), ["actor"]).values())
    assert total == pytest.approx(-np.mean(values) / size + 0.5 * np.mean(errors), rel=1e-3)


def score(made):
    policies = {team: method.policy for team, method in made.methods.items()}
    env = make_env(made.plan.env, 4)
    return float(play_episodes(env, policies, 20, seed=1, max_steps=9).returns.mean())


def from_data(tmp_path, algorithm, skill, updates, steps=0, **settings):
    file = parquet(tmp_path / "it.parquet", cue_rows(200, skill))
    trial = {"data": {"path": file, "updates": updates}, "steps": steps, "rollout": {"steps": 4}}
    made = rig(algorithm, Cues, None, trial, **{"hidden": [16], "lr": 1e-2, **settings})
    made.league.learn_from_data(range(updates))
    return made


def test_cql_does_better_than_random_data_and_bc_only_copies(tmp_path):
    assert score(from_data(tmp_path, "cql", skill=0, updates=200)) == 4
    assert score(from_data(tmp_path, "bc", skill=0, updates=200)) < 3
    assert score(from_data(tmp_path, "bc", skill=0.7, updates=100)) == 4


def test_better_episodes_are_imitated_more():
    """The team's returns are 0, 0, 2, 2 and 6: their deviation is √4.8, and 2 counts as good."""
    returns = np.array([[0, 9, 0], [1, 9, -1], [2, 0, 2], [3, 0, 1], [6, -9, 6]], float)
    poor = np.exp(-1.5 * 2 / 4.8**0.5)
    expected = np.array([poor, poor, 1, 1, 1]) * 5 / (2 * poor + 3)
    assert merits(returns, returns, [0, 2], focus=1.5) == pytest.approx(expected)
    assert merits(returns, returns, [0, 2], focus=0).tolist() == [1] * 5
    zero_sum = np.array([[0.1 + 0.2, -0.3], [0.5, -0.5]])
    assert merits(zero_sum, zero_sum, [0, 1], focus=4).tolist() == [1, 1]


@pytest.mark.parametrize(("focus", "expected"), [(None, 0), (2, 4)])
def test_with_a_focus_even_bc_follows_a_good_minority(tmp_path, focus, expected):
    good, wrong = cue_rows(60), cue_rows(160)[480:]
    wrong = [row | {"action": (row["action"] + 1) % 3, "reward": 0.0} for row in wrong]
    data = {"path": parquet(tmp_path / "it.parquet", good + wrong), "updates": 100, "focus": focus}
    made = rig("bc", Cues, None, {"data": data, "steps": 0}, hidden=[16], lr=1e-2)
    made.league.learn_from_data(range(100))
    assert score(made) == expected


def test_without_steps_a_schedule_counts_updates(tmp_path):
    made, weights = from_data(tmp_path, "cql", 1, 10, imitation=[[0, 1.0], [10, 0.5]]), []
    made.updater().after_update.append(lambda it: weights.append(it.batch.extras[IMITATION].max()))
    made.league.learn_from_data(range(10))
    assert weights == pytest.approx([1 - update / 20 for update in range(10)])


FAMILIES = ("qmix", "mappo", "maddpg")
LEARNERS = [
    pytest.param(name, marks=[] if name in FAMILIES else pytest.mark.slow)
    for name in ALL_ALGORITHMS
    if method_class(name).discrete and name != "bc"
]


@pytest.mark.parametrize("algorithm", LEARNERS)
def test_any_algorithm_starts_from_the_data_and_goes_on(tmp_path, algorithm):
    made = from_data(tmp_path, algorithm, skill=0.9, updates=100, steps=300)
    assert score(made) == 4
    before = made.updater().updates
    made.train()
    assert made.updater().updates > before and score(made) == 4


def test_a_policy_gradients_critic_is_ready(tmp_path):
    """The data earns 1 at each of four steps, and the agents cannot see which step it is."""
    made = from_data(tmp_path, "mappo", 1, 150, steps=300, gamma=1, td_lambda=1, **PLAIN)
    values = made.method.value_scaler.restore(made.method.baseline.values(made.batch()))
    assert float(values.detach().mean()) == pytest.approx(2.5, abs=0.2)


@pytest.mark.parametrize("settings", [{}, {"priority": 0.6}, {"memory": "gru"}])
def test_half_of_a_minibatch_is_data_and_only_that_is_imitated(tmp_path, settings):
    made = from_data(tmp_path, "iql", 1, 1, steps=400, batch_steps=32, imitation=0.3, **settings)
    batches = []
    made.updater().after_update.append(lambda update: batches.append(update.batch))
    made.train()
    own, logged = batches[-1].split(2)
    assert (own.extras[IMITATION] == 0).all() and (logged.extras[IMITATION] == 0.3).all()
    assert logged.reward[logged.valid].min() == 1 and 16 <= batches[-1].valid.sum() <= 32


def test_a_stream_reaches_all_the_data_through_a_small_ring(tmp_path, monkeypatch):
    monkeypatch.setattr("marl_rllib.datasets.table.LARGEST_PIECE_VALUES", 2_000)
    rows = [row | {"reward": float(row["episode"])} for row in cue_rows(200)]
    data = {"path": parquet(tmp_path / "it.parquet", rows), "memory_gib": 1e-5}
    made, seen = rig("bc", Cues, None, {"data": data, "steps": 0}), set()
    made.updater().after_update.append(lambda it: seen.update(it.batch.reward.flatten().tolist()))
    for update in range(60):
        made.league.learn_from_data(range(update, update + 1))
    assert made.updater().data.replay.bytes <= 1e-5 * 2**30 and seen == set(range(200))


@pytest.mark.parametrize("env", [Cues, Cue])
@pytest.mark.parametrize("algorithm", ["bc", "ippo", "qmix"])
def test_a_teacher_is_imitated_without_any_reward(algorithm, env):
    trial = {"teacher": REPEAT, "steps": 400, "resources": {"envs": 8}}
    unpaid = {"reward_scale": 1e-9, **PLAIN, **({"epochs": 1} if algorithm == "ippo" else {})}
    made = rig(algorithm, env, None, trial, hidden=[16], lr=2e-2, imitation=2, **unpaid)
    made.train()
    assert score(made) == (4 if env is Cues else 5)


@pytest.mark.parametrize("given", [{}, {"imitation": [[0, 1], [400, 0]]}], ids=str)
def test_the_teacher_labels_the_learners_own_states_and_fades(given):
    made = rig(
        "ippo", Cue, None, {"teacher": REPEAT, "steps": 2_000}, epochs=1, minibatches=1, **given
    )
    batch, weights = made.batch(), []
    assert batch.advice[:, :-1][batch.acted].equal(batch.obs[:, :-1][batch.acted].argmax(-1))
    assert not batch.advice[:, :-1][batch.acted].equal(batch.action[batch.acted])
    made.updater().after_update.append(lambda it: weights.append(it.batch.extras.get(IMITATION)))
    made.train()
    assert weights[0].max() > weights[len(weights) // 8].max()
    assert weights[-1] is None if given else 0 < weights[-1].max() < 0.05


@pytest.mark.parametrize(
    ("algorithm", "trial", "message"),
    [
        ("cql", {}, "learns from a dataset"),
        ("bc", {"data": "x.csv", "steps": 5}, "bc learns nothing from steps of its own"),
        ("iql", {"steps": 0}, "unless there is `data`"),
        ("iql", {"data": "nowhere.csv"}, "unknown dataset"),
        ("iql", {"teacher": {"run": REPEAT, "checkpoint": "last"}}, "takes no checkpoint"),
    ],
)
def test_what_cannot_work_is_refused(algorithm, trial, message):
    with pytest.raises(InputError, match=message):
        rig(algorithm, Cues, None, trial)
