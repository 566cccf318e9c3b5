"""An environment and a callback that warn as our own code does, print, fail and hang."""

import time
import warnings
from pathlib import Path

from marl_rllib import MARLCallback, errors
from tests.support.envs import Skirmish

warnings.filterwarnings("ignore")  # as so many environments do

CODES = "\x1b]0;title\x07\x1b[2J\x9b31m\b"


def warn_as_ours(text):
    warnings.warn_explicit(text, UserWarning, errors.__file__, 1, errors.__name__)


class Troubled(Skirmish):
    """It has its `trouble` once it has taken 300 steps, and while the file `cue` exists."""

    def __init__(self, trouble="", cue="/"):
        super().__init__()
        self.trouble, self.cue, self.steps = trouble, Path(cue), 0

    def step(self, actions):
        self.steps += 1
        if self.steps == 300:
            warn_as_ours("From a runner.")
            print(f"the {CODES}simulator speaks")
        if self.steps >= 300 and self.trouble and self.cue.exists():
            if self.trouble == "raise":
                raise RuntimeError(f"the {CODES}simulator broke")
            while self.cue.exists():
                time.sleep(0.5)  # a hang
        return super().step(actions)


class Warns(MARLCallback):
    def on_after_update(self, **kwargs):
        warn_as_ours("From a learner.")

    def on_train_result(self, **kwargs):
        warn_as_ours("From the trial.")
