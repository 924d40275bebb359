import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from scored import discordant, numbered, play, playing, score

import promptlab as lab
from promptlab.store.tries import Tries

NAN = float("nan")
OLD, NEW = (scores * 2 for scores in discordant(15, 5, 100).values())
FIRST = numbered(100)


def tries(cases=FIRST, **variants):
    return lab.decide(play(cases, **variants or {"old": OLD, "new": NEW})).tries


def test_the_fortieth_tweak_faces_a_higher_bar_and_fresh_cases_reset_it():
    assert lab.decide(play(FIRST, old=OLD, new=NEW)).outcome == "promote"
    for n in range(39):
        results = play(FIRST, old=OLD, **{f"tweak{n}": NEW})
    verdict = lab.decide(results)
    assert (verdict.tries, verdict.outcome) == (40, "inconclusive")
    assert "40 tries" in repr(verdict)
    verdict = lab.decide(play(numbered(range(100, 200)), old=OLD, tweak38=NEW))
    assert (verdict.tries, verdict.outcome) == (1, "promote")


def test_a_clear_gain_still_passes_after_many_tries():
    play(FIRST, old=OLD, **{f"tweak{n}": OLD for n in range(39)})
    assert lab.decide(play(FIRST, old=OLD, right=[1] * 100)).tries == 40
    assert lab.decide(play(FIRST, old=[0, 1] * 50, right=[1] * 100)).outcome == "promote"


def test_the_same_experiment_in_another_dress_is_no_new_try():
    renamed = [{"id": f"other {n}", "n": n, "note": "unused"} for n in reversed(range(100))]
    assert [tries(), tries(), tries(renamed)] == [1, 1, 1]
    variants = [playing("old", OLD).replace(name="x"), playing("new", NEW).replace(name="y")]
    assert lab.decide(lab.run(variants, FIRST, [score], log=False)).tries == 1
    assert tries(renamed, old=OLD, tweak=NEW) == 2


def test_growing_shrinking_or_relabelling_the_cases_is_a_try():
    sets = FIRST, numbered(150), numbered(range(20, 60)), numbered(100, expected="new label")
    assert [tries(cases) for cases in sets] == [1, 2, 3, 4]


def test_picking_from_a_grid_on_the_same_cases_keeps_its_count():
    play(FIRST, old=OLD, new=NEW, second=OLD, third=OLD)
    assert tries() == 3


def test_variants_run_alone_are_tries_once():
    for name, scores in (("old", OLD), ("new", NEW)):
        play(FIRST, **{name: scores})
    assert tries() == 1
    play(FIRST, discarded=OLD)
    assert tries() == 2


def test_swapping_or_tweaking_the_baseline_is_a_try():
    assert [tries(), tries(new=NEW, old=OLD), tries(weaker=OLD, new=NEW)] == [1, 2, 3]


def test_new_replies_are_a_try_but_retried_failures_are_not():
    assert tries(old=OLD, new=[NAN] * 200) == 1
    assert tries(old=[NAN] * 5 + OLD[5:], new=[*NEW[:90], *[NAN] * 10]) == 1
    assert tries() == 1
    assert tries(old=OLD, new=[0, *NEW[1:]]) == 2


def test_shopping_for_a_metric_raises_the_bar_for_the_later_ones():
    def other(output, case):
        return float(output)

    results = play(FIRST, [score, other], old=OLD, new=NEW)
    outcomes = [
        lab.decide(results, lab.Gate(metric=m)).outcome for m in ("score", "other", "score")
    ]
    assert outcomes == ["promote", "inconclusive", "promote"]


def test_the_record_spans_processes_and_threads():
    script = "from scored import *; play(old=[0] * 100, elsewhere=[1] * 100)"
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parent, check=True)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: play(FIRST, old=OLD, **{f"t{n}": NEW}), range(4)))
    assert tries() == 6


def test_results_that_are_not_on_record_count_too(root):
    results = play(FIRST, old=OLD, new=NEW, second=OLD)
    shutil.rmtree(root / ".promptlab")
    play(FIRST, old=OLD, local=NEW)
    assert lab.decide(results).tries == 3


def test_endless_tweaking_spends_a_bounded_alpha():
    assert Tries(1).divisor == 1 and Tries(20).divisor == 20
    assert sum(1 / Tries(n, n).divisor for n in range(1, 10_000)) < 1.33
