"""Finding a table's columns by name, and reading their cells as numbers, labels or dates."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from promptlab.errors import PromptlabError, unknown

if TYPE_CHECKING:
    import pandas as pd

_WORDS = dict.fromkeys(["true", "yes", "y", "pass", "✓", "✔", "✅"], "1") | dict.fromkeys(
    ["false", "no", "n", "fail", "✗", "✘", "❌"], "0"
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

    cells = frame[column]
    if pd.api.types.is_numeric_dtype(cells):
        values = cells.to_numpy(float, na_value=np.nan)
    elif (values := _cast(frame, column, "float64")) is None:
        if cells.dtype == object:  # a real number is spelt so that no mark in it can be mistaken
            cells = cells.map(lambda c: f"{c:.17e}" if isinstance(c, float) and c % 1 else c)
        codes, text, _ = _spellings(cells)
        text = text.str.replace("[\u00a0\u202f'’$€£₩]", "", regex=True).str.normalize("NFKC")
        text = text.str.lower().replace(_WORDS).str.replace("\u2212", "-")
        if "_" in fold(column):  # `812 ms` under latency_ms
            text = text.str.removesuffix(" " + fold(column).rpartition("_")[2])
        text = text.str.replace(r"^\((.*\d.*)\)$", r"-\1", regex=True)
        text = text.str.strip().str.replace(r" (\d{3})\b", r"\1", regex=True)
        percent, text = text.str.endswith("%"), text.str.removesuffix("%").str.strip()
        decimal, doubt = _decimal_mark(text, frame.attrs.get("separator"))
        cause = "where the mark could be decimal or for thousands. Write it like 1234 or 1.2340."
        _refuse(frame, column, doubt, cause, codes)
        grouped = text.str.fullmatch(r"[-+]?[1-9]\d{0,2}(%s\d{3})+(\D\d+)?" % _OTHER[decimal])  # noqa: UP031
        text = text.mask(grouped, text.str.replace(_OTHER[decimal], "", regex=True))
        parsed = pd.to_numeric(text.str.replace(decimal, "."), errors="coerce")
        _refuse(frame, column, parsed.isna() & ~text.isin(_BLANKS), "which is not a number.", codes)
        values = np.append(parsed.mask(percent, parsed / 100).to_numpy(float), np.nan)[codes]
    if cells.dtype.kind not in "biu":
        _refuse(frame, column, np.isinf(values), "which is not finite. Blank it or mend it.")
    return pd.Series(values, cells.index, name=column, copy=False)


def holds_numbers(column: "pd.Series[Any]") -> bool:
    """Whether a column is meant to hold numbers. One mistyped cell must not make it text."""
    import pandas as pd

    if pd.api.types.is_numeric_dtype(column):
        return bool(column.count())
    for cell in column.dropna().head(200).astype(str).unique()[:4]:
        with suppress(PromptlabError):
            if numbers(pd.DataFrame({"cell": [cell]}), "cell").count():
                return True
    return False


def coded(
    frame: "pd.DataFrame", column: str, *, exact: bool = False
) -> tuple[Any, "pd.Series[str]"]:
    """A column as codes (-1 for blank) and the names they stand for, each as first spelt.

    7, 7.0 and " 7" are one label. Unless `exact`, as for ids, so are `Base` and `base`.
    """
    import numpy as np
    import pandas as pd

    codes, text, tidied = _spellings(frame[column])
    if exact and not tidied:
        return codes, text
    keys = text if exact else text.str.normalize("NFKC").str.lower()
    merged = pd.factorize(keys.mask(text == ""))[0]
    names = text[(merged >= 0) & ~pd.Series(merged).duplicated()].reset_index(drop=True)
    if len(names) < len(text):
        codes = np.append(merged, -1).astype(codes.dtype)[codes]
    return codes, names


def identities(frame: "pd.DataFrame", column: str) -> Any:
    """Codes that group a column of ids as `coded(exact=True)` does, but faster if it is long."""
    import numpy as np
    import pandas as pd
    import pyarrow as pa
    import pyarrow.compute as pc

    cells = frame[column]
    if cells.dtype.kind in "iuf":
        return pd.factorize(cells)[0]
    if not isinstance(cells.dtype, pd.StringDtype) or len(cells) < 100_000:
        return coded(frame, column, exact=True)[0]
    # Numbers are quicker to tell apart than text, so each id is hashed, eight bytes at a time. Of
    # a million ids, two share a hash in about one table in 40 million.
    text, hashes = pa.chunked_array(pa.array(cells, pa.large_string())), np.zeros(len(cells), "u8")
    masks = np.array([2 ** (8 * n) - 1 for n in range(9)], "u8")
    for start in range(0, len(cells), 2**15):
        part = pc.utf8_trim_whitespace(text.slice(start, 2**15).fill_null("")).combine_chunks()
        edges = np.frombuffer(part.buffers()[1], "i8")[: len(part) + 1]
        data, sizes = part.buffers()[2].to_pybytes() + bytes(8), np.diff(edges)
        if sizes.max() > 128:
            return coded(frame, column, exact=True)[0]
        words = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))
        mixed = sizes.astype("u8") * np.uint64(0xBF58476D1CE4E5B9)
        for at in range(0, sizes.max(), 8):
            word = words[np.minimum(edges[:-1] + at, len(words) - 1)]
            step = (mixed ^ word & masks[(sizes - at).clip(0, 8)]) * np.uint64(0x9E3779B97F4A7C15)
            mixed = np.where(sizes > at, step ^ step >> np.uint64(29), mixed)
        hashes[start : start + len(part)] = mixed
    # Most hashes get a slot of a table to themselves; only those that lose theirs are looked up.
    slot, table = (hashes >> np.uint64(42)).view("i8"), np.zeros(2**22, "u8")
    table[slot] = hashes
    taken = np.cumsum(table != 0, dtype="i4") - 1
    codes, lost = taken[slot], np.flatnonzero(table[slot] != hashes)
    codes[lost] = taken[-1] + 1 + pd.factorize(hashes[lost])[0]
    codes[hashes == 0] = -1
    return codes


def dates(frame: "pd.DataFrame", column: str) -> "pd.Series[pd.Timestamp]":
    """A column as times in UTC, which is also how a time with no zone is read. Blank is NaT.

    It reads ISO 8601, month names, Korean dates, Unix times and Excel's day numbers. For
    `01/02/2027`, another cell must settle whether the day comes first.
    """
    import pandas as pd

    cells = frame[column]
    if pd.api.types.is_numeric_dtype(cells):
        return _from_numbers(frame, column)
    if cells.dtype.kind == "M":
        return pd.to_datetime(cells, utc=True, cache=False)
    for zone in ("UTC", None):
        if (cast := _cast(frame, column, "timestamp", zone)) is not None:
            return pd.Series(cast, cells.index, name=column).dt.tz_localize("UTC")
    codes, text, _ = _spellings(cells)
    blank = text.str.lower().isin([*_BLANKS, "nat"])
    if text[~blank].str.fullmatch(r"\d+([.,]\d+)?").all():
        return _from_numbers(frame, column)
    for pattern, standard in _DATE_SPELLINGS:
        text = text.str.replace(pattern, standard, regex=True)
    parts = text.str.extract(_YEAR_LAST).astype(float)
    day_first, month_first = parts[0] > 12, parts[1] > 12
    if day_first.any() == month_first.any():
        doubt = month_first if day_first.any() else parts[0].notna() & (parts[0] != parts[1])
        cause = "where the day or the month could come first. Write dates like 2027-01-31."
        _refuse(frame, column, doubt, cause, codes)
    order = r"\3-\2-\1" if day_first.any() else r"\3-\1-\2"
    text = text.str.replace(_YEAR_LAST, order, regex=True)
    text = text.mask(parts[0].notna(), text.str.replace(r"^(\d\d-)", r"20\1", regex=True))
    parsed = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce").dt.as_unit("us")
    # With no year in a cell, the lenient parser would supply one.
    if (rest := parsed.isna() & text.str.contains(r"\d{4}|\d-[A-Za-z]{3}-\d\d")).any():
        parsed[rest] = pd.to_datetime(text[rest], format="mixed", utc=True, errors="coerce")
    cause = "which is not a date. Write it like 2027-01-31 14:30."
    _refuse(frame, column, parsed.isna() & ~blank, cause, codes)
    return pd.Series(parsed.array.take(codes, allow_fill=True), cells.index, name=column)


_YEAR_LAST = r"^(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4}|\d\d)\b"
_DATE_SPELLINGS = (
    ("[\u00a0\u202f]", " "),
    (r"^(\d{4})[년./] ?(\d\d?)[월./] ?(\d\d?)[일.]?", r"\1-\2-\3"),
    (r"오전 ?([\d:]+)", r"\1 AM"),
    (r"오후 ?([\d:]+)", r"\1 PM"),
    (r"(:\d\d),(\d)", r"\1.\2"),
    (r" ?(?:GMT|UTC)([-+]\d)", r" \1"),  # the lenient parser would turn this offset round
)


def _from_numbers(frame: "pd.DataFrame", column: str) -> "pd.Series[pd.Timestamp]":
    import numpy as np
    import pandas as pd

    values = numbers(frame, column)
    if values.dropna().between(19_000_101, 21_001_231).all():
        found = pd.to_datetime(values, format="%Y%m%d", utc=True, errors="coerce")
    else:
        # Seconds, ms, µs and ns since 1970 are far enough apart in size to be told apart.
        seconds = values / 1000.0 ** np.floor(np.log10(values.clip(lower=1) / 1e8) / 3).clip(0)
        seconds = seconds.mask(values.between(30_000, 80_000), (values - 25_569) * 86_400)
        milliseconds = (seconds.where(seconds.between(3e8, 5e9)) * 1000).round()
        found = pd.to_datetime(milliseconds, unit="ms", utc=True)
    cause = "which is not a date. Write it like 2027-01-31 14:30."
    _refuse(frame, column, found.isna() & values.notna(), cause)
    return found


def _spellings(cells: "pd.Series[Any]") -> tuple[Any, "pd.Series[str]", bool]:
    """Each cell's code (-1 if missing), the distinct cells as trimmed text, and if any changed."""
    import numpy as np
    import pandas as pd

    if isinstance(cells.dtype, pd.CategoricalDtype):
        codes, distinct = cells.cat.codes.to_numpy(), cells.cat.categories
    elif _in_runs(cells):  # comparing neighbours is quicker than hashing every cell
        starts = np.flatnonzero(np.r_[True, cells.array[1:] != cells.array[:-1]])
        codes, distinct = pd.factorize(cells.iloc[starts])
        codes = np.repeat(codes, np.diff(starts, append=len(cells)))
    else:
        try:
            codes, distinct = pd.factorize(cells)
        except TypeError:  # a cell holds a list
            codes, distinct = pd.factorize(cells.astype(str))
    text = pd.Series(distinct)
    if text.dtype.kind in "fO" and not isinstance(text.dtype, pd.StringDtype):
        text = text.astype(object).map(lambda c: str(int(c) if _whole(c) else c))
    trimmed = text.astype(str).str.strip()
    return codes, trimmed, not trimmed.equals(text) or bool((trimmed == "").any())


