"""Making a run's calls, its judges' too, in one session and under a progress bar."""

from collections.abc import Sequence

from promptlab.display import dollars
from promptlab.display.progress import progress
from promptlab.errors import PromptlabError
from promptlab.models.base import Call
from promptlab.models.session import Session, unanswered
from promptlab.scorers.base import Answer, Ask, Job, Scorer
from promptlab.values.reply import NOT_RUN, Reply

_UNMADE = Reply(error="Not run.", stop_reason=NOT_RUN)


def _calls(session: Session, jobs: Sequence[Job]) -> list[Call]:
    calls = session.calls((j.variant, j.variant.render(**j.inputs), j.repeat) for j in jobs)
    for job, call in zip(jobs, calls, strict=True):
        try:
            if job.read and call.reply:
                job.read(job, call.reply)
        except PromptlabError:
            call.reply = None
    return calls


def asker(session: Session) -> Ask:
    """The function through which scorers call models."""

    def ask(jobs: Sequence[Job]) -> list[Reply]:
        calls = _calls(session, jobs)
        session.prepare(calls)
        make_with_progress(session, calls, "Judging")
        return [call.reply or _UNMADE for call in calls]

    return ask


def judge_calls(
    session: Session, scorers: Sequence[Scorer], answers: Sequence[Answer]
) -> dict[str, list[Call]]:
    """The calls that each judge would make about these answers, found by a dry run."""
    found: dict[str, list[Call]] = {}
    for scorer in scorers:
        if scorer.judges:
            calls = found.setdefault(f"judge: {scorer.name}", [])

            def record(jobs: Sequence[Job], calls: list[Call] = calls) -> list[Reply]:
                calls += _calls(session, jobs)
                return [_UNMADE] * len(jobs)

            scorer.score_all([answer for answer in answers if answer.reply.error is None], record)
    return found


def make_with_progress(session: Session, calls: Sequence[Call], what: str) -> None:
    """Make the calls that have no reply yet."""
    if not (total := len(unanswered(calls))):
        return
    before, budget = session.finished, session.budget

    def show() -> None:
        unknown = f" and {budget.unpriced:,} calls of unknown price" if budget.unpriced else ""
        bar.set_postfix_str(f"{dollars(budget.spent)} spent{unknown}", refresh=False)
        bar.update(session.finished - before - bar.n)

    with progress(None, what, total, unit="call", miniters=0, smoothing=0.05) as bar:
        try:
            session.make(calls, show)
        except KeyboardInterrupt as stop:  # Jupyter shows this line in place of a traceback
            said = "KeyboardInterrupt: run this again to resume from the replies that are stored."
            stop._render_traceback_ = lambda: [said]  # type: ignore[attr-defined]
            raise


def budget_notes(session: Session) -> tuple[str, ...]:
    """What to tell a reader if the budget cut the work short."""
    budget = session.budget
    if not budget.exhausted:
        return ()
    unseen = (
        f", and lost replies may have cost {dollars(budget.doubtful)}" if budget.doubtful else ""
    )
    return (
        f"The budget of {dollars(budget.cap)} stopped this run: {dollars(budget.spent)} was spent"
        f"{unseen}. The next call could have passed the cap by running to its max_tokens. "
        "Run again to go on from here.",
    )
