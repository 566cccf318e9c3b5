"""What a bundle holds, what it leaves out, and how it is written."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
import yaml

from marl_rllib import InputError, joint_q_table, load_policy
from marl_rllib.play.export import export_bundle
from marl_rllib.policy.store import SavedPolicy
from tests.support.deploying import (
    BUNDLE,
    CROWDED_BATTLE,
    WEIGHTS,
    assert_same_play,
    described,
    rewrite,
    save,
)
from tests.support.envs import Skirmish
from tests.support.paths import SAMPLES
from tests.support.populations import BATTLE, Spot

RUN = SAMPLES / "run-format-1"
SIDES = {"red": {"agents": "red*"}, "blue": {"agents": "blue*", "same_as": "red"}}


@pytest.mark.slow
def test_exporting_and_acting_need_neither_ray_nor_the_environment(tmp_path):
    program = (
        "import sys, pathlib; sys.modules.update(ray=None, wandb=None, pettingzoo=None, onnx=None);"
        "import marl_rllib, marl_rllib.play.export as exporting;"
        "exporting.export_bundle(sys.argv[1], pathlib.Path('bundle'));"
        "marl_rllib.load_policy(sys.argv[2]).act({'red_2': [1, 0]})"
    )
    subprocess.run([sys.executable, "-c", program, RUN, BUNDLE], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("algorithm", "continuous", "settings"),
    [
        ("madqn", False, {"memory": "lstm", "window": 2, "last_action": True}),
        ("mfac", False, {"share_weights": False}),
        ("mappo", True, {"memory": "gru"}),
        ("matd3", True, {}),
    ],
)
def test_a_bundle_acts_and_samples_as_its_source(algorithm, continuous, settings, tmp_path):
    kwargs = {"continuous": continuous, "teams": ("red", "blue")}
    saved = save(tmp_path / "saved", algorithm, Skirmish, kwargs, {"teams": SIDES}, **settings)
    export_bundle(str(saved), tmp_path / "bundle")
    policies = load_policy(saved), load_policy(tmp_path / "bundle")
    assert_same_play(Skirmish(**kwargs), *policies)
    drawn = []
    for policy in policies:
        policy.reset(seed=3)
        drawn.append([str(policy.act({"red_0": [0, 1, 0, 1]}, sample=True)) for _ in range(30)])
    assert drawn[0] == drawn[1] and len(set(drawn[0])) > 1


def test_a_bundle_reads_pictures(tmp_path):
    saved = save(tmp_path / "saved", "iql", Spot, share_weights=False)
    export_bundle(str(saved), tmp_path / "bundle")
    pictures = 255 * torch.eye(108).view(-1, 6, 6, 3).numpy()
    first, second = (
        [policy.act({"a_1": picture})["a_1"] for picture in pictures]
        for policy in map(load_policy, (saved, tmp_path / "bundle"))
    )
    assert first == second and len(set(first)) > 1


@pytest.mark.slow
def test_a_bundle_finds_magents_positions_in_the_environment_given(tmp_path):
    env = pytest.importorskip(BATTLE).parallel_env(**CROWDED_BATTLE)
    settings = {"neighborhood": "nearest", "nearest": 2}
    saved = save(tmp_path / "saved", "mfq", BATTLE, CROWDED_BATTLE, {"teams": SIDES}, **settings)
    export_bundle(str(saved), tmp_path / "bundle")
    policy = load_policy(tmp_path / "bundle")
    assert_same_play(env, load_policy(saved), policy, episodes=2)
    policy.reset()
    policy.act(*env.reset())
    with pytest.raises(InputError, match=r"policy\.reset\(env=env\)"):
        policy.act(*env.reset())


def test_the_command_exports_the_checkpoint_asked_for_and_no_mixer(marl, tmp_path):
    run, out = shutil.copytree(RUN, tmp_path / "run"), tmp_path / "new" / "bundle"
    other = run / "trials/seed-0/policy/step-7.safetensors"
    tensors = safetensors.torch.load_file(other.with_name("last.safetensors"))
    tensors["team/policy.network.head.bias"] = torch.tensor([5.0, 7.0])
    safetensors.torch.save_file(tensors, other, {"env_steps": "7"})
    status, output, _ = marl("export", run, "--out", out, "--trial", 0, "--checkpoint", 7)
    assert status == 0 and "(step 7)" in output
    exported = safetensors.torch.load_file(out / WEIGHTS)
    assert exported["team/network.head.bias"].tolist() == [5, 7]
    assert not any("mixer" in name for name in exported)
    assert load_policy(out, trial=0, checkpoint=7).act({"agent_0": [1, 0, 0]})
    for wrong in ({"checkpoint": "last"}, {"trial": 1}):
        with pytest.raises(InputError, match="holds one policy"):
            load_policy(out, **wrong)
    with pytest.raises(InputError, match="holds no mixer"):
        joint_q_table(out, {})
    assert marl("evaluate", run, "--episodes", 2, "--against", out)[0] == 0


def test_it_names_the_environment_without_secrets_or_paths(tmp_path):
    run = shutil.copytree(RUN, tmp_path / "run")
    config = yaml.safe_load((run / "config.yaml").read_text())
    config["env"] = {
        "id": "/home/ada/sim/__init__.py:make",
        "kwargs": {"N": 3, "db": {"login": ["hunter2"], "/home/ada": 1}, "api_key": 987654},
        "wrappers": [
            {"dtype_v0": {"dtype": "float32"}},
            {"/home/ada/w.py:Noisy": {"x": "hunter2"}},
        ],
    }
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    export_bundle(str(run / "trials/seed-0"), tmp_path / "bundle")
    assert described(tmp_path / "bundle")["origin"]["env"] == {
        "id": "sim:make",
        "kwargs": {"N": 3, "db": {"login": ["<withheld>"]}, "api_key": "<withheld>"},
        "wrappers": [{"dtype_v0": {"dtype": "float32"}}, {"w.py:Noisy": {"x": "<withheld>"}}],
    }
    for file in (tmp_path / "bundle").iterdir():
        assert tmp_path.name.encode() not in file.read_bytes()


ENCODER = """
import pathlib, torch
pathlib.Path(__file__).with_suffix(".ran").touch()
class Own(torch.nn.Linear):
    def __init__(self, space, width, cache=None, token=None):
        super().__init__(space.shape[0], width)
