"""The commands for live traffic: `ab`, `watch` and `prune`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from promptlab.cli.experiments import Direction, Save
from promptlab.errors import PromptlabError

_EXIT_CODES = {"advance": 0, "hold": 3, "roll back": 4}


def ab(
    log: Annotated[Path | None, Argument(help="A request log: a file or a folder.")] = None,
    metric: Annotated[str | None, Argument(help="A column, or p95_latency_ms.")] = None,
    counts: Annotated[
        tuple[str, str] | None,
        Option(help="In place of a log, control then treatment: 5936/8000 1630/2000."),
    ] = None,
    arm: Annotated[str | None, Option(help="The column of arms.")] = None,
    control: Annotated[str | None, Option(help="The arm to compare with.")] = None,
    unit: Annotated[str | None, Option(help="The column of users.")] = None,
    split: Annotated[
        str | None, Option(help="The intended split: 80/20 (control first) or a=80,b=20.")
    ] = None,
    prompt: Annotated[str | None, Option(help="Which prompt, if the log has several.")] = None,
    higher_is_better: Direction = None,
    daily: Annotated[bool, Option("--daily", help="Stay valid when read every day.")] = False,
    planned: Annotated[int | None, Option(help="For --daily, the requests expected.")] = None,
    save: Save = None,
) -> None:
    """Read an A/B test from a log or from four counts."""
    from promptlab import ab as online

    shares = None if split is None else _shares(split)
    if counts and not log:
        first, second = (_numbers(pair.replace(",", ""), "5936/8000") for pair in counts)
        result = online.test_counts(
            first, second, split=shares, higher_is_better=higher_is_better is not False,
            daily=daily, planned=planned,
        )  # fmt: skip
    elif log and not counts:
        result = online.test(
            log, metric, arm=arm, control=control, unit=unit, split=shares, prompt=prompt,
            higher_is_better=higher_is_better, daily=daily, planned=planned,
        )  # fmt: skip
    else:
        raise PromptlabError("Give either a log, or counts such as --counts 5936/8000 1630/2000.")
    print(result)
    if save:
        result.save(save)


def watch(
    name: Annotated[str, Argument(help="The prompt that is being rolled out.")],
    log: Annotated[Path | None, Argument(help="Its log; by default the lab's own.")] = None,
    act: Annotated[bool, Option("--act", help="Advance or roll back, as the answer says.")] = False,
) -> None:
    """Judge a rollout by its rules. Exits with 0 to advance, 3 to hold and 4 to roll back."""
    from promptlab import ab as online

    result = online.watch(name, log, act=act)
    print(result)
    raise Exit(_EXIT_CODES[result.outcome])


def prune(
    days: Annotated[float, Option(help="Keep what is younger than this.")],
    logs: Annotated[Path | None, Option(help="A log folder other than the lab's own.")] = None,
    replies: Annotated[
        bool, Option("--replies", help="Also delete cached replies, which were paid for.")
    ] = False,
) -> None:
    """Delete old request logs and, if asked, old cached replies."""
    from promptlab import ab as online

    removed = online.prune(days, logs=logs, replies=replies)
    print(f"Deleted {removed['logs']:,} days of logs and {removed['replies']:,} cached replies.")


def _shares(text: str) -> list[float] | dict[str, float]:
    if "=" not in text:
        return _numbers(text, "80/20")
    parts = [part.rpartition("=") for part in text.split(",")]
    return {name.strip(): _numbers(share, "a=80,b=20")[0] for name, _, share in parts}


def _numbers(text: str, example: str) -> list[float]:
    try:
        return [float(part) for part in text.split("/")]
    except ValueError:
        raise PromptlabError(f"Cannot read {text!r}. Write it like {example}.") from None
