"""A user's policy, network, head, critic and update train, resume, evaluate and export."""

import json
import math
import shutil

import pytest
import torch

from marl_rllib import InputError, load_policy
from marl_rllib.play.export import export_bundle
from marl_rllib.policy.store import SavedPolicy
from tests.support import own_parts
from tests.support.envs import Cue, Skirmish
from tests.support.making import config, finish, rig, same, shake, weights
from tests.support.manual import write_files
from tests.support.paths import SAMPLES

OWN = own_parts.__file__
CUES = {"a_0": [0, 0, 1], "a_1": [0, 1, 0]}


@pytest.fixture
def examples(tmp_path):
    write_files("algorithm-api.md", tmp_path)
    return tmp_path


def outputs_of(policy, batch):
    with torch.no_grad():
        return policy.unroll(batch)


@pytest.mark.parametrize(
    ("name", "settings", "needs_code"),
    [
        ("Recurrent", {}, True),
        ("Patched", {}, True),
        ("Whole", {}, True),
        ("Headed", {"heat": 3.0}, True),
        ("Judged", {}, False),
        ("QPLEX", {}, False),
    ],
)
def test_it_resumes_exactly_and_its_bundle_acts_alike(build, tmp_path, name, settings, needs_code):
    made = config(f"{OWN}:{name}", Cue, steps=200, batch_steps=20, hidden=[8], **settings)
    unbroken, resumed = (build(made.env_runners(envs=4).evaluation(episodes=2)) for _ in range(2))
    while unbroken.train()["env_steps"] < 100:
        pass
    resumed.restore_from_path(unbroken.save_to_path(tmp_path / "checkpoint"))
    assert finish(unbroken)["loss/team/updates"] == finish(resumed)["loss/team/updates"] > 0
    assert same(weights(unbroken), weights(resumed))

    unbroken.save_policy(tmp_path / "policy")
    trained, batch = unbroken.get_module().policy, unbroken.env_runner.sample().batches["team"]
    loaded = SavedPolicy.open(tmp_path / "policy").policies["team"]
    assert type(loaded) is type(trained)
    assert outputs_of(loaded, batch).equal(outputs_of(trained, batch))
    assert getattr(loaded.head, "heat", None) == settings.get("heat")
    export_bundle(str(tmp_path / "policy"), bundle := tmp_path / "bundle")
    assert str(own_parts.__spec__.origin) not in (bundle / "bundle.json").read_text()
    if needs_code:
        with pytest.raises(InputError, match=r"runs no code unasked.*algorithm='path"):
            load_policy(bundle)
    deployed = load_policy(bundle, algorithm=f"{OWN}:{name}" if needs_code else None)
    assert deployed.act(CUES) == load_policy(tmp_path / "policy").act(CUES)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Recurrent", "Headed"])
def test_it_exports_to_onnx(build, tmp_path, name):
    """Exporting runs the graph beside the policy, and refuses one that acts otherwise."""
    build(config(f"{OWN}:{name}", Cue)).save_policy(tmp_path / "policy")
    export_bundle(str(tmp_path / "policy"), tmp_path / "bundle", onnx=True)
    graph = json.loads((tmp_path / "bundle/bundle.json").read_text())["teams"]["team"]["onnx"]
    assert ("memory" in graph["inputs"]) == (name == "Recurrent")


def test_an_algorithm_that_moved_or_came_with_the_policy_must_be_named(build, examples):
    build(config(f"{examples}/talk.py:Talking", Cue)).save_policy(folder := examples / "policy")
    moved = (examples / "talk.py").rename(folder / "talk.py")
    with pytest.raises(InputError, match=r"(?s)needs its own algorithm.*algorithm='path"):
        load_policy(folder)
    description = folder / "policy.json"
    description.write_text(description.read_text().replace(str(examples / "talk.py"), str(moved)))
    with pytest.raises(InputError, match="not run unasked"):
        load_policy(folder)
    assert load_policy(folder, algorithm=f"{moved}:Talking").act(CUES).keys() == CUES.keys()


def test_a_stored_policy_and_bundle_with_their_own_network_still_act(tmp_path):
    sample = shutil.copytree(SAMPLES / "own-network-format-1", tmp_path / "sample")
    for source in ("policy", "bundle"):
        policy = load_policy(sample / source, algorithm=f"{sample}/talk.py:Talking")
        assert policy.act(CUES) == {"a_0": 2, "a_1": 1}


def test_an_own_memory_unrolls_as_it_stepped(monkeypatch):
    made = rig(f"{OWN}:Recurrent", Skirmish, trial={"rollout": {"steps": 6, "burn_in": 2}})
    policy, stepped = made.method.policy, {}
    outputs = policy.outputs

    def record(observation, memory):
        result = outputs(observation, memory)
        stepped.update(zip(observation.obs.sum((1, 2)).tolist(), result[0], strict=True))
        return result

    monkeypatch.setattr(policy, "outputs", record)
    for _ in range(3):
        batch = made.batch()
        expected = [stepped[key] for key in batch.obs[:, :-1].sum((2, 3))[batch.valid].tolist()]
        torch.testing.assert_close(policy.unroll(batch)[:, :-1][batch.valid], torch.stack(expected))
    assert batch.episode.max() > 0


