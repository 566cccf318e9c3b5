"""Keeping one trial's W&B run up with the trial's files."""

import shlex
import tempfile
import threading
import time
import traceback
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import wandb
import yaml

from marl_rllib.envs.settings import NO_ENV
from marl_rllib.redaction import scrubbed, without_secrets
from marl_rllib.runs.layout import CONFIG
from marl_rllib.runs.trial import DATA_UPDATES, Row, State, Trial, progress
from marl_rllib.tracking import wandb_internals
from marl_rllib.tracking.position import Position, on_server
from marl_rllib.tracking.tracker import Assignment, Mode, Say
from marl_rllib.tracking.videos import VideoMaker

SECONDS_TO_CONNECT = 10
SECONDS_TO_UPLOAD = 30
SECONDS_BETWEEN_READS = 2
SECONDS_BETWEEN_VIDEOS = 60
SECONDS_BETWEEN_TRIES = 15  # to connect, at first
VIDEO = "evaluation/video"
_DELETED = "previously created and deleted"
_EXIT_CODES = {"failed": 1, "interrupted": 255}  # wandb's own code for Ctrl-C


class RunFollower(threading.Thread):
    def __init__(self, assignment: Assignment, trial: Trial, camera: VideoMaker, say: Say) -> None:
        super().__init__(daemon=True)
        self._assignment, self._trial, self._camera, self._say = assignment, trial, camera, say
        self._ended = threading.Event()
        self._state: State = "running"
        self._videos = assignment.settings.videos
        self._filming: Future[Path] | None = None
        self._filmed_step, self._filmed_at = 0, time.monotonic()
        self._row_is_open = False
        # It has a line for each of the trial's W&B runs that was deleted there.
        self._deletions = assignment.folder / f"{trial.name}.deleted"

    def end(self, state: State) -> None:
        if not self._ended.is_set():
            self._state = state
            self._ended.set()

    def run(self) -> None:
        try:
            while not self._ended.wait(SECONDS_BETWEEN_READS) and not self._rows_after(0):
                pass  # a sweep's trial has its config by its first row
            if self._state == "failed" or self._rows_after(0):
                with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(1) as crew:
                    self._scratch, self._crew = Path(scratch), crew
                    self._follow()
        except Exception as error:
            traceback.print_exc()
            self._say(f"{self._trial.name} is no longer tracked: {error}")

    def _follow(self) -> None:
        self._run = self._connect()
        axis = "env_steps" if self._run.config["steps"] else DATA_UPDATES
        self._run.define_metric(axis, hidden=True)
        self._run.define_metric("*", step_metric=axis)
        self._run.summary.update({"state": "running", "error": ""})
        if self._run.offline:
            self._sent = wandb_internals.last_row(self._assignment.folder, self._run.id)
            folder = shlex.quote(str(self._assignment.folder))
            self._say(f"to upload what is saved on this machine:  wandb sync {folder}")
        else:
            self._sent = self._position_on_server()
            self._say(f"{self._run.project_url}")
        self._filmed_step, pause = self._sent.env_steps, 0.0
        while not self._ended.wait(pause):
            began = time.thread_time()
            self._send_rows()
            self._send_video()
            self._film_if_due()
            # A long file is read less often, so that this takes little of a core.
            pause = max(SECONDS_BETWEEN_READS, min(50 * (time.thread_time() - began), 60))
        self._send_rows()
        self._finish()

    def _position_on_server(self) -> Position:
        if not self._run.resumed:
            return Position()
        # wandb gives a resumed run's step only after a log. This one is too old to be kept.
        self._run.log({}, step=0)
        last_step, stored, summary = self._run.step - 1, self._run.summary, Position()
        with suppress(KeyError):  # a resume that sent no row has dropped the summary's `_step`
            summary = Position(stored.get("_step", last_step), progress(dict(stored)))
        return on_server(last_step, summary, list(map(progress, self._rows_after(0))))

    def _connect(self) -> wandb.Run:
        """The metrics file keeps the rows while the server is away, so none is lost by waiting."""
        pause: float = SECONDS_BETWEEN_TRIES
        while self._assignment.mode == "online":
            try:
                return self._open("online")
            except (wandb.Error, TimeoutError) as error:
                print(error)
                if _DELETED in str(error):  # W&B refuses that id from then on
                    with self._deletions.open("a") as file:
                        print(self._id, file=file)
                    self._say(f"the run of {self._trial.name} was deleted, so it gets a new one.")
                    continue
                cause = str(error).strip().partition("\nConsider")[0].rpartition("\n")[2]
                self._say(f"no connection, and training goes on without waiting for one: {cause}")
            if self._ended.wait(pause):
                break
            pause = min(2 * pause, 600)
        return self._open("offline")

    @property
    def _id(self) -> str:
        deleted = len(self._deletions.read_text().split()) if self._deletions.exists() else 0
        first = f"{self._assignment.run.id}-{self._trial.name}"
        return f"{first}-{deleted + 1}" if deleted else first

    def _open(self, mode: Mode) -> wandb.Run:
        """The same run every time, also after the run's folder has moved."""
        settings, config, trial = self._assignment.settings, self._config(), self._trial
        run_id = self._id
        group = "-".join(filter(None, (settings.group or config["name"], trial.setting)))
        try:
            return wandb.init(
                id=run_id,
                resume="allow",
                reinit="create_new",
                mode=mode,
                dir=self._assignment.folder.parent,
                project=settings.project,
                entity=settings.entity,
                group=group,
                name=f"{group}-seed-{trial.seed}",
                tags=settings.tags or None,
                config=config,
                allow_val_change=True,
                settings=wandb.Settings(
                    init_timeout=SECONDS_TO_CONNECT,
                    finish_timeout=SECONDS_TO_UPLOAD,
                    finish_timeout_raises=True,
                    silent=True,
                    symlink=False,
                    # These would describe this process and its machine, and not the trial's.
                    console="off",
                    save_code=False,
                    disable_git=True,
                    x_disable_meta=True,
                    x_disable_stats=True,
                    x_save_requirements=False,
                ),
            )
        except Exception:
            wandb_internals.release(run_id)
            raise

    def _config(self) -> dict[str, Any]:
        run = self._assignment.run
        if not (file := run.config_of(self._trial)).exists():  # a sweep's trial may fail before
            file = run.path / CONFIG
        config: dict[str, Any] = without_secrets(yaml.safe_load(file.read_bytes()))
        return config | {
            "name": config["name"] or "run",
            "seed": self._trial.seed,
            "steps": run.manifest.get("last_step") or config["steps"],
            **{key: run.manifest.get(key) for key in ("versions", "git")},
        }

    def _rows_after(self, step: int) -> list[Row]:
        with suppress(OSError):  # an object store may be away too
            return self._trial.metrics_after(step)
        return []

    def _send_rows(self) -> None:
        """W&B's history only grows, so steps that a restored trial repeats are not sent again."""
        for row in self._rows_after(self._sent.env_steps):
            self._sent = Position(self._sent.step + 1, progress(row))
            self._row_is_open = True
            self._run.log(row, step=self._sent.step)  # it stays open for a video until the next

    def _film_if_due(self) -> None:
        updates = (self._run.config.get("data") or {}).get("updates") or 0
        period = max(self._run.config["steps"] + updates, 1) / max(self._videos, 1)
        due = self._filmed_step // period < self._sent.env_steps // period < self._videos
        if due and time.monotonic() - self._filmed_at >= SECONDS_BETWEEN_VIDEOS:
            self._film()

    def _film(self) -> None:
        has_env = self._run.config["env"]["id"] != NO_ENV
        if self._videos and has_env and self._row_is_open and not self._filming:
            self._filmed_step, self._filmed_at = self._sent.env_steps, time.monotonic()
            file = self._scratch / f"{self._filmed_step}.mp4"
            self._filming = self._crew.submit(self._camera.film, self._trial, file)

    def _send_video(self, wait: bool = False) -> None:
        if self._filming and (wait or self._filming.done()):
            filming, self._filming = self._filming, None
            try:
                video = wandb.Video(str(filming.result()), format="mp4")
                self._run.log({VIDEO: video}, step=self._sent.step)
            except Exception as error:
                self._videos = 0
                self._say(f"no video: {error}")

    def _finish(self) -> None:
        if self._state == "done":
            self._send_video(wait=True)
            self._film()
        try:
            self._conclude()
        except Exception as error:
            traceback.print_exc()
            self._say(f"no policy artifact: {error}")
        self._send_video(wait=self._state == "done")
        try:
            self._run.finish(_EXIT_CODES.get(self._state, 0))
        except TimeoutError:  # `wandb sync` would send again the rows that did arrive
            self._say(self._assignment.catching_up)

    def _conclude(self) -> None:
        """Records how the trial ended, and its best policy if it has one."""
        run, trial = self._run, self._trial
        run.summary["state"] = self._state
        if self._state == "failed" and trial.error_file.exists():
            error = scrubbed(trial.error_file.read_text())
            run.summary["error"] = error.strip().rpartition("\n")[2]
        run.config.update(self._config(), allow_val_change=True)  # PBT changes it
        if not trial.has_policy():
            return
        # wandb would stage a copy, and delete it once sent. This one stays, for any later sync.
        (bundles := self._assignment.folder / "policies").mkdir(exist_ok=True)
        bundle = Path(tempfile.mkdtemp(prefix=f"{trial.name}-", dir=bundles), "bundle")
        bundle.parent.chmod(bundles.stat().st_mode)
        self._assignment.export(str(self._assignment.run.path), bundle, trial.name)
        artifact = wandb.Artifact(f"policy-{run.id}", type="model")
        artifact.add_dir(str(bundle), skip_cache=True, policy="immutable")
        run.log_artifact(artifact, aliases=["best"])
