"""What differs between two releases, and the experiment that tells the changes apart."""

import difflib
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from promptlab.content import plain
from promptlab.display import Block, Heading, Shown, Table, Verbatim
from promptlab.errors import PromptlabError
from promptlab.files.documents import dump_yaml
from promptlab.releases.contract import breaks
from promptlab.releases.folder import Root
from promptlab.releases.load import Release, load
from promptlab.values.grid import Variants
from promptlab.values.variant import Variant

if TYPE_CHECKING:
    import pandas as pd

PARTS = {
    "text": ("system", "prompt", "syntax", "extract"),
    "examples": ("examples", "shots"),
    "model": ("model", "endpoint"),
    "parameters": ("parameters",),
    "schemas": ("input_schema", "output_schema", "contract"),
    "retrieval": ("retriever",),
    "tools": ("tools", "guardrails"),
}
_MOST_LINES = 200


@dataclass(frozen=True, repr=False)
class Diff(Shown):
    """The changes from `old` to `new`."""

    old: Variant
    new: Variant

    @cached_property
    def changed(self) -> dict[str, list[str]]:
        """The fields that differ, under each of `PARTS` that has any."""
        old, new = self.old.content, self.new.content

        def differs(field: str) -> bool:  # by hash, as the order of a schema's fields counts
            schema = field in ("input_schema", "output_schema", "tools")
            reordered = schema and self.old.replace(**{field: new.get(field)}) != self.old
            return reordered or old.get(field) != new.get(field)

        found = {part: list(filter(differs, fields)) for part, fields in PARTS.items()}
        return {part: fields for part, fields in found.items() if fields}

    @property
    def warning(self) -> str | None:
        """Says so if several parts changed at once."""
        if len(self.changed) < 2:
            return None
        return (
            f"Several things changed at once ({', '.join(self.changed)}), so a difference in "
            "results cannot be put down to one. This ablation separates them: "
            f"lab.run(lab.diff({_spelt(self.old, 'old')}, {_spelt(self.new, 'new')}).ablation(), "
            "cases, scorers)"
        )

    def ablation(self) -> Variants:
        """The old variant, the old one with each changed part alone, and the new one.

        A part that cannot stand alone, such as a retriever with no `{context}`, is left out.
        """
        family = [self.old.replace(name="old")]
        for part, fields in self.changed.items():
            changes = {field: getattr(self.new, field) for field in fields}
            one = self.old.replace(name=f"new {part}", **changes)
            if one != self.new and (one.retriever is None or one.renderer.has_context):
                family.append(one)
        return Variants([*family, *([self.new.replace(name="new")] if self.changed else [])])

    def _metrics(self) -> list[dict[str, Any]]:
        old, new = (getattr(each, "metrics", {}) for each in (self.old, self.new))
        return [{"field": name, "old": old.get(name), "new": new.get(name)} for name in old | new]

    def to_frame(self) -> "pd.DataFrame":
        """One row for each changed field and each metric: `part`, `field`, `old` and `new`."""
        import pandas as pd

        old, new = plain(self.old.content), plain(self.new.content)
        rows = [
            {"part": part, "field": field, "old": old.get(field), "new": new.get(field)}
            for part, fields in self.changed.items()
            for field in fields
        ]
        rows += [{"part": "metrics", **row} for row in self._metrics()]
        return pd.DataFrame(rows, columns=["part", "field", "old", "new"], dtype=object)

    def blocks(self) -> list[Block]:
        old, new = (getattr(v, "ref", v.name or v.hash[:12]) for v in (self.old, self.new))
        blocks: list[Block] = [Heading(f"{old} → {new}")]
        for part, fields in self.changed.items():
            blocks += [Heading(part.capitalize()), *(Verbatim(self._lines(f)) for f in fields)]
        if not self.changed:
            blocks.append("Their content is the same.")
        if metrics := self._metrics():
            import pandas as pd

            table = pd.DataFrame(metrics).rename(columns={"field": "metric"})
            blocks += [Heading("Metrics"), Table(table)]
            blocks.append("Each is as recorded with its release, perhaps on different cases.")
        if broken := breaks(self.old, self.new):
            blocks.append(f"This breaks callers: it changes the {' and '.join(broken)}.")
        return blocks + ([self.warning] if self.warning else [])

    def _lines(self, field: str) -> str:
        values = [variant.content.get(field) for variant in (self.old, self.new)]
        texts = [v if isinstance(v, str | None) else dump_yaml(plain(v)).rstrip() for v in values]
        old, new = ([] if text is None else text.split("\n") for text in texts)
        lines = list(difflib.unified_diff(old, new, lineterm="", n=2))[3:]
        lines = ["…" if line.startswith("@@") else line for line in lines]
        more = len(lines) - _MOST_LINES
        tail = [f"… and {more:,} more lines; see .to_frame()"] if more > 0 else []
        return "\n".join([f"{field}:", *lines[:_MOST_LINES], *tail])


def _spelt(variant: Variant, otherwise: str) -> str:
    return f'"{variant.ref}"' if isinstance(variant, Release) else otherwise


def diff(a: Variant | str, b: Variant | str, *, root: Root = None) -> Diff:
    """The changes from one release, reference or variant to another.

    >>> old = Variant("{question}", "claude-haiku-5-5")
    >>> diff(old, old.replace(parameters={"effort": "low"})).changed
    {'parameters': ['parameters']}
    """
    old, new = (load(each, root=root) if isinstance(each, str) else each for each in (a, b))
    for each in (old, new):
        if not isinstance(each, Variant):
            raise PromptlabError(f"diff takes variants or references, not {type(each).__name__}.")
    return Diff(old, new)
