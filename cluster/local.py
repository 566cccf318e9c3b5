#!/usr/bin/env python
"""Runs a Ray head and workers on this machine, on loopback, until Ctrl-C or SIGTERM.

`ray start` will not do: it turns 127.0.0.1 into the machine's network address, and with that
switched off it refuses to start a worker.
"""

import argparse
import os
import shutil
import signal
import socket
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

LOOPBACK = "127.0.0.1"
OBJECT_STORE_BYTES = 512 << 20  # only samples and weights pass through it


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__.splitlines()[0], formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--workers", type=int, default=1, help="nodes beside the head")
    parser.add_argument("--cpus", type=int, default=2, help="CPUs of each node")
    parser.add_argument("--gpus", type=int, default=0, help="GPUs of the head")
    parser.add_argument("--port", type=int, default=6379, help="Ray's own port")
    parser.add_argument("--jobs-port", type=int, default=8265, help="the job server's port")
    arguments = parser.parse_args()
    if min(arguments.workers, arguments.gpus, arguments.cpus - 1) < 0:
        parser.error("--cpus should be at least 1, and --workers and --gpus at least 0")
    for port in (arguments.port, arguments.jobs_port):
        try:
            socket.create_server((LOOPBACK, port)).close()
        except (OSError, OverflowError):
            parser.error(f"port {port} is not free; choose others with --port and --jobs-port")
    return arguments


def quiet_home(folder: Path) -> Path:
    """Links to all that is in the user's home, such as cloud credentials, and one more file.

    Ray's head asks cloud metadata addresses where it runs, unless its home holds that file.
    """
    home = folder / "home"
    home.mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    for entry in Path.home().glob("*"):
        with suppress(FileExistsError):
            (home / entry.name).symlink_to(entry)
    return home


def start(arguments: argparse.Namespace, folder: Path) -> None:
    os.environ.update(
        RAY_AUTH_MODE="token",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # which keeps Ray on loopback, on Linux too
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL="",  # or the head would report that it does not report
        RAY_TMPDIR=str(folder),
        PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",  # jobs' `python`
    )
    from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
    from ray.cluster_utils import Cluster

    ensure_token_if_auth_enabled()  # makes ~/.ray/auth_token if there is none, for clients to find
    cluster = Cluster()
    node = {
        "num_cpus": arguments.cpus,
        "node_ip_address": LOOPBACK,
        "object_store_memory": OBJECT_STORE_BYTES,
        "dashboard_agent_listen_port": 0,
    }
    real_home, os.environ["HOME"] = str(Path.home()), str(quiet_home(folder))
    cluster.add_node(
        **node,
        num_gpus=arguments.gpus,
        gcs_server_port=arguments.port,
        include_dashboard=True,
        dashboard_host=LOOPBACK,
        dashboard_port=arguments.jobs_port,
    )
    os.environ["HOME"] = real_home
    for index in range(arguments.workers):
        # In a common folder, a node that unpacks a job's code would delete another's copy.
        cluster.add_node(**node, runtime_env_dir_name=f"runtime_resources_{index}")
    print(
        f"Ready: a head and {arguments.workers} more, with {arguments.cpus} CPUs each.\n"
        f"  Jobs:  http://{LOOPBACK}:{arguments.jobs_port}\n"
        f"  Ray:   {LOOPBACK}:{arguments.port}\n"
        f"  Logs:  {folder}/ray/session_latest/logs, until Ctrl-C stops the cluster",
        flush=True,
    )
    while True:
        signal.pause()


def end_descendants() -> None:
    processes = psutil.Process().children(recursive=True)
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(processes, timeout=10)


def main() -> None:
    arguments = parse_arguments()
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    folder = Path(tempfile.mkdtemp(prefix="marl", dir="/tmp"))  # short, for Ray's socket paths
    try:
        start(arguments, folder)
    except (KeyboardInterrupt, SystemExit):  # Ray's own SIGTERM handler exits
        pass
    finally:
        end_descendants()
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main()
