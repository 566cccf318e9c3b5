"""Finding the policy that a path means."""

import warnings
from dataclasses import replace

import yaml

from marl_rllib.deploy.bundle import is_bundle, open_bundle
from marl_rllib.errors import InputError
from marl_rllib.files import UNREADABLE
from marl_rllib.policy.store import Reference, SavedPolicy, run_around
from marl_rllib.policy.weight_files import DESCRIPTION
from marl_rllib.policy.wrappers import described
from marl_rllib.runs.folder import CONFIG, MANIFEST, Run, Trial
from marl_rllib.storage import Place, Source, StorageError, locate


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
    return _as_its_run_says(saved, folder) if saved.format == 1 else saved


def _as_its_run_says(saved: SavedPolicy, folder: Place) -> SavedPolicy:
    """Format 1 holds neither the mode nor the wrappers, and its frozen teams were greedy."""
    if not (run := run_around(folder)):
        return saved
    trial = Trial(folder.resolve().parent)
    file = trial.path / CONFIG if (trial.path / CONFIG).exists() else run / CONFIG
    try:
        config = yaml.safe_load(file.read_bytes())
        if "callbacks" not in config:  # its last key
            raise ValueError("it is cut short")
        sample = bool(config["evaluation"].get("sample"))
        frozen = [name for name, team in config.get("teams", {}).items() if "frozen" in team]
        stages = config.get("stages", [])
        reached = stages[: int(trial.latest().get("stage", 0))] if stages else []
        sections = [config["env"], *(stage.get("env", {}) for stage in reached)]
        listed = [each["wrappers"] for each in sections if "wrappers" in each]
        wrappers = described(listed[-1] if listed else ())
    except StorageError:
        raise
    except (*UNREADABLE, yaml.YAMLError):
        warnings.warn(
            f"{file} is missing or damaged, and it alone says whether this policy is sampled and "
            "what wrappers it needs. By default, it plays greedily.",
            stacklevel=1,
        )
        return saved
    policies = {
        name: policy.in_mode(sample and name not in frozen)
        for name, policy in saved.policies.items()
    }
    return replace(saved, policies=policies, wrappers=wrappers)
