"""What compiling adds to the start of a run, with empty caches and with full ones."""

import statistics
import tempfile
from collections.abc import Iterator

import peers
from common import Measure
from contenders.work import WORKS
from racing import Command, contender, rounds, running

# We keep JAX's under XDG_CACHE_HOME. torch keeps its precompiled headers under TMPDIR.
CACHES = ("TORCHINDUCTOR_CACHE_DIR", "XDG_CACHE_HOME", "TMPDIR")


def _seconds(command: Command, caches: str) -> float:
    command = ["env", "-u", "JAX_COMPILATION_CACHE_DIR", *command]
    with running(command, variables=dict.fromkeys(CACHES, caches)) as process:
        return process.answer()


def start_up(name: str) -> Iterator[Measure]:
    ours, peer = contender("first_batches", name), peers.jaxmarl(name, "compile")
    cold, cached, theirs = [], [], []
    for _ in range(rounds(3)):
        with tempfile.TemporaryDirectory() as caches:
            cold.append(_seconds(ours, caches))
            cached.append(_seconds(ours, caches))
        if peer:
            with tempfile.TemporaryDirectory() as caches:
                theirs.append(_seconds(peer, caches))
    title = f"Cold compiling for {WORKS[name].title}"
    if peer:
        detail = " against ".join(f"{statistics.median(each):.1f} s" for each in (cold, theirs))
        ratios = [a / b for a, b in zip(cold, theirs, strict=True)]
        yield Measure(f"{title}, over JaxMARL's", ratios, "×", detail, most=2)
    else:
        yield Measure(title, cold, " s", peers.NO_JAXMARL)
    yield Measure("Ours with full caches", cached, " s")
