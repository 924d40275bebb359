"""The figures in docs/judging.md: LLMBar replayed, and the coverage of corrected intervals."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from promptlab import Case
from promptlab.scorers import Answer, PairwiseJudge, RubricJudge
from promptlab.scorers.judging.reading import read_choice
from promptlab.stats.ppi import corrected_mean
from promptlab.values.reply import Reply

DATA = Path(__file__).parents[2] / "shared" / "data"
ORDERS = ["original", "swapped"]


def replay_llmbar(data: Path) -> pd.DataFrame:
    """The recorded replies, with the winner that promptlab reads in each order as `ours_<order>`.

    Output 1 is the challenger. `win_rate` is what the judge made of the two replies together.
    """
    items = pd.read_json(data / "llmbar/items.jsonl", lines=True)
    rows = pd.read_json(data / "llmbar/replies.jsonl.gz", lines=True, dtype=False)
    rows = rows.merge(items.drop(columns="human_label"), on="item_id")
    rated = rows.prompt.str.startswith("Rating")
    return pd.concat([_choices(rows[~rated].copy()), _ratings(rows[rated].copy())])


def _answers(rows, column):
    cases = [Case(row.item_id, {"instruction": row.instruction}) for row in rows.itertuples()]
    texts = zip(rows[column], cases, rows.output_2, strict=True)
    return [Answer(text, case, baseline=other) for text, case, other in texts]


def _values(scores, column):
    return np.array([np.nan if isinstance(s, Exception) else s.value[column] for s in scores])


def _choices(rows):
    def share(reply):
        try:
            return read_choice(reply, "")[0]
        except ValueError:
            return np.nan

    replies = [Reply(text) for text in rows[["reply_original", "reply_swapped"]].to_numpy().flat]
    scores = PairwiseJudge(print).score_all(_answers(rows, "output_1"), lambda jobs: replies)
    return rows.assign(
        win_rate=_values(scores, "win_rate"),
        ours_original=2 - rows.reply_original.map(share),
        ours_swapped=1 + rows.reply_swapped.map(share),
    )


def _ratings(rows):
    def rate(side):
        replies = [Reply(text) for text in rows[f"reply_score_{side}"]]
        judge = RubricJudge(print, "How good is it?", scale=(0, 9))
        return _values(
            judge.score_all(_answers(rows, f"output_{side}"), lambda _: replies), "judge"
        )

    # The authors record equal ratings as a win for output 2 in one order and for 1 in the other.
    gap = pd.Series(rate(1) - rate(2), rows.index)
    return rows.assign(
        ours_original=(2 - (gap > 0)).where(gap.notna()),
        ours_swapped=(1 + (gap < 0)).where(gap.notna()),
    )


def differences(rows: pd.DataFrame) -> pd.Series:
    """How each of the authors' verdicts compares with promptlab's, counted by cause."""
    causes = []
    for row in rows.to_dict("records"):
        for order in ORDERS:
            ours, theirs, reply = (row[f"{part}_{order}"] for part in ("ours", "winner", "reply"))
            if ours == theirs or (pd.isna(ours) and pd.isna(theirs)):
                causes.append("same")
            elif pd.notna(ours) and re.match(
                r"(?s)Output \(b\)( is better\.)?\n.*\nOutput \(a\)", reply
            ):
                causes.append("chooses (b), but is published as (a), which opens a later line")
            elif pd.notna(ours):
                causes.append("read differently")
            elif row["prompt"].startswith("Rating"):
                blank = not (row["reply_score_1"] and row["reply_score_2"])
                causes.append(
                    "error: rating is blank" if blank else "error: rating is off the scale"
                )
            else:
                causes.append("error: no plain statement of one winner")
    return pd.Series(causes).value_counts()


def counts(rows: pd.DataFrame, source: str) -> pd.DataFrame:
    """The authors' three counts for each subset, judge and prompt, from either source's winners."""
    first, second = (rows[f"{source}_{order}"].fillna(0) for order in ORDERS)
    marks = rows.assign(
        published_correct_original=first == rows.human_label,
        published_correct_swapped=second == rows.human_label,
        published_same_both_orders=first == second,
    )
    return (
        marks.set_index(["subset", "judge", "prompt"])
        .filter(like="published")
        .groupby(level=[0, 1, 2])
        .sum()
    )


def coverage(human, judge, draw, labels, draws, ranges=None):
    """The share of intervals that hold the mean of `human`, and their width beside labels alone."""
    truth, covered, widths, rng = human.mean(), 0, np.zeros(2), np.random.default_rng(0)
    for _ in range(draws):
        cases = draw(rng)
        people, model = human[cases], judge[cases]
        people[labels:] = np.nan
        seen = ranges or ((np.nanmin(people), np.nanmax(people)), (model.min(), model.max()))
        fits = [corrected_mean(people, helper, seen) for helper in (model, 0 * model)]
        covered += fits[0].low <= truth <= fits[0].high
        widths += [fit.high - fit.low for fit in fits]
    return covered / draws, widths[0] / widths[1]


def hanna(data: Path, draws: int) -> pd.DataFrame:
    """Coverage with 100 of 1,056 stories labelled, for each criterion and judge."""
    rows = []
    for name, part in pd.read_csv(data / "hanna/ratings.csv").groupby("criterion"):
        for judge in part.filter(regex=r"_p\d$"):
            scores = part.human_mean.to_numpy(), part[judge].to_numpy()
            rows.append(
                (name, judge, *coverage(*scores, lambda r: r.permutation(1056), 100, draws))
            )
    return pd.DataFrame(rows, columns=["criterion", "judge", "coverage", "width"])


def synthetic(draws: int) -> pd.DataFrame:
    """Pass/fail scores with 2,000 unlabelled cases, and a judge that errs at random."""
    rng, rows = np.random.default_rng(1), []
    for rate in (0.75, 0.97):
        human = (rng.random((2, 10**6)) < [[rate], [rate - 0.05]]).astype(float)
        for agreement in (0.95, 0.89, 0.75):
            judge = np.where(rng.random(human.shape) < agreement, human, 1 - human)
            targets = {
                "mean": (human[0], judge[0], (0, 1)),
                "difference": (human[0] - human[1], judge[0] - judge[1], (-1, 1)),
            }
            for target, (people, model, ends) in targets.items():
                for n in (10, 50, 100, 200):
                    draw = lambda r, n=n: r.integers(10**6, size=n + 2000)  # noqa: E731
                    found = coverage(people, model, draw, n, draws, (ends, ends))
                    rows.append((rate, agreement, target, n, *found))
    return pd.DataFrame(rows, columns=["rate", "agreement", "of", "labels", "coverage", "width"])


if __name__ == "__main__":
    replayed = replay_llmbar(DATA)
    ours = counts(replayed, "ours")
    published = pd.read_csv(DATA / "llmbar/expected.csv", index_col=[0, 1, 2])
    same = (ours == published.loc[ours.index, ours.columns]).all(axis="columns")
    print(
        f"LLMBar: {same.sum()} of {len(same)} rows of counts match", differences(replayed), sep="\n"
    )
    stories = hanna(DATA, 2000)
    print("\nHANNA", stories[["coverage", "width"]].describe().round(3), sep="\n")
    print("\nSynthetic", synthetic(4000).round(3).to_string(index=False), sep="\n")
