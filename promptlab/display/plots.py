"""Figures that show themselves in a notebook and leave pyplot's state alone."""

import io
import textwrap
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text
from numpy.typing import ArrayLike

from promptlab.display.words import UNSURE, inert, width_of
from promptlab.errors import PromptlabError

BLUE, ORANGE, GREEN, RED, GREY = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#777777"
MAX_READINGS, MAX_HEAT_MAP = 60, 120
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


def shortened(name: object, most: int = 48) -> str:
    """A name for an axis or legend. A long one loses its middle: grid names differ at the end."""
    text = " ".join(inert(str(name)).split())
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-most // 2 :]}"


def wrapped(name: object, most: int) -> str:
    """A name on up to about four lines, each about `most` columns wide."""
    text = shortened(name, 4 * most) or " "
    return textwrap.fill(text, most * len(text) // width_of(text))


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


def readings_forest(
    rows: pd.DataFrame,
    estimate: str,
    xlabel: str,
    readings: Sequence[str] = ("better", "worse", UNSURE),
) -> Plot:
    """Plot rows with a `name` and a `reading`; of very many, those with the smallest p-values."""
    if len(rows) > MAX_READINGS:
        xlabel += f" (the {MAX_READINGS} clearest of {len(rows):,})"
        rows = rows.nsmallest(MAX_READINGS, "p_adjusted").sort_index()
    tints = dict(zip(readings, (GREEN, RED, GREY), strict=True))
    colors = [tints[reading] for reading in rows["reading"]]
    plot = forest(
        rows["name"], rows[estimate], rows["low"], rows["high"], xlabel=xlabel, colors=colors
    )
    plot.axes[0].set_xlabel(
        textwrap.fill(xlabel, 42), wrap=False
    )  # wrapping would read $…$ as mathematics
    keys = [Line2D([], [], color=tint, marker="o", label=name) for name, tint in tints.items()]
    plot.legend(handles=keys, loc="outside upper right", ncols=3, frameon=False)
    plot.set_figheight(plot.get_figheight() + 0.3)
    return plot


def heat_map(shares: pd.DataFrame, texts: pd.DataFrame, title: str) -> Plot:
    """A grid of cells, each shaded by its share and labelled with its text unless that is 0."""
    rows, columns = shares.shape
    if max(rows, columns) > MAX_HEAT_MAP:
        raise PromptlabError(
            f"{rows:,} by {columns:,} cells are too many to plot; the most is {MAX_HEAT_MAP} a "
            "side. Read .to_frame()."
        )
    margin = 2.5 + 0.08 * min(48, max(map(len, shares.index)))
    few = columns <= 6  # then there is room to write their names level
    each = 1.4 if few else 0.6 if columns <= 12 else 0.3
    plot, axes = figure(1.3 if few else 3.3, margin + each * columns)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for row, column in np.argwhere(shares.to_numpy() > 0).tolist():
        tint = "white" if shares.to_numpy()[row, column] > 0.55 else "black"
        text = str(texts.iat[row, column])
        axes.text(column, row, text, ha="center", va="center", color=tint, fontsize=9)
    names = [wrapped(name, 16) if few else shortened(name, 36) for name in shares.columns]
    name_rows(plot, shares.index)
    axes.xaxis.tick_top()
    axes.set_xticks(range(columns), names, rotation=0 if few else 90)
    plot.suptitle(title)
    axes.grid(False)
    return plot


def time_axis(axes: Axes) -> None:
    """Label a time axis briefly."""
    axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=9))  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    axes.set_xlabel("Time (UTC)")
