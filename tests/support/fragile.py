"""Simulators that crash, hang or raise. They need only the standard library."""

import ctypes
import faulthandler
import os
import random
import resource
import subprocess
import sys
import time
from pathlib import Path

LENGTH = 4


class Lamps:
    """With SMAC's interface. Two agents earn 1 a step for naming the lamp that is lit."""

    episode_limit = LENGTH

    def reset(self):
        self.time, self.lit = 0, random.randrange(2)

    def get_obs(self):
        return [[float(self.lit), float(self.time)]] * 2

    def get_avail_actions(self):
        return [[1, 1]] * 2

    def step(self, actions):
        reward = sum(action == self.lit for action in actions) / 2
        self.time, self.lit = self.time + 1, random.randrange(2)
        return reward, self.time == LENGTH, {}


class Fragile(Lamps):
    """It has its `fault` in the `at`th call of the method `within` that an instance gets.

    Each fault leaves a file in `folder`, and there are no more than `times` of them.
    """

    def __init__(self, fault, within, at, folder, times=1, child=False):
        self.fault, self.within, self.at, self.calls = fault, within, at, 0
        self.folder, self.times = Path(folder), times
        (self.folder / f"{os.getpid()}.pid").touch()
        if child:  # as a game's own program, which inherits whatever it can
            command = [sys.executable, "-c", "import time; time.sleep(600)"]
            self.child = subprocess.Popen(command, close_fds=False)
            (self.folder / f"{self.child.pid}.pid").touch()

    def reset(self):
        self.risk("reset")
        super().reset()

    def step(self, actions):
        self.risk("step")
        return super().step(actions)

    def risk(self, method):
        self.calls += method == self.within
        if method != self.within or self.calls != self.at:
            return
        for number in range(self.times):
            try:
                (self.folder / f"{number}.fault").touch(exist_ok=False)
            except FileExistsError:
                continue
            getattr(self, self.fault)()

    def segfault(self):
        faulthandler.disable()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        ctypes.string_at(0)

    def exit(self):
        os._exit(3)

    def hang(self):
        time.sleep(600)

    def error(self):
        raise ConnectionError("the lamp broke")

    def interrupt(self):
        raise KeyboardInterrupt("the lamp broke")
