"""Test cases: reading them, and splitting them into development and holdout sets."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from promptlab.content import as_text, digest
from promptlab.display import Block, Shown, Table
from promptlab.errors import PromptlabError, listed, unknown
from promptlab.files.columns import find, fold
from promptlab.files.documents import parse_json
from promptlab.files.tables import SHEETS, kind_of, read_records

if TYPE_CHECKING:
    import pandas as pd


class Inputs(dict[str, Any]):
    """A case's inputs, found by name in any letter case: `{question}` reads a column `Question`."""

    def __missing__(self, name: str) -> Any:
        found = find(self, name)
        if found is None:
            raise KeyError(name)
        return self[found]


@dataclass(frozen=True)
class Case:
    """One test. Only the inputs that a template or input schema names are sent to a model."""

    id: str
    inputs: Mapping[str, Any]
    expected: Any = None
    tags: Mapping[str, Any] = field(default_factory=dict)
    group: str | None = None

    def __post_init__(self) -> None:
        tags = self.tags or {}
        if not isinstance(self.inputs, Mapping) or not isinstance(tags, Mapping):
            raise PromptlabError(f"The inputs and tags of case {self.id!r} should be dicts.")
        tidy = _label(self.id), Inputs(self.inputs), tags, _label(self.group) or None
        for name, value in zip(("id", "inputs", "tags", "group"), tidy, strict=True):
            object.__setattr__(self, name, value)

    @cached_property
    def input_hash(self) -> str:
        """Identifies what the case asks, whatever its id."""
        return digest({fold(name): as_text(value) for name, value in self.inputs.items()})[:16]

    @cached_property
    def hash(self) -> str:
        """Identifies what the case asks and expects."""
        return digest([self.input_hash, self.expected])[:16]

    def record(self) -> dict[str, Any]:
        """The case as a row that `read_cases` reads back."""
        row = {"id": self.id, "input": dict(self.inputs), "expected": self.expected}
        return (
            row
            | ({"tags": dict(self.tags)} if self.tags else {})
            | ({} if self.group is None else {"group": self.group})
        )


class Cases(Shown, Sequence[Case]):
    """A set of cases with distinct ids, the date of its file, and the path to that file if any."""

    def __init__(self, cases: Sequence[Case], date: str, source: str | None = None) -> None:
        self._cases, self.date, self.source = tuple(cases), date, source
        if twice := [key for key, n in Counter(case.id for case in cases).items() if n > 1]:
            raise PromptlabError(
                f"Duplicate case id {listed(twice)} in {source or 'the cases'}. "
                "Give each case its own id."
            )

    @cached_property
    def hash(self) -> str:
        """SHA-256 of the cases' content, in any order."""
        return digest(sorted((case.id, case.hash, case.group or "") for case in self))

    def split(self, holdout: float = 0.5, *, seed: int = 0) -> "Split":
        """Development and holdout cases, with about `holdout` of them held out.

        A case's side follows from its content, so adding cases moves none, unless a new case ties
        two groups together. A group, and cases with identical inputs, stay on one side.
        """
        if not 0 < holdout < 1:
            raise PromptlabError(f"holdout={holdout!r} should be a share between 0 and 1.")
        leader: dict[str, str] = {}

        def top(key: str) -> str:
            while (above := leader.get(key, key)) != key:
                leader[key] = leader.get(above, above)
                key = leader[key]
            return key

        for case in self:
            if case.group is not None:  # "+" sorts before any hash, so a group's name leads
                first, second = sorted((top(f"+{case.group}"), top(case.input_hash)))
                leader[second] = first
        held = [int(digest([seed, top(c.input_hash)])[:8], 16) < holdout * 16**8 for c in self]
        if all(held) or not any(held):
            raise PromptlabError(
                f"A split of these {len(self)} cases leaves one side empty. Add cases or groups."
            )
        sides = (
            [c for c, h in zip(self, held, strict=True) if h == side] for side in (False, True)
        )
        return Split(*(Cases(side, self.date, self.source) for side in sides))

    def to_frame(self) -> "pd.DataFrame":
        """One row a case, in columns that `read_cases` reads back."""
        import pandas as pd

        rows = [{"id": case.id, **case.inputs} | case.record() for case in self]
        return pd.DataFrame(rows, dtype=object).drop(columns="input", errors="ignore")

    def blocks(self) -> list[Block]:
        summary = f"{len(self):,} cases, dated {self.date}, hash {self.hash[:12]}"
        return [summary, Table(self[:5].to_frame().map(as_text))]

    @overload
    def __getitem__(self, index: int) -> Case: ...
    @overload
    def __getitem__(self, index: slice) -> "Cases": ...
    def __getitem__(self, index: int | slice) -> "Case | Cases":
        if isinstance(index, slice):
            return Cases(self._cases[index], self.date, self.source)
        return self._cases[index]

    def __iter__(self) -> Iterator[Case]:
        return iter(self._cases)

    def __len__(self) -> int:
        return len(self._cases)

    def __add__(self, other: Sequence[Case]) -> "Cases":
        return read_cases([*self, *other])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self._cases == tuple(other)


