"""Systems other than the one that the tests run on."""

import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement

from marl_rllib import InputError
from marl_rllib.devices import require_usable, try_gpu
from marl_rllib.launch import gpus
from tests.support.paths import ROOT


def on_windows(program):
    """No library can be imported there, so the message has to come before any is tried."""
    program = f"import sys; sys.path[0] = {str(ROOT)!r}; sys.platform = 'win32'; {program}"
    return subprocess.run([sys.executable, "-S", "-c", program], capture_output=True, text=True)


@pytest.mark.parametrize("module", ["marl_rllib.cli.main", "marl_rllib.__main__"])
def test_on_windows_the_command_says_one_line(module):
    done = on_windows(f"import {module}")
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2 and "use WSL" in line and not done.stdout


def test_on_windows_a_config_says_the_same():
    assert "use WSL" in on_windows("from marl_rllib import QMIXConfig").stderr.splitlines()[-1]


def test_a_mac_trains_on_its_cpu_without_a_warning(marl_on_shared_ray, monkeypatch, tmp_path):
    with monkeypatch.context() as mac:
        mac.setattr("platform.system", lambda: "Darwin")
        apple = gpus.Node(try_gpu(), gpus=1, cpus=6)
    monkeypatch.setattr(gpus, "gpu_nodes", lambda: [apple])
    arguments = ["--algo", "iql", "--env", "batched/matrix", "--steps", 100, "--debug"]
    status, output, errors = marl_on_shared_ray("train", *arguments, "--out", tmp_path / "run")
    assert status == 0 and "Device: CPU\n" in output and "GPU" not in output + errors


def test_a_wrapper_of_supersuits_says_how_to_get_it(marl, monkeypatch):
    monkeypatch.setitem(sys.modules, "supersuit", None)
    arguments = ["--algo", "iql", "--env", "mpe2.simple_spread_v4", "--dry-run"]
    status, _, errors = marl("train", *arguments, "--set", "env.wrappers=[flatten_v0]")
    assert status == 2 and "pip install supersuit" in errors and "Traceback" not in errors


def test_asking_for_a_macs_gpu_is_refused_without_blaming_torch(monkeypatch):
    monkeypatch.setattr("platform.system", lambda: "Darwin")
    with pytest.raises(InputError, match=r"a Mac has none\. Set it to 0\.$"):
        require_usable(try_gpu())


@pytest.mark.parametrize("python", ["3.11", "3.12", "3.13", "3.14"])
@pytest.mark.parametrize(
    ("system", "machine"), [("linux", "x86_64"), ("linux", "aarch64"), ("darwin", "arm64")]
)
def test_supersuit_is_installed_wherever_it_needs_no_compiler(system, machine, python):
    """tinyscaler 1.2.8 has wheels up to Python 3.12, and none for Arm Linux."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (needed,) = (Requirement(it) for it in project["dependencies"] if it.startswith("supersuit"))
    here = {"sys_platform": system, "platform_machine": machine, "python_version": python}
    assert needed.marker.evaluate(here) == (python in ("3.11", "3.12") and machine != "aarch64")
