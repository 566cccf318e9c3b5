"""Settings as rows of key, default and help, for `marl list` and the reference."""

from collections.abc import Iterator

import yaml

from marl_rllib.settings import Settings

Row = tuple[str, str, str]


def settings_rows(
    model: type[Settings], defaults: Settings | None = None, prefix: str = ""
) -> Iterator[Row]:
    """Each key with its default and its help, sections flattened."""
    for name, field in model.model_fields.items():
        default = getattr(defaults, name, field.default)
        section = model.section(name)
        text = model.help(name)
        if choices := model.choices(name):
            text += f" ({', '.join(choices)})"
        if section is None:
            yield prefix + name, "" if field.is_required() else flow(default), text
            continue
        if text:
            yield prefix + name, "", text
        yield from settings_rows(
            section,
            default if isinstance(default, section) else None,
            f"{prefix}{name}.{'NAME.' * isinstance(default, dict)}",
        )


def flow(value: object) -> str:
    return (
        yaml.safe_dump(value, default_flow_style=True, sort_keys=False)
        .removesuffix("...\n")
        .strip()
    )
