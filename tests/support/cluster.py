"""Real servers on loopback: S3, and a Ray cluster from cluster/local.py."""

import os
import secrets
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from unittest import mock

from tests.support.command import running
from tests.support.paths import ROOT

BUCKET = "marl"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.2)
    return value


@contextmanager
def s3_server():
    """Yields a function from a key, such as "runs/a", to its URI.

    Processes that start inside the block inherit made-up credentials, so start Ray after it.
    """
    port = free_port()
    variables = {
        "AWS_ACCESS_KEY_ID": "made-up-id",
        "AWS_SECRET_ACCESS_KEY": "made-up-secret",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    server = subprocess.Popen(
        [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )

    def made_bucket():
        assert server.poll() is None, "moto's server did not start"
        request = urllib.request.Request(f"http://127.0.0.1:{port}/{BUCKET}", method="PUT")
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with suppress(OSError), direct.open(request, timeout=30):
            return True

    try:
        wait_until(made_bucket)
        with mock.patch.dict(os.environ, variables):
            query = f"endpoint_override=127.0.0.1:{port}&scheme=http&region=us-east-1"
            yield lambda key: f"s3://{BUCKET}/{key}?{query}"
    finally:
        server.kill()
        server.wait()


@contextmanager
def local_cluster(home, cpus=2):
    """A head and a worker. Yields its process, addresses, and the variables that clients need."""
    port, jobs_port = free_port(), free_port()
    variables = {
        "HOME": str(home),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    options = ["--cpus", cpus, "--port", port, "--jobs-port", jobs_port]
    script = [ROOT / "cluster" / "local.py"]
    with running(*options, cwd=home, python=script, env=variables) as command:
        assert command.process.stdout.readline().startswith("Ready"), command.finish()
        yield SimpleNamespace(
            command=command,
            address=f"127.0.0.1:{port}",
            url=f"http://127.0.0.1:{jobs_port}",
            variables=variables,
        )
        command.process.terminate()
        assert command.process.wait(60) == 0
        wait_until(lambda: not command.processes(), 10)
