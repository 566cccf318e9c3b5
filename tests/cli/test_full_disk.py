"""Commands on a real disk that is full: a small tmpfs, in a mount namespace of the test's own."""

import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.command import running
from tests.support.paths import SAMPLES

pytestmark = pytest.mark.slow
TRAIN = ["train", "--algo", "vdn", "--env", "batched/two_step", "--steps", "1M"]


@pytest.fixture
def disk():
    """Commands with its `prefix` see it at `path` and /var/tmp, and this process at `inside`."""
    with tempfile.TemporaryDirectory() as path:
        script = (
            'mount -t tmpfs -o size=16m none "$0" && mount -B "$0" /var/tmp && echo && exec cat'
        )
        holding = ["unshare", "--mount", "--map-root-user", "sh", "-c", script, path]
        with subprocess.Popen(holding, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
            assert holder.stdout.readline()
            inside = Path(f"/proc/{holder.pid}/root{path}")
            prefix = ["nsenter", f"-t{holder.pid}", "-m", "-U", "--preserve-credentials"]
            yield SimpleNamespace(path=Path(path), inside=inside, prefix=prefix)


def fill(disk, leaving=0):
    with suppress(OSError):
        (disk.inside / "ballast").write_bytes(bytes((16 << 20) - leaving))


def way_on(command):
    status, output, errors = command.finish()
    (line,) = errors.splitlines()
    # Tune may meet the full disk first, in a write whose error names no file.
    assert line.startswith(("Error: Cannot write to /", "Error: No space left"))
    assert status == 1 and "No space left on device" in line and "Traceback" not in output
    assert command.processes() == []
    return line.partition("Make room, and then ")[2]


@pytest.mark.parametrize("filled", ["run", "temporary"])
def test_a_disk_fills_in_training(disk, tmp_path, filled):
    run, seen = (disk.path / "run", disk.inside / "run") if filled == "run" else (tmp_path,) * 2
    options = {"prefix": disk.prefix, "env": {"TMPDIR": "/var/tmp"} if filled != "run" else {}}
    with running(*TRAIN, "--out", run, cwd=tmp_path, **options) as command:
        command.wait_for((seen / "trials/seed-0/metrics.jsonl").exists)
        fill(disk)
        assert way_on(command) == f"go on with:  marl resume {run}"


@pytest.mark.parametrize(
    "arguments",
    [["export"], ["report", "--episodes", "2"], ["render", "--episodes", "1"]],
    ids=lambda arguments: arguments[0],
)
def test_a_commands_output_has_no_room(disk, tmp_path, arguments):
    fill(disk)
    arguments = [*arguments, SAMPLES / "run-format-1", "--out", disk.path / "out.gif"]
    with running(*arguments, cwd=tmp_path, prefix=disk.prefix) as command:
        assert way_on(command) == "run the command again."


def test_ray_is_not_started_in_a_full_temporary_folder(disk, tmp_path):
    fill(disk, leaving=1 << 16)
    options = {"prefix": disk.prefix, "env": {"TMPDIR": "/var/tmp"}}
    with running(*TRAIN, "--out", tmp_path / "run", cwd=tmp_path, **options) as command:
        assert way_on(command) == "run the command again."
    assert not (tmp_path / "run").exists()
