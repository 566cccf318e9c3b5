"""The files in a run folder. docs/runs.md describes the format."""

import re

from marl_rllib.files import (
    unreadable,
)
from marl_rllib.runs import lock
from marl_rllib.storage import Place

FORMAT = 1
MANIFEST = "run.json"
CONFIG = "config.yaml"
RANKING = "ranking.json"
OUTPUT = "output.log"
METRICS = "metrics.jsonl"
# Every version has written these keys last. A list that is cut after its key has no first item.
_LAST_KEYS = {CONFIG: "callbacks", "best.yaml": "teams"}


def config_fault(file: Place) -> str:
    """A sentence, if `file` is an experiment that a run stored, and it has lost its end."""
    folder = file.parent.resolve()
    run = folder.parent.parent if folder.parent.name == "trials" else folder
    in_a_run = any((run / name).exists() for name in (MANIFEST, lock.LOCK))
    if file.name not in _LAST_KEYS or not in_a_run or not file.exists():
        return ""
    try:
        content, key = file.read_bytes(), _LAST_KEYS[file.name]
    except OSError as error:
        return str(unreadable(file, error))
    if not content.strip(b"\0 \r\n"):
        return f"{file} is damaged: it is empty."
    if content.startswith(b"format:") and not re.search(rf"(?m)^{key}:\s*\S".encode(), content):
        return f"{file} is damaged: it is cut short, before its last key, `{key}`."
    return ""
