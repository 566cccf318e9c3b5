"""The public suites: the extra that installs each, and their current ids."""

import pkgutil
import re
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

# By the start of a module's name or of a registry id.
EXTRAS = {
    "pettingzoo.butterfly": "butterfly",
    "pettingzoo.classic": "classic",
    "pettingzoo.sisl": "sisl",
    "magent2": "magent2",
    "lbforaging": "lbf",
    "rware": "rware",
    "highway_env": "highway",
}
_WITH_MODULES = ("mpe2", "magent2.environments", *(name for name in EXTRAS if "." in name))


class Suite(NamedTuple):
    """Its ids begin with its name, which is also its extra's."""

    package: str
    adapter: str  # a module in envs.suites, with names() and make(name, ...)
    example: str
    summary: str
    unlisted: str = ""  # a pattern for more names
    distribution: str = ""  # if pip knows the package by another name


SUITES = {
    "smax": Suite("jaxmarl", "jax.smax", "2s3z", "A SMAX map, against the scripted enemy"),
    "jaxmarl": Suite("jaxmarl", "jax.registry", "hanabi", "An environment in jaxmarl's registry"),
    "vmas": Suite("vmas", "vmas.env", "navigation", "A VMAS scenario"),
    "mamujoco": Suite(
        "gymnasium_robotics",
        "mamujoco",
        "HalfCheetah-2x3",
        "A MuJoCo robot, and how its joints are split among agents",
        r"ManySegment(Ant|Swimmer)-[1-9]\d?x[1-9]\d?",
    ),
    "sumo": Suite("sumo_rl", "sumo", "cologne3", "The traffic lights of a road network in SUMO"),
    "openspiel": Suite(
        "pyspiel", "openspiel", "kuhn_poker", "A game in OpenSpiel", distribution="open-spiel"
    ),
}


def install_extra(extra: str) -> str:
    return f" Install the {extra} extra: pip install '.[{extra}]' in marl-rllib's folder."


def installing(module: str) -> str:
    """A sentence that names the extra which `module` needs, or nothing."""
    for start, extra in EXTRAS.items():
        if f"{module}.".startswith(f"{start}."):
            return install_extra(extra)
    return ""


def module_ids() -> list[str]:
    """Of the installed suites, without importing them."""
    ids = []
    for suite in _WITH_MODULES:
        top, *inside = suite.split(".")
        if (found := find_spec(top)) and found.origin:
            modules = pkgutil.iter_modules([str(Path(found.origin).parent.joinpath(*inside))])
            ids += [f"{suite}.{each.name}" for each in modules if re.search(r"_v\d+$", each.name)]
    return ids


def current_id(env_id: str) -> str | None:
    """Today's id of the same environment, whatever package and version `env_id` names."""

    def stem(name: str) -> str:
        return re.sub(r"[-_]v\d+$", "", re.split(r"[./]", name.lower())[-1])

    return next((each for each in module_ids() if stem(each) == stem(env_id)), None)
