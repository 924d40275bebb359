"""How a prompt is tested: the `check` section of its gate.yaml, and its case sets."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

from promptlab.content import digest
from promptlab.errors import PromptlabError, unknown
from promptlab.files.tables import DOCUMENTS, SHEETS
from promptlab.releases.folder import Folder
from promptlab.releases.load import Release
from promptlab.releases.package import eval_files
from promptlab.releases.records import Record, version_key
from promptlab.validation import Kinds, check_number, checked
from promptlab.values.cases import Case, Cases, read_cases
from promptlab.values.gate import read_section
from promptlab.values.variant import Variant

TIERS = ("smoke", "regression", "full")
_KEYS: Kinds = {
    "cases": dict, "columns": dict, "scorers": list, "tolerance": (float, int, dict),
    "smoke_cases": int, "repeats": int, "budget_usd": (float, int), "fallback_models": list,
    "max_age_days": int, "not_personal": list,
}  # fmt: skip
_COLUMNS: Kinds = {"id": str, "expected": str, "group": str, "tags": (list, str)}
_FALLBACK: Kinds = {"model": str, "parameters": dict, "endpoint": str}
_DEFAULTS: Record = {"tolerance": 0.02, "smoke_cases": 20, "repeats": 1, "max_age_days": 180}


class Suite:
    """A prompt's case sets and scorers, and its `settings` with the defaults filled in."""

    def __init__(self, folder: Folder) -> None:
        self.folder, self.place = folder, f"check of {folder.gate}"
        self.settings = _DEFAULTS | checked(read_section(folder.gate, "check"), _KEYS, self.place)
        self._columns = checked(self.settings.get("columns", {}), _COLUMNS, self.place)
        for key in _DEFAULTS:
            value = self.settings[key]
            for each in value.values() if isinstance(value, dict) else [value]:
                check_number(f"{key} in {self.place}", each, 0 if key == "tolerance" else 1)

    @cached_property
    def files(self) -> dict[str, Path]:
        """Case sets by name: those listed, else the latest of each `evals/NAME.vN.jsonl`."""
        folder = self.folder
        if named := self.settings.get("cases"):
            return {name: folder.inside(path, folder.gate) for name, path in named.items()}
        if folder.manifest.exists() and (listed := eval_files(folder)):
            return listed
        found = [p for p in folder.path.glob("evals/[!.]*") if p.suffix in (*DOCUMENTS, *SHEETS)]

        def edition(path: Path) -> tuple[Any, ...]:
            last = path.stem.partition(".v")[2]
            return version_key(last) if last.isdecimal() else (0,), path.name

        return {path.name.split(".")[0]: path for path in sorted(found, key=edition)}

    @cached_property
    def sets(self) -> dict[str, Cases]:
        """The cases of each of `files`."""
        return {name: self.read(path) for name, path in self.files.items()}

    def read(self, path: Path) -> Cases:
        """Cases, by this prompt's names for their columns."""
        return read_cases(path, **self._columns)

    def tier(self, tier: str) -> dict[str, Cases]:
        """The sets that a tier runs: a fixed sample of the golden set, all of it, or every set."""
        if tier == "full" or not self.sets:
            return self.sets
        name = "golden" if "golden" in self.sets else next(iter(self.sets))
        cases = self.sets[name]
        if tier == "smoke":
            drawn = sorted(cases, key=lambda case: digest(["smoke", case.id]))
            cases = Cases(drawn[: self.settings["smoke_cases"]], cases.date, cases.source)
        return {name: cases}

    def scorers(self, releases: Sequence[Release]) -> list[Any]:
        """Those listed, else those of the latest evidence, else exact match."""
        used = (each.get("scorers") for release in releases for each in release.evidence[::-1])
        names = self.settings.get("scorers") or next(filter(None, used), ["exact_match"])
        return [named_scorer(name, f"scorers in {self.place}") for name in names]

    def fallbacks(self, release: Release) -> list[Variant]:
        """The release on each fallback model, which may bring its own parameters and endpoint."""
        found = []
        for given in self.settings.get("fallback_models", ()):
            keys = {"model": given} if isinstance(given, str) else given
            changes = {"endpoint": None} | checked(keys, _FALLBACK, self.place, "model")
            found.append(release.replace(name=f"{release.ref} on {keys['model']}", **changes))
        return found

    def tolerances(self, metric: str) -> Record:
        """How far each metric may fall. A bare number is for the main `metric`."""
        given = self.settings["tolerance"]
        return given if isinstance(given, dict) else {metric: given}

    def locate(self, cases: Cases) -> Record:
        """Where cases are in the lab: a file, and for a part of it a bit for each row, in hex."""
        root, used = self.folder.root, {(case.id, case.hash) for case in cases}
        path = Path(cases.source or "")
        inside = path.is_relative_to(root)
        for candidate in [path] if inside else self.files.values():
            with suppress(PromptlabError, ValueError):  # the file may have changed since
                rows = reversed(self.read(candidate))
                bits = "".join("01"[(case.id, case.hash) in used] for case in rows)
                if bits.count("1") == len(used):
                    found = {"cases_file": candidate.relative_to(root).as_posix()}
                    return found | {"cases_rows": f"{int(bits, 2):x}" if "0" in bits else None}
        return {}

    def cases_of(self, evidence: Mapping[str, Any]) -> Cases | None:
        """The very cases of a verdict, if the lab still has them."""
        found = list(self.sets.values())
        path = (self.folder.root / str(evidence.get("cases_file"))).resolve()
        if path.is_file() and path.is_relative_to(self.folder.root):
            found.insert(0, self.read(path))
        with suppress(ValueError):
            bits = f"{int(str(evidence.get('cases_rows', 0)), 16):b}"[::-1]
            for whole in found:
                part: list[Case] = [c for c, bit in zip(whole, bits, strict=False) if bit == "1"]
                for cases in (whole, Cases(part, whole.date, whole.source)):
                    if cases.hash == evidence.get("cases_hash"):
                        return cases
        return None


def named_scorer(given: Any, place: str) -> Any:
    """A scorer from `name`, `{name: {option: value}}` or `module:function`."""
    from promptlab import scorers

    one = isinstance(given, dict) and len(given) == 1
    name, options = next(iter(given.items())) if one else (str(given), None)
    module, _, function = str(name).rpartition(":")
    known = [each for each in scorers.__all__ if each not in ("Answer", "Score", "Scorer")]
    if not module and name not in known:
        raise unknown("scorer", name, known, place)
    try:
        scorer = getattr(import_module(module) if module else scorers, function)
        return scorer(**options) if options else scorer
    except (ImportError, AttributeError, TypeError) as error:
        raise PromptlabError(f"Cannot use the scorer {name} in {place}: {error}.") from error
