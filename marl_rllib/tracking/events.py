"""A trial's metrics as a TensorBoard event file."""

import struct
import time
from typing import Any

from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import masked_crc32c

from marl_rllib.runs.folder import Row
from marl_rllib.storage import Place, RemotePath


class EventFile:
    """One for each start of a trial. tensorboardX's own writer would change some names, and reach
    an object store by other settings than the run's."""

    def __init__(self, folder: Place, env_steps: int) -> None:
        self._file = folder / f"events.out.tfevents.{time.time_ns()}"
        self._content = bytearray()
        self._append(file_version="brain.Event:2")
        # At this mark, TensorBoard drops what earlier files hold from that step on.
        self._append(step=env_steps + 1, session_log=SessionLog(status=SessionLog.START))

    def add(self, row: Row) -> None:
        values = [Summary.Value(tag=name, simple_value=value) for name, value in row.items()]
        self._append(step=int(row["env_steps"]), summary=Summary(value=values))

    def flush(self) -> None:
        if isinstance(self._file, RemotePath):  # an object has to be replaced whole
            self._file.write_bytes(bytes(self._content))
        else:
            with self._file.open("ab") as opened:
                opened.write(self._content)
            self._content.clear()

    def _append(self, **fields: Any) -> None:
        event = Event(wall_time=time.time(), **fields).SerializeToString()
        for part in (struct.pack("<Q", len(event)), event):
            self._content += part + struct.pack("<I", masked_crc32c(part))
