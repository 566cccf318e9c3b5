"""An environment with a program of its own, as a wrapper of a traffic or game simulator has."""

import subprocess
import time
from pathlib import Path

from tests.support.envs import Skirmish


class WithProgram(Skirmish):
    """Its steps fail once the program has ended, and hang while the file `hang` exists."""

    def __init__(self, hang=""):
        super().__init__()
        self.hang = Path(hang) if hang else None
        self.program = subprocess.Popen(["sleep", "3600"], start_new_session=True)

    def step(self, actions):
        while self.hang and self.hang.exists():
            self.hang.with_name("hanging").touch()
            time.sleep(0.1)
        if self.program.poll() is not None:
            raise ConnectionError("the simulator has gone")
        return super().step(actions)

    def close(self):
        self.program.terminate()
        self.program.wait()
