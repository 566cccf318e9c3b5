"""The commands that start other trainers."""

import os
import shlex
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from racing import Command, contender

PEERS = Path("runs/peers").absolute()  # VMAS is under the GPL, and pins its own libraries
PEER_PACKAGES = ["benchmarl==1.5.2", "vmas==1.5.2"]
SB3 = "stable-baselines3==2.9.2"
NO_JAXMARL = "ours alone, as JAXMARL_COMMAND is not set"


def with_benchmarl(script: str, *arguments: object) -> Command:
    if not (PEERS / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", PEERS], check=True)
        torch = f"torch=={metadata.version('torch').partition('+')[0]}"
        pip = [PEERS / "bin/pip", "install", "--quiet"]
        subprocess.run([*pip, torch], check=True, stdout=sys.stderr)
        subprocess.run([*pip, torch, *PEER_PACKAGES], check=True, stdout=sys.stderr)
        (PEERS / "installed").touch()
    return contender(script, *arguments, python=PEERS / "bin/python")


def with_sb3(script: str, *arguments: object) -> Command:
    """It needs nothing that the tests' environment lacks, so only its own files are added."""
    folder = PEERS.with_name("sb3")
    if not folder.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", folder]
        subprocess.run([*pip, SB3], check=True, stdout=sys.stderr)
    return ["env", f"PYTHONPATH={folder}", *contender(script, *arguments)]


def benchmarl(task: str, algorithm: str, folder: str) -> Command:
    return with_benchmarl("peer_benchmarl", task, algorithm, folder)


def jaxmarl(*arguments: str) -> Command | None:
    """JaxMARL's scripts are not in its wheel, so the user gives a command that runs them.

    `$JAXMARL_COMMAND WORK` does that entry of `work.WORKS`, and answers as `work.Turns` does.
    `$JAXMARL_COMMAND WORK copies=N` does so with N copies, and as many minibatches.
    `$JAXMARL_COMMAND WORK compile` prints the seconds that it takes to trace, lower and compile.
    `$JAXMARL_COMMAND learn mappo|pqn MAP STEPS SEED` runs `mappo_rnn_smax.py` or `pqn_vdn_rnn.py`
    with its own file of settings for SMAX, without tests. After each update it prints the line
    `[steps, seconds since it compiled, share of training battles won]`.
    """
    command = shlex.split(os.environ.get("JAXMARL_COMMAND", ""))
    return [*command, *arguments] if command else None
