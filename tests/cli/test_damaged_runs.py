"""Each file of a run, as a kill or a bad disk leaves it."""

import json
import shutil

import pytest
import safetensors.torch

from marl_rllib import InputError, load_policy
from marl_rllib.policy.weight_files import header_of
from marl_rllib.runs import repair
from marl_rllib.runs.folder import Run, require_unused
from marl_rllib.runs.trial import Trial
from marl_rllib.storage import locate
from tests.report.making import made_run, read_csv
from tests.support.cluster import s3_server
from tests.support.paths import SAMPLES

SWEEP, TRIAL = "checkpoint-format-1", "trials/000-seed-0"
BAD_LINES = b'7\n[]\n{"a": 1}\n{"env_steps": "x"}\n{"env_steps": NaN}\n\xff\x00\n{"env_st'


def zeroed(content):
    start = 8 + int.from_bytes(content[:8], "little")
    return content[:start].ljust(len(content), b"\0")


DAMAGE = {
    "empty": lambda content: b"",
    "zeros": lambda content: bytes(len(content)),
    "cut": lambda content: content[: len(content) // 2],
    "other JSON": lambda content: b"[1]\n",
}


def copy(sample, tmp_path):
    return shutil.copytree(SAMPLES / sample, tmp_path / "run")


def spoil(file, how):
    file.write_bytes(how(file.read_bytes()))


@pytest.mark.parametrize("how", DAMAGE)
@pytest.mark.parametrize(
    "name",
    [
        "run.json",
        *(f"{TRIAL}/{name}" for name in ("status.json", "params.json", "metrics.jsonl")),
        *(f"{TRIAL}/policy/{name}" for name in ("policy.json", "best.safetensors")),
        f"{TRIAL}/checkpoints/step-400/checkpoint.json",
        f"{TRIAL}/checkpoints/step-400/learner-0.safetensors",
    ],
)
def test_status_names_whatever_is_damaged(marl, tmp_path, name, how):
    run = copy(SWEEP, tmp_path)
    Run(run).trial().set_state("interrupted")
    spoil(run / name, DAMAGE[how])
    status, printed, errors = marl("status", run, "--json")
    (row,) = json.loads(printed)
    assert status == 0 and row["resume_step"] == (None if "checkpoints" in name else 400)
    assert name.rpartition("/")[2] in errors or (name[-5:], how) == ("jsonl", "empty")


def test_status_shows_the_step_of_the_newest_whole_checkpoint(marl, tmp_path):
    run = copy("recurrent-replay-format-2", tmp_path)
    Run(run).trial().set_state("running")
    (folder := run / "trials/seed-0/checkpoints").joinpath("step-900").mkdir()
    shutil.copytree(folder / "step-256", folder / "step-800")
    _, printed, errors = marl("status", run)
    assert "resumes from" in printed and printed.splitlines()[1].split()[3] == "256"
    assert "900 was never finished" in errors and "800 is damaged" in errors
    shutil.rmtree(folder)
    assert json.loads(marl("status", run, "--json")[1])[0]["resume_step"] == 0


@pytest.mark.parametrize("sample", ["policy-checksum-format-1", "run-format-1"])
@pytest.mark.parametrize("how", [zeroed, *DAMAGE.values()])
def test_a_damaged_policy_is_refused_with_or_without_a_checksum(tmp_path, sample, how):
    folder = copy(sample, tmp_path)
    assert load_policy(folder).act({"agent_0": [1, 0, 0]}).keys() == {"agent_0"}
    spoil(next(folder.rglob("best.safetensors")), how)
    with pytest.raises(InputError, match=r"best\.safetensors is damaged.*`last`"):
        load_policy(folder)


@pytest.mark.parametrize(
    "how", [lambda it: it[:-1] + bytes([it[-1] ^ 1]), lambda it: it.replace(b'"300"', b'"301"')]
)
def test_one_changed_bit_fails_the_checksum(tmp_path, how):
    run = made_run(tmp_path / "run", [1])
    spoil(run.trial().policy_folder / "best.safetensors", how)
    with pytest.raises(InputError, match="fails its checksum"):
        load_policy(run.path)


def test_a_wiped_layer_without_a_checksum_gets_a_warning(tmp_path):
    best = copy("run-format-1", tmp_path) / "trials/seed-0/policy/best.safetensors"
    tensors = safetensors.torch.load(best.read_bytes())
    max((v for k, v in tensors.items() if k.endswith(".weight")), key=lambda v: v.numel()).zero_()
    safetensors.torch.save_file(tensors, best, {"env_steps": "1"})
    with pytest.warns(UserWarning, match="may be damaged"):
        load_policy(best.parent)


def test_a_resume_mends_what_it_can_and_else_sets_the_old_start_aside(marl_on_shared_ray, tmp_path):
    marl, run = marl_on_shared_ray, tmp_path / "run"
    keys = ["--algo", "vdn", "--env", "batched/two_step", "--steps", 60, "--debug"]
    small = ["--set", "resources.envs=5", "--set", "evaluation={every: 20, episodes: 2}"]
    assert marl("train", *keys, *small, "--out", run)[0] == 0
    trial = Run(run).trial()
    rows, folder = list(trial.metrics()), trial.policy_folder
    score = header_of((folder / "best.safetensors").read_bytes())["score"]
    for name in ("best", "last"):
        spoil(folder / f"{name}.safetensors", zeroed)
    for file in (run / "run.json", trial.path / "status.json", folder / "policy.json"):
        file.write_bytes(b"")
    spoil(trial.path / "metrics.jsonl", lambda content: content + BAD_LINES)
    status, printed, errors = marl("resume", run, "--debug")
    assert status == 0 and "takes its place" in printed, printed + errors
    assert all(name in errors for name in ("run.json", "status.json", "metrics.jsonl"))
    assert marl("status", run)[2] == "" and trial.state == "done" and list(trial.metrics()) == rows
    assert header_of((folder / "best.safetensors").read_bytes())["score"] == score

    shutil.rmtree(trial.path / "checkpoints")
    shutil.rmtree(run / "set-aside")
    trial.set_state("running")
    before = {file.name: file.read_bytes() for file in folder.iterdir()}
    status, printed, _ = marl("resume", run, "--debug")
    aside = Trial(run / "set-aside" / "seed-0-1")
    assert status == 0 and f"now in {aside.path}" in printed and list(aside.metrics()) == rows
    assert {file.name: file.read_bytes() for file in aside.policy_folder.iterdir()} == before
    assert load_policy(aside.path).act({"agent_0": [1, 0, 0]}) and len(list(trial.metrics())) == 6


def test_a_sweeps_values_and_ranking_are_written_again(marl, tmp_path):
    run = copy(SWEEP, tmp_path)
    for name in ("ranking.json", "best.yaml", f"{TRIAL}/params.json"):
        (run / name).write_bytes(b"")
    assert "marl resume" in marl("evaluate", run)[2] and Run(run).trial("000-seed-0")
    assert "written again" in marl("resume", run)[1]
    assert Run(run).trial().params == {"algorithm.lr": 0.01}
    assert "lr: 0.01" in (run / "best.yaml").read_text()


def test_a_folder_that_a_kill_left_half_made_is_a_run_or_is_free(marl, tmp_path):
    (tmp_path / ".lock").touch()
    (tmp_path / ".config.yaml.77.partial").touch()
    require_unused(tmp_path)
    assert "nothing was stored" in marl("status", tmp_path)[2]
    shutil.copy(SAMPLES / "run-format-1/config.yaml", tmp_path)
    (row,) = json.loads(marl("status", tmp_path, "--json")[1])
    assert (row["trial"], row["state"], row["resume_step"]) == ("seed-0", "interrupted", 0)
    with pytest.raises(InputError, match="marl resume"):
        require_unused(tmp_path)


def test_a_report_says_what_it_skipped(marl, tmp_path):
    run, lost = made_run(tmp_path / "run", [1, 2]), made_run(tmp_path / "lost", [3])
    (tmp_path / "unborn").mkdir()
    spoil(run.trials[0].policy_folder / "best.safetensors", zeroed)
    spoil(run.trials[1].path / "metrics.jsonl", lambda content: BAD_LINES + b"\n" + content)
    for file in (run.trials[1].path / "status.json", lost.path / "config.yaml"):
        file.write_bytes(b"")
    out = tmp_path / "out"
    status, printed, _ = marl("report", *tmp_path.iterdir(), "--out", out, "--episodes", 2)
    assert status == 0 and [row["score"] for row in read_csv(out / "trials.csv")] == ["", "2"]
    for said in ("checksum", "lines 1, 2, 3 and 4 more", "status.json", "lost is left", "unborn"):
        assert said in printed and said in (out / "index.html").read_text()


@pytest.mark.slow
def test_files_in_an_object_store_are_set_aside_too():
    with s3_server() as uri:
        trial = made_run(locate(uri("run")), [1]).trial()
        rows = list(trial.metrics())
        assert "set-aside/seed-0-1" in repair.start_afresh(trial)[0]
        aside = Trial(locate(uri("run")) / "set-aside" / "seed-0-1")
        assert list(aside.metrics()) == rows and load_policy(aside.path)
        assert repair.start_afresh(trial) == []
