"""jaxmarl's environments. JAX reads these variables once, so they are set before its import."""

import os
from pathlib import Path

_CACHES = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()

if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(_CACHES / "marl-rllib" / "jax")
    # Importing jaxmarl compiles hundreds of small functions.
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")

import jax  # noqa: E402

jax.config.update("jax_cpu_enable_async_dispatch", False)  # each result is needed at once
