"""Scoring stored outputs, with no call to the models that made them."""

from dataclasses import replace
from itertools import repeat
from typing import Any

from promptlab.results.results import COLUMNS, Results, cells, typed
from promptlab.running.calling import asker, budget_notes, judge_calls
from promptlab.running.estimate import estimated
from promptlab.running.options import Options
from promptlab.running.outputs import read_outputs
from promptlab.running.scoring import Scoring, as_answers, joined
from promptlab.scorers.base import Answer
from promptlab.tracking.log import log_results
from promptlab.values.reply import Reply


def score(data: Any, scorers: Any, **options: Any) -> Results:
    """Score outputs again, or for the first time.

    Args:
        data: `Results`, or a table with `output` and `expected`, and optionally `variant`,
            `case_id` and the inputs. A blank output is an empty reply unless `error` says why.
        scorers: Their metrics come first. Metrics that the results already had are kept.
        **options: As for `run`; they govern judges' calls.
    """
    settings = Options.of(options)
    before = data if isinstance(data, Results) else read_outputs(data)
    scoring = Scoring(scorers, [*COLUMNS, *before.factors, *before.tags])
    for scorer in scoring.scorers:
        scorer.check(before.cases, [v for v in before.variants.values() if v is not None])
    answers = _answers(before)
    with settings.session() as session:
        judging = judge_calls(session, scoring.scorers, answers)
        settings.allow(estimated(judging, batch=settings.batch))
        session.prepare([call for calls in judging.values() for call in calls])
        columns = scoring.columns(answers, asker(session))
    metrics, versions = scoring.metrics(), {s.name: s.version for s in scoring.scorers}
    dropped = {*metrics, *versions, *(c for c, owner in before.owners.items() if owner in versions)}
    dropped &= {*before.metrics, *before.owners}
    kept = [name for name in before.metrics if name not in dropped]
    if kept:
        stale = tuple(f"{name}: " for name in versions)
        for row, (failure, error) in enumerate(
            zip(cells(before.rows["failure"]), cells(before.rows["score_error"]), strict=True)
        ):
            error = "\n".join(e for e in (error or "").split("\n") if not e.startswith(stale))
            columns["failure"][row] = joined(failure, columns["failure"][row])
            columns["score_error"][row] = joined(error, columns["score_error"][row], "\n")
    new = typed({name: [None] * len(answers) for name in metrics} | columns, metrics)
    after = replace(
        before,
        rows=before.rows.drop(columns=list(dropped), errors="ignore").assign(
            **{n: new[n] for n in new.columns}
        ),
        metrics=(*metrics, *kept),
        lower_is_better=tuple(
            name for name in (*metrics, *kept) if metrics.get(name, name in before.lower_is_better)
        ),
        scorers={**before.scorers, **versions},
        owners={c: s for c, s in before.owners.items() if c not in dropped} | scoring.owners(),
        spent_usd=None if session.budget.unpriced else session.budget.spent,
        run_id=None,
        notes=(*before.notes, *budget_notes(session)),
    )
    return log_results(after, settings.name) if settings.log and before.run_id else after


def _answers(results: Results) -> list[Answer]:
    cases = {case.id: case for case in results.cases}
    column = {name: cells(results.rows[name]) for name in COLUMNS}
    kept = (column.get(name, repeat(value)) for name, value in Reply._field_defaults.items())
    rows = zip(
        column["variant"],
        map(cases.__getitem__, column["case_id"]),
        column["repeat"],
        map(Reply, *kept, strict=False),
        column["answer"],
        (hits or () for hits in column["retrieved"]),
        (hits or () for hits in column["sources"]),
        strict=True,
    )
    return as_answers(list(rows), results.variants)
