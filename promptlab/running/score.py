"""Scoring stored outputs, with no call to the models that made them."""

from dataclasses import replace
from typing import Any

import pandas as pd

from promptlab.content import as_text
from promptlab.errors import PromptlabError
from promptlab.files.columns import find, need
from promptlab.files.tables import read_table
from promptlab.results.results import COLUMNS, Results, cells, typed
from promptlab.running.calling import asker, budget_notes, judge_calls
from promptlab.running.estimate import estimated
from promptlab.running.options import Options
from promptlab.running.scoring import Scoring, joined
from promptlab.scorers.base import Answer
from promptlab.tracking.log import log_results
from promptlab.values.cases import Case, read_cases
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
    before = data if isinstance(data, Results) else _from_table(data)
    scoring = Scoring(scorers, [*COLUMNS, *before.factors, *before.tags])
    for scorer in scoring.scorers:
        scorer.check(before.cases, [v for v in before.variants.values() if v is not None])
    answers, missed = _answers(before)
    with settings.session() as session:
        judging = judge_calls(session, scoring.scorers, answers)
        settings.allow(estimated(judging, batch=settings.batch))
        session.prepare([call for calls in judging.values() for call in calls])
        columns = scoring.columns(answers, missed, asker(session))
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


def _answers(results: Results) -> tuple[list[Answer], set[int]]:
    cases = {case.id: case for case in results.cases}
    column = {name: cells(results.rows[name]) for name in COLUMNS}
    fields = [name for name in Reply._fields if name in column]
    replies = [
        Reply(**dict(zip(fields, row, strict=True)))
        for row in zip(*(column[name] for name in fields), strict=True)
    ]
    keys = list(zip(column["variant"], column["case_id"], column["repeat"], strict=True))
    texts = column["answer"]
    baseline = {
        key[1:]: text or ""
        for key, text, reply in zip(keys, texts, replies, strict=True)
        if key[0] == results.baseline and reply.error is None
    }
    answers = [
        Answer(
            texts[row] or "", cases[case], name, results.variants[name], repeat, replies[row],
            column["retrieved"][row] or (), column["sources"][row] or (),
            name == results.baseline, baseline.get((case, repeat)),
        )
        for row, (name, case, repeat) in enumerate(keys)
    ]  # fmt: skip
    missed = {row for row, text in enumerate(texts) if text is None and not replies[row].error}
    return answers, missed


def _from_table(data: Any) -> Results:
    """Outputs made elsewhere, as results with no variants behind them."""
    table = read_table(data, expect=["output", "expected", "variant", "case_id"])
    if table.empty:
        raise PromptlabError("There are no rows to score.")
    outputs = [as_text(cell) for cell in cells(table[need(table, "output")])]

    def column(name: str, default: Any) -> list[Any]:
        found = find(table.columns, name)
        return cells(table[found]) if found else [default] * len(table)

    names = [as_text(name).strip() or "output" for name in column("variant", "output")]
    errors = [as_text(error) or None for error in column("error", None)]
    about_replies = [find(table.columns, name) for name in ("id", *COLUMNS) if name != "group"]
    asked = table.drop(columns=[name for name in about_replies if name])
    ids, cases = _cases(asked, find(table.columns, "case_id", "id"), table)
    keys = pd.DataFrame({"variant": names, "case_id": ids})
    texts = [None if error else text for text, error in zip(outputs, errors, strict=True)]
    columns: dict[str, Any] = {name: [None] * len(table) for name in COLUMNS} | {
        "variant": names,
        "case_id": ids,
        "repeat": keys.groupby(["variant", "case_id"]).cumcount().tolist(),
        "output": texts,
        "answer": texts,
        "error": errors,
        "stop_reason": column("stop_reason", None),
        "case_hash": [cases[key].hash for key in ids],
        "group": [cases[key].group for key in ids],
    }
    extra = {name: cells(table[name]) for name in asked.columns if name not in COLUMNS}
    return Results(
        rows=typed(columns | extra, ()),
        variants=dict.fromkeys(names),
        cases=read_cases(list(cases.values())),
    )


def _cases(
    asked: pd.DataFrame, id_column: str | None, table: pd.DataFrame
) -> tuple[list[str], dict[str, Case]]:
    """Each row's case id, and the cases. With no ids, rows that are alike are one case."""
    if id_column is None:
        read = read_cases(asked.assign(id=range(len(asked))))
        return [case.hash for case in read], {
            case.hash: replace(case, id=case.hash) for case in read
        }
    codes, _ = pd.factorize(table[id_column], use_na_sentinel=False)
    first = ~pd.Series(codes).duplicated().to_numpy()
    read = read_cases(asked.assign(id=table[id_column])[first])
    ids = [read[code].id for code in codes.tolist()]
    if expected := find(asked.columns, "expected"):
        given = cells(asked[expected])
        usual = [value for value, is_first in zip(given, first, strict=True) if is_first]
        for key, code, value in zip(ids, codes, given, strict=True):
            if as_text(value) != as_text(usual[code]):
                raise PromptlabError(f"Case {key!r} has different expected answers in two rows.")
    return ids, {case.id: case for case in read}
