"""The part of a user's folder that goes to a cluster: code and data, and no runs or secrets."""

import os
import re
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from pathspec import GitIgnoreSpec

from marl_rllib.errors import InputError, unknown

MOST_BYTES = 100 << 20  # the largest upload that Ray's job server takes
MOST_LISTED = 40  # files; of more, the folders at the top are listed instead
_COUNTING_SECONDS = 1  # once a folder is known to be too large, how long to seek its largest items
_LONGEST_KEY_FILE = 64 << 10

_MARKERS = {
    "run.json": "a run",
    "pyvenv.cfg": "a virtual environment",
    "conda-meta": "a virtual environment",
    "CACHEDIR.TAG": "a cache",
}
_CACHE = re.compile(r"__pycache__|node_modules|ray_results|venv|.*\.(egg-info|py[co])")
_WORDS = (
    r"secrets?|credentials?|tokens?|passwords?|(api|access|wandb)[-_]?keys?|service[-_]?account"
)
_SECRET = re.compile(
    r".*\.(env|pem|key|ppk|p12|pfx|jks|keystore|kdbx|tfvars|tfstate)"
    r"|id_(rsa|dsa|ecdsa|ed25519).*|_?netrc|(.*[-_.])?kubeconfig.*|(secrets?|credentials?)(\.py)?"
    rf"|(.*[-_.])?({_WORDS})([-_.].*)?\.(json|ya?ml|toml|txt|csv|ini|cfg|conf|sh)",
    re.IGNORECASE,
)
_SECRET_FILE = re.compile(rf"(.*[-_.])?({_WORDS})", re.IGNORECASE)  # a folder may be a package
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY")
_FILE_REFERENCE = re.compile(r"(?:gym:)?(/.*\.py)(?::.*)?")


