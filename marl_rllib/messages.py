"""What reaches a person: text without escape codes, and each warning of ours once."""

import re
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

# A sequence that sets a title or a link, any other sequence, or a lone control character.
_CODES = re.compile(
    r"\x1b\][^\a\x1b\n]*(?:\a|\x1b\\)|(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]|[\0-\b\v-\x1f\x7f-\x9f]"
)


def plain(text: str) -> str:
    """Without what a terminal would obey rather than show."""
    return _CODES.sub("", re.sub(r"\r\n?", "\n", text))


class _Router:
    def __init__(self, send: Callable[[str], None]) -> None:
        self._send, self._others = send, warnings.showwarning
        self._sent: set[str] = set()

    def __call__(self, message: Any, category: Any, filename: str, *rest: Any, **more: Any) -> None:
        if category is not UserWarning or Path(__file__).parent not in Path(filename).parents:
            self._others(message, category, filename, *rest, **more)
        elif str(message) not in self._sent:
            self._sent.add(str(message))
            self._send(str(message))


def route_warnings(send: Callable[[str], None]) -> None:
    """From now on, `send` gets the text of each warning of ours once."""
    warnings.showwarning = _Router(send)
    unmute_warnings()


def unmute_warnings() -> None:
    """Users' code often ignores all warnings as it is imported. Only Python's -W may mute ours."""
    if isinstance(warnings.showwarning, _Router) and not sys.warnoptions:
        warnings.filterwarnings("default", category=UserWarning, module=r"marl_rllib\.")


def warn(text: str) -> None:
    """From any thread: the filters, which all threads share, have no say."""
    warnings.showwarning(UserWarning(text), UserWarning, __file__, 0)
