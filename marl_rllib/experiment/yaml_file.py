"""YAML as people type and save it, read safely and within limits."""

import glob
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import yaml
from yaml.scanner import ScannerError

from marl_rllib.errors import InputError, unknown
from marl_rllib.redaction import without_secrets
from marl_rllib.storage import Place, RemotePath

MOST_BYTES = 256 * 1024
MOST_VALUES = 20_000  # once aliases are expanded
DEEPEST = 32
_MOST_OPEN_BRACKETS = 1_000  # the parser's own limit, which it meets while it looks ahead
Keys = tuple[str, ...]
_TAG = "tag:yaml.org,2002:"
# Below these, keys are the user's own words, as teams' names are.
_VERBATIM = re.compile(r"(.*_)?kwargs|wrappers|metrics|space|scenarios|shaping|constraints")
_Base: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _Loader(_Base):
    """Numbers as in YAML 1.2: 3e-4 is one, 010 is ten, and 1:30 and dates are text.

    Parsers of 1.2 would change what files mean: of 20 spellings, ruamel.yaml read 8 otherwise and
    py-yaml12 read 7, such as `no` as text and 2e6 as a float. ruamel's errors also quote secrets.
    """

    yaml_implicit_resolvers = {
        first: [each for each in resolvers if each[0][len(_TAG) :] in ("bool", "null", "merge")]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


def _number(loader: _Loader, node: yaml.ScalarNode) -> int | float:
    text = node.value.replace("_", "").lower()
    if re.fullmatch(r"[-+]?(\d+|0x[\da-f]+)", text):
        return int(text, 16 if "x" in text else 10)
    number = float(text.replace(".inf", "inf").replace(".nan", "nan"))
    return int(number) if re.fullmatch(r"[-+]?[\d.]+e\+?\d", text) and number % 1 == 0 else number


_NUMBER = r"[-+]?((\d[\d_]*\.?[\d_]*|\.\d+)(e[-+]?\d+)?|0x[\da-f]+|\.inf|\.nan)$"
_Loader.add_implicit_resolver(f"{_TAG}float", re.compile(_NUMBER, re.I), list("-+.0123456789"))
_Loader.add_constructor(f"{_TAG}float", _number)


def read_text(path: Place) -> str:
    if isinstance(path, RemotePath):  # a run's own
        return path.read_text()
    if not path.exists():
        one_folder_down = sorted(path.parent.glob(f"*/{glob.escape(path.name)}"))
        raise unknown("file", str(path), one_folder_down or sorted(path.parent.glob("*.y*ml")))
    try:
        with path.open("rb") as file:
            raw = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if len(raw) > MOST_BYTES:
        raise InputError(f"{path} is larger than {MOST_BYTES // 1024} KiB")
    try:
        text = raw.decode(yaml.reader.Reader(raw).encoding or "utf-8")
    except yaml.reader.ReaderError as error:
        raise InputError(
            f"{path} is not readable text ({error.reason}). Save it as UTF-8."
        ) from None
    # Text that was pasted from a page has no-break spaces.
    return text.removeprefix("\N{BYTE ORDER MARK}").replace("\N{NO-BREAK SPACE}", " ")


def folded(keys: Keys, key: str) -> str:
    """Our own keys may come in any letter case. `keys` lead to `key`."""
    ours = keys[2:] if keys[:1] == ("teams",) else keys
    names = keys == ("teams",) or keys[-2:] == ("env", "entities")
    names |= keys[:2] == ("evaluation", "env") and "".join(keys[2:3]).isdigit()  # a scenario's
    return key if names or any(map(_VERBATIM.fullmatch, ours)) else key.lower()


def parse(text: str, source: str, keys: Keys = ()) -> tuple[Any, dict[Keys, int]]:
    """The value, which shares nothing between its aliases, and the line of each key in it."""
    lines: dict[Keys, int] = {}
    text = re.sub(r"(?m)^[ \t]+(?=#|\r?$)", "", text)  # tabs are harmless there
    with _as_input_errors(text, source):
        _require_small(text)
        loader = _Loader(text)
        node = loader.get_single_node()
        value = None if node is None else _built(loader, node, keys, lines)
    without_secrets({".".join(keys): value} if keys else value)  # so that errors can be scrubbed
    return value, lines


def _fault(problem: str, at: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=at.start_mark)


def _require_small(text: str) -> None:
    """Measures from the stream of events, so that nothing is expanded to find out."""
    total, anchors = 0, {}  # each anchor's values and levels
    opened: list[tuple[Any, int]] = []  # the enclosing collections: anchor, and the total before
    deepest = [0]  # the levels inside each of them
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            anchors[event.anchor] = (0, DEEPEST + 1)  # an alias inside it would never end
            opened.append((event.anchor, total))
            deepest.append(0)
            total += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, before), levels = opened.pop(), deepest.pop() + 1
            anchors[anchor], deepest[-1] = (total - before, levels), max(deepest[-1], levels)
        elif isinstance(event, yaml.AliasEvent):
            values, levels = anchors.get(event.anchor, (1, 0))
            total, deepest[-1] = total + values, max(deepest[-1], levels)
        else:
            total += isinstance(event, yaml.ScalarEvent)
        if total > MOST_VALUES or len(opened) + deepest[-1] > DEEPEST:
            raise _fault(f"it has more than {MOST_VALUES:,} values or {DEEPEST} levels", event)


