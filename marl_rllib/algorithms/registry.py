"""Algorithms by name. Naming one imports nothing; a new one needs a file and a line here."""

from functools import cache
from typing import TYPE_CHECKING, Any

from marl_rllib import imports
from marl_rllib.errors import InputError, unknown

if TYPE_CHECKING:
    from marl_rllib.algorithms.method import Method

# The class of `name` is NAME, in algorithms/name.py. These learn by playing:
ALGORITHMS = (
    "iql",
    "madqn",
    "vdn",
    "qmix",
    "qplex",
    "wqmix",
    "pqn",
    "mfq",
    "mfac",
    "coma",
    "ia2c",
    "maa2c",
    "ippo",
    "mappo",
    "happo",
    "mat",
    "iddpg",
    "maddpg",
    "matd3",
    "facmac",
    "isac",
    "masac",
)
OFFLINE = ("bc", "cql", "td3bc")  # and these need a dataset or a teacher
ALL_ALGORITHMS = ALGORITHMS + OFFLINE


def canonical(name: object, where: str = "") -> str:
    """The registry's spelling of `name`, or a reference to a user's class as it is."""
    spelling = str(name).strip()
    if imports.is_reference(spelling):
        return spelling
    if spelling.lower() not in ALL_ALGORITHMS:
        raise unknown("algorithm", name, ALL_ALGORITHMS, where)
    return spelling.lower()


def short_name(name: str) -> str:
    return name.rpartition(":")[2]


@cache
def method_class(name: str) -> "type[Method[Any]]":
    """The class of a built-in algorithm, to derive your own from; or the one that a path names."""
    from marl_rllib.algorithms.method import Method
    from marl_rllib.algorithms.settings import FreshSettings, ReplaySettings

    name = canonical(name)
    reference = f"marl_rllib.algorithms.{name}:{name.upper()}" if name in ALL_ALGORITHMS else name
    found = imports.load(reference, "algorithm.name")
    if not (isinstance(found, type) and issubclass(found, Method)):
        raise InputError(
            f"algorithm.name: {name} is not a subclass of marl_rllib.Method. "
            "A controller goes under `frozen` or `teacher`."
        )
    if not issubclass(getattr(found, "Settings", object), FreshSettings | ReplaySettings):
        raise InputError(
            f"algorithm.name: {name} needs `Settings`, from FreshSettings or ReplaySettings"
        )
    if missing := sorted(found.__abstractmethods__):
        raise InputError(f"algorithm.name: {name} must define {' and '.join(missing)}")
    return found
