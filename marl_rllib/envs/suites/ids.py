"""From an id such as smax/2s3z to the function that builds it."""

import importlib
import io
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from typing import Any

from marl_rllib import imports
from marl_rllib.envs.loading.catalog import SUITES, install_extra
from marl_rllib.envs.suites.importing import ready_for_jax
from marl_rllib.errors import unknown


def find_in_suite(env_id: str) -> Callable[..., Any]:
    prefix, _, name = env_id.partition("/")
    adapter = _adapter(prefix := prefix.lower())
    by_lower = {each.lower(): each for each in adapter.names()}
    if name and re.fullmatch(SUITES[prefix].unlisted, name):
        return partial(adapter.make, name)
    if name.lower() not in by_lower:
        raise unknown(f"{prefix}/ name", name, by_lower.values())
    return partial(adapter.make, by_lower[name.lower()])


def _adapter(prefix: str) -> Any:
    suite = SUITES[prefix]
    if not find_spec(suite.package):
        raise imports.NotInstalled(
            f"{prefix}/ needs {suite.package!r}, which is not installed.{install_extra(prefix)}"
        )
    try:
        return load_adapter(suite.adapter)
    except ImportError as error:
        raise imports.NotInstalled(
            f"{prefix}/ cannot be imported: {error}.{install_extra(prefix)}"
        ) from None


def load_adapter(module: str) -> Any:
    with ready_for_jax(), _silence(), imports.quickly():
        return importlib.import_module(f"{__package__}.{module}")


@contextmanager
def _silence() -> Iterator[None]:
    """The suites print as they are imported, and jaxmarl first goes back to `sys.__stdout__`."""
    streams = {name: vars(sys)[name] for name in ("stdout", "stderr", "__stdout__", "__stderr__")}
    vars(sys).update(dict.fromkeys(streams, io.StringIO()))
    try:
        yield
    finally:
        vars(sys).update(streams)
