"""A trial as a W&B run: its id, group and config, and what it leaves at the end."""

import tempfile
from pathlib import Path
from typing import Any

import wandb
import yaml

from marl_rllib.policy.redaction import without_secrets
from marl_rllib.runs.folder import CONFIG, State, Trial
from marl_rllib.tracking import wandb_files
from marl_rllib.tracking.tracker import Assignment, Mode

SECONDS_TO_CONNECT = 10
SECONDS_TO_UPLOAD = 30


def opened(assignment: Assignment, trial: Trial, mode: Mode) -> wandb.Run:
    """The same run every time, also after the run's folder has moved."""
    settings, config = assignment.settings, _config(assignment, trial)
    group = "-".join(filter(None, (settings.group or config["name"], trial.setting)))
    run = _init(
        f"{assignment.run.id}-{trial.name}",
        resume="allow",
        reinit="create_new",
        mode=mode,
        dir=assignment.folder.parent,
        project=settings.project,
        entity=settings.entity,
        group=group,
        name=f"{group}-seed-{trial.seed}",
        tags=settings.tags or None,
        config=config,
        allow_val_change=True,
        settings=wandb.Settings(
            init_timeout=SECONDS_TO_CONNECT,
            finish_timeout=SECONDS_TO_UPLOAD,
            finish_timeout_raises=True,
            silent=True,
            symlink=False,
            # These would describe this process and its machine, and not the trial's.
            console="off",
            save_code=False,
            disable_git=True,
            x_disable_meta=True,
            x_disable_stats=True,
            x_save_requirements=False,
        ),
    )
    run.define_metric("env_steps", hidden=True)
    run.define_metric("*", step_metric="env_steps")
    run.summary.update({"state": "running", "error": ""})
    return run


def _init(run_id: str, **options: Any) -> wandb.Run:
    try:
        return wandb.init(id=run_id, **options)
    except Exception:  # wandb's service would hold the id as in use, and refuse another try
        wandb.setup().ensure_service().inform_finish(run_id)
        raise


def last_step(run: wandb.Run, assignment: Assignment) -> int:
    """The last that the run held when it was opened."""
    if run.offline:
        return wandb_files.last_step(assignment.folder, run.id)
    return max(run.step - 1, 0)


def conclude(run: wandb.Run, assignment: Assignment, trial: Trial, state: State) -> None:
    """Records how the trial ended, and its best policy if it has one."""
    run.summary["state"] = state
    if state == "failed" and trial.error_file.exists():
        run.summary["error"] = trial.error_file.read_text().strip().rpartition("\n")[2]
    run.config.update(_config(assignment, trial), allow_val_change=True)  # PBT changes it
    if not any(trial.policy_folder.glob("*.safetensors")):
        return
    # wandb would stage a copy, and delete it once sent. This one stays, for any later sync.
    (bundles := assignment.folder / "policies").mkdir(exist_ok=True)
    bundle = Path(tempfile.mkdtemp(prefix=f"{trial.name}-", dir=bundles), "bundle")
    bundle.parent.chmod(bundles.stat().st_mode)
    assignment.export(str(assignment.run.path), bundle, trial.name)
    artifact = wandb.Artifact(f"policy-{run.id}", type="model")
    artifact.add_dir(str(bundle), skip_cache=True, policy="immutable")
    run.log_artifact(artifact, aliases=["best"])


def _config(assignment: Assignment, trial: Trial) -> dict[str, Any]:
    run = assignment.run
    file = run.config_of(trial)
    file = file if file.exists() else run.path / CONFIG  # a sweep's trial may fail before its own
    config: dict[str, Any] = without_secrets("", yaml.safe_load(file.read_text(encoding="utf-8")))
    steps = run.manifest.get("last_step") or config["steps"]
    provenance = {key: run.manifest.get(key) for key in ("versions", "git")}
    return (
        config | provenance | {"name": config["name"] or "run", "seed": trial.seed, "steps": steps}
    )