def _in_runs(cells: "pd.Series[Any]") -> bool:
    """Whether a long column of text looks sorted, as the variants of a table of scores are."""
    return len(cells) > 100_000 and cells.dtype == "str" and cells.iloc[:1000].nunique() == 1


def _whole(cell: Any) -> bool:
    return isinstance(cell, float) and cell.is_integer()


def _cast(frame: "pd.DataFrame", column: str, kind: str, zone: str | None = None) -> Any:
    """Text that a program wrote, converted at once; None if any cell needs a closer look."""
    import pandas as pd
    import pyarrow as pa

    doubtful = kind == "float64" and frame.attrs.get("separator") in (";", "\t")
    if isinstance(frame[column].dtype, pd.StringDtype) and not doubtful:
        target = pa.float64() if kind == "float64" else pa.timestamp("us", zone)
        with suppress(pa.ArrowInvalid):
            cells = pa.array(frame[column])
            cells[:100].cast(target)  # failing is slow, so fail early
            return cells.cast(target).to_numpy(zero_copy_only=False)
    return None


def _refuse(frame: "pd.DataFrame", column: str, bad: Any, cause: str, codes: Any = None) -> None:
    """Raise at the first bad cell, if any. With `codes`, `bad` marks distinct spellings."""
    if bad.any():
        row = int(bad.argmax() if codes is None else (codes == bad.argmax()).argmax())
        place, value = frame.attrs.get("place", "the table"), str(frame[column].iloc[row])
        raise PromptlabError(
            f"{place}, row {frame.index[row]}: {column} is {value[:80]!r}, {cause}"
        )


