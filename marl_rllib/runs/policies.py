"""Finding the policy that a path means."""

from marl_rllib.deploy.bundle import is_bundle, open_bundle
from marl_rllib.errors import InputError
from marl_rllib.migrations.run_policies import completed_from_its_run
from marl_rllib.policy.store import Reference, SavedPolicy
from marl_rllib.policy.weight_files import DESCRIPTION
from marl_rllib.runs.folder import Run
from marl_rllib.runs.layout import MANIFEST
from marl_rllib.runs.trial import Trial
from marl_rllib.storage import Place, Source, locate


def policy_folder(source: Source, trial: str | int | None) -> Place:
    """`source` is a run, one of its trials' folders, a policy folder or a bundle."""
    path = locate(source)
    if is_bundle(path) and not (path / MANIFEST).exists():
        return path
    for folder in (path, path / "policy"):
        if (folder / DESCRIPTION).exists():
            return folder
    if (path / "rllib_checkpoint.json").exists():
        raise InputError(f"{path} holds only RLlib's pickles. Restore it, and call save_policy.")
    folder = Run(path).trial(trial).policy_folder
    if not folder.exists():
        raise InputError(f"{folder.parent} holds no policy yet.")
    return folder


def open_saved(
    source: Source, trial: str | int | None, checkpoint: str | int, **own: Reference
) -> SavedPolicy:
    folder = policy_folder(source, trial)
    if is_bundle(folder):
        return open_bundle(folder, trial, checkpoint, **own)
    saved = SavedPolicy.open(folder, checkpoint, **own)
    return completed_from_its_run(saved, folder, Trial(folder.resolve().parent).latest)