def test_self_play_and_a_frozen_team_use_the_own_network(build, tmp_path):
    made = config(f"{OWN}:Recurrent", Skirmish, {"teams": ("red", "blue")}, steps=100)
    mirrored = build(made.copy().teams({"red": {}, "blue": {"same_as": "red"}}))
    mirrored.train()
    mirrored.save_policy(tmp_path / "policy")
    against = build(made.teams({"red": {}, "blue": {"frozen": str(tmp_path / "policy")}}))
    against.train()
    networks = [each.get_module("blue").policy.network.own for each in (mirrored, against)]
    assert networks[0].last.weight.equal(networks[1].last.weight)


def test_an_algorithm_that_reads_the_other_teams_specs_builds_and_deploys(build, tmp_path):
    build(config(f"{OWN}:Watching", "batched/simple_tag")).save_policy(tmp_path / "policy")
    export_bundle(str(tmp_path / "policy"), tmp_path / "bundle")
    policy = load_policy(tmp_path / "bundle", algorithm=f"{OWN}:Watching")
    assert policy.act({"agent_0": [0] * 14}).keys() == {"agent_0"}


def test_qplex_from_public_parts_learns():
    trial = {"steps": 4_000, "resources": {"envs": 16}}
    made = rig(f"{OWN}:QPLEX", Cue, {}, trial, lr=0.01, gamma=0.3, batch_steps=64, hidden=[32])
    made.train()
    batch = made.batch()
    assert outputs_of(made.method.policy, batch).argmax(-1).equal(batch.obs.argmax(-1))


def test_the_picky_example_replays_paid_steps_more_and_weights_the_last(examples):
    sizes = {"warmup_steps": 0, "steps_per_update": 10, "batch_steps": 500}
    made, seen = rig(f"{examples}/picky.py:Picky", "batched/two_step", **sizes), []
    made.updater().before_update.append(lambda update: seen.append(update.batch))
    made.updater().learn(made.batch(), range(10))
    (drawn,) = seen
    assert (drawn.reward[..., 0] > 0).float().mean() > 0.7  # at most half the steps are paid
    assert drawn.extras["weight"][..., 0].equal(1 + drawn.terminated.float())


def test_the_sac_examples_target_is_that_of_a_plain_loop(examples):
    made = rig(f"{examples}/sac.py:SAC", Cue, {"continuous": True}, gamma=0.5, alpha=0.3)
    method, batch = made.method, made.batch()
    shake(method.critic)
    state = method.generator.get_state()
    found = method.critic_loss(batch).targets
    noise = torch.randn(batch.legal.shape, generator=method.generator.set_state(state))
    output = outputs_of(method.policy, batch)
    for b, t, n in batch.acted.nonzero().tolist():
        (mean, log_std), (z,) = output[b, t + 1, n].tolist(), noise[b, t + 1, n].tolist()
        action = math.tanh(mean + math.exp(log_std) * z)
        log_prob = -z * z / 2 - log_std - math.log(1 - action**2 + 1e-6)
        q = method.target["critic"](torch.tensor([*batch.obs[b, t + 1, n], action])).item()
        expected = batch.reward[b, t].mean().item() + 0.5 * (q - 0.3 * log_prob)
        assert found[b, t, n].item() == pytest.approx(expected, abs=1e-3)


def test_the_sac_example_learns_and_deploys(build, examples):
    made = config(f"{examples}/sac.py:SAC", Cue, {"continuous": True}, steps="8k", batch_steps=64)
    trained = build(made.training(lr=1e-2, gamma=0.3).evaluation(every="8k"))
    assert finish(trained)["evaluation/return/mean"] > 4
    trained.save_policy(examples / "policy")
    actions = load_policy(examples / "policy").act(CUES)
    assert [actions[agent].item() for agent in CUES] == pytest.approx([3, 2], abs=0.4)


def test_the_happo_example_moves_one_agent_at_a_time_and_hands_its_ratio_on(examples):
    made = rig(f"{examples}/happo.py:HAPPO", Cue, batch_steps=25, epochs=1, minibatches=1, lr=0.1)
    method, seen = made.method, []

    def note(update):
        heads = method.policy.network.head.weight.detach().clone()
        seen.append((update.phase, heads, update.batch, method.assess(update.batch)[0].detach()))

    made.updater().before_update.append(note)
    made.updater().learn(made.batch(), range(25))
    (first, start, rows, old), (second, middle, later, new), (last, end, *_) = seen
    one, other = int(first[-1]), int(second[-1])
    assert {one, other} == {0, 1} and last == "critic"
    assert start[other].equal(middle[other]) and middle[one].equal(end[one])
    assert not start[one].equal(middle[one]) and not middle[other].equal(end[other])
    expected = rows.prepared["advantage"] * (new - old).exp()[..., one, None]
    torch.testing.assert_close(later.prepared["advantage"], expected)


def test_an_update_without_minibatches_counts_once():
    made, steps = rig(f"{OWN}:Twice", warmup_steps=0, steps_per_update=10, batch_steps=8), []
    made.updater().after_update.append(steps.append)
    made.updater().learn(made.batch(), range(30))
    assert (made.updater().updates, len(steps)) == (3, 6)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("Misshapen", {}, r"make_network: its module should give a tensor \[5, 2, 3\]"),
        ("Misshapen", {"memory": "gru"}, "needs one exactly when algorithm.memory is set"),
        ("Recurrent", {"memory": "none"}, "needs one exactly when algorithm.memory is set"),
    ],
)
def test_a_part_that_does_not_fit_is_named(name, settings, message):
    with pytest.raises(InputError, match=message):
        rig(f"{OWN}:{name}", Cue, **settings).batch()
