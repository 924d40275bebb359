"""Making calls under a progress bar with the time left and the dollars spent."""

from collections.abc import Sequence

from promptlab.display import dollars
from promptlab.display.progress import progress
from promptlab.models.base import Call
from promptlab.models.session import Session, unanswered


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
