"""Another interpreter in a process of its own, and stand-ins for the objects that it holds."""

import builtins
import inspect
import os
import subprocess
import sys
from contextlib import suppress
from functools import cache
from multiprocessing import Pipe
from pathlib import Path
from types import FunctionType, TracebackType
from typing import Any, Self
from weakref import WeakValueDictionary

from gymnasium import spaces

from marl_rllib.envs.faults import Crashed, how_it_ended
from marl_rllib.envs.foreign import guest
from marl_rllib.envs.loading.lookup import EnvConfig
from marl_rllib.errors import InputError

SECONDS_TO_START, SECONDS_TO_END = 60, 5
# These would lead it to our own packages.
_OURS = ("PYTHONPATH", "PYTHONHOME", "PYTHONSAFEPATH", "VIRTUAL_ENV", "__PYVENV_LAUNCHER__")
Classes = tuple[tuple[str, str], ...]  # the module and name of an object's class, and of its bases


def executable(python: str) -> Path:
    """Links are not followed, since a virtual environment's interpreter is one."""
    path = Path(python)
    if not os.path.exists(path):  # noqa: PTH110 - Path.exists() raises in a closed folder
        raise InputError(
            f"env.python: {path} does not exist. Give the path of an interpreter, or the folder of "
            "a virtual or conda environment."
        )
    if path.is_dir():
        path = path / "bin" / "python"
        if not path.exists():
            raise InputError(f"env.python: the folder {python} has no bin/python.")
    if not os.access(path, os.X_OK):
        raise InputError(f"env.python: {path} is not a program that may be run.")
    return path


def _variables(python: Path) -> dict[str, str]:
    """The programs beside the interpreter come first, as in an environment that is activated."""
    variables = {name: value for name, value in os.environ.items() if name not in _OURS}
    variables["PATH"] = os.pathsep.join([str(python.parent), *os.get_exec_path()])
    variables.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    return variables | {"PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1"}


class Interpreter:
    """It stays in this process's group, so that whatever kills the group kills it too."""

    def __init__(self, python: str) -> None:
        self.path = path = executable(python)
        self._stand_ins: WeakValueDictionary[int, Remote] = WeakValueDictionary()
        self._held: set[int] = set()  # the keys of the objects that it keeps for us
        self._attributes: dict[tuple[Remote, str], list[Any]] = {}  # read since the last call
        self._owes_a_reply = False
        (reading, self._requests), (self._replies, writing) = Pipe(False), Pipe(False)
        passed = [reading.fileno(), writing.fileno()]
        try:
            with reading, writing:
                self._process = subprocess.Popen(
                    [path, guest.__file__, *map(str, passed)],
                    pass_fds=passed,
                    env=_variables(path),
                    stdin=subprocess.DEVNULL,
                    stdout=2,
                )
        except OSError as error:
            raise InputError(f"env.python: {path} cannot be run: {error.strerror}.") from None
        with suppress(EOFError):
            if self._replies.poll(SECONDS_TO_START) and self._replies.recv_bytes():
                return
        self.close()
        raise InputError(f"env.python: {path} did not start as Python 3.7 or later does.")

    def ask(self, method: str, *arguments: Any) -> Any:
        """The result of that method of the Guest. What it raises is raised here."""
        if method != "attribute":
            self._attributes.clear()
        released = self._held.difference(self._stand_ins)
        request = guest.Writer(_tag).written((method, arguments, released))
        self._held -= released
        try:
            if self._owes_a_reply:  # a signal interrupted the wait for it
                self._replies.recv_bytes()
            self._requests.send_bytes(request)
            self._owes_a_reply = True
            reply = self._replies.recv_bytes()
        except (EOFError, OSError):
            self.close()
            raise Crashed(how_it_ended(self._process.returncode)) from None
        self._owes_a_reply = False
        result, failure = guest.Reader(reply, self._untag).load()
        if failure:
            raise _error(**failure)
        return result

    def attribute(self, owner: "Remote", name: str) -> list[Any]:
        if (owner, name) not in self._attributes:
            self._attributes[owner, name] = self.ask("attribute", owner, name)
        return self._attributes[owner, name]

    def _untag(self, kind: str, *fields: Any) -> Any:
        if kind == "space":
            return _space(*fields)
        if kind != "object":
            return guest.untagged_data(kind, *fields)
        key, classes, is_callable, module = fields
        self._held.add(key)
        stand_in = _class_like(classes, RemoteCallable if is_callable else Remote)(self, key)
        if module:
            vars(stand_in)["__module__"] = module
        return self._stand_ins.setdefault(key, stand_in)

    @property
    def has_ended(self) -> bool:
        return self._process.returncode is not None

    def close(self) -> None:
        self._requests.close()
        self._replies.close()
        try:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(SECONDS_TO_END)
        finally:
            self._process.kill()
            self._process.wait()