_OTHER = {".": ",", ",": r"\."}


def _decimal_mark(text: "pd.Series[str]", separator: str | None) -> tuple[str, "pd.Series[bool]"]:
    """The column's decimal mark, and the cells whose meaning it leaves in doubt."""
    either = text.str.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
    sure = text[~either]
    if sure.str.contains(r"^[^,]*,\d+(?:e[-+]?\d+)?$|\.\d{3}\.\d{3}$").any():
        return ",", either & False
    if sure.str.contains(r"^[^.]*\.\d+(?:e[-+]?\d+)?$|,\d{3},\d{3}$").any():
        return ".", either & False
    counts = separator != "," and bool(sure.str.fullmatch(r"[1-9]\d\d").any())  # 974, then 1.157
    return ".", either & (text.str.contains(",") | (separator == ";") | counts)


def fold(name: object) -> str:
    """A column name without the differences that people do not mean: `Case ID` is `case_id`."""
    text = unicodedata.normalize("NFKC", str(name)).lower()
    return "_".join(text.replace("-", " ").replace("(", " ").replace(")", " ").split())


def respellings(names: Iterable[str]) -> list[tuple[int, int]]:
    """The places of each name and its near twin, such as `control` and then `Control.`."""
    seen: dict[str, int] = {}
    bare = (re.sub(r"[\s*_]|\.$", "", unicodedata.normalize("NFKC", n).casefold()) for n in names)
    return [(twin, n) for n, key in enumerate(bare) if (twin := seen.setdefault(key, n)) != n]
