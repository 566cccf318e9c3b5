"""Rows from copies that go on while the learner learns."""

from collections.abc import Callable
from typing import cast

from marl_rllib.data.batch import join
from marl_rllib.envs.python.env import PythonEnv
from marl_rllib.envs.python.process import ProcessGroup
from marl_rllib.games.game import Episodes
from marl_rllib.planning.plan import Plan
from marl_rllib.seeds import derive
from marl_rllib.training.collector import Collector, prepare_for_training
from marl_rllib.training.paced.deciding import make_decider
from marl_rllib.training.paced.lane import Lane
from marl_rllib.training.paced.recording import Playback
from marl_rllib.training.paced.server import Server
from marl_rllib.training.source import Players, RowSource, Sample, with_log_probs


class PacedSource(RowSource):
    """A Server records what the copies do, and a Collector makes rows of the recording.

    The weights that `players` have at one call play the collection that the next call gives.
    """

    def __init__(
        self,
        plan: Plan,
        env: PythonEnv,
        players: Players,
        runner: int,
        make_players: Callable[[], Players],
    ) -> None:
        self._plan, self._env, self._players, self._runner = plan, env, players, runner
        self._playing = [make_players(), make_players()]  # in turn, a collection each
        self._server: Server | None = None
        self._env_steps = 0

    def restart(self, env_steps: int) -> None:
        self.close()
        self._env_steps = env_steps

    def fail(self, error: BaseException) -> None:
        if server := self._server:
            server.recordings.put(error)

    def close(self) -> None:
        if self._server:
            self._server.stop()
        self._server = None

    def _start(self) -> Server:
        plan, env = self._plan, self._env
        stream = (self._runner, self._env_steps) if self._env_steps else (self._runner,)
        prepare_for_training(env, plan)
        policies = self._players.policies
        env.with_places = any(each.needs_places for each in policies.values())
        env.observe_precisely(any(each.precise for each in policies.values()))
        env.adjust(controllers=plan.controllers)
        env.configure()
        env.seed(derive(plan.seed, "runner", *stream))
        self._deciders = {
            copies: [make_decider(plan, env, players, copies) for players in self._playing]
            for copies in {len(group.indices) for group in env.groups}
        }
        seed = derive(plan.seed, "exploration", *stream)
        lanes = [
            Lane(it, plan, self._deciders[len(it.indices)], derive(seed, it.indices.start))
            for it in cast(list[ProcessGroup], env.groups)
        ]
        self._playback = Playback(env, list(plan.teams))
        self._collector: Collector | None = None
        self._begun = self._given = 0
        server = Server(lanes)
        server.start()
        return server

    def collect(self, last: bool = False) -> Sample:
        self._server = server = self._server or self._start()
        weights = {team: policy.state_dict() for team, policy in self._players.policies.items()}
        while self._begun < self._given + (1 if last else 2):
            self._playing[self._begun % 2].load(weights)
            for deciders in self._deciders.values():
                deciders[self._begun % 2].refresh()
            self._begun += 1
            server.allow()
        if isinstance(recording := server.recordings.get(), BaseException):
            server.recordings.put(recording)  # for any later call, since the server has ended
            raise recording
        played_by, self._given = self._playing[self._given % 2], self._given + 1
        self._playback.load(recording, self._deciders[len(self._env.groups[0].indices)][0])
        self._collector = collector = self._collector or self._collector_of_playback()
        samples = [collector.collect_as_played() for _ in range(self._plan.rows_per_collection)]
        batches = {team: join([it.batches[team] for it in samples]) for team in self._plan.teams}
        return Sample(
            batches=with_log_probs(batches, self._plan, played_by.policies),
            episodes=Episodes.join([sample.episodes for sample in samples]),
            env_steps=sum(sample.env_steps for sample in samples),
            seconds=max(recording.seconds),
        )

    def _collector_of_playback(self) -> Collector:
        players = Players(self._players.policies, self._playback.acts)
        return Collector(
            self._plan, self._playback, players, self._runner, self._env_steps, compiles=False
        )
