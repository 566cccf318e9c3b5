"""A sweep's scores against each of its keys."""

import statistics
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from marl_rllib.experiment.tune_settings import Distribution
from marl_rllib.redaction import without_secrets
from marl_rllib.report.names import in_words, one_line
from marl_rllib.report.records import Record
from marl_rllib.report.style import GREY, legend, panels, wrapped

_DOT = {"linestyle": "", "marker": "o"}
_LOOKS: dict[str, dict[str, Any]] = {
    "a seed": {**_DOT, "color": GREY, "markersize": 2.5},
    "a setting": {**_DOT, "color": "#0072b2", "markersize": 4.5, "alpha": 0.8},
    "the best": {**_DOT, "color": "#d55e00", "marker": "*", "markersize": 11},
}


def score_by_key(records: Sequence[Record], with_best: bool, sign: int) -> Figure:
    """`records` are one sweep's trials that have a score."""
    space, settings = records[0].tune.space, dict[str, list[Record]]()
    for record in records:
        settings.setdefault(record.setting, []).append(record)
    seeds = [(record.params, record.score or 0.0) for record in records]
    means = [
        (each[0].params, statistics.fmean(record.score or 0.0 for record in each))
        for each in settings.values()
    ]
    layers = {"a seed": seeds} if len(seeds) > len(means) else {}
    layers["a setting"] = means
    if with_best:
        layers["the best"] = [max(means, key=lambda point: sign * point[1])]
    figure, plots = panels(len(space), 2.4, 2.1)
    for axes, (key, distribution) in zip(plots, space.items(), strict=True):
        kinds = _scale(axes, key, distribution, [record.params[key] for record in records])
        for name, layer in layers.items():
            values = [params[key] for params, _ in layer]
            x = [kinds.index(value) for value in values] if kinds else values
            axes.plot(x, [score for _, score in layer], **_LOOKS[name])
        axes.set_xlabel(wrapped(one_line(key), 36))
    for axes in plots[::3]:
        axes.set_ylabel("Final score")
    legend(plots[min(len(plots), 3) - 1], {name: _LOOKS[name] for name in layers})
    return figure


def _scale(axes: Axes, key: str, distribution: Distribution, values: Sequence[Any]) -> list[Any]:
    """Sets up the x axis. If that lists values and is no number line, returns them."""
    if distribution.log_uniform:
        axes.set_xscale("log")
        wide = max(values) > 30 * min(values)
        if max(values) > 4 * min(values):
            axes.xaxis.set_major_locator(LogLocator(subs=[1] if wide else [1, 2, 5], numticks=5))
        else:
            axes.xaxis.set_major_locator(MaxNLocator(3))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.3g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
    elif distribution.bounds:
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=bool(distribution.integer)))
    if distribution.bounds:
        return []
    kinds: list[Any] = []
    for value in (*distribution.values, *values):
        if value not in kinds:
            kinds.append(value)
    shown = (without_secrets({key: value})[key] for value in kinds)
    names = [wrapped(one_line(in_words({"": value})[1:]), 24) for value in shown]
    slant: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(range(len(kinds)), names, **slant if len("  ".join(names)) > 34 else {})
    axes.set_xlim(-0.5, len(kinds) - 0.5)
    return kinds
