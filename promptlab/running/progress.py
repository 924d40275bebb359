"""A progress bar with the time left and the dollars spent."""

import sys
import warnings
from collections.abc import Sequence

from promptlab.models.base import Call
from promptlab.models.session import Session, unanswered


def make_with_progress(session: Session, calls: Sequence[Call], what: str) -> None:
    """Make the calls. The bar appears only if they take more than a moment."""
    if not (total := len(unanswered(calls))):
        return
    with warnings.catch_warnings(action="ignore"):  # tqdm warns when it has no widgets to draw with
        from tqdm.auto import tqdm

    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    before, budget = session.finished, session.budget
    with tqdm(
        desc=what, total=total, unit="call", delay=0.5, mininterval=0.5 if watched else 5,
        miniters=0, smoothing=0.05, leave=False,
    ) as bar:  # fmt: skip

        def show() -> None:
            unknown = f" and {budget.unpriced:,} calls of unknown price" if budget.unpriced else ""
            bar.set_postfix_str(f"${budget.spent:,.4f} spent{unknown}", refresh=False)
            bar.update(session.finished - before - bar.n)

        session.make(calls, show)
