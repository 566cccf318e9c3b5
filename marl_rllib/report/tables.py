"""A table as CSV, Markdown and LaTeX. In each, names stay text."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from marl_rllib.report.names import one_line
from marl_rllib.report.stats import Estimate
from marl_rllib.tracking.progress import clock, short

Cell = str | int | float | Estimate | None
# Columns that people read under another header, or in another form, than programs do.
_HEADERS = {"iqm": "IQM", "seconds": "training time"}
_FORMS: dict[str, Callable[[float], str]] = {"env_steps": short, "seconds": clock}
_FORMS["policy_steps"] = short
_LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{char: f"{{{char}}}" for char in "[]*"},  # at the start of a row, \\ would take them
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"},
}


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    estimates: Sequence[str] = ()  # the columns that CSV splits into three

    def without(self, *columns: str) -> "Table":
        kept = [index for index, name in enumerate(self.columns) if name not in columns]
        rows = [[row[index] for index in kept] for row in self.rows]
        return replace(self, columns=[self.columns[index] for index in kept], rows=rows)

    def filled(self) -> "Table":
        """Without the columns that say nothing."""
        empty = (
            name
            for index, name in enumerate(self.columns)
            if all(row[index] in (None, "") for row in self.rows)
        )
        return self.without(*empty) if self.rows else self

    @property
    def headers(self) -> list[str]:
        names = (_HEADERS.get(name, name.replace("_", " ")) for name in self.columns)
        return [name[0].upper() + name[1:] for name in names]

    @property
    def numeric(self) -> list[bool]:
        return [
            not any(isinstance(row[index], str) for row in self.rows)
            for index in range(len(self.columns))
        ]

    def shown(self) -> list[list[str]]:
        return [list(map(_shown, self.columns, row)) for row in self.rows]

    def csv(self) -> str:
        parts = [("", "_low", "_high") if n in self.estimates else ("",) for n in self.columns]
        writer = csv.writer(text := io.StringIO(), lineterminator="\n")
        pairs = zip(self.columns, parts, strict=True)
        writer.writerow(name + part for name, each in pairs for part in each)
        writer.writerows(list(self._split(row)) for row in self.rows)
        return text.getvalue()

    def _split(self, row: Sequence[Cell]) -> Iterator[object]:
        for name, cell in zip(self.columns, row, strict=True):
            width = len(Estimate._fields) if name in self.estimates else 1
            values = cell if isinstance(cell, Estimate) else [cell] * width
            for value in values:
                if isinstance(value, str):  # a spreadsheet would run these as formulas
                    yield re.sub(r"^(?=[=+\-@])", "'", one_line(value))
                else:
                    yield f"{value:.10g}" if isinstance(value, float) else value

    def markdown(self) -> str:
        table = self.filled()
        rules = ["---:" if numeric else "---" for numeric in table.numeric]
        lines = [table.headers, rules, *table._escaped(_as_markdown, str)]
        return "".join(f"| {' | '.join(line)} |\n" for line in lines)

    def latex(self) -> str:
        """Needs the booktabs package."""
        table = self.filled()
        alignment = "".join("r" if numeric else "l" for numeric in table.numeric)
        rows = table._escaped(_as_latex, lambda text: text.replace("-", "$-$"))
        head, *body = (" & ".join(row) + r" \\" for row in (table.headers, *rows))
        lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", head, r"\midrule", *body]
        return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])

    def _escaped(self, text: Callable[[str], str], number: Callable[[str], str]) -> list[list[str]]:
        forms = [number if numeric else text for numeric in self.numeric]
        return [[form(cell) for form, cell in zip(forms, row, strict=True)] for row in self.shown()]


def _shown(column: str, cell: Cell) -> str:
    if cell is None or isinstance(cell, str):
        return one_line(cell or "")
    if isinstance(cell, Estimate):
        value, *bounds = _rounded([each for each in cell if each is not None])
        return f"{value} [{', '.join(bounds)}]" if bounds else value
    if column in _FORMS:
        return _FORMS[column](cell)
    return str(cell) if isinstance(cell, int) else _rounded([cell])[0]


def _rounded(values: Sequence[float]) -> list[str]:
    """To two decimals, or to more if that would leave under three digits."""
    largest = max(map(abs, values))
    decimals = max(2, 2 - math.floor(math.log10(largest))) if largest > 1e-9 else 2
    return [f"{value:z.{decimals}f}" for value in values]


def _as_markdown(text: str) -> str:
    """An underscore inside a word marks nothing."""
    return re.sub(r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)


def _as_latex(text: str) -> str:
    return "".join(_LATEX.get(char, char) for char in text)
