"""Running every variant on every case."""

from collections.abc import Mapping, Sequence
from typing import Any

from promptlab.results.results import Results
from promptlab.running.estimate import Estimate
from promptlab.running.runner import Runner
from promptlab.values.variant import Variant


def run(
    variants: Variant | Sequence[Variant],
    cases: Any,
    scorers: Any = (),
    *,
    repeats: int = 1,
    concurrency: int | None = None,
    budget_usd: float | None = None,
    prices: Mapping[str, Mapping[str, float]] | None = None,
    rate_share: float = 1.0,
    timeout: float | None = None,
    batch: bool = False,
    fresh: bool = False,
    name: str | None = None,
    log: bool = True,
) -> Results:
    """Run variants on cases, score the replies, and log the experiment to MLflow.

    Every case is checked against every variant before anything is spent. Each reply is stored as
    it arrives, so running again resumes. A call that fails is a row with an error.

    Args:
        variants: The baseline first.
        cases: Cases, or anything that `read_cases` reads.
        scorers: Functions `(output, case)`. The first gives the metric that analyses default to.
        repeats: Replies to draw for each case.
        concurrency: The most calls in flight. By default it adapts to the service.
        budget_usd: A hard cap on new spending, judges included. A run above $10 needs one.
        prices: Dollars for a million tokens, by model, where they are not public:
            `{"my-model": {"input": 2, "output": 8, "cache_read": 0.5}}`.
        rate_share: The share of each model's rate limit to use, leaving the rest to production.
        timeout: Seconds to wait for a hosted reply. By default it grows with `max_tokens`.
        batch: Use Anthropic's Message Batches: half the price, within a day.
        fresh: Ask again even where a reply is cached; the new reply takes its place.
        name: The experiment's name in MLflow. By default it is the prompt's.
        log: Whether to log to MLflow.

    >>> import promptlab as lab
    >>> shout = lab.Variant("{word}", lambda messages: messages[-1]["content"].upper())
    >>> cases = [{"word": "yes", "expected": "YES"}]
    >>> lab.run(shout, cases, [lab.scorers.exact_match], log=False).to_frame()["output"][0]
    'YES'
    """
    with Runner(
        variants, cases, scorers, repeats=repeats, concurrency=concurrency, budget_usd=budget_usd,
        prices=prices, rate_share=rate_share, timeout=timeout, batch=batch, fresh=fresh, name=name,
        log=log,
    ) as runner:  # fmt: skip
        runner.advance(runner.variants, runner.cases)
        return runner.finish()


def estimate(
    variants: Variant | Sequence[Variant], cases: Any, scorers: Any = (), **options: Any
) -> Estimate:
    """The calls, tokens and dollars that `run` would need for the same arguments.

    It calls no model and needs no key. Input tokens are reckoned from the requests' length, and
    output tokens from the variant's cached replies if it has any.
    """
    with Runner(variants, cases, scorers, **options) as runner:
        return runner.estimate
