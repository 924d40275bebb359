"""The commands that measure: `run`, `compare` and `check`."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import promptlab as lab

RUN_ID = re.compile("[0-9a-f]{32}")
Fresh = Annotated[bool, Option("--fresh", help="Ask the model again, past the cache.")]
Direction = Annotated[
    bool | None, Option("--higher-is-better/--lower-is-better", help="The good direction.")
]
Save = Annotated[Path | None, Option(help="Write a .html, .csv or .xlsx report.")]


def run(
    refs: Annotated[list[str], Argument(help="Releases, the baseline first: name name@source")],
    cases: Annotated[Path | None, Option(help="By default the prompt's golden set.")] = None,
    scorer: Annotated[
        list[str] | None, Option(help="A name or module:function; by default as in gate.yaml.")
    ] = None,
    repeats: Annotated[int, Option(help="Replies for each case.")] = 1,
    concurrency: Annotated[int | None, Option(help="The most calls in flight.")] = None,
    budget_usd: Annotated[float | None, Option(help="Stop before spending more.")] = None,
    fresh: Fresh = False,
    save: Save = None,
) -> None:
    """Run releases on cases, and log the experiment."""
    from dataclasses import replace

    from promptlab.releases.suite import Suite, named_scorer

    releases = [replace(each, name=each.ref) for each in map(lab.load, refs)]
    suite = Suite(releases[0].folder)
    chosen = suite.read(cases) if cases else next(iter(suite.tier("regression").values()), None)
    if chosen is None:
        raise lab.PromptlabError(f"{suite.folder.path} has no cases in evals/. Pass --cases.")
    scorers = [named_scorer(name, "--scorer") for name in scorer or ()] or suite.scorers(releases)
    results = lab.run(
        releases, chosen, scorers,
        repeats=repeats, concurrency=concurrency, budget_usd=budget_usd, fresh=fresh,
    )  # fmt: skip
    print(results)
    if results.run_id:
        print(f"\nTo decide on this run and export it: promptlab export {results.run_id}")
    if save:
        results.save(save)


def compare(
    source: Annotated[str, Argument(help="A run id, or a file of scores.")],
    metric: Annotated[str | None, Argument(help="By default the first.")] = None,
    baseline: Annotated[str | None, Option(help="By default the first variant.")] = None,
    by: Annotated[str | None, Option(help="A tag or column to slice by.")] = None,
    variant: Annotated[
        list[str] | None, Option(help="In a wide sheet, a variant's column. Repeat it.")
    ] = None,
    group: Annotated[str | None, Option(help="A column that marks related cases.")] = None,
    higher_is_better: Direction = None,
    save: Save = None,
) -> None:
    """Test each variant against the baseline, case by case."""
    data = lab.reopen(source) if RUN_ID.fullmatch(source) else source
    result = lab.compare(
        data, metric, baseline=baseline, by=by, variants=variant or None, group=group,
        higher_is_better=higher_is_better,
    )  # fmt: skip
    print(result)
    if save:
        result.save(save)


def check(
    names: Annotated[list[str] | None, Argument(help="By default every prompt.")] = None,
    since: Annotated[
        str | None, Option(help="A git ref. Run what changed since against production.")
    ] = None,
    every: Annotated[
        bool, Option("--all", help="Run every prompt, and compare releases with their evidence.")
    ] = False,
    tier: Annotated[str | None, Option(help="smoke, regression (the default) or full.")] = None,
    fresh: Fresh = False,
    strict: Annotated[bool, Option("--strict", help="Fail on warnings too.")] = False,
    summary: Annotated[Path | None, Option(help="Write a Markdown summary here.")] = None,
    junit: Annotated[Path | None, Option(help="Write JUnit XML here.")] = None,
) -> None:
    """Validate prompts and test changes, for CI.

    Exits with 1 for a regression, 2 if it could not run, and 3 for an invalid prompt.
    """
    from promptlab.ci import check as checking
    from promptlab.ci.report import CRASH, Finding, Report
    from promptlab.files.text import write_text

    try:
        report = checking.check(
            names or (), since=since, every=every, tier=tier, fresh=fresh, strict=strict
        )
    except lab.PromptlabError as error:  # CI still wants its reports
        report = Report([Finding("lab", "start", CRASH, str(error))])
    print(report)
    for path, text in ((summary, report.markdown()), (junit, report.junit())):
        if path:
            write_text(path, text)
    raise Exit(report.exit_code)
