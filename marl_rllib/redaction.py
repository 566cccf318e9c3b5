"""Withholding secrets from all that is shown or shared. docs/runs.md lists what counts as one.

This is for display alone: settings that look the same afterwards may differ.
"""

import json
import math
import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

WITHHELD = "<withheld>"
# Text under such a name may be a secret.
_SUSPECT = re.compile(
    r"secret|credential|token|pass(w|ph|code|\b)|pwd|auth|key|(\b|_)pin|cookie|bearer|jwt"
    r"|session.?id|webhook",
    re.I,
)
# In key_position, keyboard or monkey, the word is an ordinary one. In key_id or key_2 it is not.
_ORDINARY = re.compile(
    r"(?:mon|don|hoc|joc|tur)key|author(?!i[sz])|(?:key|token|pin)s?+(?=[-_ ]?[a-z])"
    r"(?![-_ ]?(?:id|val|str|text|data|head|code|phrase|hex|b64|base64|hash|word|for|prod|dev))",
    re.I,
)
_PLAIN_WORDS = re.compile(r"[a-z]{1,10}(?:[-_ ][a-z]{1,10})?")
# Here the keys are names of metrics or of agents, and the values are words of ours.
_OUR_VALUES = re.compile(
    r"(?:\.tune\.space)?(?:\.evaluation|\.stages(?:\.\d+)?)?\.env\.(?:metrics|entities)\."
)
# These words name a secret wherever they stand. The short ones have harmless meanings too.
_SURE = (
    r"pass(?:word|wd|code|phrase)|pwd|secret|credentials?|authorization|cookie"
    r"|(?:api|access|account|auth|private|secret|licen[cs]e)[-_ ]?(?:key|token)|access[-_ ]?code"
)
_SHORT = r"token|key|(?<![a-z])(?:auth|pass|pin|sig)"
_NAMED = re.compile(rf"(?:{_SURE}|(?<![\w-])(?:{_SHORT}))(?![\w-])", re.I)
_LABEL = re.compile(rf"[\w-]*(?:{_SURE}):?|(?:--|x-)[\w-]*(?:{_SHORT})|bearer", re.I)
# In each, the group is the secret. Nothing says where a password ends, so its line's rest goes too.
_INSIDE = [
    re.compile(pattern, re.I)
    for pattern in (
        r"://(\S*)@",
        r"(?<!\S)([\w.%+-]+:(?!//)[^\s@]+)@",
        r"://[^?#\s]*[?#](\S+)",
        r"://\S{0,200}?hooks?[./](\S+)",
        r"(?s)(-----BEGIN [A-Z ]*PRIVATE KEY.*)",
        rf"""(?:(?:{_SURE})["']?\s*[=:]|(?:{_SHORT})["']?\s*(?:=|:[\s"']))\s*(\S.*)""",
        rf"(?:--[\w-]{{0,40}}(?:{_SURE}|{_SHORT})|\bbearer)\s+(\S.*)",
        rf"^x-[\w-]*(?:{_SHORT}):(\S.*)",
        r"^(?:basic|token) (?=\S{8})((?-i:\S+[A-Z\d=]\S*))$",
        r"(?-i:\b((?:sk-|gh[opsu]_|github_pat_|glpat-|xox[abp]-|hf_|AKIA|AIza|eyJ)[\w.-]{16,}))",
    )
]
_PLACE = re.compile(r"[/\\@~]")  # as in a path, a URL or a login
_FOLDERS = re.compile(r"(?<![^\s=,'\"(\[])(?:~|/[^\s/]+)(?:/[^\s/]+)*/(?=[^\s/])")
_met: dict[str, str] = {}  # this process's secrets, each with what is shown in its place


