"""Results as one JSON document: the artifact that an experiment reopens from."""

import json
from dataclasses import fields
from pathlib import Path
from typing import Any

from promptlab.privacy.secrets import known_secrets, without
from promptlab.results.results import Results, cells, typed
from promptlab.validation import check_format
from promptlab.values.cases import Case, Cases
from promptlab.values.variant import Variant

FORMAT = 1
FILE_NAME = "results.json"
_PLAIN = [f.name for f in fields(Results) if f.name not in ("rows", "variants", "cases", "run_id")]


def dump_results(results: Results, about: dict[str, str]) -> str:
    """The document. `about` holds the experiment's name, time and commit."""
    cases = results.cases
    document = {
        "format": FORMAT,
        "about": about,
        **{name: getattr(results, name) for name in _PLAIN},
        "variants": {
            name: v and {"content": v.content, "origin": v.origin, "factors": v.factors}
            for name, v in results.variants.items()
        },
        "cases": {"date": cases.date, "rows": [case.record() for case in cases]},
    }
    secrets = known_secrets()

    def text(value: Any) -> str:
        return without(secrets, json.dumps(value, default=str, separators=(",", ":")))

    # A column at a time, since all the cells at once would take several times the memory.
    rows = ",".join(f"{text(name)}:{text(cells(column))}" for name, column in results.rows.items())
    return f'{text(document)[:-1]},"rows":{{{rows}}}}}'


def load_results(text: str, root: Path) -> tuple[Results, dict[str, str]]:
    """The results in a document, and what it says about them. No model or corpus is touched."""
    document = json.loads(text)
    check_format(document, FORMAT, "This experiment")
    rest: dict[str, Any] = {name: document[name] for name in _PLAIN if name in document}
    rest |= {name: tuple(value) for name, value in rest.items() if isinstance(value, list)}
    cases = [
        Case(row["id"], row["input"], row["expected"], row.get("tags", {}), row.get("group"))
        for row in document["cases"]["rows"]
    ]
    results = Results(
        rows=typed(document["rows"], document["metrics"]),
        variants={
            name: v
            and Variant(
                **Variant.arguments(v["content"], root, usable=False),
                name=name,
                origin=v["origin"],
                factors=v["factors"],
            )
            for name, v in document["variants"].items()
        },
        cases=Cases(cases, document["cases"]["date"]),
        **rest,
    )
    return results, document["about"]
