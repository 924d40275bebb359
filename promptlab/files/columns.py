"""Finding a table's columns by name, and reading their cells as numbers."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from promptlab.errors import PromptlabError, unknown
from promptlab.files.text import fold

if TYPE_CHECKING:
    import pandas as pd

_WORDS = dict.fromkeys(["true", "yes", "y", "pass"], "1") | dict.fromkeys(
    ["false", "no", "n", "fail"], "0"
)
_BLANKS = ["", "na", "n/a", "#n/a", "nan", "none", "null", "-"]


def find(columns: Iterable[str], *names: str) -> str | None:
    """The column that goes by the first of these names, in any letter case or spacing."""
    folded = {fold(column): column for column in columns}
    return next((folded[fold(name)] for name in names if fold(name) in folded), None)


def need(frame: "pd.DataFrame", *names: str) -> str:
    """As `find`, with an error if the table has no such column."""
    found = find(frame.columns, *names)
    if found is None:
        raise unknown("column", names[0], frame.columns, frame.attrs.get("place", "the table"))
    return found


def numbers(frame: "pd.DataFrame", column: str) -> "pd.Series[float]":
    """A column as floats: blank is NaN, TRUE and yes are 1, `0,5` and `50%` are 0.5.

    A cell that is no number, or that could be either of two (`1,234`), is an error.
    """
    import numpy as np
    import pandas as pd

    def refuse(row: int, cause: str) -> PromptlabError:
        place = frame.attrs.get("place", "the table")
        value = str(cells.iloc[row])
        return PromptlabError(f"{place}, row {cells.index[row]}: {column} is {value!r}, {cause}")

    cells = frame[column]
    if pd.api.types.is_numeric_dtype(cells):
        values = cells.to_numpy(float, na_value=np.nan)
    else:
        codes, spellings = pd.factorize(cells.astype(str))
        text = pd.Series(spellings).str.strip().str.lower().replace(_WORDS)
        text = text.str.replace("\u2212", "-").str.replace("[ \u00a0\u202f$€£]", "", regex=True)
        percent, text = text.str.endswith("%"), text.str.removesuffix("%")
        decimal, doubt = _decimal_mark(text, frame.attrs.get("separator"))
        if doubt.any():
            raise refuse(
                int((codes == doubt.argmax()).argmax()),
                "where the mark could be decimal or for thousands. Write it like 1234 or 1.2340.",
            )
        grouped = text.str.fullmatch(r"[-+]?[1-9]\d{0,2}(%s\d{3})+(\D\d+)?" % _OTHER[decimal])  # noqa: UP031
        text = text.mask(grouped, text.str.replace(_OTHER[decimal], "", regex=True))
        parsed = pd.to_numeric(text.str.replace(decimal, "."), errors="coerce")
        if (bad := parsed.isna() & ~text.isin(_BLANKS)).any():
            raise refuse(int((codes == bad.argmax()).argmax()), "which is not a number.")
        values = np.append(parsed.mask(percent, parsed / 100).to_numpy(float), np.nan)[codes]
    if np.isinf(values).any():
        raise refuse(int(np.isinf(values).argmax()), "which is not finite. Blank it or mend it.")
    return pd.Series(values, cells.index, name=column)


_OTHER = {".": ",", ",": r"\."}


def _decimal_mark(text: "pd.Series[str]", separator: str | None) -> tuple[str, "pd.Series[bool]"]:
    """The column's decimal mark, and the cells whose meaning it leaves in doubt."""
    either = text.str.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
    sure = text[~either]
    if sure.str.contains(r"^[^,]*,\d+(?:e[-+]?\d+)?$|\.\d{3}\.\d{3}$").any():
        return ",", either & False
    if sure.str.contains(r"^[^.]*\.\d+(?:e[-+]?\d+)?$|,\d{3},\d{3}$").any():
        return ".", either & False
    return ".", either & (text.str.contains(",") | (separator == ";"))
