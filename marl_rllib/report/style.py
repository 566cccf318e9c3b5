"""What all figures share: their style, their colours and their files."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

DPI = 300
GREY = "#b4b9c0"
# The first seven are Okabe and Ito's or darker, and stay apart with colour blindness.
_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222")
_MORE_COLORS = ("#7b3fb5", "#8c564b", "#8a9a1b", "#c2185b", "#00838f", "#6b7280", "#1a237e")
_STYLE = {
    "text.parse_math": False,  # names may hold a $
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#555555",
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8eaed",
    "lines.linewidth": 1.6,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
}
Look = dict[str, Any]  # a line's keyword arguments


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    png: bytes
    pdf: bytes

    @classmethod
    def of(cls, figure: Figure, name: str, caption: str) -> "Picture":
        box = figure.get_tightbbox().padded(0.06)
        png, pdf = io.BytesIO(), io.BytesIO()
        figure.savefig(png, format="png", dpi=DPI, bbox_inches=box)
        figure.savefig(pdf, format="pdf", bbox_inches=box, metadata={"CreationDate": None})
        return cls(name, caption, png.getvalue(), pdf.getvalue())

    @property
    def inches(self) -> float:
        """The width, from the PNG's header."""
        return int.from_bytes(self.png[16:20], "big") / DPI


@contextmanager
def styled() -> Iterator[None]:
    """Whatever the user's matplotlibrc says."""
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def panels(count: int, width: float, height: float, gap: float = 0.25) -> tuple[Figure, list[Axes]]:
    """Plots of this size in inches, three to a row and with one y axis. Labels go around them."""
    columns, rows = min(count, 3), (count + 2) // 3
    figure = Figure((columns * (width + gap) - gap, rows * (height + 0.7) - 0.7))
    spacing = {"wspace": gap / width, "hspace": 0.7 / height}
    edges = {"left": 0, "right": 1, "bottom": 0, "top": 1}
    grid = figure.subplots(rows, columns, sharey=True, squeeze=False, gridspec_kw=spacing | edges)
    for spare in grid.flat[count:]:
        spare.remove()
    return figure, list(grid.flat[:count])


def looks_of(groups: Sequence[Sequence[str]]) -> list[dict[str, Look]]:
    """For each group of methods, how they are drawn: alike in all groups, if colours last."""
    colors = _COLORS + _MORE_COLORS
    everyone = sorted({name for names in groups for name in names})

    def look(index: int) -> Look:
        return {"color": colors[index], "linestyle": "-" if index < len(_COLORS) else (0, (4, 1))}

    orders = [everyone if len(everyone) <= len(colors) else names for names in groups]
    return [
        {name: look(order.index(name)) for name in names}
        for names, order in zip(groups, orders, strict=True)
    ]


def legend(axes: Axes, looks: Mapping[str, Look]) -> None:
    handles = [Line2D([], [], **look) for look in looks.values()]
    box = axes.legend(handles, [" "] * len(looks), loc="upper left", bbox_to_anchor=(1.01, 1.02))
    for text, name in zip(box.get_texts(), looks, strict=True):
        text.set_text(wrapped(name))  # legend() would drop one that starts with an underscore


def wrapped(text: str, width: int = 60) -> str:
    return "\n".join(textwrap.wrap(text, width, max_lines=2, placeholder=" …"))
