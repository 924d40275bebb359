"""Aliases in MLflow's prompt registry, such as `production`. They only ever mirror the files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from promptlab.tracking.prompts import prompt_version, registered_name
from promptlab.values.variant import Variant


def point(client: Any, root: Path, name: str, aliases: Mapping[str, Variant | None]) -> None:
    """Point each of a prompt's aliases at its variant's version, or remove it if it has none."""
    versions = {
        variant: prompt_version(client, root, name, variant)[1]
        for variant in dict.fromkeys(aliases.values())
        if variant is not None
    }
    name = registered_name(name)
    if not versions and client.get_prompt(name) is None:
        return
    for alias, variant in aliases.items():
        if variant is None:
            client.delete_prompt_alias(name, alias)
        else:
            client.set_prompt_alias(name, alias, int(versions[variant]))
