"""A result as one self-contained web page, for people with no Python."""

import base64
import html
from contextlib import suppress
from datetime import date
from pathlib import Path

from promptlab.display.shown import Block, Heading, Shown, Table, for_browser
from promptlab.errors import PromptlabError
from promptlab.files.text import write_text

REPORT_ROWS = 1000
_KEY = {
    "95% interval": "where the score would probably lie on many more cases like these",
    "n": "how many cases, replies or users a row rests on",
    "mean": "the variant's average score",
    "baseline_mean": "the average score of the baseline, which the others are measured against",
    "diff": "the variant's figure minus the baseline's",
    "low": "the least that the true figure plausibly is",
    "high": "the most that the true figure plausibly is",
    "p_adjusted": "how often luck alone would give so large a gap, allowing for all that was tried",
    "wins": "cases on which the variant did better than the baseline",
    "losses": "cases on which it did worse",
}
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
:root {{ color-scheme: light dark }}
body {{ font: 15px/1.45 system-ui, sans-serif; max-width: 75em; margin: 2em auto; padding: 0 1em }}
table {{ border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums }}
th, td {{ padding: .3em .7em; border-bottom: 1px solid rgba(128,128,128,.3) }}
img {{ max-width: min(100%, 55em) }}
</style>
<h2>{title}</h2>
{body}
<p><small>Saved by promptlab on {today}.</small></p>
</html>
"""


def save_report(result: Shown, path: Path) -> None:
    """Write the result with its plot, a key to its columns, and what was tested."""
    blocks = result.blocks()
    body = for_browser(blocks, rows=REPORT_ROWS)
    if plot := getattr(result, "plot", None):
        with suppress(PromptlabError):  # this one has nothing to plot
            picture = base64.b64encode(plot()._repr_png_()).decode()
            body += f'<img alt="The figures above as a plot" src="data:image/png;base64,{picture}">'
    body += for_browser(_key(blocks) + result.appendix(), rows=0)
    write_text(path, _PAGE.format(title=html.escape(path.stem), body=body, today=date.today()))


def _key(blocks: list[Block]) -> list[Block]:
    used = {name for block in blocks if isinstance(block, Table) for name in block.frame}
    meanings = [f"{name}: {meaning}." for name, meaning in _KEY.items() if name in used]
    return [Heading("What the columns mean"), *meanings] if meanings else []
