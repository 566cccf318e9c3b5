"""The script that the other interpreter runs. It holds objects, and works on them when asked.

It needs only the standard library of Python 3.7. Messages are pickles of built-in types alone,
since those of arrays and spaces differ between versions. Any other value crosses as a tagged tuple.
"""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import io
import os
import pickle
import random
import signal
import sys
import time
import traceback
import warnings
from collections import deque
from collections.abc import Callable, KeysView, Mapping, ValuesView
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

_BUILT_IN = {type(None), bool, int, float, str, bytes, tuple, list, dict, set, frozenset}
_SPACE_FIELDS = {
    "Box": ("low", "high", "shape"),
    "Discrete": ("n", "start"),
    "MultiDiscrete": ("nvec", "start"),
    "MultiBinary": ("n",),
    "Tuple": ("spaces",),
    "Dict": ("spaces",),
    "Sequence": ("feature_space", "stack"),
}
Tagged = Any  # a tuple whose first item says what the others describe


class Writer(pickle.Pickler):
    def __init__(self, tag: Callable[[Any], Tagged]) -> None:
        self._buffer, self._tag = io.BytesIO(), tag
        super().__init__(self._buffer, protocol=4)

    def persistent_id(self, value: Any) -> Tagged:
        return None if type(value) in _BUILT_IN else self._tag(value)

    def written(self, value: Any) -> bytes:
        self.dump(value)
        return self._buffer.getvalue()


class Reader(pickle.Unpickler):
    def __init__(self, message: bytes, untag: Callable[..., Any]) -> None:
        super().__init__(io.BytesIO(message))
        self._untag = untag

    def persistent_load(self, tagged: Tagged) -> Any:
        return self._untag(*tagged)


def tagged_data(value: Any) -> Tagged:
    """For NumPy's values, and for those that stand for a built-in one. None for any other."""
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, (numpy.ndarray, numpy.generic)):
        if value.dtype.kind not in "biuf":
            return "plain", value.tolist()
        kind = "array" if isinstance(value, numpy.ndarray) else "scalar"
        return kind, value.dtype.str, value.shape, value.tobytes()
    if isinstance(value, Mapping):
        return "plain", dict(value)
    if isinstance(value, (list, deque, range, KeysView, ValuesView)):
        return "plain", list(value)
    if isinstance(value, str):
        return "plain", str.__str__(value)
    base: Any
    for base in (int, float, tuple, set):
        if isinstance(value, base):
            return "plain", base(value)
    return ("path", str(value)) if isinstance(value, Path) else None


def untagged_data(kind: str, *fields: Any) -> Any:
    if kind == "plain":
        return fields[0]
    if kind == "path":
        return Path(fields[0])
    dtype, shape, data = fields
    array = importlib.import_module("numpy").frombuffer(data, dtype).reshape(shape).copy()
    return array if kind == "array" else array[()]


def _tagged_space(value: Any) -> Tagged:
    for module, kind in _classes(value):
        is_gyms = module.startswith(("gym.spaces", "gymnasium.spaces"))
        if is_gyms and kind in _SPACE_FIELDS:
            names = (name for name in _SPACE_FIELDS[kind] if hasattr(value, name))
            fields = {name: getattr(value, name) for name in names}
            if kind in ("Box", "MultiDiscrete"):
                fields["dtype"] = value.dtype.name
            return "space", kind, fields
    return None


def _tagged_tensor(value: Any) -> Tagged:
    """Such as torch's or JAX's, or a picture."""
    if hasattr(type(value), "__array__") or hasattr(type(value), "__array_interface__"):
        with suppress(Exception):
            value = value.detach().cpu() if hasattr(value, "detach") else value
            return tagged_data(sys.modules["numpy"].asarray(value))
    return None


def _classes(value: Any) -> tuple[tuple[str, str], ...]:
    kinds = type(value).__mro__[:-1]
    return tuple((str(getattr(kind, "__module__", "")), kind.__name__) for kind in kinds)


def _failure(error: BaseException, depth: int = 8) -> dict[str, Any]:
    earlier = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    frames = traceback.walk_tb(error.__traceback__)
    places = [(frame.f_code.co_filename, frame.f_code.co_name, line) for frame, line in frames]
    return {
        "classes": _classes(error),
        "text": str(error),
        "name": getattr(error, "name", None) if isinstance(error, ImportError) else None,
        "places": [place for place in places if place[0] != __file__],
        "earlier": _failure(earlier, depth - 1) if earlier and depth else None,
    }


class Config(dict):  # type: ignore[type-arg]
    """The one argument that environments written for RLlib take. It has attributes too."""


