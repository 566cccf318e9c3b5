"""Compact replay, and the estimate that refuses what cannot fit."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from marl_rllib import InputError
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.planning.footprint import estimate
from marl_rllib.planning.stored_types import stored_types
from marl_rllib.trees import map_tensors
from tests.support.making import rig
from tests.support.populations import BATTLE, SMALL_BATTLE, Flock, Spot


def filled(algorithm, env, kwargs=None, **settings):
    made = rig(algorithm, env, kwargs, **{"replay_steps": 500, **settings})
    batch = made.batch()
    made.updater().learn(batch, range(1))
    return made, batch, made.updater().buffer.replay


def bytes_of(tree):
    sizes = []
    map_tensors(lambda tensor: sizes.append(tensor.nbytes), tree)
    return sum(sizes)


@pytest.mark.parametrize(
    ("space", "kind"),
    [
        (spaces.Box(0, 255, (8, 8, 3), np.uint8), torch.uint8),
        (spaces.Box(-1, 1, (4,), np.int64), torch.int8),
        (spaces.Box(0, 10**6, (4,), np.int64), torch.float32),
        (spaces.Tuple([spaces.Discrete(999), spaces.MultiBinary(3)]), torch.uint8),
        (spaces.Box(0, 2, (13, 13, 5)), torch.float16),
        (spaces.Box(0, np.inf, (13, 13, 5)), torch.float32),
        (spaces.Box(0, 1, (20,)), torch.float32),
        (spaces.Tuple([spaces.Box(0, 2, (13, 13, 5)), spaces.Box(0, 1, (2,))]), torch.float32),
    ],
    ids=str,
)
def test_the_stored_type_follows_the_space(space, kind):
    spec = EnvSpec(("a",), (space,), (spaces.Discrete(300),), 0)
    types = stored_types(spec, rig("iql").method.settings)
    assert (types["obs"], types["action"]) == (kind, torch.int16)


def test_bytes_are_stored_as_bytes_and_sampled_as_they_were():
    _, batch, replay = filled("qmix", Spot, last_action=True, window=2)
    assert {replay._rows.obs.dtype, replay._rows.state.dtype, replay._rows.action.dtype} == {
        torch.uint8
    }
    drawn = replay.sample_rows(1)
    (row,) = (batch.obs == drawn.obs).flatten(1).all(1).nonzero()
    torch.testing.assert_close(vars(drawn), vars(batch.take(row)), rtol=0, atol=0)


def test_values_outside_their_space_are_not_lost():
    _, batch, replay = filled("iql", Spot)
    batch.obs = batch.obs - 0.5
    with pytest.warns(UserWarning, match="replay grows"):
        replay.add(batch)
    assert replay.sample_rows(50).obs.unique().tolist() == [-0.5, 0, 254.5, 255]


def test_no_state_is_built_for_a_method_that_reads_none():
    class Counting(Flock):
        calls = 0

        def state(self):
            Counting.calls += 1
            return np.zeros(1000)

    made = rig("mfq", Counting)
    Counting.calls = 0
    assert made.batch().state.numel() == Counting.calls == 0


def test_replay_takes_its_size_from_the_budget():
    _, _, replay = filled("mfq", BATTLE, SMALL_BATTLE, replay_steps=None, replay_gib=0.01)
    assert replay._rows.obs.dtype == torch.float16
    assert 0.9 < bytes_of(replay._rows) / (0.01 * 2**30) <= 1


@pytest.mark.parametrize(
    ("algorithm", "env"),
    [("mfq", "batched/ising"), ("qmix", Spot), ("maddpg", "batched/simple_spread")],
)
def test_the_estimate_is_near_what_replay_takes(algorithm, env):
    made, _, replay = filled(algorithm, env, replay_steps=2_000)
    assert estimate(made.plan)["replay"] == pytest.approx(bytes_of(replay._rows), rel=0.1)


@pytest.mark.parametrize(
    ("algorithm", "settings", "trial", "remedy"),
    [
        ("mfq", {"replay_steps": "900B"}, {}, "replay_steps"),
        ("mfq", {}, {"resources": {"envs": "1M"}}, "resources.envs"),
        ("mfq", {"share_weights": False, "hidden": [16_384] * 2}, {}, "share weights"),
        ("coma", {"batch_steps": "1M"}, {}, "samples agents"),
        ("maddpg", {"batch_steps": "50k"}, {}, "samples agents"),
        ("mfq", {}, {"resources": {"memory_gib": 0.1}}, "memory_gib allows 0.10"),
    ],
)
def test_what_cannot_fit_is_refused_with_the_estimate(algorithm, settings, trial, remedy):
    with pytest.raises(InputError, match=rf"needs about [\d,.]+ GiB of memory \(.*{remedy}"):
        rig(algorithm, "batched/gaussian_squeeze", {"N": 3_000}, trial, **settings)


@pytest.mark.parametrize("algorithm", ["mfq", "qmix", "mappo", "coma", "maddpg"])
def test_the_estimate_is_near_the_peak_of_an_update(algorithm):
    trial = {"steps": 128, "resources": {"envs": 4}}
    settings = {"batch_steps": 128, "hidden": [64, 64]}
    if algorithm not in ("mappo", "coma"):
        settings |= {"steps_per_update": 128, "warmup_steps": 0, "replay_steps": 128}
    made = rig(algorithm, "batched/ising", {"size": 12}, trial, **settings)
    with torch.profiler.profile(profile_memory=True) as profile:
        made.train()
    changes = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    peak = np.cumsum([e.nbytes() for e in sorted(changes, key=lambda e: e.start_ns())]).max()
    assert 0.5 < sum(estimate(made.plan).values()) / peak < 2.5
