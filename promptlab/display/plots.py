"""Figures that show themselves in a notebook and leave pyplot's state alone."""

import io
import textwrap
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.typing import ArrayLike

from promptlab.display.shown import columns, inert

BLUE, ORANGE, GREEN, RED, GREY = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#777777"
_CJK_FONTS = (
    "Noto Sans CJK KR", "Noto Sans CJK JP", "Noto Sans KR", "Apple SD Gothic Neo", "AppleGothic",
    "Malgun Gothic", "NanumGothic",
)  # fmt: skip


class Plot(Figure):
    """A figure whose text is never read as mathematics and may be in Korean."""

    def draw(self, renderer: Any) -> None:
        for text in self.findobj(Text):
            text.set(parse_math=False, fontfamily=_fonts())
        super().draw(renderer)

    def _repr_png_(self) -> bytes:
        self.savefig(picture := io.BytesIO(), format="png")
        return picture.getvalue()


@cache
def _fonts() -> list[str]:
    installed = font_manager.fontManager.get_font_names()
    return ["DejaVu Sans", *[name for name in _CJK_FONTS if name in installed][:1]]


def figure(height: float = 4, width: float = 8) -> tuple[Plot, Axes]:
    """An empty plot in the house style. It has a white ground, to be legible in any theme."""
    plot = Plot(figsize=(width, height), dpi=100, layout="constrained", facecolor="white")
    axes = plot.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.set_axisbelow(True)
    return plot, axes


def label(name: object, most: int = 48) -> str:
    """A name for an axis or legend. A long one loses its middle: grid names differ at the end."""
    text = " ".join(inert(str(name)).split())
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-most // 2 :]}"


def wrapped(name: object, most: int) -> str:
    """A name on up to about four lines, each about `most` columns wide."""
    text = label(name, 4 * most) or " "
    return textwrap.fill(text, most * len(text) // columns(text))


def name_rows(plot: Plot, names: Iterable[object]) -> None:
    """Name a plot's rows from the top down, and add the height that they need."""
    axes, texts = plot.axes[0], [wrapped(name, 48) for name in names]
    axes.set_yticks(range(len(texts)), texts)
    axes.set_ylim(len(texts) - 0.5, -0.5)
    breaks = max((text.count("\n") for text in texts), default=0)
    plot.set_figheight(plot.get_figheight() + len(texts) * (0.3 + 0.17 * breaks))


def forest(
    names: Iterable[object],
    estimate: ArrayLike,
    low: ArrayLike,
    high: ArrayLike,
    *,
    xlabel: str,
    reference: float | None = 0,
    colors: Iterable[str] | None = None,
) -> Plot:
    """One estimate with its interval a row, top to bottom, beside a reference line."""
    rows = np.arange(np.size(estimate))
    tints = list(colors or [BLUE] * len(rows))
    plot, axes = figure(1.1)
    axes.hlines(rows, low, high, colors=tints, linewidth=2)
    axes.scatter(estimate, rows, color=tints, zorder=3)
    if reference is not None:
        axes.axvline(reference, color=GREY, linewidth=1, linestyle="--")
    name_rows(plot, names)
    axes.tick_params(labeltop=len(rows) > 30)  # the scale at the foot is a screen away
    axes.set_xlabel(wrapped(xlabel, 56))
    return plot
