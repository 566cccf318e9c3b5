"""The code in the manual's pages."""

import re
import shlex

from tests.support.paths import ROOT


def write_files(page, folder):
    """Saves each Python block that begins with a file's name."""
    text = (ROOT / "docs" / page).read_text()
    for name, code in re.findall(r"```python\n# (\w+\.py)\n(.*?)```", text, re.S):
        (folder / name).write_text(code)


def commands(page):
    """The arguments of each `marl` command in a block."""
    return [
        shlex.split(line)
        for line in re.findall(r"^marl (.*)", (ROOT / "docs" / page).read_text(), re.M)
    ]
