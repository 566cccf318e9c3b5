"""From a run to a bundle. None of this imports Ray."""

import warnings
from contextlib import closing
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

from marl_rllib.algorithms.registry import short_name
from marl_rllib.deploy import bundle, graphs, manifest
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.errors import InputError
from marl_rllib.experiment.stages import read_trial
from marl_rllib.policy import wrappers
from marl_rllib.policy.fitting import regrouped
from marl_rllib.policy.store import MissingCode, SavedPolicy
from marl_rllib.redaction import only_numbers, without_folders, without_secrets
from marl_rllib.runs.folder import Run
from marl_rllib.runs.layout import MANIFEST
from marl_rllib.runs.policies import open_saved, policy_folder
from marl_rllib.runs.trial import Trial
from marl_rllib.storage import Place
from marl_rllib.torch_defaults import as_we_need_them


@as_we_need_them()
def export_bundle(
    run: str,
    out: Path,
    trial: str | None = None,
    checkpoint: str = "best",
    onnx: bool = False,
    env: EnvSettings | None = None,
    sample: bool | None = None,
) -> None:
    """Writes one policy of `run`, which is whatever `load_policy` takes, into a new folder.

    With `env`, the policy is fitted to that environment's agents and entities. `sample` gives
    all teams another mode than their own.
    """
    out = out.expanduser()
    manifest.require_room(out)
    if onnx:
        graphs.require_extra()
    folder = policy_folder(run, trial)
    try:
        saved = open_saved(folder, trial, checkpoint).in_mode(sample)
    except MissingCode as error:
        advice = "Export from the run, with your code where it was in training, outside the run."
        raise InputError(str(error).partition("Say where it is")[0] + advice) from None
    origin = _origin(folder, saved, checkpoint)
    if env and saved.spec.inferred:
        raise InputError(
            "--env: this policy's spaces were inferred from its data. Export it without --env, "
            "or train it with that environment."
        )
    if env:
        from marl_rllib.envs.loading.make import make_env  # else PettingZoo need not be installed

        with closing(make_env(env, 1)) as other:
            policies, listed = regrouped(saved.policies, other.spec, env.name), env.wrappers
            saved = replace(
                saved, spec=other.spec, policies=policies, wrappers=wrappers.described(listed)
            )
        origin["fitted_to"] = _described(env)
    content, files = bundle.pack(saved)
    if onnx:
        for team, entry, graph in graphs.graphs(saved.policies):
            content["teams"][team]["onnx"], files[entry["file"]] = entry, graph
    manifest.write(out, {"origin": origin, **content}, files)


def _described(env: EnvSettings) -> dict[str, Any]:
    listed = wrappers.for_sharing(wrappers.described(env.wrappers))
    name = without_secrets(without_folders(env.name))
    return {"id": name, "kwargs": only_numbers(env.kwargs), "wrappers": listed}


def _origin(folder: Place, saved: SavedPolicy, checkpoint: str) -> Any:
    """Where the policy came from. One that `save_policy` wrote has no run to say much."""
    if bundle.is_bundle(folder):
        return manifest.read(folder)[0]["origin"]
    trial, env = Trial(folder.resolve().parent), None
    run = trial.path.parent.parent
    if in_a_run := trial.path.parent.name == "trials" and (run / MANIFEST).exists():
        try:
            env = _described(read_trial(Run(run), trial).env)
        except InputError as error:  # acting needs none of it
            warnings.warn(f"The bundle will not name its environment: {error}", stacklevel=1)
    return {
        "env": env,
        "algorithms": {
            name: short_name(team["algorithm"]["name"])
            for name, team in saved.teams.items()
            if "algorithm" in team
        },
        "trial": trial.name if in_a_run else None,
        "checkpoint": checkpoint,
        "env_steps": saved.env_steps,
        "marl_rllib": metadata.version("marl-rllib"),
    }
