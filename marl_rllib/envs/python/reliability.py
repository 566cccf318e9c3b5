"""How long to wait for a simulator's process, and how many of its episodes may be lost."""

from marl_rllib.envs.faults import warn_once
from marl_rllib.envs.settings import EnvSettings

# By default, a call hangs once it has taken so many times the slowest so far, and these seconds.
TIMES_THE_SLOWEST, LEAST_SECONDS = 20, 30.0
SECONDS_TO_START = 600.0
FEWEST_FAILURES = 5  # fewer than this say nothing of a rate
# So many processes in a row may fail without a reply: before any episode, and later.
FIRST_STARTS, RESTARTS = 3, 10


class SimulatorFailed(RuntimeError):
    """An environment's processes crash or hang too often to go on."""


class Reliability:
    """Of all the processes that hold one environment's copies."""

    def __init__(self, settings: EnvSettings) -> None:
        self._settings = settings
        self.episodes = self.lost_episodes = self._failures = 0
        self._slowest, self._has_played = 0.0, False
        self._slowest_start = 0.0

    def patience(self, starting: bool) -> float:
        """Seconds for one call. A process that is `starting` also has to build its copies."""
        seconds = self._settings.timeout or max(TIMES_THE_SLOWEST * self._slowest, LEAST_SECONDS)
        if not self._has_played and (starting or not self._settings.timeout):
            return max(seconds, SECONDS_TO_START)
        if starting:
            to_start = max(TIMES_THE_SLOWEST * self._slowest_start, LEAST_SECONDS)
            return seconds + min(to_start, SECONDS_TO_START)
        return seconds

    def note_start(self, seconds: float) -> None:
        self._slowest_start = max(self._slowest_start, seconds)

    def note_reply(self, seconds: float, played: bool) -> None:
        self._slowest = max(self._slowest, seconds)
        self._has_played |= played

    def note_failure(self, cause: str, episodes: int, in_a_row: int) -> None:
        """Raises unless the process is to be replaced."""
        if in_a_row >= (RESTARTS if self.episodes else FIRST_STARTS):
            raise SimulatorFailed(
                f"The environment's process {cause} as it started. It has failed {in_a_row} times "
                "in a row."
            )
        self._failures += 1
        self.lost_episodes += episodes
        most = self._settings.max_lost_fraction
        if self._failures >= FEWEST_FAILURES and self.lost_episodes > most * self.episodes:
            raise SimulatorFailed(
                f"The environment's process {cause}. Crashes and hangs have now lost "
                f"{self.lost_episodes:,} of {self.episodes:,} episodes, and env.max_lost_fraction "
                f"allows {100 * most:g}%."
            )
        if self._failures == 1:
            warn_once(
                f"The environment's process {cause}, and was restarted. Its open episode is lost."
            )
