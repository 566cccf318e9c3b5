"""The real command, in a process of its own."""

import os
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager, suppress

import psutil


class Command:
    def __init__(self, *arguments, cwd, python=("-m", "marl_rllib"), prefix=(), env=None):
        self.mark = uuid.uuid4().hex  # every descendant inherits it, also once orphaned
        self.process = subprocess.Popen(
            [*prefix, sys.executable, *python, *map(str, arguments)],
            cwd=cwd,
            env={**os.environ, **(env or {}), "MARL_TEST_MARK": self.mark, "SPT_NOENV": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("MARL_TEST_MARK") == self.mark:
                    found.append(process)
        return found

    def wait_for(self, condition, seconds=240):
        deadline = time.monotonic() + seconds
        while not condition():
            assert self.process.poll() is None, self.process.communicate()
            assert time.monotonic() < deadline
            time.sleep(0.2)

    def finish(self):
        """The exit status, stdout and stderr."""
        output, errors = self.process.communicate(timeout=400)
        return self.process.returncode, output, errors


@contextmanager
def running(*arguments, **options):
    command = Command(*arguments, **options)
    try:
        yield command
    finally:
        for process in command.processes():
            with suppress(psutil.Error):
                process.kill()
        command.process.wait()


def succeeds(*arguments, status=0, **options):
    """The standard output of a command that exits with `status`."""
    with running(*arguments, **options) as command:
        found, output, errors = command.finish()
    assert found == status, output + errors
    return output
