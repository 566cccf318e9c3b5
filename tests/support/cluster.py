"""Real servers on loopback: S3, and a Ray cluster from cluster/local.sh."""

import os
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from unittest import mock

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