def _built(loader: _Loader, node: yaml.Node, keys: Keys, lines: dict[Keys, int]) -> Any:
    if not node.tag.startswith(_TAG):  # the parser's own error would quote it, and it may be secret
        raise _fault("text that begins with ! needs quotes", node)
    if node.tag == f"{_TAG}seq" and isinstance(node, yaml.SequenceNode):
        for index, item in enumerate(node.value):
            lines[*keys, str(index)] = item.start_mark.line + 1
        return [_built(loader, item, (*keys, str(n)), lines) for n, item in enumerate(node.value)]
    if node.tag != f"{_TAG}map" or not isinstance(node, yaml.MappingNode):
        try:
            return loader.construct_object(node, deep=True)
        except (ValueError, LookupError, AttributeError):
            raise _fault("the value cannot be read", node) from None
    merged: dict[Any, Any] = {}
    own: dict[Any, Any] = {}
    for key_node, value in sorted(node.value, key=lambda pair: pair[0].tag != f"{_TAG}merge"):
        if key_node.tag == f"{_TAG}merge":
            for part in reversed(value.value if isinstance(value, yaml.SequenceNode) else [value]):
                if not isinstance(part, yaml.MappingNode):
                    raise _fault("<< takes a section, or a list of them", key_node)
                merged |= _built(loader, part, keys, lines)
            continue
        if not isinstance(key_node, yaml.ScalarNode):
            raise _fault("a key must be a plain word", key_node)
        key = folded(keys, key_node.value)
        if key_node.tag == f"{_TAG}float":
            key = loader.construct_object(key_node)
        if key in own:
            raise _fault(f"the key {key_node.value!r} is repeated", key_node)
        lines[*keys, str(key)] = key_node.start_mark.line + 1
        own[key] = _built(loader, value, (*keys, str(key)), lines)
    return merged | own


@contextmanager
def _as_input_errors(text: str, source: str) -> Iterator[None]:
    try:
        yield
    except yaml.MarkedYAMLError as error:
        line, problem = _cause(error, [*text.splitlines(), "", ""])
        raise InputError(f"{source}, line {line + 1}: {problem}") from None
    except yaml.YAMLError as error:
        raise InputError(f"{source} is not readable as YAML: {error}") from None


def _cause(error: yaml.MarkedYAMLError, rows: list[str]) -> tuple[int, str | None]:
    """The line, from 0, and its fault. The commonest slips are found by looking at the lines."""
    noticed = error.problem_mark.line if error.problem_mark else 0
    if re.match(r" *\t", rows[noticed]):
        return noticed, "indent with spaces, not tabs"
    if not isinstance(error, ScannerError):
        return noticed, error.problem
    # A key with no colon, or a quote that is never closed, is noticed only on a later line.
    line = error.context_mark.line if error.context_mark else noticed
    if len(re.findall(r"[\[{]", rows[line])) >= _MOST_OPEN_BRACKETS:
        return line, f"it has more than {DEEPEST} levels"
    for near in [line] if error.context_mark else [line, line - 1]:
        if re.match(r" *\w+:\S", rows[near]):
            return near, "put a space after the colon"
    return line, error.problem
