"""From a table's columns, whatever their types, to numbers and names."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from marl_rllib.datasets.fragments import Fragment
from marl_rllib.datasets.settings import COLUMNS, OPTIONAL
from marl_rllib.envs.spaces.numbers import Array
from marl_rllib.errors import InputError, first_few, nearest

_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$"
_THOUSANDS = r"^[-+]?[1-9]\d{0,2}(,\d{3})+$"
_BLANK = dict.fromkeys(("", "nan", "na", "none", "null"), "nan")
_WORDS = {"true": "1", "false": "0", "yes": "1", "no": "0", **_BLANK}
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def columns_of(
    fragment: Fragment, renamed: Mapping[str, str | Sequence[str]]
) -> dict[str, list[str]]:
    """For each of our columns that it has, the file's that make it up."""
    spelt: dict[str, list[str]] = {}
    for name in fragment.names:
        spelt.setdefault(name.strip().lower(), []).append(name)
    found: dict[str, list[str]] = {}
    for ours in COLUMNS:
        given = renamed.get(ours, ours)
        asked = _numbered(given.strip().lower(), spelt) if isinstance(given, str) else given
        for name in (name.strip().lower() for name in asked):
            if len(spelt.get(name, ())) > 1:
                raise InputError(f"{fragment.file} has two columns called {name!r}.")
            if name in spelt:
                found[ours] = [*found.get(ours, []), *spelt[name]]
            elif ours not in OPTIONAL or ours in renamed or len(asked) > 1:
                hint = f" Is it {close!r}?" if (close := nearest(name, spelt, 0.6)) else ""
                raise InputError(
                    f"{fragment.file} has no column {name!r}.{hint} It has "
                    f"{first_few(fragment.names, 12)}. Name yours in data.columns.{ours}."
                )
    return found


def _numbered(name: str, spelt: Mapping[str, list[str]]) -> list[str]:
    """A vector may be spread over NAME_0, NAME_1 and so on."""
    matches = (re.fullmatch(rf"{re.escape(name)}_(\d{{1,6}})", each) for each in spelt)
    if name in spelt or not (by_number := {int(it[1]): it[0] for it in matches if it}):
        return [name]
    numbers = range(min(*by_number, 1), max(by_number) + 1)
    return [by_number.get(number, f"{name}_{number}") for number in numbers]


def _plain(column: pa.ChunkedArray | pa.Array) -> pa.Array:
    """An extension type counts as what it is stored as, so none of its code runs."""
    array = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    array = array.storage if isinstance(array, pa.ExtensionArray) else array
    return array.dictionary_decode() if isinstance(array, pa.DictionaryArray) else array


def names_in(column: pa.ChunkedArray) -> tuple[list[str], Array]:
    """The distinct names, and each row's index among them. A blank one is the empty name."""
    encoded = _plain(column).dictionary_encode(null_encoding="encode")
    names = pc.utf8_trim_whitespace(encoded.dictionary.cast(pa.string()).fill_null(""))
    return pc.replace_substring_regex(
        names, r"^(\d+)\.0$", r"\1"
    ).to_pylist(), encoded.indices.to_numpy()


def numbers_in(columns: Sequence[pa.ChunkedArray], decimal_commas: bool) -> Array:
    """[R, the widest]. It has NaN for a blank, and infinity for text that is no number."""
    parts = [_matrix(_plain(column), decimal_commas) for column in columns]
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)


def refuse_bare_lists(column: pa.ChunkedArray) -> None:
    """In a column that may hold vectors, 2,1 could be one number or two."""
    if _is_text(array := _plain(column)):
        for cell in array.filter(pc.match_substring_regex(array, r"^[^\[]*,[^\[]*$"))[:1]:
            raise ValueError(f"{cell} is ambiguous. Put a list in brackets, or use decimal points.")


def _is_text(array: pa.Array) -> bool:
    return bool(pa.types.is_string(array.type) or pa.types.is_large_string(array.type))


def _matrix(array: pa.Array, decimal_commas: bool) -> Array:
    if _is_text(array) and pc.any(pc.match_substring(array, "[")).as_py():  # a list, as printed
        spaced = pc.utf8_trim_whitespace(pc.replace_substring_regex(array, r"[\[\],]", " "))
        array = pc.utf8_split_whitespace(spaced)
    ends = np.arange(len(array) + 1)
    while isinstance(array.type, _LISTS):
        lengths = pc.list_value_length(array).fill_null(0).to_numpy()
        ends, array = np.concatenate([[0], lengths.cumsum()])[ends], _plain(array.flatten())
    values, lengths = _values(array, decimal_commas), np.diff(ends)
    if len(values) == len(lengths) * (width := max(int(lengths.max(initial=0)), 1)):
        return values.reshape(-1, width)
    matrix = np.full((len(lengths), width), np.nan, values.dtype)
    if len(values) == (full := lengths == width).sum() * width:
        matrix[full] = values.reshape(-1, width)
    else:
        matrix[np.arange(width) < lengths[:, None]] = values
    return matrix


def _values(array: pa.Array, decimal_commas: bool) -> Array:
    if _is_text(array):
        text = pc.ascii_lower(pc.utf8_trim_whitespace(array.cast(pa.string()).fill_null("")))
        text = _with_points(text, decimal_commas)
        words = pa.array(_WORDS.values()).take(pc.index_in(text, pa.array(_WORDS.keys())))
        array = pc.if_else(pc.match_substring_regex(text, _NUMBER), text, words.fill_null("inf"))
    elif pa.types.is_binary(array.type) or pa.types.is_large_binary(array.type):
        raise TypeError("it holds bytes, and nothing is unpickled")
    narrow = array.type in (pa.float32(), pa.float16(), pa.bool_(), pa.uint8(), pa.int8())
    numbers = array.cast(pa.float32() if narrow else pa.float64(), safe=False)
    values: Array = numbers.to_numpy(zero_copy_only=False)
    return values


def _with_points(text: pa.Array, decimal_commas: bool) -> pa.Array:
    """A comma is a decimal mark, unless it may as well group thousands."""
    if not len(commas := text.filter(pc.match_substring(text, ","))):
        return text
    advice = "Save its numbers with one decimal mark, and none for thousands."
    if len(points := text.filter(pc.match_substring(text, "."))):
        raise ValueError(f"it has commas and points, as in {commas[0]} and {points[0]}. {advice}")
    if not decimal_commas and pc.all(pc.match_substring_regex(commas, _THOUSANDS)).as_py():
        raise ValueError(f"the comma in {commas[0]} may mark decimals or thousands. {advice}")
    return pc.replace_substring(text, ",", ".")
