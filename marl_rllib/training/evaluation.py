"""Playing a trial's evaluations, from the same starts each time."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed, wait
from contextlib import contextmanager
from functools import partial
from threading import Event

from marl_rllib.envs.protocol import BatchedEnv
from marl_rllib.games.episodes import play_episodes, steps_of_a_long_episode
from marl_rllib.games.game import Episodes
from marl_rllib.planning.plan import Plan
from marl_rllib.seeds import derive
from marl_rllib.training.source import Players

# The steps spent on finding out whether episodes end at all: a tenth of the run, within these.
LEAST_PATIENCE, MOST_PATIENCE = 10_000, 100_000


class Evaluator:
    """By default, it cuts only episodes that seem endless."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._seed = plan, derive(plan.seed, "evaluation")
        self._max_steps, self._longest_in_training = plan.max_episode_steps, 0
        self._may_grow = self._may_look = plan.finds_episode_steps and not plan.evaluation_steps
        self._patience = min(max(plan.steps // 10, LEAST_PATIENCE), MOST_PATIENCE)
        self._cancel = Event()

    def expect(self, episode_steps: int) -> None:
        """An episode of training has ended after so many."""
        self._longest_in_training = max(self._longest_in_training, episode_steps)

    @contextmanager
    def cancelled(self) -> Iterator[None]:
        """Meanwhile, play() in another thread raises at its next step."""
        self._cancel.set()
        try:
            yield
        finally:
            self._cancel.clear()

    def play(
        self, envs: Sequence[BatchedEnv], players: Players, count: int
    ) -> tuple[Episodes, int]:
        """`count` episodes, and the steps that a Python environment took for them."""
        plan, before = self._plan, sum(env.steps_taken for env in envs)
        if self._may_grow and self._longest_in_training > self._max_steps:
            self._max_steps = 2 * self._longest_in_training
        if count == 1 and self._may_look and not plan.batched:  # spares it being played twice
            episode = self._play(envs, players, 1, max(self._patience, self._max_steps))
            if not episode.cut.any():
                self.expect(int(episode.lengths))
                return episode, sum(env.steps_taken for env in envs) - before
            self._may_look = False
        while True:
            episodes = self._play(envs, players, count, self._max_steps)
            if not (episodes.cut.any() and self._may_look):
                break
            length = steps_of_a_long_episode(
                envs[0],
                players.policies,
                seed=self._seed,
                longer_than=self._max_steps,
                most_steps=self._patience,
                explore=plan.evaluation_samples,
                acts=players.acts,
                cancel=self._cancel,
            )
            if length is None:
                self._may_look = False
                break
            self._max_steps = 2 * length
        return episodes, sum(env.steps_taken for env in envs) - before

    def _play(
        self, envs: Sequence[BatchedEnv], players: Players, count: int, max_steps: int
    ) -> Episodes:
        plan = self._plan
        play = partial(
            play_episodes,
            policies=players.policies,
            max_steps=max_steps,
            explore=plan.evaluation_samples,
            acts=players.acts,
            cancel=self._cancel,
        )
        if not plan.evaluates_copy_by_copy:
            return play(envs[0], episodes=count, seed=self._seed, steps=plan.evaluation_steps)

        def share_of(index: int) -> list[Episodes]:
            """Each episode has its own seed, so it does not matter which copy plays it."""
            seeds = (derive(self._seed, number) for number in range(index, count, len(envs)))
            return [play(envs[index], episodes=1, seed=seed) for seed in seeds]

        with ThreadPoolExecutor(len(envs)) as threads:
            playing = [threads.submit(share_of, index) for index in range(len(envs))]
            for share in as_completed(playing):
                if error := share.exception():
                    with self.cancelled():
                        wait(playing)
                    raise error
        shares = [each.result() for each in playing]
        return Episodes.join([shares[n % len(envs)][n // len(envs)] for n in range(count)])
