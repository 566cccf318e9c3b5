"""A trial's whole state, saved and restored."""

import pytest
import torch

from marl_rllib import InputError
from marl_rllib.algorithms.registry import ALGORITHMS
from marl_rllib.envs.loading.make import make_env
from marl_rllib.envs.settings import BUILT_IN, EnvSettings
from marl_rllib.rllib.checkpoint import capture, restore
from marl_rllib.runs.checkpoints import Checkpoint, Checkpoints
from marl_rllib.runs.packing import pack, unpack
from tests.support.envs import Cue, Skirmish
from tests.support.making import CPU, config, finish, same, weights

SPREAD = ("batched/simple_spread", {"N": 2, "max_cycles": 7})


def small(algorithm, env=SPREAD, **settings):
    made = config(algorithm, *env, **{"steps": 300, "hidden": [8], "batch_steps": 40, **settings})
    return made.env_runners(envs=4, rollout_fragment_length=4, burn_in=2).evaluation(episodes=0)


def until(algorithm, steps):
    while algorithm.env_steps < steps:
        algorithm.train()
    return algorithm


def through_files(algorithm, folder, replay=True):
    capture(algorithm, replay).write(folder)
    return Checkpoint.read(folder)


@pytest.mark.parametrize(
    "made",
    [
        *(small(name, memory="gru") for name in ALGORITHMS),
        small("iql", replay_steps=60, optimizer="rmsprop", target_update="hard", target_period=3),
        small(
            "mfq",
            ("batched/ising", {"size": 3, "max_cycles": 10}),
            neighborhood="graph",
            batch_agents=4,
        ),
        small("ippo", (Cue, {})).teams({"a_0": {}, "a_1": {"same_as": "a_0", "snapshots": 0.5}}),
    ],
    ids=[*ALGORITHMS, "full-replay", "turn-based", "snapshots"],
)
def test_a_resumed_run_ends_with_exactly_the_weights_of_an_unbroken_one(build, tmp_path, made):
    unbroken, resumed = build(made), build(made)
    restore(resumed, through_files(until(unbroken, 150), tmp_path))  # in mid-episode
    halfway = weights(resumed)
    results = finish(unbroken), finish(resumed)
    assert same(weights(unbroken), weights(resumed)) and not same(halfway, weights(resumed))
    assert results[0]["episodes"] == results[1]["episodes"]


@pytest.mark.parametrize("name", BUILT_IN)
def test_each_built_in_environment_goes_on_from_its_state(name):
    first, second = (make_env(EnvSettings(id=name), 3) for _ in range(2))
    first.seed(5)
    first.step(action := first.reset().alive.long())
    second.set_state(unpack(pack(first.get_state()), CPU))
    mask = torch.tensor([True, False, False])
    for call in (lambda env: env.reset(mask), lambda env: env.step(action).observation):
        torch.testing.assert_close(vars(call(second)), vars(call(first)), rtol=0, atol=0)


def test_without_replay_it_warms_up_again_in_new_episodes(build, tmp_path):
    made = small("vdn", (Skirmish, {}), warmup_steps=48, steps_per_update=4)
    first, second, fresh = build(made), build(made), build(made)
    checkpoint = through_files(until(first, 96), tmp_path, replay=False)
    assert sorted(checkpoint.files) == ["learner-0"]
    restore(second, checkpoint)
    starts = [
        each.env_runner.sample(env_steps=each.env_steps).batches["team"].obs[0, 0]
        for each in (second, fresh)
    ]
    assert not starts[0].equal(starts[1])
    stopped, results = first.env_steps, [second.train() for _ in range(5)]
    since = [max(each["env_steps"] // 4 - (stopped + 48) // 4, 0) for each in results]
    assert [each["loss/team/updates"] - (stopped - 48) // 4 for each in results] == since
    assert since[1] == 0 < since[-1]


def test_new_settings_reach_the_optimiser_and_the_schedules(build, tmp_path):
    """As after PBT copies a trial, through our checkpoint or RLlib's."""
    donor = until(build(small("qmix", lr=0.01, epsilon=0.5, lr_final_fraction=1)), 100)
    for take in (
        lambda taker: restore(taker, through_files(donor, tmp_path / "ours")),
        lambda taker: taker.restore_from_path(donor.save_to_path(tmp_path / "rllib")),
    ):
        take(taker := build(small("qmix", lr=0.002, epsilon=0.25, lr_final_fraction=1)))
        metrics = taker.on_learner(lambda learner: learner.updaters["team"].metrics())
        assert (metrics["q/lr"], metrics["exploration"]) == (0.002, 0.25) and metrics["updates"]


def test_a_gpus_random_state_gives_way_on_a_cpu(build, tmp_path):
    trained = until(build(small("maddpg")), 100)
    checkpoint = through_files(trained, tmp_path)
    state = unpack(checkpoint.files["learner-0"], CPU)
    for holder in (state["teams"]["team"], state["teams"]["team"]["feed"]):
        holder["generator"] = torch.zeros(16, dtype=torch.uint8)  # CUDA's seed and offset
    checkpoint.files["learner-0"] = pack(state)
    restore(restored := build(small("maddpg")), checkpoint)
    assert same(weights(restored), weights(trained)) and finish(restored)["done"]


def stored(folder, *steps):
    checkpoints = Checkpoints(folder)
    for step in steps:
        checkpoints.add(Checkpoint({"env_steps": step}, {"learner-0": pack(torch.ones(step))}), 2)
    return checkpoints


def test_only_the_latest_are_kept(tmp_path):
    stored(tmp_path, 9, 10, 200, 3_000)
    assert {each.name for each in (tmp_path / "checkpoints").iterdir()} == {"step-200", "step-3000"}


@pytest.mark.parametrize(
    ("file", "damage", "said"),
    [
        ("learner-0.safetensors", lambda content: content[:-1] + b"!", "fails its checksum"),
        ("learner-0.safetensors", None, "a file is missing"),
        ("checkpoint.json", lambda content: content[:20], "unreadable"),
        ("checkpoint.json", None, "never finished"),
    ],
)
def test_a_damaged_one_falls_back_to_the_one_before_and_says_so(tmp_path, file, damage, said):
    checkpoints, file = stored(tmp_path, 10, 20), tmp_path / "checkpoints" / "step-20" / file
    file.write_bytes(damage(file.read_bytes())) if damage else file.unlink()
    checkpoint, (fault,) = checkpoints.newest()
    assert checkpoint.facts["env_steps"] == 10 and "step 20" in fault and said in fault


@pytest.mark.parametrize(
    ("text", "message"), [("{", "To train afresh"), ('{"format": 4}', "Upgrade")]
)
def test_with_none_to_fall_back_on_nothing_is_overwritten(tmp_path, text, message):
    checkpoints = stored(tmp_path, 10)
    (tmp_path / "checkpoints/step-10/checkpoint.json").write_text(text)
    with pytest.raises(InputError, match=message):
        checkpoints.newest()
