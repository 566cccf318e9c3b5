"""Separate hosts on one machine: namespaces with addresses of their own, and no route out."""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.support.command import running

NAMES = ("laptop", "head", "one", "two", "three")
ADDRESSES = {name: f"10.77.0.{number}" for number, name in enumerate(NAMES, 1)}
needs_namespaces = pytest.mark.skipif(
    os.geteuid() != 0 or not all(map(shutil.which, ("unshare", "nsenter", "ip"))),
    reason="needs root, util-linux and iproute2",
)


class Host:
    """Its home, which has the same path on all hosts, holds nothing of another's."""

    def __init__(self, name, stack, home, variables):
        self.name, self.address, self._stack, self.home = name, ADDRESSES[name], stack, home
        self.variables = variables
        holder = subprocess.Popen(
            ["unshare", "--net", "--uts", "--mount", "sh", "-c", "echo; exec sleep infinity"],
            stdout=subprocess.PIPE,
        )
        stack.callback(holder.communicate)
        stack.callback(holder.kill)
        holder.stdout.readline()
        self.pid = holder.pid
        self.prefix = ["nsenter", f"--target={self.pid}", "--net", "--uts", "--mount"]
        known = "".join(f"{address} {each}\n" for each, address in ADDRESSES.items())
        self.shell(f"hostname {name} && ip link set lo up && mount -t tmpfs none {home}")
        self.shell(f"echo '127.0.0.1 localhost\n{known}' >{home}/hosts")
        self.shell(f"mount --bind {home}/hosts /etc/hosts")
        self.shell(f"echo '{{}}' >{home}/ray_bootstrap_config.yaml")  # or it asks cloud metadata

    def shell(self, script):
        return subprocess.check_output([*self.prefix, "sh", "-c", script], text=True)

    def start(self, *arguments, cwd=None, **options):
        """Python, by default the `marl` command, until the test ends."""
        prefix = [*self.prefix, "env", f"--chdir={cwd or self.home}"]
        command = running(*arguments, cwd="/", prefix=prefix, env=self.variables, **options)
        return self._stack.enter_context(command)

    def serve(self, *command):
        quiet = "import os, sys; os.dup2(os.open('log', 1089), 1); os.dup2(1, 2)"
        return self.start(*command, python=("-c", f"{quiet}; os.execvp(sys.argv[1], sys.argv[1:])"))

    def succeeds(self, *arguments, **options):
        status, output, errors = self.start(*arguments, **options).finish()
        assert status == 0, output + errors
        return output


class Network:
    """The laptop holds the switch. Only it sees the `private` folders."""

    def __init__(self, stack, private):
        self._stack, self._private = stack, private
        self._home = Path(tempfile.mkdtemp(prefix="host", dir="/tmp"))  # sockets need a short path
        stack.callback(shutil.rmtree, self._home, ignore_errors=True)
        self.variables = {
            "HOME": str(self._home),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONUNBUFFERED": "1",
            "RAY_TMPDIR": str(self._home),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self.laptop = laptop = Host("laptop", stack, self._home, self.variables)
        laptop.shell("ip link add switch type bridge && ip link set switch up")
        laptop.shell(f"ip address add {laptop.address}/24 dev switch")

    def add(self, name):
        host = Host(name, self._stack, self._home, self.variables)
        self.laptop.shell(f"ip link add to-{name} type veth peer name cable netns {host.pid}")
        self.laptop.shell(f"ip link set to-{name} master switch up")
        host.shell(f"ip address add {host.address}/24 dev cable && ip link set cable up")
        for folder in self._private:
            host.shell(f"mount -t tmpfs none '{folder}'")
        assert "default" not in host.shell("ip route")
        return host

    def cut(self, host):
        """Its processes go on, and nobody is told."""
        self.laptop.shell(f"ip link set to-{host.name} down")


@contextmanager
def network(*private):
    with ExitStack() as stack:
        yield Network(stack, private)