def without_secrets(value: Any, name: str = "", wary: bool = False) -> Any:
    """Settings, nested or by dotted keys, as they may be shown. `scrubbed` learns from this.

    `wary` also withholds plain words under a name such as key_position.
    """
    if isinstance(value, Mapping):
        labelled = any(map(_is_label, value.values()))  # as in {name: X-Api-Key, value: ...}
        return {
            _in_text(key) if isinstance(key, str) else key: without_secrets(
                each, "secret" if labelled and key == "value" else f"{name}.{_last_part(key)}", wary
            )
            for key, each in value.items()
        }
    if isinstance(value, list | tuple):
        return [
            without_secrets(each, "secret" if _is_label(before) else name, wary)
            for before, each in zip((None, *value), value, strict=False)
        ]
    name = re.sub(r"^(\.tune\.space)?\.teams\.[^.]+", "", name)  # a team may be called monkeys
    if not wary and _OUR_VALUES.match(name):
        return value
    text = str(value)
    long_enough = isinstance(value, str | int) and not isinstance(value, bool) and len(text) >= 4
    if long_enough and _NAMED.search(name):
        return _met.setdefault(text, WITHHELD)
    if not isinstance(value, str):
        return value
    shown = _in_text(value)
    if not wary and _PLAIN_WORDS.fullmatch(value) and not re.search(_SURE, name, re.I):
        name = _ORDINARY.sub("", name)
    if not _SUSPECT.search(name):
        return shown
    if long_enough and not wary:
        _met[text] = WITHHELD
    return WITHHELD


def _is_label(value: Any) -> bool:
    """Whether it announces a secret, as --password and Authorization do in a list."""
    return isinstance(value, str) and bool(_LABEL.fullmatch(value))


def _last_part(key: Any) -> str:
    """A wrapper's key is a reference, whose folders say nothing of its arguments."""
    return str(key).rpartition("/")[2] if ".py:" in str(key) else str(key)


def _in_text(text: str) -> str:
    def withhold(found: re.Match[str]) -> str:
        for secret in (found[1], re.split(r"[\s;&]", found[1].rpartition(":")[2])[0].strip("\"'")):
            if len(secret) >= 6 and WITHHELD not in secret:
                _met[secret] = WITHHELD
        before, after = found.start(1) - found.start(), found.end(1) - found.start()
        return found[0][:before] + WITHHELD + found[0][after:]

    shown = text
    for pattern in _INSIDE:
        shown = pattern.sub(withhold, shown)
    if shown != text:
        _met[text] = shown
    return shown


def scrubbed(message: str) -> str:
    """An error may quote a setting in any way, so it is searched for the secrets met so far."""
    spellings = {
        spelling: shown
        for secret, shown in list(_met.items())
        for spelling in (secret, repr(secret)[1:-1], json.dumps(secret)[1:-1])
        if spelling in message
    }
    for secret in sorted(spellings, key=len, reverse=True):
        whole = rf"(?<![A-Za-z0-9]){re.escape(secret)}(?![A-Za-z0-9])"
        message = spellings[secret].join(re.split(whole, message))
    return message


def without_folders(value: Any) -> Any:
    """`/home/me/env.py:make` as `env.py:make`, and any other absolute path as its last part."""
    if isinstance(value, Mapping):
        return {without_folders(key): without_folders(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(without_folders, value))
    if not isinstance(value, str):
        return value

    def name(found: re.Match[str]) -> str:
        path = PurePath(found[0])
        return path.parent.name if path.name == "__init__.py" else path.name

    start = r"(?:(?<=^gym:)|^(?!gym:))"
    return _FOLDERS.sub("", re.sub(rf"{start}(?:.*\.py(?=:|$)|~?/.*)", name, value))


def only_numbers(value: Any, text: bool = False) -> Any:
    """For a bundle, which goes to strangers: any text may be a secret, whatever its name."""
    if isinstance(value, Mapping):
        return {
            _in_text(str(key)): WITHHELD if _SUSPECT.search(str(key)) else only_numbers(each, text)
            for key, each in value.items()
            if not _PLACE.search(str(key))
        }
    if isinstance(value, list | tuple):
        return [only_numbers(each, text) for each in without_secrets(value, wary=True)]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)  # JSON has no infinity
    if text and isinstance(value, str):
        return _in_text(value)
    return value if value is None or isinstance(value, int | float) else WITHHELD


def loading_arguments(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """A bundle needs these to load, so only those that hold a place or a secret are withheld."""
    return {
        key: value
        if isinstance(value, int | float) or not _is_private(without_secrets(value, key, wary=True))
        else WITHHELD
        for key, value in kwargs.items()
    }


def _is_private(shown: Any) -> bool:
    if isinstance(shown, Mapping | list):
        return any(map(_is_private, [*shown, *(shown.values() if isinstance(shown, dict) else ())]))
    return isinstance(shown, str) and (WITHHELD in shown or bool(_PLACE.search(shown)))