class Remote:
    """Stands for an object in the other interpreter. Its attributes that are data are copies."""

    def __init__(self, interpreter: Interpreter, key: int) -> None:
        vars(self).update(_interpreter=interpreter, _key=key)

    def __getattr__(self, name: str) -> Any:
        found = [] if name.startswith("__") else self._interpreter.attribute(self, name)
        if not found:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        if type(found[0]).__name__ == "method":  # which need not be asked for again
            vars(self)[name] = found[0]
        return found[0]

    def __setattr__(self, name: str, value: Any) -> None:
        self._interpreter.ask("built_in", "setattr", self, name, value)

    def __dir__(self) -> list[str]:
        return list(self._interpreter.ask("built_in", "dir", self))

    def __repr__(self) -> str:
        return str(self._interpreter.ask("built_in", "str", self))

    def __deepcopy__(self, _: Any) -> Self:
        return self


class RemoteCallable(Remote):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._interpreter.ask("call", self, args, kwargs)

    @property
    def __signature__(self) -> inspect.Signature:
        if "_parameters" not in vars(self):
            vars(self)["_parameters"] = self._interpreter.ask("signature", self)
        return inspect.Signature([inspect.Parameter(**each) for each in self._parameters])


@cache
def _class_like(classes: Classes, base: type[Any]) -> type[Any]:
    """Interfaces are told by the names of an environment's classes, so a stand-in has the same."""
    for module, name in reversed(classes):
        base = type(name, (base,), {"__module__": module})
    return base


def _tag(value: Any) -> guest.Tagged:
    if isinstance(value, Remote):
        return "object", value._key
    if isinstance(value, EnvConfig):
        return "config", dict(value), vars(value) | {"remote": False, "recreated_worker": False}
    if tagged := guest.tagged_data(value):
        return tagged
    raise InputError(
        f"env.python: a {type(value).__name__} cannot be passed to another interpreter. Give "
        "numbers, text, paths, arrays, lists and dicts, and build the rest in a function there."
    )


def _space(kind: str, fields: dict[str, Any]) -> Any:
    if kind == "Dict":  # Gymnasium would sort a dict's keys
        return spaces.Dict(list(fields["spaces"].items()))
    if kind == "Sequence":
        return spaces.Sequence(fields["feature_space"], stack=fields.get("stack", False))
    return getattr(spaces, kind)(**fields)


class _RaisedThere:
    """Its text is final, whatever its built-in class would make of it."""

    args: tuple[Any, ...]

    def __str__(self) -> str:
        return str(self.args[0])


def _error(
    classes: Classes,
    text: str,
    name: str | None,
    places: list[tuple[str, str, int]],
    earlier: dict[str, Any] | None,
) -> BaseException:
    """Like one that was raised there: with its name, built-in base, text, traceback and cause."""
    known = (getattr(builtins, it, None) for module, it in classes if module == "builtins")
    base = next(it for it in known if it and not issubclass(it, BaseExceptionGroup | SyntaxError))
    kind: Any = type(classes[0][1], (_RaisedThere, base), {"__module__": classes[0][0]})
    error: Any = base.__new__(kind)
    error.args, error.name = (text,), name
    for file, function, line in reversed(places):
        code = (lambda: sys._getframe()).__code__.replace(co_filename=file, co_name=function)
        frame = FunctionType(code, {"sys": sys})()
        error.__traceback__ = TracebackType(error.__traceback__, frame, -1, line or 0)
    error.__cause__ = _error(**earlier) if earlier else None
    return error  # type: ignore[no-any-return]
