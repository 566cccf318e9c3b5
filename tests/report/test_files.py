"""Names stay text in each format, and the folder keeps what is not the report's."""

import csv
import json

import pytest

from marl_rllib import InputError
from marl_rllib.report import score_tables, style
from marl_rllib.report.folder import Folder
from marl_rllib.report.names import in_words, slugs
from marl_rllib.report.stats import Estimate
from marl_rllib.report.tables import Table


def table_of(*names):
    return Table(["method", "mean"], [[name, Estimate(-1.5, -2, 0.25)] for name in names], ["mean"])


def test_csv_holds_no_formula_and_keeps_its_numbers():
    names = ["=1+1", "+a", "-a", "@a", "\t=a", 'a,"b"\nc']
    header, *rows = csv.reader(table_of(*names).csv().splitlines())
    assert header == ["method", "mean", "mean_low", "mean_high"]
    assert [row[0] for row in rows] == ["'=1+1", "'+a", "'-a", "'@a", "'=a", 'a,"b" c']
    assert rows[0][1:] == ["-1.5", "-2", "0.25"]


def test_markdown_and_latex_hold_no_markup():
    assert table_of("<b>|[a](b) _x_ a_b\n$").markdown().splitlines()[2] == (
        r"| \<b\>\|\[a\](b) \_x\_ a_b \$ | -1.50 [-2.00, 0.25] |"
    )
    assert table_of(r"[\input{a_b}] & 5% ^~#$").latex().splitlines()[4] == (
        r"{[}\textbackslash{}input\{a\_b\}{]} \& 5\% \textasciicircum{}\textasciitilde{}\#\$"
        r" & $-$1.50 [$-$2.00, 0.25] \\"
    )


def test_a_legend_shows_any_name_as_it_is():
    names = ["_hidden", r"$\nonsense{$"]
    with style.styled():
        figure, (axes,) = style.panels(1, 1, 1)
        style.legend(axes, style.looks_of([names])[0])
        figure.draw_without_rendering()  # would raise if it parsed the second
    assert [text.get_text() for text in axes.get_legend().get_texts()] == names


def test_file_names_are_plain_and_distinct():
    names = ["../a/b", "a b", "A/B", "all", "囲碁", "x" * 300]
    assert slugs(names) == ["a-b", "a-b-2", "A-B-3", "all-2", "task", "x" * 100]


def test_a_second_report_replaces_only_the_first(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    Folder(tmp_path).write({"a.csv": b"1", "figures/old.png": b"1", "edited.md": b"1"})
    (tmp_path / "edited.md").write_text("mine")
    Folder(tmp_path).write({"a.csv": b"2"})
    assert (tmp_path / "a.csv").read_text() == "2" and not (tmp_path / "figures/old.png").exists()
    for name in ("notes.txt", "edited.md"):
        with pytest.raises(InputError, match="never overwritten"):
            Folder(tmp_path).write({"a.csv": b"3", name: b"3"})
        assert (tmp_path / name).read_text() == "mine" and (tmp_path / "a.csv").read_text() == "2"


def test_a_changed_list_removes_nothing_outside_the_folder(tmp_path):
    Folder(tmp_path / "out").write({"a": b"1"})
    (tmp_path / "a").write_bytes(b"1")
    listing = tmp_path / "out/.marl-report/files.json"
    listing.write_text(json.dumps(json.loads(listing.read_text())).replace('"a"', '"../a"'))
    Folder(tmp_path / "out").write({})
    assert (tmp_path / "a").exists()


@pytest.mark.parametrize("show", [in_words, score_tables.listed])
def test_settings_are_shown_without_secrets(show):
    text = show(
        {
            "env.kwargs.api_key": "hush",
            "env.kwargs.server": "https://me:hush@host/map?sig=hush",
            "env.wrappers": [{"own.py:Log": {"token": "hush", "mode": "terse"}}],
            "env.kwargs.keys": 3,
            "teams.monkey": "learns",
        }
    )
    assert "hush" not in text
    assert all(kept in text for kept in ("@host/map?", "terse", "keys=3", "monkey=learns"))
