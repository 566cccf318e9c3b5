"""Real servers on loopback: S3, and a Ray cluster from cluster/local.py."""

import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from unittest import mock

from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from pyarrow import fs

from tests.support.command import running
from tests.support.paths import ROOT

BUCKET = "marl"
CREDENTIALS = {
    "AWS_ACCESS_KEY_ID": "made-up-id",
    "AWS_SECRET_ACCESS_KEY": "made-up-secret",
    "AWS_EC2_METADATA_DISABLED": "true",
    "MINIO_ROOT_USER": "made-up-id",
    "MINIO_ROOT_PASSWORD": "made-up-secret",
    "MINIO_UPDATE": "off",
    "MINIO_BROWSER": "off",
}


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
def _serving(command, port, variables=None):
    """Processes that start inside the block inherit the `variables`, so start Ray after it."""

    def listens():
        assert server.poll() is None, f"{command} did not start"
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with mock.patch.dict(os.environ, variables or {}):
        server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            wait_until(listens)
            yield
        finally:
            server.kill()
            server.wait()


def _with_bucket(port):
    query = f"endpoint_override=127.0.0.1:{port}&scheme=http&region=us-east-1"
    store, _ = fs.FileSystem.from_uri(f"s3://{BUCKET}?{query}&allow_bucket_creation=true")

    def made():
        with suppress(OSError):
            return store.create_dir(BUCKET) is None

    wait_until(made)
    return lambda key: f"s3://{BUCKET}/{key}?{query}"


@contextmanager
def s3_server():
    """moto's. Like the other servers, it yields a function from a key to its URI."""
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]
    with _serving(command, port, CREDENTIALS):
        yield _with_bucket(port)


@contextmanager
def minio_server():
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        command = ["minio", "server", folder, "--address", f"127.0.0.1:{port}"]
        with _serving([*command, "--certs-dir", f"{folder}/.certs"], port, CREDENTIALS):
            yield _with_bucket(port)


@contextmanager
def gcs_server():
    port = free_port()
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "--in-memory"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--default-bucket", BUCKET]
    # With a service account's key the client signs its own tokens, and asks no server for one.
    key = rsa.generate_private_key(65_537, 2_048).private_bytes(
        Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()
    )
    account = {"type": "service_account", "private_key": key.decode(), "private_key_id": "made-up"}
    account |= {"client_email": "made-up@example.com", "token_uri": f"http://127.0.0.1:{port}"}
    with tempfile.NamedTemporaryFile("w") as file:
        print(json.dumps(account), file=file, flush=True)
        with _serving(command, port, {"GOOGLE_APPLICATION_CREDENTIALS": file.name}):
            yield lambda key: f"gs://{BUCKET}/{key}?endpoint_override=127.0.0.1:{port}&scheme=http"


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
