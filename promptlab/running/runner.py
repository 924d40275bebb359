"""An experiment in progress: checked whole before any call, then advanced in one step or many."""

import time
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple, Self

import pandas as pd

from promptlab.content import as_text
from promptlab.errors import PromptlabError, listed
from promptlab.models.base import Call
from promptlab.models.dispatch import OVER_BUDGET
from promptlab.privacy.secrets import known_secrets, without
from promptlab.results.results import COLUMNS, Results, typed
from promptlab.running.calling import asker, budget_notes, judge_calls, make_with_progress
from promptlab.running.estimate import ASSUMED_OUTPUT_TOKENS, Estimate, estimated
from promptlab.running.options import Options
from promptlab.running.scoring import Replied, Scoring, as_answers
from promptlab.scorers.base import Answer
from promptlab.store.root import find_root
from promptlab.store.tries import record_tries
from promptlab.tracking.log import log_results
from promptlab.values.cases import Case, read_cases
from promptlab.values.reply import Reply
from promptlab.values.retriever import Passage
from promptlab.values.variant import Variant

MAX_CALLS = 2_000_000
_CASES_AT_ONCE = 10_000  # bounds the memory that rendering and scoring take


class _Row(NamedTuple):
    name: str
    case: Case
    repeat: int
    retrieved: Sequence[Passage]
    call: Call


