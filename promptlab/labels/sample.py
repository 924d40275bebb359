"""A random sample of answers for people to label, and the labels that it has so far."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

import pandas as pd

from promptlab.content import as_text, digest
from promptlab.display import Block, Heading, Shown, Table
from promptlab.errors import PromptlabError, unknown
from promptlab.files.documents import dump_yaml
from promptlab.files.text import write_text
from promptlab.labels.store import FORMAT, Label, read_labels, save_labels
from promptlab.results.results import Results
from promptlab.scorers.judging.judges import Judge
from promptlab.scorers.judging.rubric import BETTER, Criteria, Rubric, rubric, shown_inputs
from promptlab.store.root import find_root, user_name
from promptlab.validation import check_number

TAGS = ("wrong", "incomplete", "made up", "format", "unsafe")
_LIKERT = {1: "useless", 2: "poor", 3: "fair", 4: "good", 5: "excellent"}
_KINDS = {
    "pairwise": Rubric({"better": BETTER}, None),
    "pass_fail": rubric("The answer is correct.", (0, 1)),
    "likert": rubric({"quality": _LIKERT}, (1, 5)),
    "rubric": rubric(None, (0, 10)),
}


@dataclass(frozen=True)
class Item:
    """All that a rater sees at once: one answer, or two to choose between."""

    inputs: Mapping[str, str]
    reference: str | None
    answers: Sequence[str]

    @cached_property
    def id(self) -> str:
        """A hash of what is shown. The letter keeps a spreadsheet from reading it as a number."""
        return "x" + digest([self.inputs, self.reference, self.answers])[:15]


@dataclass(frozen=True)
class _Drawn:
    """A sampled reply. Without an item, it is the baseline's own text, and ties unseen."""

    key: Mapping[str, Any]
    item: Item | None
    second: bool = False


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Labels(Shown):
    """A sample made by `label`. Its labels are read from `folder` at each use, so all count."""

    results: Results
    rubric: Rubric
    variants: tuple[str, ...]
    n: int
    rater: str
    tags: tuple[str, ...]
    inputs: Sequence[str] | None
    folder: Path

    def widget(self) -> Any:
        """Label in the notebook, from the first item that this rater has not finished."""
        from promptlab.labels.widget import Labeller

        return Labeller(self)

    def export_sheet(self, path: str | os.PathLike[str]) -> Path:
        """Write the sample as a blind `.xlsx` or `.csv` to fill in. No file is overwritten."""
        from promptlab.labels.spreadsheet import export_sheet

        return export_sheet(self, Path(path))

    def import_sheet(self, source: Any, *, rater: str) -> "Labels":
        """Save a filled-in sheet as one rater's labels. If any cell is wrong, nothing is saved."""
        from promptlab.labels.spreadsheet import read_sheet

        replace(self, rater=_rater(rater)).record(read_sheet(self, source))
        return self

    def record(self, changes: Mapping[str, Mapping[str, Any]]) -> None:
        """Save this rater's `scores`, `tags` or `note`, by item id."""
        save_labels(self.folder, self.rater, changes)
        if not (path := self.folder / "question.yaml").exists():
            write_text(path, dump_yaml({"format": FORMAT} | asdict(self.rubric)))

    def items(self, cases: int | None) -> Iterator[Item]:
        """What to label in so many cases, or in all. An answer given twice comes once."""
        seen = set()
        for drawn in islice(self._draw(), cases):
            for item in sorted((d.item for d in drawn if d.item), key=lambda item: item.id):
                if item.id not in seen:
                    seen.add(item.id)
                    yield item

    def finished(self, label: Label | None) -> bool:
        """Whether a label has a score for every criterion."""
        return label is not None and label.scores.keys() >= self.rubric.criteria.keys()

    def to_frame(self) -> pd.DataFrame:
        """One row for each labelled reply and rater. It names the variants: it is not blind.

        `label` is the mean over criteria, or a choice as a win rate. `random` is false after the
        first case that was skipped, since what people skip is seldom a random part.
        """
        saved, rows, unbroken = read_labels(self.folder), [], True
        waiting = set(saved)
        for number, drawn in enumerate(self._draw()):
            if not waiting and (not unbroken or number >= self.n or not saved):
                break
            ids = [d.item.id for d in drawn if d.item]
            waiting -= set(ids)
            done = {i: [x for x in saved.get(i, {}).values() if self.finished(x)] for i in ids}
            unbroken = unbroken and all(done.values())
            for d in drawn:
                said = [self._row(x, d.second) for x in done[d.item.id]] if d.item else []
                if d.item is None and (unbroken or any(done.values())):
                    said = [{"label": 0.5}]
                rows += [{**d.key, **row, "random": unbroken} for row in said]
        each = [f"label_{name}" for name in self.rubric.criteria if len(self.rubric.criteria) > 1]
        keys = ["variant", "case_id", "repeat"]
        frame = pd.DataFrame(
            rows, columns=[*keys, "rater", "label", *each, "tags", "note", "random"]
        )
        frame = frame.merge(self.results.rows[[*keys, "output"]], on=keys)
        return frame.assign(output_hash=frame.output.map(output_hash))

    def blocks(self) -> list[Block]:
        saved, items, frame = read_labels(self.folder), list(self.items(self.n)), self.to_frame()
        raters = [r for i in items for r, x in saved.get(i.id, {}).items() if self.finished(x)]
        progress = ", ".join(f"{name} {raters.count(name)}" for name in sorted(set(raters)))
        blocks: list[Block] = [
            Heading(f"Labels: {len(items):,} items from {min(self.n, len(self._replies)):,} cases"),
            f"Labelled: {progress or 'none yet'}. Label with .widget() or .export_sheet(path). "
            f"Labels are kept in {self.folder.parent.name}/{self.folder.name}.",
        ]
        if raters:
            means = frame.groupby(["variant", "case_id"]).label.mean().groupby("variant")
            tagged = frame.explode("tags").groupby(["variant", "tags"]).case_id.nunique()
            table = means.agg(cases="size", mean="mean").join(tagged.unstack().add_prefix("tag: "))
            counts = {name: ".0f" for name in table.columns if name.startswith("tag: ")}
            blocks.append(Table(table.fillna(0).reset_index(), counts))
        return blocks

    def _row(self, label: Label, second: bool) -> dict[str, Any]:
        scores = {f"label_{name}": label.scores[name] for name in self.rubric.criteria}
        mean = 1 - fmean(scores.values()) if second else fmean(scores.values())
        return {
            "rater": label.rater,
            "label": mean,
            "tags": label.tags,
            "note": label.note,
        } | scores

    @cached_property
    def _replies(self) -> list[tuple[str, list[tuple[str, int, str]]]]:
        """Each case's replies, in an order that no score, variant or added case can change."""
        rows = self.results.rows
        rows = rows[rows.variant.isin(self.variants) & rows.error.isna() & rows.output.notna()]
        texts = rows.answer.fillna("")  # as scorers see them
        cases: dict[str, list[tuple[str, int, str]]] = {}
        for case, *reply in zip(rows.case_id, rows.variant, rows["repeat"], texts, strict=True):
            cases.setdefault(case, []).append(tuple(reply))
        return sorted(cases.items(), key=lambda entry: digest(["label", entry[0]]))

    def _draw(self) -> Iterator[list[_Drawn]]:
        """For each case in turn, every variant's first reply."""
        cases = {case.id: case for case in self.results.cases}
        variants = [self.results.variants[name] for name in self.variants]
        for case_id, replies in self._replies:
            case, drawn = cases[case_id], dict[str, _Drawn]()
            inputs = shown_inputs(case, variants, self.inputs)
            reference = None if case.expected is None else as_text(case.expected)
            baseline = {n: text for name, n, text in replies if name == self.results.baseline}
            for name, repeat, text in sorted(replies):
                answers = [text]
                if self.rubric.scale is None:
                    if repeat not in baseline:
                        continue
                    answers = sorted({text, baseline[repeat]}, key=lambda t: digest([inputs, t]))
                tie = self.rubric.scale is None and len(answers) == 1
                item = None if tie else Item(inputs, reference, answers)
                key = {"variant": name, "case_id": case_id, "repeat": repeat}
                drawn.setdefault(name, _Drawn(key, item, answers[0] != text))
            yield list(drawn.values())


