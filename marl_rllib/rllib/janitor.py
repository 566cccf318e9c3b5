"""Ends whatever is left of a local Ray, also if the process that started it is killed.

Ray ends its own services then, but not its agents, nor the processes that environments started.
This file runs as a script, and so imports nothing of ours.
"""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

_MARK = "MARL_LOCAL_RAY"
SECONDS_TO_CLOSE, SECONDS_TO_EXIT = 4, 2


def marks(folder: Path) -> dict[str, str]:
    """Variables by which the processes of the Ray in `folder` are known, even as orphans."""
    return {_MARK: str(folder), "SPT_NOENV": "1"}  # or a process's title overwrites its variables


def start(folder: Path) -> subprocess.Popen[bytes]:
    """It waits, outside this process's group, for its standard input to be closed."""
    return subprocess.Popen(
        [sys.executable, "-P", __file__, folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def processes(folder: Path) -> set[psutil.Process]:
    """Those that have the mark, and their descendants."""
    found = set()
    for pid in set(psutil.pids()) - {os.getpid()}:
        with suppress(psutil.Error):
            if (process := psutil.Process(pid)).environ().get(_MARK) == str(folder):
                found |= {process, *process.children(recursive=True)}
    return found


def clear(folder: Path, known: set[psutil.Process]) -> None:
    """Kills the `known` processes and any that have started since, and deletes the folder."""
    left = known | processes(folder)
    for process in left:
        with suppress(psutil.Error):
            process.kill()
    _outliving(left, SECONDS_TO_EXIT)
    shutil.rmtree(folder, ignore_errors=True)


def _outliving(watched: Iterable[psutil.Process], seconds: float) -> set[psutil.Process]:
    """Waits for them to end. Unlike psutil's own wait, it does not wait for zombies."""
    deadline = time.monotonic() + seconds
    while (left := set(filter(_is_alive, watched))) and time.monotonic() < deadline:
        time.sleep(0.02)
    return left


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False


def _main(folder: Path) -> None:
    """Ray's processes go at once. Simulators get time to notice that, and to close."""
    sys.stdin.buffer.read()
    found = processes(folder)
    for process in found:
        with suppress(psutil.Error):
            if any(word.startswith("ray::") or "/ray/" in word for word in process.cmdline()[:3]):
                process.kill()
    for process in _outliving(found, SECONDS_TO_CLOSE):
        with suppress(psutil.Error):
            process.terminate()
    clear(folder, _outliving(found, SECONDS_TO_EXIT))


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
