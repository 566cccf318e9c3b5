from types import SimpleNamespace

import pytest

from marl_rllib.report import style


@pytest.fixture
def report(marl, tmp_path, monkeypatch):
    """Gives the folder and what was printed. Figures are drawn, and not saved: that is slow."""
    monkeypatch.setattr(style.Picture, "of", lambda _, name, caption: picture(name, caption))
    folders = (tmp_path / f"report-{number}" for number in range(9))

    def report(*arguments, out=None):
        status, printed, errors = marl("report", *arguments, "--out", out := out or next(folders))
        assert status == 0, errors
        return out, " ".join(printed.split())

    return report


def picture(name, caption):
    return SimpleNamespace(name=name, caption=caption, png=b"", pdf=b"", inches=1)
