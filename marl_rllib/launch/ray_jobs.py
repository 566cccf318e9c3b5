"""Ray Jobs: sending a command to a cluster, and listing, following and stopping it."""

import logging
import os
import re
import secrets
import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlsplit

from marl_rllib.errors import ClusterLost, InputError, unknown

SECONDS_TO_SAVE = 90  # between a stopped job's SIGTERM and its SIGKILL; Ray's own default is 3
_TIMEOUTS = (10, 300)  # seconds to connect, and to answer an upload
_RECONNECTIONS = 5
_CHATTY_LOGGERS = ("ray", "ray.dashboard.modules.dashboard_sdk", "ray.dashboard.modules.job.sdk")


@dataclass(frozen=True)
class RayJob:
    id: str
    state: str
    """pending, running, done, failed or stopped."""
    exit_status: int | None
    """As if the command had run here; None until it ends."""
    started: str
    run: str | None
    problem: str | None
    """Why Ray failed the job, where the command did not end by itself."""

    @classmethod
    def of(cls, details: Any) -> "RayJob":
        state = details.status.value.lower().replace("succeeded", "done")
        code = details.driver_exit_code
        status = {"done": 0, "stopped": 130, "failed": code if code in (2, 130) else 1}.get(state)
        started = datetime.fromtimestamp(details.start_time / 1000, UTC)
        problem = details.message if state == "failed" and code is None else None
        if state == "failed" and code not in (None, 1, 2, 130):
            problem = f"Its command ended with status {code}."
        run = (details.metadata or {}).get("run")
        return cls(
            details.submission_id, state, status, f"{started:%Y-%m-%dT%H:%M:%SZ}", run, problem
        )


def server_url(address: str) -> str:
    """Ray would take an address without a scheme for the head's own port, and hang on it."""
    url = address if "://" in address else f"http://{address}"
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if "@" in address:
        raise InputError("--address holds credentials. Put the token in RAY_AUTH_TOKEN instead.")
    if not usable or address in ("auto", "local"):
        raise InputError(f"--address {address}: give the job server, as in http://127.0.0.1:8265")
    return url.rstrip("/")


class JobServer:
    """Ray's client finds the token: in RAY_AUTH_TOKEN, RAY_AUTH_TOKEN_PATH or ~/.ray/auth_token."""

    def __init__(self, address: str) -> None:
        self.url = server_url(address)
        from ray.exceptions import AuthenticationError

        try:
            self._client = _client(self.url)
        except AuthenticationError:
            raise InputError(
                f"{self.url} needs the cluster's token, and this one is missing or wrong. Set "
                "RAY_AUTH_TOKEN, or RAY_AUTH_MODE=disabled for a cluster that has none."
            ) from None
        except (OSError, RuntimeError, KeyError, TypeError):
            raise InputError(
                f"No Ray job server answers at {self.url}. It is on the head's dashboard port, "
                "usually 8265; a remote cluster needs a tunnel to it."
            ) from None

    def submit(
        self, name: str, arguments: Sequence[str], runtime_env: dict[str, Any], run: str
    ) -> str:
        """Starts `marl ARGUMENTS` on the head, and returns the job's id."""
        safe = re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-")[:40] or "marl"
        variables = {**runtime_env["env_vars"], "RAY_JOB_STOP_WAIT_TIME_S": str(SECONDS_TO_SAVE)}
        with self._talking():
            return str(
                self._client.submit_job(
                    submission_id=f"{safe}-{secrets.token_hex(3)}",
                    entrypoint=shlex.join(["python", "-m", "marl_rllib", *arguments]),
                    runtime_env={**runtime_env, "env_vars": variables},
                    metadata={"run": run},
                )
            )

    def jobs(self) -> list[RayJob]:
        """The submitted jobs, oldest first."""
        with self._talking():
            listed = [each for each in self._client.list_jobs() if each.submission_id]
        return [RayJob.of(each) for each in sorted(listed, key=lambda each: each.start_time)]

    def job(self, job_id: str) -> RayJob:
        by_id = {job.id: job for job in self.jobs()}
        if job_id not in by_id:
            raise unknown("job", job_id, by_id, self.url)
        return by_id[job_id]

    def follow(self, job_id: str, show: Callable[[str], None]) -> RayJob:
        """Shows the job's output from its first line until it ends, across broken connections."""
        import asyncio  # which `marl --help` need not wait for

        import aiohttp

        shown = failures = 0

        async def stream() -> None:
            nonlocal shown, failures
            received = 0  # each connection starts from the beginning
            async for text in self._client.tail_job_logs(job_id):
                received, failures = received + len(text), 0
                if received > shown:
                    show(text[shown - received :])
                    shown = received

        self.job(job_id)
        while True:
            try:
                asyncio.run(stream())
                if (job := self.job(job_id)).exit_status is not None:
                    return job
            except BrokenPipeError:
                raise
            except (aiohttp.ClientError, OSError, RuntimeError):
                if (failures := failures + 1) > _RECONNECTIONS:
                    raise ClusterLost(
                        f"Lost {self.url}. The job may still be running: "
                        f"marl jobs follow {job_id} --address {self.url}"
                    ) from None
            time.sleep(2**failures)

    def stop(self, job_id: str) -> RayJob:
        """Returns once the job has saved and ended."""
        deadline = time.monotonic() + SECONDS_TO_SAVE + 30
        with self._talking():
            self._client.stop_job(job_id)
        while (job := self.job(job_id)).exit_status is None:
            if time.monotonic() > deadline:
                raise ClusterLost(f"{job_id} was told to stop, and is still {job.state}.")
            time.sleep(0.5)
        return job

    @contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except (OSError, RuntimeError) as error:
            raise ClusterLost(f"{self.url}: {error}") from None


def _client(url: str) -> Any:
    from marl_rllib.rllib.ray_internals import job_client

    for name in _CHATTY_LOGGERS:
        logging.getLogger(name).setLevel(logging.WARNING)
    os.environ["RAY_API_SERVER_ADDRESS"] = url  # or else RAY_ADDRESS would win over --address
    return job_client(url, _TIMEOUTS)
