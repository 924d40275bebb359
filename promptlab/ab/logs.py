"""Reading a request log: its columns by their usual names, its feedback and its users."""

import re
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from promptlab.ab.logger import FIELDS, FORMAT
from promptlab.errors import PromptlabError, listed, unknown
from promptlab.files.columns import (
    coded,
    dates,
    find,
    fold,
    holds_numbers,
    identities,
    need,
)
from promptlab.files.streams import read_stream
from promptlab.stats.online import Codes
from promptlab.validation import check_format

_ALIASES = {
    "prompt_version": ("prompt_release",),
    "output_tokens": ("tokens_out", "completion_tokens", "usage.output_tokens"),
    "input_tokens": ("tokens_in", "prompt_tokens", "usage.input_tokens"),
    "stage": ("rollout_stage",),
    "time": ("timestamp", "ts", "datetime", "created_at", "date"),
}
ARMS = ("arm", "variant", "prompt_version", "version", "cohort", "group")
USER_COLUMN = re.compile(
    r"(hashed_)?(unit|user|uid|customer|visitor|member|account|client|player)"
    r"_?(id|key|no\.?|number|ref|#)?(_hash)?"
)
_SAMPLE, _FEWEST_RETURNING = 20_000, 30
_STAND_INS = (
    "user.id", "user_name", "username", "user_email", "email", "distinct_id", "anonymous_id",
    "device_id", "session_id", "session", "conversation_id", "thread_id",
)  # fmt: skip


class Unlogged(PromptlabError):
    """The log has no such column, which early in a rollout may be no mistake."""


def read_log(source: Any, *, feedback: Any = None, text: bool = False) -> pd.DataFrame:
    """One row a request, with its feedback, from JSONL, CSV, Parquet, xlsx, a folder or a frame.

    Columns take their usual names: `prompt_release` becomes `prompt_version`, and `tokens_out`
    `output_tokens`. A torn line is left out with a warning.

    Args:
        feedback: Feedback that is kept apart from the log, to join by `request_id`.
        text: Also read the columns of long text.
    """
    frame = requests(source, feedback=feedback, text=text)
    for note in frame.attrs["notes"]:
        warnings.warn(note, stacklevel=2)
    return frame


def requests(
    source: Any, *names: str | None, feedback: Any = None, text: bool = False
) -> pd.DataFrame:
    """As `read_log`, with what it has to say in `attrs["notes"]`. `names` help find the header."""
    expect = [*ARMS, "prompt_release", "request_id", "user_id", *filter(None, names)]
    frame = read_stream(source, expect=expect, text=text)
    attrs = {"place": "the log", "notes": []} | dict(frame.attrs)
    frame = frame.rename(columns=fold)
    for name, others in _ALIASES.items():
        for other in (other for other in others if other in frame):
            if name not in frame:
                frame = frame.rename(columns={other: name})
            elif not (frame[name].notna() & frame[other].notna()).any():  # logs of two writers
                frame[name] = _overlaid(frame[name], frame.pop(other))
    if {"format", "prompt_hash"} <= set(frame) and frame["format"].dtype.kind in "iuf":
        check_format(frame["format"].max(), FORMAT, attrs["place"])
    later = [] if feedback is None else [requests(feedback, text=text)]
    if "event" in frame and (marked := among(frame, "event", ["feedback"])).any():
        later.append(
            frame[marked].drop(columns=list(FIELDS - {"request_id", "outcome"}), errors="ignore")
        )
        later = [] if marked.all() else later
        frame = frame if marked.all() else _rows(frame, ~marked)
    for given in later:
        attrs["notes"] = [*attrs["notes"], *_join(frame, given)]
    frame.attrs = attrs
    return frame


def _rows(frame: pd.DataFrame, keep: Any) -> pd.DataFrame:
    """Some rows of a frame that is used up, a column at a time so that memory does not double."""
    index = frame.index[keep]
    kept = {}
    for name in frame.columns:
        kept[name] = frame.pop(name).array[keep]
        pa.default_memory_pool().release_unused()
    return pd.DataFrame(kept, index, copy=False)


def _join(frame: pd.DataFrame, feedback: pd.DataFrame) -> list[str]:
    ids = [
        pa.array(f[need(f, "request_id")].astype(str), pa.large_string()) for f in (frame, feedback)
    ]
    said = feedback.drop(columns=["request_id", "time", "event", "format"], errors="ignore")
    known = pc.unique(ids[1]).drop_null()
    slot, given = (pc.index_in(i, value_set=known).fill_null(-1).to_numpy() for i in ids)
    for name in said.columns[said.notna().any()]:
        filled = np.flatnonzero(said[name].notna().to_numpy() & (given >= 0))
        last = np.full(len(known) + 1, -1)
        np.maximum.at(last, given[filled], filled)
        cells = pd.Series(said[name].array.take(last[slot], allow_fill=True), frame.index)
        frame[name] = _overlaid(frame[name], cells) if name in frame else cells
    lost = np.count_nonzero(np.bincount(slot + 1, minlength=len(known) + 1)[1:] == 0)
    return [f"Feedback on {lost:,} request ids has no request in the log."] if lost else []


