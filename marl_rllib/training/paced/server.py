"""The thread that keeps every process busy, and records what happens."""

import selectors
import socket
import threading
import time
from collections import defaultdict
from queue import SimpleQueue

import torch

from marl_rllib.training.paced.lane import Lane
from marl_rllib.training.paced.recording import Recording

SECONDS_BETWEEN_LOOKS = 0.5  # for processes that hang


class Server(threading.Thread):
    """Collection k is played once allow() has been called k + 1 times."""

    def __init__(self, lanes: list[Lane]) -> None:
        super().__init__(daemon=True)
        self.recordings: SimpleQueue[Recording | BaseException] = SimpleQueue()
        self._lanes, copies = lanes, lanes[-1].group.indices.stop
        self._open: dict[int, Recording] = defaultdict(lambda: Recording(copies))
        self._allowed, self._stopping = 0, False
        self._bell, self._ringer = socket.socketpair()
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._bell, selectors.EVENT_READ)
        self._descriptors: dict[Lane, int] = {}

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
            lane.reset()
            self._listen_to(lane)
        looked = time.monotonic()
        while not self._stopping:
            for key, _ in self._selector.select(SECONDS_BETWEEN_LOOKS):
                if key.data:
                    self._receive(key.data)
                else:
                    self._bell.recv(64)
                    for lane in self._lanes:
                        self._go_on(lane)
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
            if lane.is_busy and lane.group.is_hung():
                lane.group.restart_hung()
                self._listen_to(lane)

    def _receive(self, lane: Lane) -> None:
        if not lane.is_busy:  # it has died while idle, which its next request will show
            self._ignore(lane)
            return
        done, reply = lane.group.receive()
        if not done:
            self._listen_to(lane)
            return
        recording = self._open[lane.collection]
        lane.take(reply, recording)
        if lane.finishes_collection():
            recording.seconds.append(lane.seconds)
            lane.seconds = 0.0
            if len(recording.seconds) == len(self._lanes):
                self.recordings.put(self._open.pop(lane.collection - 1))
        self._go_on(lane)

    def _go_on(self, lane: Lane) -> None:
        if lane.is_busy or lane.collection >= self._allowed:
            return
        lane.play()
        if lane not in self._descriptors:
            self._listen_to(lane)
