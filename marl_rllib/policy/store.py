"""A policy folder: `policy.json`, which never changes, and one safetensors file per checkpoint.

Opening one runs no code from it, though it imports a user's own classes from where they were.
docs/runs.md describes the format.
"""

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from marl_rllib import imports
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.errors import InputError, unknown
from marl_rllib.files import DamagedFile, read_versioned, write_atomically, write_json
from marl_rllib.migrations.policies import upgraded_description, upgraded_weights
from marl_rllib.policy.blueprints import read_blueprint
from marl_rllib.policy.building import built
from marl_rllib.policy.fitting import playing, team_of
from marl_rllib.policy.pool import PoolPolicy
from marl_rllib.policy.team import EXTRA, TeamPolicy, in_mode
from marl_rllib.policy.weight_files import (
    DESCRIPTION,
    DESCRIPTION_FORMAT,
    UNSEALED,
    has_blanks,
    header_of,
    read_whole,
    saved_steps,
    sealed,
    weights_file,
)
from marl_rllib.policy.weightless import (
    MODES,
    POOL,
    read_weightless,
)
from marl_rllib.policy.wrappers import Wrappers, described
from marl_rllib.storage import Place

WEIGHTS_FORMAT = 2
_IN_A_RUN = ("trials", "set-aside")
Weights = Mapping[str, Mapping[str, Tensor]]  # by team, then by name within its method
Reference = str | Mapping[str, str] | None  # where a class of the user's is: for all, or by team


def write_description(
    folder: Place,
    spec: EnvSpec,
    teams: Mapping[str, Mapping[str, Any]],
    wrappers: Sequence[Any] = (),
) -> None:
    """`wrappers` are as the `env` section lists them."""
    folder.mkdir(parents=True, exist_ok=True)
    content = {"format": DESCRIPTION_FORMAT, "spec": spec.to_json(), "teams": teams}
    write_json(folder / DESCRIPTION, content | {"wrappers": described(wrappers)})


def write_weights(
    folder: Place, names: list[str], weights: Weights, env_steps: int, score: float | None = None
) -> None:
    """Writes the same weights under each of the checkpoint `names`."""
    flat = {
        f"{team}/{name}": tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        for team, tensors in weights.items()
        for name, tensor in tensors.items()
    }
    header = {"format": str(WEIGHTS_FORMAT), "env_steps": str(env_steps), **UNSEALED}
    header |= {} if score is None else {"score": str(score)}
    content = sealed(safetensors.torch.save(flat, header))
    for name in names:
        write_atomically(weights_file(folder, name), content)


def _find(folder: Place, checkpoint: str | int) -> Place:
    named = [name for name in ("best", "last") if weights_file(folder, name).exists()]
    if not named:
        raise InputError(f"{folder} holds no policy yet.")
    files = {"best": named[0], "last": named[-1]}  # the last, until an evaluation finds a best
    files |= {str(step): f"step-{step}" for step in saved_steps(folder)}
    wanted = re.sub(r"^step-|[_,]", "", str(checkpoint).strip().lower())
    if wanted not in files:
        raise unknown("checkpoint", checkpoint, files, str(folder))
    return weights_file(folder, files[wanted])


def _read(path: Place) -> bytes:
    try:
        content = read_whole(path)
    except DamagedFile as error:
        other = "last" if path.name.startswith("best") else "best"
        raise DamagedFile(f"{error} Try another checkpoint, such as `{other}`.") from None
    if has_blanks(content):
        warnings.warn(f"{path} may be damaged: a stretch of its weights is zero.", stacklevel=1)
    return content


class MissingCode(InputError):
    """The files are whole, and the user's own code that they need is not to be had."""


def own_code(policy: Mapping[str, Any]) -> dict[str, tuple[dict[str, Any], str]]:
    """Where a described policy names a user's class, by its kind: a section and its key."""
    places = {
        "encoder": (policy.get("settings", {}), "encoder"),
        "communication": (policy.get("settings", {}), "communication"),
        "algorithm": (policy.get("algorithm") or {}, "name"),
    }
    return {
        kind: (section, key)
        for kind, (section, key) in places.items()
        if ":" in section.get(key, "") or (section and kind == "algorithm")
    }


def given_for(team: str, given: Reference) -> str | None:
    return given.get(team) if isinstance(given, Mapping) else given


def advice(kind: str) -> str:
    return f"Say where it is with load_policy(..., {kind}='path/to/file.py:Class')."


def run_around(folder: Place) -> Place | None:
    """The run that a policy folder lies in, if any."""
    trials = folder.resolve().parent.parent
    return trials.parent if trials.name in _IN_A_RUN else None


def came_with(folder: Place, reference: str) -> bool:
    """Whether some code lies in a policy's folder or run, and so may be a stranger's."""
    source = imports.split(imports.anchored(reference, Path.cwd()))[0]
    top = run_around(folder) or folder.resolve()
    return source.endswith(".py") and isinstance(top, Path) and Path(source).is_relative_to(top)