class Other(torch.nn.Linear):
    def __init__(self, space, width):
        super().__init__(space.shape[0], width + 1)
"""


def test_an_encoder_runs_only_if_the_caller_names_it(tmp_path):
    code, stranger, out = tmp_path / "own.py", tmp_path / "stranger.py", tmp_path / "bundle"
    for file in (code, stranger):
        file.write_text(ENCODER)
    arguments = {"width": 6, "cache": str(tmp_path), "token": "hunter2"}
    saved = save(tmp_path / "saved", "iql", encoder=f"{code}:Own", encoder_kwargs=arguments)
    export_bundle(str(saved), out)
    text, content = (out / "bundle.json").read_text(), described(out)
    assert '"own.py:Own"' in text and tmp_path.name not in text and "hunter2" not in text
    ((name, team),) = content["teams"].items()
    team["settings"]["encoder"] = f"{stranger}:Own"
    rewrite(out, content)
    for given in (None, {"another team": f"{code}:Own"}):
        with pytest.raises(InputError, match=r"runs no code unasked.*encoder="):
            load_policy(out, encoder=given)
    with pytest.raises(InputError, match=r"(?s)Other fails.*size mismatch.*withholds cache, token"):
        load_policy(out, encoder=f"{code}:Other")
    for given in (f"{code}:Own", {name: f"{code}:Own"}):
        assert_same_play(Skirmish(), load_policy(saved), load_policy(out, encoder=given))
    with pytest.raises(InputError, match="Export from the run"):
        export_bundle(str(out), tmp_path / "again")
    assert not stranger.with_suffix(".ran").exists()


def test_export_overwrites_nothing(marl, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for out, message in {
        tmp_path: "never overwritten",
        tmp_path / "notes.txt": "never overwritten",
        tmp_path / "notes.txt" / "bundle": "Cannot write",
        "s3://bucket/bundle": "written to a folder",
    }.items():
        status, _, errors = marl("export", RUN, "--out", out)
        assert status == 2 and message in errors
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("error", [OSError(28, "No space left"), KeyboardInterrupt()])
@pytest.mark.parametrize("out", [".", "new/bundle"])
def test_a_failed_export_leaves_nothing(error, out, tmp_path, monkeypatch):
    def opened(path, *arguments, real=Path.open, **options):
        if path.name == "bundle.json":
            assert (path.parent / WEIGHTS).exists()
            raise error
        return real(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", opened)
    with pytest.raises(InputError if isinstance(error, OSError) else KeyboardInterrupt):
        export_bundle(str(RUN), tmp_path / out)
    assert not list(tmp_path.iterdir())


def test_weights_that_are_not_finite_are_not_exported(tmp_path, monkeypatch):
    saved = SavedPolicy.open(RUN / "trials/seed-0/policy")
    saved.policies["team"].network.head.bias[0] = torch.nan
    monkeypatch.setattr(SavedPolicy, "open", lambda *_: saved)
    with pytest.raises(InputError, match=r"head\.bias is not finite"):
        export_bundle(str(RUN), tmp_path / "bundle")
