"""`marl export`"""

from pathlib import Path
from typing import Annotated

import typer

from marl_rllib.cli.players import (
    EnvChangesOption,
    OtherEnvOption,
    SampleOption,
    modes_in_words,
    open_trial,
    playing,
)
from marl_rllib.cli.terminal import CheckpointOption, RunArgument, TrialOption, console


def export(
    run: RunArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")],
    onnx: Annotated[
        bool, typer.Option("--onnx", help="Also write an ONNX graph for each team.")
    ] = False,
    sample: SampleOption = None,
    trial: TrialOption = None,
    checkpoint: CheckpointOption = "best",
    env: OtherEnvOption = None,
    changes: EnvChangesOption = None,
) -> None:
    """Write a trained policy as a bundle, to deploy or to share."""
    from marl_rllib.deploy import manifest
    from marl_rllib.play.export import export_bundle
    from marl_rllib.policy.store import own_code

    out = out.expanduser()
    other = open_trial(run, trial, env, changes)[2].env if env or changes else None
    with playing():
        export_bundle(run, out, trial, checkpoint, onnx, other, sample)
    content, files = manifest.read(out)
    origin, teams = content["origin"], content["teams"]
    kinds = dict.fromkeys(kind for team in teams.values() for kind in own_code(team))
    own = "".join(f", {kind}='path/to/file.py:Class'" for kind in kinds)
    source = ", ".join(filter(None, (run, origin["trial"], f"{origin['checkpoint']} policy")))
    screen = console()
    screen.print(f"{source} (step {origin['env_steps']:,})")
    playing_teams = {name: team for name, team in teams.items() if "sample" in team}
    modes = {name: "sampled" if it["sample"] else "greedy" for name, it in playing_teams.items()}
    screen.print(modes_in_words(modes))
    screen.print(f"Wrote {out}: {', '.join([manifest.MANIFEST, *files])}")
    for name, team in teams.items():
        if team["head"] == "controller":
            screen.print(f"The team {name} was played by your controller, which is left out.")
        elif onnx and "onnx" not in team:
            screen.print(f"The team {name} plays at random, and has no graph.")
    screen.print(f"  Deploy it:  marl_rllib.load_policy({str(out)!r}{own})")
    if content["wrappers"]:
        screen.print("  Give your environment its wrappers:  env = policy.wrap(env)")
