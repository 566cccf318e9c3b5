"""The figures. Each is drawn inside `style.styled()`."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from marl_rllib.redaction import without_folders
from marl_rllib.report import stats
from marl_rllib.report.comparison import Comparison
from marl_rllib.report.curves import Curve
from marl_rllib.report.stats import Array, Band
from marl_rllib.report.style import GREY, Look, legend, panels, wrapped
from marl_rllib.tracking.progress import short

MOST_ROWS = 30
MOST_WITH_SEEDS = 4  # curves that show their two seeds, for lack of an interval
MOST_SHADED = 7  # profiles, whose wide bands hide each other
Baselines = Mapping[str, float]
_DASHES = ("-.", (0, (6, 2)), (0, (2, 2)), (0, (6, 2, 1, 2, 1, 2)))
_STAGE: Look = {"linestyle": (0, (1, 2)), "linewidth": 1}
_OTHERS: Look = {"color": GREY, "linewidth": 0.7}


def learning_curves(
    title: str,
    y_label: str,
    curves: Mapping[str, Curve],
    looks: Mapping[str, Look],
    baselines: Baselines,
    by_time: bool,
) -> Figure:
    """Methods without a look are drawn in grey."""
    figure, (axes,) = panels(1, 3.7, 2.7)
    longest = max(curve.seconds[-1] for curve in curves.values())
    units = (("hours", 3600), ("minutes", 60), ("seconds", 1))
    unit, size = next(each for each in units if longest >= 3 * each[1] or each[1] == 1)
    for name, curve in curves.items():
        x = curve.seconds / size if by_time else curve.steps
        dots = "o" if np.isfinite(curve.whole).sum() < 2 else ""
        if (look := looks.get(name)) is None:
            axes.plot(x, curve.band.value, zorder=0.9, marker=dots, markersize=2, **_OTHERS)
            continue
        axes.plot(x, curve.whole, marker=dots, markersize=4, **look)
        if np.isnan(curve.whole).any():
            axes.plot(x, curve.band.value, ":", color=look["color"], linewidth=1.2)
        if len(curve.seeds) == 2 and len(curves) <= MOST_WITH_SEEDS:
            axes.plot(x, curve.seeds.T, color=look["color"], linewidth=0.6, alpha=0.45)
        _shade(axes, x, curve.band, look)
        for start in np.interp(curve.stage_starts, curve.steps, x):
            axes.axvline(start, color=look["color"], **_STAGE)
    entries = {name: look for name, look in looks.items() if name in curves}
    if others := [name for name in curves if name not in entries]:
        entries[others[0] if len(others) == 1 else f"{len(others)} others"] = _OTHERS
    if any(curve.stage_starts for name, curve in curves.items() if name in looks):
        entries["a stage starts"] = {"color": "#777777", **_STAGE}
    for name, value, look in _references(baselines):
        axes.axhline(value, **look)
        entries[name] = look
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]))
    if not by_time:
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: short(value)))
    x_label = f"Training time ({unit})" if by_time else "Environment steps"
    axes.set(title=wrapped(title), xlabel=x_label, ylabel=wrapped(y_label, 40), xlim=(0, None))
    legend(axes, entries)
    return figure


def _references(baselines: Baselines) -> Iterator[tuple[str, float, Look]]:
    for (name, value), dashes in zip(baselines.items(), cycle(_DASHES)):
        look: Look = {"color": "#777777", "linestyle": dashes, "linewidth": 1}
        yield without_folders(name), value, look


def _shade(axes: Axes, x: Array, band: Band, look: Look, **options: Any) -> None:
    if band.low is not None and band.high is not None:
        axes.fill_between(x, band.low, band.high, color=look["color"], alpha=0.15, lw=0, **options)


def final_scores(
    comparison: Comparison, x_label: str, looks: Mapping[str, Look], baselines: Baselines
) -> Figure:
    names = list(comparison.scores)[:MOST_ROWS]
    figure, both = panels(2, 2.5, 0.22 * len(names) + 0.3, gap=0.4)
    both[1].sharex(both[0])
    both[0].use_sticky_edges = both[1].use_sticky_edges = False  # or a bar touches the axis
    estimates = {"Mean": comparison.means, "Interquartile mean": comparison.iqms}
    for axes, (title, by_name) in zip(both, estimates.items(), strict=True):
        for row, name in enumerate(names):
            color = looks.get(name, {"color": "#8b929b"})["color"]
            value, low, high = by_name[name]
            if low is not None and high is not None:
                axes.barh(row, high - low, 0.6, low, color=color, alpha=0.35, linewidth=0)
            trials = np.concatenate(comparison.scores[name])
            axes.plot(trials, np.full(len(trials), row), ".", color=color, markersize=3.5)
            axes.plot([value] * 2, [row - 0.3, row + 0.3], color="black", solid_capstyle="butt")
        for _, value, look in _references(baselines):
            axes.axvline(value, **look)
        axes.set(title=title, xlabel=wrapped(x_label, 40), ylim=(len(names) - 0.4, -0.6))
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
        axes.grid(False, axis="y")
        axes.tick_params(axis="y", length=0)
    both[0].set_yticks(range(len(names)), [_clipped(name) for name in names])
    if baselines:
        legend(both[1], {name: look for name, _, look in _references(baselines)})
    return figure


def profiles(comparison: Comparison, looks: Mapping[str, Look]) -> Figure:
    figure, (axes,) = panels(1, 3.7, 2.7)
    thresholds = np.linspace(-1e-9, 1, 201)
    for name, look in looks.items():
        band = stats.profile(comparison.scores[name], thresholds)
        axes.step(thresholds, band.value, where="post", **look)
        if len(looks) <= MOST_SHADED:
            _shade(axes, thresholds, band, look, step="post")
    axes.set(title="Performance profiles", xlim=(0, 1), ylim=(-0.02, 1.02))
    axes.set(xlabel="Normalised score τ", ylabel="Share of trials above τ")
    legend(axes, looks)
    return figure


def improvements(comparison: Comparison) -> Figure:
    names = comparison.leaders
    values, cells = np.full((len(names), len(names)), np.nan), {}
    for (first, second), (value, low, high) in comparison.improvements.items():
        place = names.index(first), names.index(second)
        clear = low is not None and high is not None and not low <= 0.5 <= high
        values[place], cells[place] = value, f"{value:.2f}*" if clear else f"{value:.2f}"
    figure, axes = _matrix(names, values, cells, cmap="RdBu", vmin=-0.1, vmax=1.1)
    axes.set_title("P(row beats column)")
    return figure


def cross_play(names: Sequence[str], returns: Array, team: str, opponents: str) -> Figure:
    figure, axes = _matrix(names, returns, _cells(returns), cmap="Blues")
    axes.set(title=wrapped(f"Return of {team}"), ylabel=wrapped(team), xlabel=wrapped(opponents))
    return figure


def tournament(names: Sequence[str], values: Array, opposed: bool) -> Figure:
    colors = {"cmap": "RdBu", "vmin": -0.1, "vmax": 1.1} if opposed else {"cmap": "Blues"}
    figure, axes = _matrix(names, values, _cells(values, 2 if opposed else 3), **colors)
    axes.set_title("Row's wins against column" if opposed else "Return per agent, as partners")
    return figure


def _cells(values: Array, most_digits: int = 3) -> dict[tuple[int, int], str]:
    digits = int(np.clip(2 - np.floor(np.log10(np.abs(values).max() or 1)), 0, most_digits))
    return {(i, j): f"{value:.{digits}f}" for (i, j), value in np.ndenumerate(values)}


def _matrix(
    names: Sequence[str], values: Array, cells: Mapping[tuple[int, int], str], **colors: Any
) -> tuple[Figure, Axes]:
    count = len(names)
    figure, (axes,) = panels(1, max(0.46 * count, 2), max(0.3 * count, 1.3))
    edges = np.arange(count + 1) - 0.5
    mesh = axes.pcolormesh(edges, edges, values, edgecolors="white", linewidth=1, **colors)
    shades = mesh.to_rgba(values)
    for (row, column), text in cells.items():
        ink = "white" if shades[row, column, :3] @ [0.3, 0.59, 0.11] < 0.5 else "black"
        axes.text(column, row, text.replace("-", "−"), ha="center", va="center", color=ink, size=8)
    rows = columns = [_clipped(name) for name in names]
    slant: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
    if max(map(len, names)) > 18:
        columns = [f"({number})" for number in range(1, count + 1)]
        rows = [f"{name}  {number}" for name, number in zip(rows, columns, strict=True)]
    axes.set_xticks(
        range(count), columns, **slant if max(map(len, columns)) > (5 if count > 3 else 8) else {}
    )
    axes.set_yticks(range(count), rows)
    axes.invert_yaxis()
    axes.grid(False)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return figure, axes


def _clipped(name: str) -> str:
    return name if len(name) <= 70 else f"{name[:45]}…{name[-24:]}"
