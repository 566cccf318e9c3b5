"""A trial's metrics as a TensorBoard event file."""

import time
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from tensorboardX import RecordWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary

from marl_rllib.files import naming
from marl_rllib.runs.trial import Row, progress
from marl_rllib.storage import Place, RemotePath


class EventFile:
    """One for each start of a trial. SummaryWriter would change some names, flush without waiting
    for its queue, and reach an object store by other settings than the run's."""

    def __init__(self, folder: Place, reached: int) -> None:
        self._file = folder / f"events.out.tfevents.{time.time_ns()}"
        # An object has to be replaced whole, so it is drafted on disk.
        self._draft = NamedTemporaryFile() if isinstance(folder, RemotePath) else None  # noqa: SIM115
        self._written = Path(self._draft.name) if self._draft else self._file
        self._writer = RecordWriter(str(self._written))
        self._append(file_version="brain.Event:2")
        # At this mark, TensorBoard drops what earlier files hold from that step on.
        self._append(step=reached + 1, session_log=SessionLog(status=SessionLog.START))

    def add(self, row: Row) -> None:
        values = [Summary.Value(tag=name, simple_value=value) for name, value in row.items()]
        self._append(step=progress(row), summary=Summary(value=values))

    def flush(self) -> None:
        with naming(self._written):
            self._writer.flush()
        if self._draft:
            self._file.write_bytes(self._written.read_bytes())

    def _append(self, **fields: Any) -> None:
        with naming(self._written):
            self._writer.write(Event(wall_time=time.time(), **fields).SerializeToString())