class Split(Shown, tuple[Cases, Cases]):
    """Development and holdout cases. It shows the smallest gain that the holdout can detect."""

    def __new__(cls, dev: Cases, holdout: Cases) -> "Split":
        return super().__new__(cls, (dev, holdout))

    def __getnewargs__(self) -> tuple[Cases, Cases]:
        return self[0], self[1]

    def to_frame(self) -> "pd.DataFrame":
        """For each side and for both: the smallest gain in a pass rate that one `decide` finds
        with 80% power, and its chance of finding five points. A group counts as one case.
        """
        import pandas as pd

        from promptlab.stats.power import Noise

        rows = []
        for name, side in {
            "dev": self[0],
            "holdout": self[1],
            "both": [*self[0], *self[1]],
        }.items():
            units = len({case.group or case.hash for case in side})
            rows.append((name, len(side), Noise().gain(units), Noise().power(units, 0.05)))
        return pd.DataFrame(rows, columns=["side", "cases", "smallest_gain", "power_at_5_points"])

    def blocks(self) -> list[Block]:
        from promptlab.stats.power import DISCORDANCE

        frame = self.to_frame()
        blocks: list[Block] = [
            Table(frame, {"power_at_5_points": ".0%"}),
            f"For pass/fail scores on which two variants disagree {DISCORDANCE:.0%} of the time, "
            "with 80% power for the smallest gain; sample_size takes other assumptions.",
        ]
        if (power := frame["power_at_5_points"][1]) < 0.3:
            blocks.append(
                f"This holdout finds a five-point gain only {power:.0%} of the time. Unless you "
                "expect a large gain or will tweak many times, do not split: run every variant on "
                "all the cases and call decide once, which corrects for each of them."
            )
        return blocks


def read_cases(
    source: Any,
    *,
    id: str | None = None,
    expected: str | None = None,
    group: str | None = None,
    tags: str | Sequence[str] = (),
) -> Cases:
    """Read cases from JSONL, JSON, YAML, CSV, TSV, xlsx, a DataFrame or a list of dicts.

    Args:
        source: The file or the rows. A row's inputs are its other columns, or its `input` dict.
        id: The id column; by default `id` or `case_id`, else a hash of the inputs.
        expected: The column of right answers; by default `expected`. A list holds alternatives.
        group: A column whose equal values mark related cases; by default `group`.
        tags: Columns to slice results by, beside any `tags` dict. They remain inputs too.

    >>> read_cases([{"id": "a", "question": "2 + 2?", "expected": "4"}])[0].inputs
    {'question': '2 + 2?'}
    """
    if isinstance(source, Cases):
        return source
    today = date.today().isoformat()
    source = list(source) if isinstance(source, Iterator) else source
    if isinstance(source, Sequence) and source and all(isinstance(c, Case) for c in source):
        return Cases(source, today)
    tags = [tags] if isinstance(tags, str) else list(tags)
    named = [name for name in (id, expected, group, *tags) if name]
    rows = read_records(source, expect=["id", "case_id", "expected", *named])
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    place = str(path or "the cases")
    if not rows:
        raise PromptlabError(f"There are no rows in {place}.")
    if path and kind_of(path) in SHEETS:
        rows = [{fold(name): _unpacked(cell) for name, cell in row.items()} for row in rows]
    columns = _Columns(rows, place, id, expected, group, tags)
    cases, seen = [], Counter[str]()
    for number, row in enumerate(rows, 1):
        case = columns.case(row, number)
        if not columns.id:
            seen[key := case.input_hash] += 1
            case = replace(case, id=key if seen[key] == 1 else f"{key}-{seen[key]}")
        cases.append(case)
    if path is None:
        return Cases(cases, today)
    return Cases(cases, date.fromtimestamp(path.stat().st_mtime).isoformat(), str(path.resolve()))


class _Columns:
    """Which of a table's columns play which part."""

    def __init__(
        self, rows: list[dict[str, Any]], place: str, id: str | None, expected: str | None,
        group: str | None, tags: list[str],
    ) -> None:  # fmt: skip
        rows[:] = map(self._flattened, rows)
        names = list(dict.fromkeys(name for row in rows for name in row))
        for name in (id, expected, group, *tags):
            if name and not find(names, name):
                raise unknown("column", name, names, place)
        self.place = place
        self.id = find(names, *([id] if id else ["id", "case_id"])) or ""
        self.expected = find(names, expected or "expected") or ""
        self.group = find(names, group or "group") or ""
        self.tags = find(names, "tags") or ""
        self.tag_columns = {name: find(names, name) or "" for name in tags}
        self.taken = {self.id, self.expected, self.tags} | ({self.group} if not group else set())

    @staticmethod
    def _flattened(row: dict[str, Any]) -> dict[str, Any]:
        nested = row.get("input", row.get("inputs"))
        if not isinstance(nested, dict):
            return row
        return {k: v for k, v in row.items() if v is not nested} | {"input": Inputs(nested)}

    def case(self, row: dict[str, Any], number: int) -> Case:
        inputs = {name: value for name, value in row.items() if name not in self.taken}
        if isinstance(inputs.get("input"), Inputs):
            inputs = inputs.pop("input") | inputs
        key = _label(row.get(self.id))
        if self.id and not key:
            raise PromptlabError(f"Case {number} in {self.place} has no {self.id}. Give it one.")
        tags = row.get(self.tags) or {}
        if not isinstance(tags, dict):
            tags = {"tags": ", ".join(map(str, tags)) if isinstance(tags, list) else tags}
        tags = tags | {name: row.get(column) for name, column in self.tag_columns.items()}
        tags = {name: tag.strip() if isinstance(tag, str) else tag for name, tag in tags.items()}
        return Case(key, inputs, row.get(self.expected), tags, _label(row.get(self.group)) or None)


def _label(value: Any) -> str:
    """An id as text. Spreadsheets and pandas turn 7 into 7.0."""
    return as_text(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def _unpacked(cell: Any) -> Any:
    """A spreadsheet cell that holds a JSON list or object, as that value."""
    if isinstance(cell, str) and cell.startswith(('["', '{"', "[]")):
        try:
            return parse_json(cell, "a cell")
        except PromptlabError:
            pass
    return cell
