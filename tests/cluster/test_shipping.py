"""What goes to a cluster, and what stays."""

import os
from pathlib import Path

import pytest

from marl_rllib import InputError
from marl_rllib.launch.working_dir import MOST_BYTES, describe, require_inside, runtime_env


@pytest.fixture
def root(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


def write(root, *names, text="x"):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def shipped(root, tmp_path):
    staging = Path(runtime_env(root, tmp_path / "scratch")["working_dir"])
    assert not any(path.is_symlink() for path in staging.rglob("*"))
    return {str(path.relative_to(staging)) for path in staging.rglob("*") if path.is_file()}


def test_code_and_data_go_and_the_rest_stays(root, tmp_path):
    going = {"env.py", "maps/big room.txt", "secret_santa.py", "tokens/__init__.py", "keys.json"}
    write(root, *going)
    write(root, "old/a/run.json", "old/a/config.yaml", "py/pyvenv.cfg", "py/lib/x.py")
    write(root, "conda/conda-meta/history", "conda/x.py", "__pycache__/env.pyc", "wandb/debug.log")
    write(root, ".env", ".aws/config", "prod.env", "maps/server.PEM", "id_ed25519", "netrc")
    write(root, "kubeconfig.yaml", "credentials", "client_secret_1.json", "wandb_key.txt")
    write(root, "ray-token", "secrets/a.txt", "secrets.py", "me_accessKeys.csv")
    write(root, "project-1a2b.json", text='{"private_key": "-----BEGIN PRIVATE KEY-----"}')
    os.mkfifo(root / "pipe")
    assert shipped(root, tmp_path) == going


def test_many_files_are_listed_by_their_folders(root, tmp_path):
    write(root, "env.py", "token.txt", *(f"maps/{n}/a.txt" for n in range(50)))
    assert describe(runtime_env(root, tmp_path / "scratch")).splitlines() == [
        f"Uploading 51 files (51 B) from {root}",
        "  env.py (1 B)",
        "  maps/ (50 files, 50 B)",
    ]


def test_the_runtime_env_takes_nothing_from_the_environment(root, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", "made-up")
    monkeypatch.chdir(root)
    made = runtime_env(Path(), tmp_path)
    assert made.keys() == {"working_dir", "env_vars"}
    assert made["env_vars"] == {"MARL_CODE_ROOT": str(root), "RAY_CHDIR_TO_TRIAL_DIR": "0"}


def test_ignore_files_apply_from_the_repository_down(root, tmp_path):
    (tmp_path / ".git").mkdir()
    write(tmp_path, ".gitignore", text="*.log\n/project/data/\n")
    write(root, "deep/.gitignore", text="!kept.log\n")
    write(root, ".rayignore", text="*.mp4\n")
    write(root, "env.py", "a.log", "data/x", "deep/kept.log", "deep/b.log", "deep/film.mp4")
    assert shipped(root, tmp_path) == {"env.py", "deep/kept.log"}
    write(tmp_path, ".gitignore", text="project/\n")
    assert {"env.py", "a.log"} <= shipped(root, tmp_path)


def test_a_link_goes_only_if_what_it_leads_to_does(root, tmp_path):
    write(root, "maps/a.txt", ".env", "../outside.txt")
    links = {"same": "maps", "out": "../outside.txt", "vars": ".env", "maps/up": "..", "no": "no"}
    for name, target in links.items():
        (root / name).symlink_to(target)
    assert shipped(root, tmp_path) == {"maps/a.txt", "same/a.txt"}


def test_too_much_is_refused_before_any_copy(root, tmp_path):
    write(root, "env.py", "films/a", "films/b", "old/run.json", "old/huge")
    for name, size in (("films/a", 0.6), ("films/b", 0.6), ("old/huge", 5)):
        os.truncate(root / name, int(size * MOST_BYTES))
    with pytest.raises(InputError, match=r"Largest: films \(120.0 MiB\), env.py"):
        runtime_env(root, tmp_path / "scratch")
    assert not (tmp_path / "scratch").exists()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("../far.py", "is outside"),
        (".hidden/env.py", ".hidden is hidden"),
        ("build/env.py", "build is listed in a .gitignore"),
        ("enw.py", "Did you mean"),
    ],
)
def test_a_named_file_that_would_not_arrive_is_refused(root, name, message):
    write(root, "env.py", "../far.py", ".hidden/env.py", "build/env.py")
    write(root, ".gitignore", text="build/")
    file = (root / name).resolve()
    require_inside({"env": {"id": f"{root}/env.py:make", "kwargs": {"script": str(file)}}}, root)
    for data in (
        {"env": {"id": f"gym:{file}:Game-v0"}},
        {"env": {"wrappers": [{f"{file}:Wrap": {"size": 2}}]}},
        {"tune": {"space": {"algorithm.mixer": {"grid": (f"{file}:Mixer",)}}}},
    ):
        with pytest.raises(InputError, match=message):
            require_inside(data, root)