def _located(kind: str, stored: str, folder: Place, given: str | None) -> str:
    """Imports the class, unless it came with the policy and so may be a stranger's code."""
    reference = imports.anchored(given or stored, Path.cwd())
    folder = folder.resolve()
    if not given and came_with(folder, reference):
        top = run_around(folder) or folder
        raise MissingCode(
            f"The {kind} {reference} is inside {top}, and is not run unasked. {advice(kind)}"
        )
    try:
        imports.load(reference, f"{folder} needs its own {kind}")
    except InputError as error:
        raise MissingCode(f"{error}\n{advice(kind)}") from None
    return reference


@dataclass(frozen=True)
class SavedPolicy:
    spec: EnvSpec
    teams: Mapping[str, Mapping[str, Any]]  # as in policy.json
    policies: Mapping[str, TeamPolicy]
    weights: Weights
    env_steps: int
    wrappers: Wrappers
    format: int  # of the file that describes it

    @classmethod
    def open(cls, folder: Place, checkpoint: str | int = "best", **own: Reference) -> "SavedPolicy":
        """`own` says where the user's `encoder`, `communication` and `algorithm` are now."""
        description = read_versioned(folder / DESCRIPTION, DESCRIPTION_FORMAT)
        content = _read(path := _find(folder, checkpoint))
        try:
            description = upgraded_description(description)
            for name, team in description["teams"].items():
                for member in team["policy"].get("members", [team]):
                    for kind, (section, key) in own_code(member["policy"]).items():
                        given = given_for(name, own.get(kind))
                        section[key] = _located(kind, section[key], folder, given)
            weights: dict[str, dict[str, Tensor]] = {team: {} for team in description["teams"]}
            for key, tensor in safetensors.torch.load(content).items():
                team, _, name = key.rpartition("/")
                weights[team][name] = tensor
            header = header_of(content)
            stored_as = int(header.get("format", 1))  # a resumed run has files of several formats
            weights = {team: upgraded_weights(each, stored_as) for team, each in weights.items()}
            env_steps = int(header["env_steps"])
            teams = description["teams"]
            policies = {team: build(teams[team], weights[team]) for team in teams}
            spec, version = EnvSpec.from_json(description["spec"]), int(description["format"])
            wrappers = described(description["wrappers"])
            return cls(spec, teams, policies, weights, env_steps, wrappers, version)
        except MissingCode:
            raise
        except (
            safetensors.SafetensorError,
            AssertionError,
            AttributeError,
            LookupError,
            TypeError,
            ValueError,
            RuntimeError,
        ) as error:
            raise InputError(
                f"{path}, or the {DESCRIPTION} beside it, is damaged: {error}"
            ) from None

    def in_mode(self, sample: bool | None) -> "SavedPolicy":
        """With every team sampled or greedy. With None, each keeps its own mode."""
        return replace(self, policies=in_mode(self.policies, sample))

    def policy_for(self, team: EnvSpec, name: str | None, where: str) -> TeamPolicy:
        return playing(self.policies[self.team_for(team, name, where)], team, where)

    def team_for(self, team: EnvSpec, name: str | None, where: str) -> str:
        """The saved team called `name`, or else the one that the agents of `team` belong to."""
        if name is None:
            specs = {key: each.spec for key, each in self.policies.items()}
            name, *others = set(team_of(team.agents, specs).values())
            if name is None or others:
                raise InputError(
                    f"{where}: the saved policy has no team of {team.listed_agents()}. "
                    f"Its teams are {', '.join(self.policies)}."
                )
        if name not in self.policies:
            raise unknown("team", name, self.policies, where)
        return name


def build(team: Mapping[str, Any], weights: Mapping[str, Tensor]) -> TeamPolicy:
    if team["policy"]["head"] in MODES:
        return read_weightless(team["policy"])
    if team["policy"]["head"] == POOL:
        return _pool(team["policy"], weights)
    policy = built(read_blueprint(team["policy"]))
    acting = (key for key in weights if key.startswith("policy.") and key.split(".")[1] != EXTRA)
    policy.load_state_dict({key.removeprefix("policy."): weights[key] for key in acting})
    policy.sampled = bool(team.get("sample"))
    return policy


def _pool(described: Mapping[str, Any], weights: Mapping[str, Tensor]) -> PoolPolicy:
    members = []
    for index, member in enumerate(described["members"]):
        if member["policy"]["head"] == POOL:
            raise ValueError("a pool holds no pool")
        start = f"policy.members.{index}."
        own = {
            f"policy.{k.removeprefix(start)}": v for k, v in weights.items() if k.startswith(start)
        }
        members.append(build(member, own))
    return PoolPolicy(EnvSpec.from_json(described["spec"]), members)