class Runner:
    """Runs variants on cases. Entering it checks everything that can be checked for free."""

    def __init__(self, variants: Any, cases: Any, scorers: Any = (), **options: Any) -> None:
        self._started = time.perf_counter()
        self.options = Options.of(options)
        self.variants, self.cases = _named(variants), read_cases(cases)
        size = len(self.variants) * len(self.cases) * self.options.repeats
        if not 0 < size <= MAX_CALLS:
            raise PromptlabError(
                f"This run has {size:,} calls; it needs from 1 to {MAX_CALLS:,}. "
                "Change the number of variants, cases or repeats."
            )
        factors = dict.fromkeys(name for v in self.variants.values() for name in v.factors)
        self._factors = {f: f"factor_{f}" if f in COLUMNS else f for f in factors}
        tags = dict.fromkeys(name for case in self.cases for name in case.tags)
        self._tags = {t: f"tag_{t}" if t in COLUMNS or t in factors else t for t in tags}
        self._scoring = Scoring(scorers, [*COLUMNS, *self._factors.values(), *self._tags.values()])
        self._frames: list[pd.DataFrame] = []
        self._used: set[Call] = set()
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._session = stack.enter_context(self.options.session())
            for variant in self.variants.values():
                self._session.model(variant)
            for scorer in self._scoring.scorers:
                scorer.check(self.cases, list(self.variants.values()))
            self._rows = self._plan()
            self.estimate = self._estimate(self._rows.keys())
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.__exit__(*error)

    @property
    def stopped(self) -> bool:
        """Whether the budget has ended the run."""
        return self._session.budget.exhausted

    def _plan(self) -> dict[str, list[_Row]]:
        """Each case's rows, with the variants side by side so that drift hits all alike."""
        rows: dict[str, list[_Row]] = {case.id: [] for case in self.cases}
        distinct: dict[str, Call] = {}
        for start in range(0, len(self.cases), _CASES_AT_ONCE):
            cases = self.cases[start : start + _CASES_AT_ONCE]
            inputs, places = [c.inputs for c in cases], [f"case {c.id!r}" for c in cases]
            rendered = {n: v.renderer.render(inputs, places) for n, v in self.variants.items()}
            cells = [
                (name, case, repeat, rendered[name][position])
                for position, case in enumerate(cases)
                for repeat in range(self.options.repeats)
                for name in self.variants
            ]
            calls = self._session.calls((self.variants[n], m.messages, r) for n, _, r, m in cells)
            for (name, case, repeat, sent), call in zip(cells, calls, strict=True):
                if call.reply:
                    call.answer(call.reply)
                call = distinct.setdefault(call.key, call) if call.key else call
                rows[case.id].append(_Row(name, case, repeat, sent.retrieved, call))
        return rows

    def _estimate(self, case_ids: Iterable[str]) -> Estimate:
        rows = [row for key in case_ids for row in self._rows[key]]
        calls: dict[str, list[Call]] = {name: [] for name in self.variants}
        for row in rows:
            calls[row.name].append(row.call)
        self._judging = {}
        if any(scorer.judges for scorer in self._scoring.scorers):
            self._judging = judge_calls(self._session, self._scoring.scorers, self._answers(rows))
        return estimated(calls | self._judging, batch=self.options.batch)

    def advance(self, names: Iterable[str], cases: Sequence[Case]) -> None:
        """Get and score the replies of these variants to these cases."""
        session, wanted = self._session, set(names)
        if not self._frames:
            self.options.allow(self.estimate)
            calls = [row.call for rows in self._rows.values() for row in rows]
            session.prepare(calls + [call for own in self._judging.values() for call in own])
        if self.options.budget_usd is not None:
            cases = sorted(cases, key=lambda case: case.input_hash)  # a cut leaves a fair sample
        position = 0
        while position < len(cases):
            step = cases[position : position + self._stride()]
            position += len(step)
            rows = [row for case in step for row in self._rows[case.id] if row.name in wanted]
            make_with_progress(session, [row.call for row in rows], "Calling models")
            part = len(rows) // len(step) * _CASES_AT_ONCE
            self._frames += [self._frame(rows[n : n + part]) for n in range(0, len(rows), part)]

    def _stride(self) -> int:
        """How many cases to take on at once, so that the budget has room left to judge them."""
        each, left = self.estimate.known_usd / len(self.cases), self._session.budget.left
        if not self._judging or self.stopped or left >= 4 * each * len(self.cases):
            return len(self.cases)
        return max(1, int(left / each / 4))

    def _answers(self, rows: Sequence[_Row]) -> list[Answer]:
        """What scorers see. A call still to be made gets a stand-in, for estimates."""
        replied: list[Replied] = []
        for position, (name, case, repeat, hits, call) in enumerate(rows):
            reply = call.reply or Reply(f"{position} " + "word " * (ASSUMED_OUTPUT_TOKENS // 2))
            text = reply.output
            if call.reply and text is not None:
                text = self.variants[name].answer(text)
            ids, sources = ([h.id for h in hits], [h.source for h in hits]) if hits else ((), ())
            replied.append((name, case, repeat, reply, text, ids, sources))
        return as_answers(replied, self.variants)

    def _frame(self, rows: Sequence[_Row]) -> pd.DataFrame:
        answers = self._answers(rows)
        replies = [answer.reply for answer in answers]
        columns: dict[str, Any] = dict(zip(Reply._fields, zip(*replies, strict=True), strict=False))
        cached = []
        for row, reply in zip(rows, replies, strict=True):  # a twin of an earlier row costs nothing
            cached.append(reply.cached or (row.call in self._used and reply.error is None))
            self._used.add(row.call)
        labels = {n: (v.hash, getattr(v, "version", None)) for n, v in self.variants.items()}
        columns |= {
            "variant": [row.name for row in rows],
            "case_id": [row.case.id for row in rows],
            "repeat": [row.repeat for row in rows],
            "answer": [answer.text if answer.found else None for answer in answers],
            "cached": cached,
            "variant_hash": [labels[row.name][0] for row in rows],
            "version": [labels[row.name][1] for row in rows],
            "retrieved": [answer.retrieved or None for answer in answers],
            "sources": [answer.sources or None for answer in answers],
            "case_hash": [row.case.hash for row in rows],
            "group": [row.case.group for row in rows],
        }
        columns = {name: columns.get(name) for name in COLUMNS}
        for factor, name in self._factors.items():
            columns[name] = [self.variants[row.name].factors.get(factor) for row in rows]
        for tag, name in self._tags.items():
            columns[name] = [row.case.tags.get(tag) for row in rows]
        columns |= self._scoring.columns(answers, asker(self._session))
        return typed(columns, self._scoring.metrics())

    def results(self) -> Results:
        """The rows so far, by variant, then case, then repeat."""
        rows, metrics = pd.concat(self._frames, ignore_index=True), self._scoring.metrics()
        self._frames = [rows]
        order = pd.DataFrame({
            "variant": pd.Index(list(self.variants)).get_indexer(pd.Index(rows["variant"])),
            "case": pd.Index(list(self._rows)).get_indexer(pd.Index(rows["case_id"])),
        }).sort_values(["variant", "case"]).index  # fmt: skip
        fixed = [*COLUMNS, *self._factors.values(), *self._tags.values(), *metrics]
        reasons = [name for name in rows if name not in fixed and rows[name].notna().any()]
        budget = self._session.budget
        return Results(
            rows=rows.loc[order].reindex(columns=[*fixed, *reasons]).reset_index(drop=True),
            variants=self.variants,
            cases=self.cases,
            metrics=tuple(metrics),
            factors=tuple(self._factors.values()),
            tags=tuple(self._tags.values()),
            lower_is_better=tuple(name for name, lower in metrics.items() if lower),
            scorers={scorer.name: scorer.version for scorer in self._scoring.scorers},
            owners=self._scoring.owners(),
            spent_usd=None if budget.unpriced else budget.spent,
            calls=int((rows["error"] != OVER_BUDGET.error).sum()),
            seconds=time.perf_counter() - self._started,
            concurrency=self._session.concurrency,
            notes=budget_notes(self._session),
        )

    def finish(self, *, notes: Sequence[str] = (), **race: Any) -> Results:
        """Record the tries, log to MLflow, and give the results, with a race's plan and winner."""
        results = self.results()
        results = replace(results, notes=(*results.notes, *notes), **race)
        for spent in (self._rows, self._used, self._frames):  # makes room for logging
            spent.clear()
        record_tries(find_root(), list(self.variants.values()), self.cases, results.rows)
        return log_results(results, self.options.name) if self.options.log else results


def _named(given: Any) -> dict[str, Variant]:
    """Variants by their labels: a name, with the version where two releases share it."""
    variants = (
        list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    )
    secrets = known_secrets()
    for variant in variants:
        if not isinstance(variant, Variant):
            raise PromptlabError(f"{variant!r:.60} is not a Variant. Pass a list of variants.")
        if without(secrets, text := as_text(variant.content)) != text:
            raise PromptlabError(
                f"{variant.name or 'A variant'} holds a key from the environment, which would be "
                "logged and exported with it. Take the key out."
            )
    counts = Counter(variant.name for variant in variants)
    names = []
    for position, variant in enumerate(variants):
        version = getattr(variant, "version", None) if counts[variant.name] > 1 else None
        name = variant.name or (f"variant {position + 1}" if position else "baseline")
        names.append(f"{name}@{version}" if version else name)
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise PromptlabError(
            f"More than one variant is named {listed(twice)}. Rename with .replace(name=...)."
        )
    return dict(zip(names, variants, strict=True))
