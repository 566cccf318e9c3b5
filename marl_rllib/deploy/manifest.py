"""A bundle's folder: `bundle.json`, which holds its own checksum and every other file's."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from marl_rllib.errors import InputError
from marl_rllib.files import naming, read_versioned
from marl_rllib.storage import Place, is_uri

FORMAT = 2
MANIFEST = "bundle.json"


def checksum(manifest: Mapping[str, Any]) -> str:
    """Of what the manifest says, so that line ends and indentation do not count."""
    content = {key: value for key, value in manifest.items() if key != "sha256"}
    return _sha256(json.dumps(content, sort_keys=True, separators=(",", ":")).encode())


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def require_room(folder: Path) -> None:
    if is_uri(folder):
        raise InputError(f"{folder}: a bundle is written to a folder. Upload it afterwards.")
    try:
        used = folder.exists() and (not folder.is_dir() or any(folder.iterdir()))
    except OSError as error:
        raise _unwritable(folder, error) from None
    if used:
        raise InputError(
            f"{folder} already exists, and is never overwritten. Choose another --out."
        )


def _unwritable(folder: Path, error: OSError) -> InputError:
    return InputError(f"Cannot write the bundle {folder}: {error.strerror or error}.")


def write(folder: Path, content: Mapping[str, Any], files: Mapping[str, bytes]) -> None:
    """The manifest goes last. After a failure, all that was made here is removed."""
    sums = {name: _sha256(each) for name, each in files.items()}
    manifest = json.loads(json.dumps({"format": FORMAT, **content, "files": sums}))
    text = json.dumps({**manifest, "sha256": checksum(manifest)}, indent=1) + "\n"
    require_room(folder)
    folders = [each for each in (folder, *folder.parents) if not each.exists()]
    written: list[Path] = []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, each in {**files, MANIFEST: text.encode()}.items():
            with naming(folder), (folder / name).open("xb") as file:
                written.append(folder / name)
                file.write(each)
    except BaseException as error:
        for undo in (*(path.unlink for path in written), *(path.rmdir for path in folders)):
            with suppress(OSError):
                undo()
        if isinstance(error, OSError):
            raise _unwritable(folder, error) from None
        raise


def damaged(what: Place, why: object) -> InputError:
    return InputError(f"{what} is damaged: {str(why).rstrip('.')}. Copy or export it again.")


def read(folder: Place) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The manifest and the other files, all as they were written."""
    try:
        manifest = read_versioned(folder / MANIFEST, FORMAT)
        whole = manifest.get("sha256") == checksum(manifest)
    except (RecursionError, OverflowError) as error:
        raise damaged(folder / MANIFEST, error) from None
    if not whole or not isinstance(manifest.get("files"), dict):
        raise damaged(folder / MANIFEST, "it has changed since it was written")
    present, files = {each.name for each in folder.iterdir()}, {}
    for name, expected in manifest["files"].items():
        path = folder / name
        if name not in present or (isinstance(path, Path) and not path.is_file()):
            raise damaged(folder, f"{name} is missing")
        try:
            files[name] = path.read_bytes()
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror or error}.") from None
        if _sha256(files[name]) != expected:
            raise damaged(path, "it is cut short, or has changed since it was written")
    return manifest, files