class Guest:
    """Its public methods, but for serve(), are what may be asked of it."""

    def __init__(self) -> None:
        self._held: dict[int, Any] = {}  # the objects that the other side has stand-ins for
        self._files: dict[Path, Any] = {}

    def serve(self, requests: Connection, replies: Connection) -> None:
        replies.send_bytes(b"ready")
        while True:
            request = requests.recv_bytes()
            try:
                method, arguments, released = Reader(request, self._untag).load()
                for key in released:
                    del self._held[key]
                reply = Writer(self._tag).written((getattr(self, method)(*arguments), None))
            except BaseException as error:
                reply = Writer(self._tag).written((None, _failure(error)))
            replies.send_bytes(reply)

    def _tag(self, value: Any) -> Tagged:
        tagged = _tagged_space(value) or tagged_data(value) or _tagged_tensor(value)
        if tagged:
            return tagged
        self._held[id(value)] = value
        module = getattr(value, "__module__", None) if inspect.isroutine(value) else None
        return "object", id(value), _classes(value), callable(value), module

    def _untag(self, kind: str, *fields: Any) -> Any:
        if kind == "config":
            config = Config(fields[0])
            vars(config).update(fields[1])
            return config
        return self._held[fields[0]] if kind == "object" else untagged_data(kind, *fields)

    def call(self, function: Any, args: Any, kwargs: Any) -> Any:
        return function(*args, **kwargs)

    def built_in(self, name: str, *args: Any) -> Any:
        return getattr(sys.modules["builtins"], name)(*args)

    def attribute(self, owner: Any, name: str) -> list[Any]:
        """Empty if there is none."""
        with warnings.catch_warnings(), suppress(AttributeError):
            warnings.simplefilter("ignore")  # Gymnasium's wrappers warn of every name they pass on
            return [getattr(owner, name)]
        return []

    def signature(self, function: Any) -> list[dict[str, Any]]:
        found = []
        for each in inspect.signature(function).parameters.values():
            found.append({"name": each.name, "kind": int(each.kind)})
            if each.default is not each.empty:
                found[-1]["default"] = each.default
            if each.annotation is not each.empty:
                found[-1]["annotation"] = inspect.formatannotation(each.annotation)
        return found

    def module(self, source: str) -> Any:
        """A file may import its neighbours, which come after the installed packages."""
        if not source.endswith(".py"):
            return importlib.import_module(source)
        file = Path(source)
        top = file.parent if file.stem == "__init__" else file
        names = [top.stem]
        while (top.parent / "__init__.py").is_file():
            top, names = top.parent, [top.parent.name, *names]
        sys.path.insert(-1, str(top.parent))  # before the working directory
        if top != file:
            return importlib.import_module(".".join(names))
        if file not in self._files:  # under a name of its own, for it may be called random.py
            name = f"{file.stem}_{len(self._files)}"
            spec: Any = importlib.util.spec_from_file_location(name, source)
            self._files[file] = sys.modules[name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(self._files[file])
        return self._files[file]

    def registered(self, env_id: str) -> Any:
        """What builds the environment that Gymnasium or gym has under that id, if either does."""
        for name in sorted(("gymnasium", "gym"), key=lambda name: name not in sys.modules):
            with suppress(Exception):
                gym = importlib.import_module(name)
                gym.spec(env_id)
                return _maker(gym.make, env_id)
        return None

    def seed_globals(self, seed: int) -> None:
        random.seed(seed)
        if "numpy" in sys.modules:
            importlib.import_module("numpy.random").seed(seed)
        if "torch" in sys.modules:
            sys.modules["torch"].default_generator.manual_seed(seed)

    def cpu_seconds(self) -> float:
        return time.process_time()

    def chance(self, env: Any) -> list[str]:
        """As Simulator.chance()."""
        states: list[Any] = [random.getstate()]
        if "numpy.random" in sys.modules:
            states.append(sys.modules["numpy.random"].get_state())
        held = _attributes(getattr(env, "unwrapped", env))
        for each in (*held, *(part for owner in held for part in _attributes(owner))):
            if ("numpy.random._generator", "Generator") in _classes(each):
                states.append(each.bit_generator.state)
            elif type(each).__name__ == "RandomState":
                states.append(each.get_state())
            elif type(each) is random.Random:
                states.append(each.getstate())
        return list(map(repr, states))


def _attributes(owner: Any) -> list[Any]:
    return [] if _tagged_space(owner) else list(getattr(owner, "__dict__", {}).values())


def _maker(make: Any, env_id: str) -> Any:
    """The checker would refuse a reward for each agent."""
    has_checker = "disable_env_checker" in inspect.signature(make).parameters
    unchecked = {"disable_env_checker": True} if has_checker else {}
    return lambda **kwargs: make(env_id, **unchecked, **kwargs)


def keep_from_children(connection: Connection) -> None:
    """A child that held it open would hide this process's end."""
    os.set_inheritable(connection.fileno(), False)
    os.register_at_fork(after_in_child=connection.close)


def main() -> None:
    sys.path[:] = [*sys.path[1:], str(Path.cwd())]  # in place of this file's folder
    signal.signal(signal.SIGINT, lambda *_: None)  # the trainer decides what Ctrl-C does
    requests, replies = (Connection(int(sys.argv.pop(1))) for _ in range(2))
    keep_from_children(requests)
    keep_from_children(replies)
    with suppress(EOFError, BrokenPipeError):
        Guest().serve(requests, replies)


if __name__ == "__main__":
    main()