def _overlaid(under: "pd.Series[Any]", over: "pd.Series[Any]") -> "pd.Series[Any]":
    if under.dtype != over.dtype:
        under, over = under.astype(object), over.astype(object)
    return over.where(over.notna(), under)


def column(frame: pd.DataFrame, name: str) -> str:
    """The column for a name that a user gave, which may be one that was renamed."""
    usual = [usual for usual, others in _ALIASES.items() if fold(name) in others]
    if found := find(frame.columns, name, *usual, f"{name}_ms", f"{name}_usd"):
        return found
    raise Unlogged(*unknown("column", name, frame.columns, frame.attrs["place"]).args)


def among(frame: pd.DataFrame, name: str, values: Iterable[str]) -> Any:
    """Which rows have one of these labels in a column, in any letter case, if it exists."""
    if name not in frame:
        return np.zeros(len(frame), bool)
    codes, names = coded(frame, name)
    return np.append(names.map(fold).isin([fold(value) for value in values]), False)[codes]


def production(frame: pd.DataFrame) -> Any:
    """Which rows are production traffic; all of them, if none is marked as such."""
    keep = among(frame, "traffic", ["production"])
    return keep if keep.any() else ~keep


def selected(frame: pd.DataFrame, **wanted: str | None) -> Any:
    """Which rows are production traffic of one `prompt` and `experiment`; several is an error."""
    keep = production(frame)
    for option, value in wanted.items():
        if name := find(frame.columns, "prompt_name" if option == "prompt" else option):
            codes, names = coded(frame, name)
            found = [names[n] for n in pd.unique(codes[keep]) if n >= 0]
            if value is None and len(found) > 1:
                raise PromptlabError(f"The log holds {listed(found)}. Choose one with {option}=.")
            if value is not None and value not in found:
                raise unknown(option, value, found, frame.attrs["place"])
            if found:
                keep = keep & (codes == list(names).index(value or found[0]))
    return keep


def users(
    frame: pd.DataFrame, unit: str | None = None, arm: str | None = None
) -> tuple[Codes | None, str]:
    """Each request's user as a number (None if the log names none), and what was assumed."""
    found = [
        name for name in frame.columns if USER_COLUMN.fullmatch(name) and frame[name].notna().any()
    ]
    found.sort(key=lambda name: not re.search("unit|user", name))
    name = column(frame, unit) if unit else next(iter(found), None)
    name = name or find(frame.columns, *_STAND_INS) or _kept_to_one_arm(frame, arm)
    if not (name := name or find(frame.columns, "request_id")):
        return None, "independent users, as no unit column was named"
    cells = frame[name]
    if cells.dtype.kind in "iu" and not cells.hasnans and 0 <= cells.min() <= cells.max() < 2**24:
        codes = cells.to_numpy(np.int64)  # small whole numbers serve as they are
    else:
        codes = identities(frame, name)
    said = f"users by {name}"
    if name == "request_id" and not unit:
        said = "independent users, as no unit column was named"
    if blank := np.count_nonzero(codes < 0):
        codes = codes.astype(np.int64)
        codes[codes < 0] = codes.max() + 1 + np.arange(blank)
        said += f", and each of {blank:,} requests without one as a user of its own"
    return codes.astype(np.int64, copy=False), said


def _kept_to_one_arm(frame: pd.DataFrame, arm: str | None) -> str | None:
    """A column that acts as users do, whatever its name: many of its values recur, in one arm."""
    if not (arm := arm or find(frame.columns, *ARMS)):
        return None
    sample = frame.head(_SAMPLE)
    arms = pd.Series(coded(sample, arm)[0])
    for name in sample.columns if arms.nunique() > 1 else ():
        cells = sample[name]
        if name not in FIELDS and cells.dtype.kind == "O" and not holds_numbers(cells):
            seen = arms.groupby(coded(sample, name)[0]).agg(["size", "nunique"])
            again = seen["nunique"][(seen["size"] > 1) & (seen.index >= 0)]
            if len(again) >= _FEWEST_RETURNING and (again == 1).mean() > 0.95:
                return str(name)
    return None


def times(frame: pd.DataFrame) -> Any:
    """Each request's time in UTC, as NumPy datetimes."""
    return dates(frame, need(frame, "time")).dt.tz_localize(None).to_numpy()
