"""Algorithms by name. Naming one imports nothing; a new one needs a file and a line here."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from marl_rllib.errors import unknown

if TYPE_CHECKING:
    from marl_rllib.algorithms.method import Method

# The class of `name` is NAME, in algorithms/name.py.
ALGORITHMS = (
    "iql",
    "madqn",
    "vdn",
    "qmix",
    "mfq",
    "mfac",
    "coma",
    "ia2c",
    "maa2c",
    "ippo",
    "mappo",
    "iddpg",
    "maddpg",
    "matd3",
)


def canonical(name: object, where: str = "") -> str:
    """The registry's spelling of `name`."""
    spelling = str(name).strip().lower()
    if spelling not in ALGORITHMS:
        raise unknown("algorithm", name, ALGORITHMS, where)
    return spelling


def method_class(name: str) -> "type[Method[Any]]":
    name = canonical(name)
    method: type[Method[Any]] = getattr(
        import_module(f"marl_rllib.algorithms.{name}"), name.upper()
    )
    return method
