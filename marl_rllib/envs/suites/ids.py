"""From an id such as smax/2s3z to the function that builds it."""

import importlib
import io
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from importlib.util import find_spec
from typing import Any

from marl_rllib import imports
from marl_rllib.envs.catalog import SUITES, install_extra
from marl_rllib.errors import unknown


def find_in_suite(env_id: str) -> Callable[..., Any]:
    prefix, _, name = env_id.partition("/")
    adapter = _adapter(prefix := prefix.lower())
    by_lower = {each.lower(): each for each in adapter.names()}
    if name.lower() not in by_lower:
        raise unknown("environment", env_id, (f"{prefix}/{each}" for each in by_lower.values()))
    return partial(adapter.make, by_lower[name.lower()])


def _adapter(prefix: str) -> Any:
    suite = SUITES[prefix]
    if not find_spec(suite.package):
        raise imports.NotInstalled(
            f"{prefix}/ needs {suite.package!r}, which is not installed.{install_extra(prefix)}"
        )
    try:
        # The suites print notices as they are imported, which would spoil --json.
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()), imports.quickly():
            return importlib.import_module(f"{__package__}.{suite.adapter}")
    except ImportError as error:
        raise imports.NotInstalled(
            f"{prefix}/ cannot be imported: {error}.{install_extra(prefix)}"
        ) from None
