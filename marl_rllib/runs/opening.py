"""Finding the policy that a path means."""

from marl_rllib.errors import InputError
from marl_rllib.policy.store import DESCRIPTION, SavedPolicy
from marl_rllib.runs.folder import Run
from marl_rllib.storage import Source, locate


def open_saved(
    source: Source, trial: str | int | None, checkpoint: str | int, encoder: str | None = None
) -> SavedPolicy:
    """`source` is a run, one of its trials' folders, or a policy folder."""
    path = locate(source)
    for folder in (path, path / "policy"):
        if (folder / DESCRIPTION).exists():
            return SavedPolicy.open(folder, checkpoint, encoder)
    folder = Run(path).trial(trial).policy_folder
    if not folder.exists():
        raise InputError(f"{folder.parent} holds no policy yet.")
    return SavedPolicy.open(folder, checkpoint, encoder)
