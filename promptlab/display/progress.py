"""The progress bar that all slow work shares."""

import sys
import warnings
from collections.abc import Iterable
from typing import Any


def progress(
    items: Iterable[Any] | None, label: str, total: int | None = None, **options: Any
) -> Any:
    """A tqdm bar that appears only if the work takes more than a moment, and seldom in a log."""
    with warnings.catch_warnings(action="ignore"):  # tqdm warns when it has no widgets to draw with
        from tqdm.auto import tqdm

    watched = sys.stderr.isatty() or in_notebook()
    pause = 0.5 if watched else 5
    return tqdm(items, label, total, leave=False, delay=pause, mininterval=pause, **options)


def in_notebook() -> bool:
    """Whether this process is a Jupyter kernel."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")
