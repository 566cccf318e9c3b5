"""The package, installed outside the checkout."""

import subprocess
import sys

import pytest

from tests.support.command import running
from tests.support.paths import ROOT


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_trains_when_installed_elsewhere(tmp_path, source):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run([*pip, "wheel", *offline, "--wheel-dir", tmp_path, ROOT], check=True)
        (package,) = tmp_path.glob("*.whl")
    site = tmp_path / "site"
    subprocess.run([*pip, "install", *offline, "--target", site, package], check=True)
    (tmp_path / "where.py").write_text(
        "import marl_rllib\n"
        "class Where(marl_rllib.MARLCallback):\n"
        "    def on_algorithm_init(self, **kwargs): print(marl_rllib.__file__)\n"
    )
    arguments = [
        "--algo",
        "qmix",
        "--env",
        "mpe2.simple_spread_v4",
        "--steps",
        "400",
        "--out",
        "run",
    ]
    options = {"cwd": tmp_path, "python": [site / "bin" / "marl"], "env": {"PYTHONPATH": str(site)}}
    with running("train", *arguments, "--set", "callbacks=where.py:Where", **options) as marl:
        status, _, errors = marl.finish()
    assert status == 0, errors
    assert str(site) in (tmp_path / "run" / "output.log").read_text()
