"""The calls that scorers make, through the same session as the variants' own."""

from collections.abc import Sequence

from promptlab.errors import PromptlabError
from promptlab.models.base import Call
from promptlab.models.session import Session
from promptlab.running.progress import make_with_progress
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
