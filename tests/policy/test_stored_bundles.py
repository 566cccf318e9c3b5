"""The stored bundle opens for good, and is refused once damaged. It is never rewritten."""

import json
import shutil

import pytest
import safetensors.torch
import torch

from marl_rllib import InputError, load_policy
from marl_rllib.storage import locate
from tests.support.cluster import s3_server
from tests.support.deploying import BUNDLE, WEIGHTS, described, rewrite
from tests.support.paths import SAMPLES


@pytest.fixture
def bundle(tmp_path):
    return shutil.copytree(BUNDLE, tmp_path / "moved here")


def test_format_1_takes_its_recorded_actions(bundle):
    rewrite(bundle)  # which changes only its layout
    for policy in (load_policy(BUNDLE), load_policy(bundle)):
        for step in map(json.loads, BUNDLE.with_suffix(".jsonl").read_text().splitlines()):
            if step["first"]:
                policy.reset()
            assert policy.act(step["observations"], step["infos"]) == step["actions"]


@pytest.mark.parametrize("name", ["bundle.json", WEIGHTS, "red.onnx"])
@pytest.mark.parametrize("damage", ["cut", "emptied", "edited", "removed"])
def test_a_damaged_file_is_named(bundle, name, damage):
    file, content = bundle / name, (bundle / name).read_bytes()
    edited = content.replace(b'"relu"', b'"tanh"') if "json" in name else content[:-1] + b"?"
    file.unlink()
    if damage != "removed":
        file.write_bytes({"cut": content[:-40], "emptied": b"", "edited": edited}[damage])
    with pytest.raises(InputError, match=rf"{name} is (missing|damaged)"):
        load_policy(bundle)


@pytest.mark.parametrize(
    "text", ["[]", '{"format": 1}', '{"format": Infinity}', "[" * 10**5], ids=len
)
def test_other_json_is_no_manifest(bundle, text):
    (bundle / "bundle.json").write_text(text)
    with pytest.raises(InputError, match="damaged"):
        load_policy(bundle)


def test_a_newer_bundle_asks_for_an_upgrade(bundle):
    (bundle / "bundle.json").write_text(json.dumps({**described(bundle), "format": 3}))
    with pytest.raises(InputError, match=r"has format 3.*Upgrade"):
        load_policy(bundle)


@pytest.mark.parametrize(
    ("keys", "value", "message"),
    [
        ("teams.red.settings.hidden", [16_384] * 32, "by the settings it should be"),
        ("teams.red.settings.memory", "none", "should be absent"),
        ("teams.red.settings.window", 10**9, "window"),
        ("teams.red.head", "oracle", "oracle"),
        ("teams.red.agents", ["red_0"], "each agent should be in one team"),
        ("teams", [], "damaged"),
        ("spec.spaces", [{"type": "Box", "shape": [10**6] * 2}], "spaces have over"),
        ("spec.spaces", [{"type": "Discrete", "n": 10**12}], "spaces have over"),
        ("spec.spaces", [{"type": "Discrete", "n": -1, "start": 0}], "damaged"),
        ("spec.action_spaces", [99] * 6, "damaged"),
        ("origin", None, "damaged"),
        ("files", {"../elsewhere": ""}, "is missing"),
    ],
)
def test_content_that_makes_no_sense_is_refused(bundle, keys, value, message):
    section = content = described(bundle)
    *parents, last = keys.split(".")
    for key in parents:
        section = section[key]
    section[last] = value
    rewrite(bundle, content)
    with pytest.raises(InputError, match=message):
        load_policy(bundle)


def test_a_crowd_too_large_to_act_is_refused(bundle):
    content, agents = described(bundle), list(map(str, range(2_000)))
    content["spec"] |= {
        "agents": agents,
        "observation_spaces": [0] * 2_000,
        "action_spaces": [0] * 2_000,
        "spaces": [{"type": "Discrete", "n": 10**6, "start": 0}],
    }
    content["teams"] = {"all": {"agents": agents, "head": "random"}}
    rewrite(bundle, content, {})
    with pytest.raises(InputError, match="one step would take over"):
        load_policy(bundle)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tensor: tensor * torch.nan, "not finite"),
        (lambda tensor: tensor + torch.inf, "not finite"),
        (lambda tensor: -1 - tensor, "negative"),
        (lambda tensor: tensor[1:].clone(), r"float32 \[3\], and .* should be float32 \[4\]"),
        (lambda tensor: tensor.long(), "int64"),
    ],
)
def test_weights_that_make_no_sense_are_refused(bundle, change, message):
    tensors = safetensors.torch.load((bundle / WEIGHTS).read_bytes())
    tensors["red/normalizer.variance"] = change(tensors["red/normalizer.variance"])
    rewrite(bundle, tensors=tensors)
    with pytest.raises(InputError, match=rf"normalizer\.variance is {message}"):
        load_policy(bundle)


def test_exporting_a_bundle_again_names_the_checkpoint_that_it_holds(marl, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    marl("export", BUNDLE.with_name("run-format-1"), "--checkpoint", "last", "--out", first)
    assert "last policy" in marl("export", first, "--out", second)[1]


@pytest.mark.slow
def test_a_bundle_loads_from_an_object_store():
    with s3_server() as uri:
        for file in BUNDLE.iterdir():
            (locate(uri("policy")) / file.name).write_bytes(file.read_bytes())
        step = json.loads(BUNDLE.with_suffix(".jsonl").read_text().splitlines()[0])
        policy = load_policy(uri("policy"))
        assert policy.act(step["observations"], step["infos"]) == step["actions"]
        (locate(uri("policy")) / WEIGHTS).unlink()
        with pytest.raises(InputError, match="is missing"):
            load_policy(uri("policy"))


@pytest.mark.parametrize("name", ["policy", "bundle"])
def test_format_2_draws_by_its_recorded_odds_and_knows_its_wrappers(name):
    sample = SAMPLES / "policy-format-2"
    policy = load_policy(sample / name, wrapped=True)
    for step in map(json.loads, (sample / "played.jsonl").read_text().splitlines()):
        for agent, odds in policy.probabilities(step["observations"]).items():
            assert odds == pytest.approx(step["probabilities"][agent], abs=1e-5)
    policy.reset(seed=0)
    assert len({policy.act(step["observations"])["bot_0"] for _ in range(50)}) == 3
    with pytest.warns(UserWarning, match="behind the wrappers frame_stack_v1"):
        load_policy(sample / name).act(step["observations"])
