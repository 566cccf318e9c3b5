"""`marl list`"""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import typer

from marl_rllib.algorithms.registry import ALL_ALGORITHMS, canonical
from marl_rllib.cli.terminal import console, print_json, print_table


def list_(
    algorithm: Annotated[
        str | None, typer.Argument(metavar="[ALGORITHM]", help="Show only this one's settings.")
    ] = None,
    schema: Annotated[
        bool, typer.Option("--schema", help="Print the experiment file's JSON Schema, for editors.")
    ] = False,
) -> None:
    """Show algorithms, settings, built-in environments and suites."""
    from marl_rllib.envs.loading.catalog import SUITES
    from marl_rllib.envs.settings import BUILT_IN
    from marl_rllib.experiment.catalog import entry, rows
    from marl_rllib.experiment.json_schema import file_schema
    from marl_rllib.experiment.reference import general_rows
    from marl_rllib.experiment.schema import Experiment

    if schema:
        print_json(file_schema(Experiment))
        return
    screen = console()
    if algorithm:
        method = entry(algorithm)
        screen.print(f"{canonical(algorithm)}: {method.summary}\n")
        print_table(("--set algorithm.", "default", ""), rows(method.schema))
        return
    methods = {name: entry(name) for name in ALL_ALGORITHMS}
    print_table(
        ("algorithm", "actions", ""),
        ((name, method.actions, method.summary) for name, method in methods.items()),
    )
    screen.print()
    print_table(("built-in environment", ""), ((name, it[1]) for name, it in BUILT_IN.items()))
    screen.print()
    suites = ((f"{name}/{it.example}", name, it.summary) for name, it in SUITES.items())
    print_table(("suite, by example", "extra", ""), suites)
    screen.print()
    general = (row for row in general_rows() if row[0] not in ("algorithm", "format"))
    print_table(("--set", "default", ""), general)
    screen.print()
    print_table(("algorithm", "--set algorithm."), _settings_by_users(methods))
    screen.print("\nFor one algorithm's settings with their defaults and help: marl list qmix")


def _settings_by_users(methods: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Each setting once, beside the algorithms that have it."""
    users: dict[str, list[str]] = {}
    for name, method in methods.items():
        for key in method.schema["properties"]:
            users.setdefault(key, []).append(name)
    for names in sorted(dict.fromkeys(map(tuple, users.values())), key=len, reverse=True):
        keys = (key for key in users if tuple(users[key]) == names)
        yield "all" if len(names) == len(methods) else " ".join(names), " ".join(keys)