def label(
    results: Results,
    ask: Judge | str = "pass_fail",
    *,
    criteria: Criteria | None = None,
    n: int = 50,
    variants: Sequence[str] | None = None,
    rater: str | None = None,
    tags: Sequence[str] = TAGS,
    inputs: Sequence[str] | None = None,
) -> Labels:
    """Draw `n` random cases for people to label blind. The same results give the same sample.

    Args:
        ask: A judge, to ask people what it was asked; or `"pass_fail"`, `"likert"` (1 to 5),
            `"rubric"` (0 to 10) or `"pairwise"` (against the baseline).
        criteria: Your own wording of the question, as for `RubricJudge`.
        variants: The challengers to label beside the baseline; all by default.
        rater: Who is labelling. By default git's `user.name`, else the login name.
        tags: Kinds of error that a rater may mark on a single answer.
        inputs: The inputs to show. By default, those that the variants were sent.
    """
    if not isinstance(results, Results):
        raise PromptlabError("label needs Results. Make them from a table with score(table, ...).")
    check_number("n", n, 1, whole=True)
    if isinstance(ask, Judge):
        asked, inputs = ask.rubric, ask.inputs if inputs is None else inputs
    elif not isinstance(ask, str) or (asked := _KINDS.get(ask)) is None:  # type: ignore[assignment]
        raise unknown("kind of label", ask, _KINDS, "label (describe your own with criteria=)")
    if criteria is not None and asked.scale is None:
        asked = replace(asked, criteria={"better": as_text(criteria)})
    elif criteria is not None and asked.scale is not None:
        asked = rubric(criteria, asked.scale, asked.task)
    chosen = [variants] if isinstance(variants, str) else variants or list(results.variants)
    for name in set(chosen) - results.variants.keys():
        raise unknown("variant", name, results.variants)
    root = find_root()
    kind = next((kind for kind, known in _KINDS.items() if known.scale == asked.scale), "rubric")
    labels = Labels(
        results=results,
        rubric=asked,
        variants=tuple(dict.fromkeys([results.baseline, *chosen])),
        n=n,
        rater=_rater(rater or user_name(root)),
        tags=() if asked.scale is None else (tags,) if isinstance(tags, str) else tuple(tags),
        inputs=inputs,
        folder=root / "labels" / f"{kind}-{digest(asdict(asked))[:8]}",
    )
    if next(labels.items(n), None) is None:
        cause = "no answer" if asked.scale else "no answer that differs from the baseline's"
        raise PromptlabError(f"The sample of {n} cases has {cause}, so there is nothing to label.")
    return labels


def output_hash(output: object) -> str:
    """Ties a row of labels to its reply, in a form that survives a spreadsheet."""
    return "x" + digest(as_text(output).split())[:15]


def _rater(name: str) -> str:
    if not isinstance(name, str) or not name.strip():
        raise PromptlabError(f"rater={name!r} should be the name of whoever labels.")
    return name.strip()
