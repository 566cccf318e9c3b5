"""The driver's side of running trials: their states, results and errors, and stopping them."""

import math
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.experiment import Trial as TuneTrial

from marl_rllib.files import write_atomically
from marl_rllib.rllib.stop_request import StopRequest
from marl_rllib.runs.folder import Trial
from marl_rllib.storage import Place

# A trial's name, and its latest result or only its `state` and `notices`.
Report = Callable[[str, Mapping[str, Any]], None]
SECONDS_TO_STOP = 50
_RAY_FRAME = re.compile(
    r'^  File "[^"\n]*(?:[/\\]ray[/\\]|python/ray/)[^\n]*\n(?:    [^\n]*\n)*', re.M
)
_RAY_BANNER = re.compile(r"^.*(?:ray::\w+.*\(pid=|^Failure # \d+).*\n|^ +\^+\n", re.M)


def _patiently(write: Callable[..., None], *arguments: Any) -> None:
    """An error in Tune's callbacks would end every trial, so a store gets a minute to come back."""
    for pause in (1, 2, 4, 8, 15, 30):
        with suppress(OSError):
            return write(*arguments)
        time.sleep(pause)
    return write(*arguments)


class Watcher(tune.Callback, tune.Stopper):
    def __init__(self, run: Place, report: Report, minutes: float | None) -> None:
        self._run, self.report = run, report
        self.stop, self.interrupted = StopRequest(), False
        self.running: set[str] = set()
        self._time_limit = time.monotonic() + 60 * (minutes or math.inf)
        self._deadline = math.inf

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "report": None}  # Tune pickles its callbacks; a terminal will not be

    def interrupt(self, *signal_and_frame: Any) -> None:
        """The first time, trials may save and close their environments."""
        if self.interrupted:
            raise KeyboardInterrupt
        self.stop.asked = self.interrupted = True
        self._deadline = time.monotonic() + SECONDS_TO_STOP

    def look_at_the_clock(self) -> None:
        self.stop.asked |= time.monotonic() > self._time_limit
        if time.monotonic() > self._deadline:
            raise KeyboardInterrupt

    def started(self, name: str) -> None:
        trial = Trial.of(self._run, name)
        _patiently(trial.set_state, "running")
        _patiently(trial.error_file.unlink, True)
        self.report(name, {"state": "running"})

    def ended(self, name: str, state: Any, error: str = "") -> None:
        trial = Trial.of(self._run, name)
        _patiently(trial.set_state, state)
        if error:
            _patiently(write_atomically, trial.error_file, re.sub(r"\x1b\[[\d;]*m", "", error))
        self.running.discard(name)
        self.report(name, {"state": state})

    def on_step_end(self, iteration: int, trials: list[TuneTrial], **info: Any) -> None:
        self.look_at_the_clock()
        if self.stop.asked:
            self.stop.publish()
            self.running &= {str(trial) for trial in trials if trial.status == TuneTrial.RUNNING}

    def on_trial_start(self, iteration: int, trials: Any, trial: TuneTrial, **info: Any) -> None:
        self.started(str(trial))
        if not self.stop.asked:
            self.running.add(str(trial))

    def on_trial_result(
        self, iteration: int, trials: Any, trial: TuneTrial, result: dict[str, Any], **info: Any
    ) -> None:
        if result["ending"] != "failed":
            self.report(str(trial), result)

    def on_trial_recover(self, iteration: int, trials: Any, trial: TuneTrial, **info: Any) -> None:
        self.report(str(trial), {"notices": "It lost a process or a node, and starts again."})

    def on_trial_complete(self, iteration: int, trials: Any, trial: TuneTrial, **info: Any) -> None:
        result = trial.last_result
        cut_short = "interrupted" if self.stop.asked else "stopped"  # by the scheduler
        self.ended(str(trial), result.get("ending") or cut_short, result.get("error", ""))

    def on_trial_error(self, iteration: int, trials: Any, trial: TuneTrial, **info: Any) -> None:
        # get_error() would read the copy in storage, which Tune has not made yet.
        error = Path(trial.error_file).read_text() if trial.error_file else "The trial died."
        self.ended(str(trial), "failed", error)

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False  # a trial ends itself, once it has saved

    def stop_all(self) -> bool:
        """Once a stop is asked for, Tune ends as soon as the trials that were running have."""
        return self.stop.asked and not self.running


def without_ray(traceback: str) -> str:
    """Drops the frames inside Ray, and its banners with process ids and addresses."""
    return _RAY_BANNER.sub("", _RAY_FRAME.sub("", traceback + "\n")).strip("\n")
