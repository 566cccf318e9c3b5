"""The `data` section."""

from os import PathLike, fspath
from typing import Any

from pydantic import field_validator

from marl_rllib.errors import unknown
from marl_rllib.settings import Natural, NonNegative, Positive, Settings, listed

REQUIRED = ("episode", "step", "agent", "observation", "action", "reward")
FLAGS = ("terminated", "truncated")
OPTIONAL = ("action_mask", "state", "waiting")
COLUMNS = (*REQUIRED, *FLAGS, *OPTIONAL)


class DataSettings(Settings):
    path: str | tuple[str, ...]
    """A dataset to learn from before the run's `steps`: a Parquet or CSV file, a folder or URI of
    them, or a Vault. A list mixes several."""
    updates: Natural | None = None
    """Gradient steps on the data alone. By default, they are 10 times the square root of its
    steps, or 20 times with a Box, from 2,000 to 20,000."""
    focus: NonNegative | None = None
    """How much more the episodes with higher returns are imitated. With 0, all count alike. By
    default, it is 4, or 0 for bc."""
    columns: dict[str, str | tuple[str, ...]] = {}
    """For each of our columns, the file's name for it. A vector may list several."""
    memory_gib: Positive | None = None
    """Memory for the data's rows. A larger dataset is streamed. By default, it is 1.5, or a quarter
    of `resources.memory_gib` if that is less."""

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str | PathLike | list | tuple) else value

    @field_validator("path", mode="before")
    @classmethod
    def _names_some(cls, value: Any) -> Any:
        paths = [fspath(each) if isinstance(each, PathLike) else each for each in listed(value)]
        if not paths or not all(isinstance(each, str) and each.strip() for each in paths):
            raise ValueError("should be a file, a folder or a URI, or a list of them")
        return paths[0] if len(paths) == 1 else paths

    @field_validator("columns", mode="before")
    @classmethod
    def _are_ours(cls, columns: Any) -> Any:
        for name in columns if isinstance(columns, dict) else ():
            if name not in COLUMNS:
                raise ValueError(f"{unknown('column', name, COLUMNS)} Write `ours: the file's`.")
        return columns or {}

    @property
    def paths(self) -> list[str]:
        return list(listed(self.path))
