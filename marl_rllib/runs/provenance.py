"""What a run was made with."""

import platform
import re
import subprocess
from contextlib import suppress
from importlib import metadata
from typing import Any

from marl_rllib.envs.loading.catalog import SUITES

_PACKAGES = ("marl-rllib", "ray", "torch", "numpy", "gymnasium", "pettingzoo", "supersuit")


def versions(env_id: str) -> dict[str, str]:
    found = {"python": platform.python_version()}
    source = re.split(r"[.:/]", env_id.removeprefix("gym:"))[0]
    suite = SUITES.get(source.lower())
    for package in (*_PACKAGES, (suite.distribution or suite.package) if suite else source):
        with suppress(metadata.PackageNotFoundError, ValueError):
            found[package] = metadata.version(package)
    return found


def git_commit() -> dict[str, Any] | None:
    """The working directory's commit. Never its remote, which may hold a token."""

    def git(*args: str) -> str:
        said = subprocess.check_output(["git", *args], stderr=subprocess.DEVNULL, timeout=10)
        return said.decode(errors="replace").strip()

    try:
        changes = git("status", "--porcelain", "--untracked-files=no")
        return {"commit": git("rev-parse", "HEAD"), "modified": bool(changes)}
    except (OSError, subprocess.SubprocessError):
        return None
