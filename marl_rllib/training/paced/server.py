"""The thread that gives actions to whichever copies are ready."""

import selectors
import socket
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from queue import SimpleQueue
from typing import cast

import numpy as np
import torch

from marl_rllib.envs.python.env import PythonEnv, as_observation
from marl_rllib.envs.python.frames import Frames
from marl_rllib.envs.python.process import ProcessGroup
from marl_rllib.planning.plan import Plan
from marl_rllib.policy.joint import JointPolicy, forget
from marl_rllib.policy.streams import CopyStreams
from marl_rllib.policy.team import Memory
from marl_rllib.seeds import derive
from marl_rllib.training.paced.lane import Lane
from marl_rllib.training.paced.recording import Choices, Recording
from marl_rllib.training.source import Players
from marl_rllib.trees import flatten, map_tensors, where

SECONDS_BETWEEN_LOOKS = 0.5  # for processes that hang


class Server(threading.Thread):
    """Collection k is played by `players[k % 2]`, once allow() has been called k + 1 times.

    No action depends on who else is ready. The networks always take all copies, so that rounding
    is the same, and each process has its own random stream.
    """

    def __init__(self, plan: Plan, env: PythonEnv, players: Sequence[Players], seed: int) -> None:
        super().__init__(daemon=True)
        self.recordings: SimpleQueue[Recording | BaseException] = SimpleQueue()
        self._env, self._streams = env, CopyStreams()
        groups = cast(Sequence[ProcessGroup], env.groups)
        self._lanes = [Lane(it, plan, derive(seed, it.indices.start)) for it in groups]
        self._joints = [
            JointPolicy(plan.spec, it.policies, env.copies, self._streams, it.acts)
            for it in players
        ]
        self._memories = self._joints[0].memories
        self._remembers = any(each.numel() for each in flatten(self._memories)[0])
        self._one_by_one = plan.has_own_code  # which may draw from the generator itself
        self._latest: dict[Lane, Frames] = {}
        self._open: dict[int, Recording] = defaultdict(lambda: Recording(env.copies))
        self._allowed, self._stopping = 0, False
        self._bell, self._ringer = socket.socketpair()
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._bell, selectors.EVENT_READ)
        self._descriptors: dict[Lane, int] = {}

    @property
    def needs_places(self) -> bool:
        return self._joints[0].needs_places

    def allow(self) -> None:
        """Lets the copies begin one more collection."""
        self._allowed += 1
        self._ringer.send(b"!")

    def stop(self) -> None:
        self._stopping = True
        self._ringer.send(b"!")
        self.join()
        for each in (self._selector, self._bell, self._ringer):
            each.close()

    def run(self) -> None:
        try:
            with torch.no_grad():
                self._serve()
        except BaseException as error:
            self.recordings.put(error)

    def _serve(self) -> None:
        for lane in self._lanes:
            lane.reset(list(range(len(lane.group.indices))))
            self._listen_to(lane)
        looked = time.monotonic()
        while not self._stopping:
            ready = [it for it in self._lanes if not it.asked and it.collection < self._allowed]
            if self.needs_places and len(self._latest) < len(self._lanes):
                ready = []  # a blank frame has no positions
            for collection in {lane.collection for lane in ready}:
                lanes = [lane for lane in ready if lane.collection == collection]
                for together in ([lane] for lane in lanes) if self._one_by_one else [lanes]:
                    self._act(together, collection)
            for key, _ in self._selector.select(SECONDS_BETWEEN_LOOKS):
                if key.data:
                    self._receive(key.data)
                else:
                    self._bell.recv(64)
            if time.monotonic() - looked > SECONDS_BETWEEN_LOOKS:
                looked = time.monotonic()
                self._replace_the_hung()

    def _listen_to(self, lane: Lane) -> None:
        """Anew, since a process that was replaced has another connection."""
        self._ignore(lane)
        self._descriptors[lane] = lane.group.connection.fileno()
        self._selector.register(self._descriptors[lane], selectors.EVENT_READ, lane)

    def _ignore(self, lane: Lane) -> None:
        if lane in self._descriptors:
            self._selector.unregister(self._descriptors.pop(lane))

    def _replace_the_hung(self) -> None:
        for lane in self._lanes:
            if lane.asked and lane.group.is_hung():
                lane.group.restart_hung()
                self._listen_to(lane)

    def _receive(self, lane: Lane) -> None:
        if not lane.asked:  # it has died while idle, which its next request will show
            self._ignore(lane)
            return
        done, frames = lane.group.receive()
        if not done:
            self._listen_to(lane)
            return
        recording, self._latest[lane] = self._open[lane.collection], frames
        recording.add_frames(frames, lane.rows.start, lane.asked)
        if (ended := lane.take(frames)) and self._remembers:
            self._memories = forget(
                self._memories, self._mask([lane.rows.start + c for c in ended])
            )
        if lane.finishes_collection():
            recording.seconds.append(lane.seconds)
            lane.seconds = 0.0
            if len(recording.seconds) == len(self._lanes):
                self.recordings.put(self._open.pop(lane.collection - 1))

    def _mask(self, copies: list[int]) -> torch.Tensor:
        mask = np.zeros(self._env.copies, bool)
        mask[copies] = True
        return torch.from_numpy(mask)

    def _frames(self) -> Frames:
        """Of all copies. Those of a process that is still starting are blank."""
        kind = next(iter(self._latest.values())).table.dtype
        return Frames.join(
            [
                self._latest.get(lane) or Frames(np.zeros(len(lane.group.indices), kind))
                for lane in self._lanes
            ]
        )

    def _act(self, lanes: list[Lane], collection: int) -> None:
        joint, due = self._joints[collection % 2], [lane.due for lane in lanes]
        self._streams.draw_from([(lane.rows, lane.random) for lane in lanes], self._one_by_one)
        joint.memories = self._memories
        actions = joint.act(joint.by_team(as_observation(self._frames(), self._env)), explore=True)
        for_env = joint.for_env(actions).numpy()
        for lane, copies in zip(lanes, due, strict=True):
            lane.step(copies, for_env)
            if lane not in self._descriptors:
                self._listen_to(lane)
        copies = [it.rows.start + c for it, own in zip(lanes, due, strict=True) for c in own]
        after: dict[str, Memory] = {}
        if self._remembers:
            self._memories = after = where(self._mask(copies), joint.memories, self._memories)
        rows = torch.from_numpy(np.array(copies))
        choices: Choices = {team: (each, after.get(team)) for team, each in actions.items()}
        picked = map_tensors(lambda each: each.index_select(0, rows), choices)
        self._open[collection].add_choices(picked, copies)
