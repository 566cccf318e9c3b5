"""Result files of format 1, which do not sign the settings that they hide."""

import re
from contextlib import suppress
from typing import Any

from marl_rllib.files import UNREADABLE
from marl_rllib.migrations.experiments import upgraded
from marl_rllib.redaction import WITHHELD
from marl_rllib.report.hidden import Flat, Unsigned, identity, texts_in
from marl_rllib.report.names import slug
from marl_rllib.report.settings import flat
from marl_rllib.storage import Place


def upgraded_experiment(experiment: dict[str, Any], version: int) -> dict[str, Any]:
    """In format 1, a name such as keys_collected counted as a secret."""
    experiment = upgraded(experiment, by_a_run=True)
    if version == 1:
        with suppress(*UNREADABLE):
            for env in (experiment["env"], experiment["evaluation"].get("env", {})):
                for key in ("metrics", "entities"):
                    if WITHHELD in str(env.get(key)):
                        del env[key]
    return experiment


def settings_of_format_1(settings: Flat, experiment: dict[str, Any], file: Place) -> Flat:
    """`experiment` is as it was stored, with the metrics that upgrading it drops."""
    settings = settings | flat({"env": {"metrics": experiment.get("env", {}).get("metrics", {})}})
    return {key: _unsigned(key, value, file) for key, value in settings.items()}


def _unsigned(key: str, value: Any, file: Place) -> Any:
    """Only the number in a file's name tells settings that look the same apart."""
    label = slug(f"{key.rpartition('.')[2]} {value}")
    numbered = re.search(rf"{re.escape(label)}-(\d+)-", file.name)
    number, texts = numbered[1] if numbered else "", list(texts_in(value))
    names_file = "kwargs" in key and any(re.fullmatch(r"[^/]+\.[A-Za-z]\w*", it) for it in texts)
    if names_file or key.endswith("frozen.run") or WITHHELD in identity(value):
        return Unsigned(value, f"{file.parent.resolve()} {number}")  # another report's may differ
    return Unsigned(value, number) if number or any(".py" in it for it in texts) else value
