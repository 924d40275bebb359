"""MLflow's prompt registry: a version for each distinct variant, and aliases that mirror stages."""

import json
import re
from collections.abc import Mapping
from typing import Any

from promptlab.content import digest, plain
from promptlab.values.variant import Variant

_MAX_TEXT = 100_000
_CUT = "\n[Cut to fit the registry. The run's results.json has it whole.]"


def registered_name(name: str) -> str:
    """A name that the registry takes: ASCII letters, digits and `_.-`."""
    safe = re.sub(r"[^A-Za-z0-9_.-]+", "-", name).strip("-.")
    return name if safe == name else f"{safe or 'prompt'}-{digest(name)[:8]}"


def prompt_version(client: Any, name: str, variant: Variant) -> tuple[str, str]:
    """The registry's name and version for a variant's content, registered if it is new."""
    name = registered_name(name)
    found = client.search_model_versions(
        f"name = '{name}' AND tags.`mlflow.prompt.is_prompt` = 'true' "
        f"AND tags.`promptlab.hash` = '{variant.hash}'",
        max_results=1,
    )
    if found:
        return name, str(found[0].version)
    if client.get_prompt(name) is None:
        client.create_prompt(name)
    template = plain(variant.prompt)
    if variant.system is not None:
        turns = [{"role": "user", "content": template}] if isinstance(template, str) else template
        template = [{"role": "system", "content": variant.system}, *turns]
    if not isinstance(template, str) and len(json.dumps(template)) > _MAX_TEXT:
        template = "\n\n".join(f"{turn['role']}: {turn['content']}" for turn in template)
    if len(template) > _MAX_TEXT:
        template = template[: _MAX_TEXT - len(_CUT)] + _CUT
    tags = {"promptlab.hash": variant.hash, "model": variant.content["model"]}
    made = client.create_prompt_version(name, template or " ", variant.name, tags)
    return name, str(made.version)


def point_aliases(client: Any, name: str, aliases: Mapping[str, Variant | None]) -> None:
    """Point each of a prompt's aliases at its variant's version, or remove it if it has none."""
    versions = {
        variant: prompt_version(client, name, variant)[1]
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