def runtime_env(root: Path, scratch: Path) -> dict[str, Any]:
    """Copies `root` to a new folder under `scratch`, which must last until Ray has uploaded it."""
    folder = _Folder(root)
    files = _within_limit(folder)
    scratch.mkdir(parents=True, exist_ok=True)
    staging = Path(tempfile.mkdtemp(prefix="code-", dir=scratch))
    for name in files:
        try:
            if not _holds_a_key(folder.root / name):
                (staging / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(folder.root / name, staging / name)
        except OSError as error:
            raise InputError(f"{folder.root / name} cannot be uploaded: {error.strerror}") from None
    variables = {"MARL_CODE_ROOT": str(folder.root), "RAY_CHDIR_TO_TRIAL_DIR": "0"}
    return {"working_dir": str(staging), "env_vars": variables}


def describe(made: Mapping[str, Any]) -> str:
    """What a `runtime_env` would upload, for the user to read before it goes."""
    staging = Path(made["working_dir"])
    files = sorted(each for each in staging.rglob("*") if each.is_file())
    counts, sizes = Counter[str](), Counter[str]()
    for file in files:
        name = file.relative_to(staging)
        in_a_folder = len(files) > MOST_LISTED and len(name.parts) > 1
        entry = f"{name.parts[0]}/" if in_a_folder else str(name)
        counts[entry] += 1
        sizes[entry] += file.stat().st_size
    root = made["env_vars"]["MARL_CODE_ROOT"]
    lines = [f"Uploading {_files(len(files))} ({_size(sizes.total())}) from {root}"]
    for entry, count in counts.items():
        inside = f"{_files(count)}, " if entry.endswith("/") else ""
        lines.append(f"  {entry} ({inside}{_size(sizes[entry])})")
    return "\n".join(lines)


def _files(count: int) -> str:
    return "1 file" if count == 1 else f"{count:,} files"


def _size(size: int) -> str:
    if size < 2**10:
        return f"{size} B"
    return f"{size / 2**10:.1f} KiB" if size < 2**20 else f"{size / 2**20:,.1f} MiB"


def require_inside(experiment: Mapping[str, Any], root: Path) -> None:
    """Refuses an anchored experiment that names a Python file which `root`'s upload would lack."""
    folder = _Folder(root)
    for key, file in _named_files(experiment, ""):
        if not file.is_file():
            raise unknown("file", str(file), sorted(file.parent.glob("*.py")), key)
        if not file.is_relative_to(folder.root):
            raise InputError(
                f"{key}: {file} is outside {folder.root}, the folder that goes to the cluster. "
                "Move it there, or give `marl submit` a --code that holds it."
            )
        if reason := folder.why_not_reached(file):
            raise InputError(f"{key}: {file} would not go to the cluster: {reason}.")


def _named_files(value: Any, key: str) -> Iterator[tuple[str, Path]]:
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _named_files(name, key)  # a wrapper with arguments
            if not str(name).endswith(("kwargs", "scenarios")):
                yield from _named_files(inner, f"{key}.{name}".lstrip("."))
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _named_files(inner, key)
    elif isinstance(value, str) and (match := _FILE_REFERENCE.fullmatch(value)):
        yield key, Path(match[1])


def _holds_a_key(file: Path) -> bool:
    """A cloud account's key can have any name."""
    small = file.stat().st_size <= _LONGEST_KEY_FILE and file.suffix != ".py"
    return small and bool(_PRIVATE_KEY.search(file.read_bytes()))


def _within_limit(folder: "_Folder") -> list[Path]:
    files, sizes, total = [], Counter[str](), 0
    deadline = time.monotonic() + _COUNTING_SECONDS
    for name in folder.files():
        files.append(name)
        size = (folder.root / name).stat().st_size
        sizes[name.parts[0]] += size
        total += size
        if total > MOST_BYTES and time.monotonic() > deadline:
            break
    if total > MOST_BYTES:
        largest = ", ".join(f"{name} ({_size(n)})" for name, n in sizes.most_common(3))
        raise InputError(
            f"{folder.root} holds more than the {MOST_BYTES >> 20} MiB that Ray uploads. Largest: "
            f"{largest}. List what the cluster does not need in a .gitignore or .rayignore there."
        )
    return files


class _Folder:
    def __init__(self, root: Path) -> None:
        self.root = root.expanduser().resolve()
        if not self.root.is_dir():
            raise InputError(f"{root} is not a folder to upload. `marl submit --code` names one.")
        self._rules = cache(self._read_rules)

    def files(self, name: Path = Path(), above: tuple[Path, ...] = ()) -> Iterator[Path]:
        """Relative to the root. A link that stays inside counts as what it leads to."""
        real = (self.root / name).resolve()
        if real in above or not os.access(real, os.R_OK | os.X_OK):
            return
        for path in sorted(real.iterdir()):
            if self._why_left_out(path):
                continue
            if path.is_dir():
                yield from self.files(name / path.name, (*above, real))
            elif path.is_file():
                yield name / path.name

    def why_not_reached(self, path: Path) -> str | None:
        for step in reversed((path, *path.parents)):
            if self.root in step.parents and (reason := self._why_left_out(step)):
                return f"{step.relative_to(self.root)} {reason}"
        return None

    def _why_left_out(self, path: Path) -> str | None:
        is_folder = os.path.isdir(path)  # noqa: PTH112  (Path's raises where access is denied)
        if path.name.startswith("."):
            return "is hidden"
        if _SECRET.fullmatch(path.name) or (not is_folder and _SECRET_FILE.fullmatch(path.name)):
            return "is named like a secret"
        if _CACHE.fullmatch(path.name) or (is_folder and path.name == "wandb"):
            return "is a cache"
        if is_folder:
            for marker, kind in _MARKERS.items():
                if os.path.lexists(path / marker):
                    return f"is {kind}"
        if _ignored(self._rules(path.parent), path, is_folder):
            return "is listed in a .gitignore or .rayignore"
        if path.is_symlink():
            target = Path(os.path.realpath(path))
            inside = path.exists() and target.is_relative_to(self.root)
            if not inside or self.why_not_reached(target):
                return "is a link to something that is not uploaded"
        return None

    def _read_rules(self, folder: Path) -> list[tuple[Path, GitIgnoreSpec]]:
        """The ignore files that apply in a folder, outermost first."""
        if folder != self.root:
            return [*self._rules(folder.parent), *_ignore_files(folder)]
        chain = [folder, *folder.parents]
        top = next((i for i, each in enumerate(chain) if (each / ".git").exists()), 0)
        outer = [rules for each in chain[top:0:-1] for rules in _ignore_files(each)]
        # The user chose this folder, even if the repository around it ignores the whole of it.
        return [*([] if _ignored(outer, folder, True) else outer), *_ignore_files(folder)]


def _ignore_files(folder: Path) -> list[tuple[Path, GitIgnoreSpec]]:
    found = []
    for file in filter(Path.is_file, (folder / ".gitignore", folder / ".rayignore")):
        try:
            lines = file.read_text(errors="replace").splitlines()
            found.append((folder, GitIgnoreSpec.from_lines(lines)))
        except (OSError, ValueError) as error:
            raise InputError(f"{file}: {error}") from None
    return found


def _ignored(rules: list[tuple[Path, GitIgnoreSpec]], path: Path, is_folder: bool) -> bool:
    for folder, spec in reversed(rules):
        name = path.relative_to(folder)
        verdict = spec.check_file(f"{name}/" if is_folder else str(name)).include
        if verdict is not None:
            return verdict
    return False
