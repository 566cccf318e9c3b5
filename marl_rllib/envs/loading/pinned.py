"""A function that cannot be pickled, in a config that RLlib copies and pickles."""

import secrets
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

from marl_rllib.errors import InputError

_here: "WeakValueDictionary[str, Pinned]" = WeakValueDictionary()


class Pinned:
    """It is pickled as a token, which stands for the function in this process alone."""

    def __init__(self, function: Callable[..., Any] | None, name: str, cause: str) -> None:
        self.__wrapped__, self.__name__, self._cause = function, name, cause
        self._token = secrets.token_hex(16)
        _here[self._token] = self

    @property
    def refusal(self) -> str:
        return (
            f"{self.__name__} cannot be pickled ({self._cause}), so it runs only in the process "
            "that made it. For runners, processes, Tune or from_checkpoint, create that object "
            "inside the function, or define both at the top of a module."
        )

    @property
    def function(self) -> Callable[..., Any]:
        if self.__wrapped__ is None:
            raise InputError(self.refusal)
        return self.__wrapped__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return _found, (self._token, self.__name__, self._cause)


def _found(token: str, name: str, cause: str) -> Pinned:
    return _here.get(token) or Pinned(None, name, cause)
