"""What the commands share: consoles, tables, and the options that pick a policy."""

import errno
import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Annotated, Any, TextIO, cast

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from marl_rllib.messages import plain

RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="The run's folder or URI.")]
AlgoOption = Annotated[str | None, typer.Option(help="An algorithm; see `marl list`.")]
EnvOption = Annotated[
    str | None, typer.Option(help="A module, path/to/file.py:name, or another id.")
]
StepsOption = Annotated[
    str | None, typer.Option(help="Environment steps, such as 500k.", show_default="1M")
]
DataOption = Annotated[
    list[str] | None,
    typer.Option(metavar="PATH", help="A dataset to learn from first. Repeat it to mix several."),
]
SeedOption = Annotated[
    str | None, typer.Option(help="A seed, or several: 0,1,2.", show_default="0")
]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Set any key: algorithm.lr=3e-4."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else.")]
TrialOption = Annotated[
    str | None,
    typer.Option(help="A trial's name or seed.", show_default="the first, or a sweep's best"),
]
AddressOption = Annotated[
    str | None,
    typer.Option(
        metavar="HOST:PORT|auto", help="Join this Ray cluster.", show_default="a local Ray"
    ),
]
DebugOption = Annotated[
    bool, typer.Option("--debug", help="Train in this process, so that breakpoints work.")
]
CheckpointOption = Annotated[str, typer.Option(help="best, last, or the step of an evaluation.")]


class PlainStream:
    """Stands in for sys.stdout or sys.stderr, and keeps out the escape codes of users' text."""

    def __init__(self, stream: TextIO) -> None:
        self.unfiltered = stream

    def write(self, text: str) -> int:
        self.unfiltered.write(plain(text))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.unfiltered, name)


class _LosableStream:
    """Once a write has failed, all that follows is discarded."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        with self._losing():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._losing():
            self._stream.flush()

    @contextmanager
    def _losing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.EIO, errno.EPIPE):
                raise
            with Path(os.devnull).open("wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def outliving_the_terminal() -> Iterator[None]:
    """A terminal that closes, or a `tee` that a signal ends, raises no error meanwhile."""

    def losable(stream: TextIO) -> TextIO:
        return cast(TextIO, PlainStream(cast(TextIO, _LosableStream(_unfiltered(stream)))))

    with redirect_stdout(losable(sys.stdout)), redirect_stderr(losable(sys.stderr)):
        yield


def _unfiltered(stream: TextIO | PlainStream) -> TextIO:
    return stream.unfiltered if isinstance(stream, PlainStream) else stream


class _PlainConsole(Console):
    """Its own codes, for bars and bold type, are the only ones that it writes."""

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(plain(text), **options)


def console(stderr: bool = False) -> Console:
    """Markup is off, so that users' text is shown as they wrote it."""
    file = _unfiltered(sys.stderr if stderr else sys.stdout)
    width = None if file.isatty() else 120
    return _PlainConsole(
        file=file, markup=False, emoji=False, highlight=False, soft_wrap=True, width=width
    )


def print_table(
    headers: Iterable[str], rows: Iterable[Iterable[str]], numbers_from: int = 99
) -> None:
    """Columns from `numbers_from` on are aligned right, bar a sweep's values."""
    table = Table(box=None, header_style="bold", pad_edge=False)
    for index, header in enumerate(headers):
        numeric = index >= numbers_from and header != "values"
        table.add_column(header, justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    console().print(table, soft_wrap=False)


def print_json(content: Any) -> None:
    print(json.dumps(content, indent=2))
