"""A head with no CPUs and one worker that can be killed, each a real `ray start` on loopback."""

import secrets
import shutil
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.cluster import free_port
from tests.support.command import running


class Nodes:
    def __init__(self, stack, hidden):
        self._stack, self._hidden = stack, hidden
        self._home = Path(tempfile.mkdtemp(prefix="ray", dir="/tmp"))  # sockets need a short path
        stack.callback(shutil.rmtree, self._home, ignore_errors=True)
        (self._home / "ray_bootstrap_config.yaml").write_text("{}")  # or it asks cloud metadata
        port = free_port()
        self.address = f"127.0.0.1:{port}"
        self.environment = {
            "HOME": str(self._home),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "",
            "RAY_health_check_period_ms": "1000",
            "GLOO_SOCKET_IFNAME": "lo",
        }
        head = ["--head", f"--port={port}", "--include-dashboard=false", f"--temp-dir={self._home}"]
        self._start(*head, "--num-cpus=0")
        self._add_worker()

    def _start(self, *arguments, prefix=()):
        common = ["--block", "--node-ip-address=127.0.0.1", f"--object-store-memory={100 << 20}"]
        ray = ("-m", "ray.scripts.scripts", "start", "--dashboard-agent-listen-port=0")
        env = {**self.environment, "PYTHONUNBUFFERED": "1"}
        node = self._stack.enter_context(
            running(*common, *arguments, python=ray, cwd=self._home, env=env, prefix=prefix)
        )
        assert any("Ray runtime started" in line for line in node.process.stdout), node.finish()
        return node

    def _add_worker(self):
        """With `hidden`, it has an empty folder of its own there, as another machine would."""
        prefix = ()
        if self._hidden:
            script = 'mount -t tmpfs none "$0" && exec "$@"'
            prefix = (
                "unshare",
                "--mount",
                "--map-root-user",
                "sh",
                "-c",
                script,
                str(self._hidden),
            )
        self._worker = self._start(f"--address={self.address}", "--num-cpus=4", prefix=prefix)

    def processes(self):
        return self._worker.processes()

    def replace_worker(self):
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()
        self._add_worker()


@contextmanager
def losable_nodes(hidden=None):
    with ExitStack() as stack:
        yield Nodes(stack, hidden)
