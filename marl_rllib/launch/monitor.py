"""The driver's side of running trials: their states, results and errors, and stopping them."""

import math
import re
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.experiment import Trial as TuneTrial

from marl_rllib.errors import DiskFull
from marl_rllib.files import full_disk, write_atomically
from marl_rllib.messages import plain, warn
from marl_rllib.rllib.stop_request import StopRequest
from marl_rllib.runs.trial import Trial
from marl_rllib.storage import Place

# A trial's name, and its latest result or only its `state`, `notices` or `idle` seconds.
Report = Callable[[str, Mapping[str, Any]], None]
SECONDS_TO_STOP = 50  # from the signal, or from the last file that a trial wrote
ECHO_SECONDS = 0.5  # `timeout` and `uv run` deliver one signal twice
_STOPPING = "Stopping: trials save first. Ctrl-C again stops at once."
_RAY_FRAME = re.compile(
    r'^  File "[^"\n]*(?:[/\\]ray[/\\]|python/ray/)[^\n]*\n(?:    [^\n]*\n)*', re.M
)
_RAY_BANNER = re.compile(r"^.*(?:ray::\w+.*\(pid=|^Failure # \d+).*\n|^ +\^+\n", re.M)


class Watcher(tune.Callback, tune.Stopper):
    def __init__(self, run: Place, report: Report, minutes: float | None) -> None:
        self._run, self.report = run, report
        self.stop, self.interrupted = StopRequest(), False
        self.running: set[str] = set()  # those that a stop waits for
        self.at_work: set[str] = set()  # those that have progress to lose
        self.saved: set[str] = set()  # those that saved amid a collection, for a stop
        self.full: DiskFull | None = None
        self._time_limit = time.monotonic() + 60 * (minutes or math.inf)
        self._interrupted_at = self._deadline = math.inf
        self._closed = threading.Event()

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its callbacks, which a terminal and an event cannot be."""
        return {**vars(self), "report": None, "_closed": None}

    def interrupt(self, number: int, frame: Any) -> None:
        """Trials may save and close their environments. Only a second Ctrl-C cuts that short."""
        now = time.monotonic()
        if not self.interrupted:
            self.stop.asked = self.interrupted = True
            self._interrupted_at = now
            self.extend_deadline()
            threading.Thread(target=self._await_deadline, args=[threading.get_ident()]).start()
        elif number == signal.SIGINT and now - self._interrupted_at >= ECHO_SECONDS:
            raise KeyboardInterrupt

    def extend_deadline(self) -> None:
        self._deadline = time.monotonic() + SECONDS_TO_STOP

    def _await_deadline(self, main_thread: int) -> None:
        self._closed.wait(ECHO_SECONDS)
        print(_STOPPING, flush=True)  # the handler may have cut into a write to the same stream
        while not self._closed.wait(self._deadline - time.monotonic()):
            if time.monotonic() >= self._deadline:
                signal.pthread_kill(main_thread, signal.SIGINT)
                return

    def close(self) -> None:
        self._closed.set()
        if self.interrupted:
            for name in sorted(self.at_work - self.saved):
                warn(f"{name} was not saved. What it learnt since its last checkpoint is lost.")

    @contextmanager
    def minding_the_disk(self) -> Iterator[None]:
        """A full disk stops all trials. Those that still can save do."""
        try:
            yield
        except Exception as error:
            if not (full := full_disk(error)):
                raise
            self.full, self.stop.asked = self.full or full, True

    def _patiently(self, write: Callable[..., None], *arguments: Any) -> None:
        """An error in Tune's callbacks would end every trial, so a store gets a minute."""
        for pause in (1, 2, 4, 8, 15, 30):
            with suppress(OSError), self.minding_the_disk():
                write(*arguments)
                return
            if self.full:
                return
            time.sleep(pause)
        write(*arguments)

    def look_at_the_clock(self) -> None:
        self.stop.asked |= time.monotonic() > self._time_limit

    def started(self, name: str) -> None:
        trial = Trial.of(self._run, name)
        self._patiently(trial.set_state, "running")
        self._patiently(trial.error_file.unlink, True)
        self.at_work.add(name)
        self.report(name, {"state": "running"})

    def ended(self, name: str, state: Any, error: str = "", full: DiskFull | None = None) -> None:
        trial = Trial.of(self._run, name)
        if full:
            self.full, self.stop.asked, state = self.full or full, True, "interrupted"
        elif error:  # first, so that a failed trial always has one
            self._patiently(write_atomically, trial.error_file, plain(error))
        self._patiently(trial.set_state, "interrupted" if self.full and error else state)
        if not (error and self.interrupted):
            self.at_work.discard(name)
        self.running.discard(name)
        self.report(name, {"state": state})

    def on_step_end(self, iteration: int, trials: list[TuneTrial], **info: Any) -> None:
        self.look_at_the_clock()
        active = {str(trial) for trial in trials if trial.status == TuneTrial.RUNNING}
        if self.stop.asked:
            self.stop.publish()
            self.running &= active
        else:
            self.at_work &= active  # PBT pauses trials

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
        state = result.get("ending") or cut_short
        self.ended(str(trial), state, result.get("error", ""), result.get("full"))

    def on_trial_error(self, iteration: int, trials: Any, trial: TuneTrial, **info: Any) -> None:
        # get_error() would read the copy in storage, which Tune has not made yet.
        error = Path(trial.error_file).read_text() if trial.error_file else "The trial died."
        self.ended(str(trial), "failed", error, full_disk(RuntimeError(error)))

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False  # a trial ends itself, once it has saved

    def stop_all(self) -> bool:
        """Once a stop is asked for, Tune ends as soon as the trials that were running have."""
        return self.stop.asked and not self.running


def without_ray(traceback: str) -> str:
    """Drops the frames inside Ray, and its banners with process ids and addresses."""
    return _RAY_BANNER.sub("", _RAY_FRAME.sub("", traceback + "\n")).strip("\n")
