"""Error rates of the online methods, on simulated traffic and on the ASOS experiments.

python benchmarks/simulate_online.py [runs]
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from promptlab.stats.online import ArmTest, Design, rate_alarm, rate_bound, rates, split_p

RUNS = int(sys.argv[1]) if len(sys.argv) > 1 else 4000
ASOS = Path(__file__).parents[2] / "shared" / "data" / "asos" / "snapshots.csv"
rng = np.random.default_rng(7)


def report(name, trial, runs=RUNS):
    found = np.mean([trial() for _ in range(runs)], axis=0)
    print(f"{name:<76}{' / '.join(f'{x:.2%}' for x in np.atleast_1d(found))}  ({runs:,} runs)")


def visitors(users, share, tail):
    """Each user's arm, and each request's user. `tail` spreads how often users come."""
    visits = 1 + rng.poisson(4 * rng.lognormal(0, tail, users))
    return (rng.random(users) < share).astype(int), np.repeat(np.arange(users), visits)


def successes(user, users, loss=0):
    return (rng.random(len(user)) < rng.beta(3, 1, users)[user] - loss).astype(float)


def repeat_users(users, share, tail):
    arm, user = visitors(users, share, tail)
    values = successes(user, users)
    return [Design(arm[user], None, u, 2).compare(values)[0].p() < 0.05 for u in (user, None)]


def split_alarm():
    arm, user = visitors(2000, 0.2, 1)
    counts = Design(arm[user], None, user, 2).users()[0][0], np.bincount(arm[user])
    return [split_p(each, [80, 20]) < 0.001 for each in counts]


def many_looks():
    n0, n1 = np.arange(1, 201) * 80, np.arange(1, 201) * 20
    found = rates(
        rng.binomial(80, 0.742, 200).cumsum(), n0, rng.binomial(20, 0.742, 200).cumsum(), n1
    )
    return [(found.p(planned) < 0.05).any() for planned in (20_000, None)]


def growing_totals(users, arriving, shares, days=30):
    """Users come back day after day, while the rate drifts and the share may be raised."""
    place, skill = rng.random(users), rng.beta(3, 1, users)
    since = rng.integers(0, days, users) * arriving
    visits = rng.poisson(0.4 * rng.lognormal(0, 1, users) * (np.arange(days)[:, None] >= since))
    day, user = (np.repeat(axis, visits[visits > 0]) for axis in np.nonzero(visits))
    stage = day * len(shares) // days
    arm = (place[user] < np.array(shares)[stage]).astype(int)
    values = (rng.random(len(user)) < skill[user] * (1 - 0.2 * day / days)).astype(float)
    alarms = np.zeros(3, bool)
    for n in np.searchsorted(day, np.arange(days), "right"):
        (found,) = Design(arm[:n], stage[:n], user[:n], 2).compare(values[:n])
        if found.users >= 10:
            alarms[:2] |= [found.p(planned) < 0.05 for planned in (10_000, None)]
    alarms[2] = Design(arm, None, user, 2).compare(values)[0].p() < 0.05
    return alarms


def latency(users, quantile):
    """The challenger is truly 30% slower, which is just the limit."""
    arm, user = visitors(users, 0.2, 1)
    values = 800 * rng.lognormal(0, 0.4, users)[user] * rng.lognormal(0, 0.4, len(user))
    design = Design(arm[user], None, user, 2)
    (found,) = design.compare(values * np.where(arm[user], 1.3, 1), quantile, 1.3)
    low, high = found.interval()
    return [low <= 0 <= high, high < 0, found.interval(2000)[1] < 0]


def at_the_margin():
    arm, user = visitors(2000, 0.2, 1)
    values = (rng.random(len(user)) < rng.beta(3, 1, 2000)[user] * (1 - 0.04 * arm[user])) * 1.0
    (found,) = Design(arm[user], None, user, 2).compare(values)
    return [each.interval()[0] > -0.03 for each in (found.wary(-0.03), found)]


def cheaper():
    """A long-tailed cost that is the same in both arms, with 50 of 1,000 users in one."""
    arm = (np.arange(1000) < 50).astype(int)
    (found,) = Design(arm, None, None, 2).compare(rng.lognormal(0, 1.5, 1000))
    return [each.interval()[1] < 0 for each in (found.wary(), found)]


def first_alarm(rate, most=20_000):
    n = np.arange(100, most + 1, 100)
    alarms = rate_alarm(rng.binomial(100, rate, len(n)).cumsum(), n, 0.001)
    return n[alarms.argmax()] if alarms.any() else np.inf


def asos():
    rows = pd.read_csv(ASOS, dtype={"experiment_id": str})
    streams = [rows[name] for name in ("experiment_id", "variant_id", "metric_id")]
    se = np.sqrt(rows.variance_c / rows.count_c + rows.variance_t / rows.count_t)
    size = 4 * rows.count_c * rows.count_t / (rows.count_c + rows.count_t)
    found = ArmTest(rows.mean_c, rows.mean_t, rows.mean_t - rows.mean_c, se, size, rows.count_t)
    last = (rows.count_c + rows.count_t).groupby(streams).transform("last")
    for name, planned in {
        "peeking": None,
        "planned=10,000": 10_000,
        "planned=its size": last,
    }.items():
        hits = pd.Series(np.asarray(found.p(planned)) < 0.05).groupby(streams).any()
        print(f"ASOS streams significant at some look, {name}: {hits.sum()} of {len(hits)}")


print("False alarms by user / by request")
for setting in [(2000, 0.2, 1), (200, 0.5, 1), (200, 0.2, 1), (2000, 0.2, 2)]:
    report("  {} users, share {}, spread {}".format(*setting), lambda s=setting: repeat_users(*s))
report("Sample-ratio false alarms, counting users / requests", split_alarm, 5 * RUNS)
report("200 looks: false alarms, daily / naive", many_looks)
print("30 daily looks at growing totals: daily / naive / one pooled look")
for name, setting in {
    "the same 500 users": (500, 0, [0.5]),
    "2,000 users who arrive and return, 80/20": (2000, 1, [0.2]),
    "the same 1,000 users through a 5, 25, 50% ramp": (1000, 0, [0.05, 0.25, 0.5]),
}.items():
    report(f"  {name}", lambda s=setting: growing_totals(*s), RUNS // 4)
print("Latency at the limit: coverage / false pass at one look / false pass by a rule")
for setting in [(2000, 0.95), (500, 0.95), (2000, 0.99)]:
    report("  {} users, quantile {}".format(*setting), lambda s=setting: latency(*s))
report("Non-inferiority passed at the margin: verdict / interval alone", at_the_margin, 5 * RUNS)
report("An equal cost found lower: verdict / interval alone", cheaper, 5 * RUNS)
n = np.arange(3, 10_000)
print("Requests that clear 0.1%:", [int(n[rate_bound(k, n) < 0.001][0]) for k in range(3)])
for rate in (0.0005, 0.001):
    report(f"Rollback at a true rate of {rate:.2%}", lambda r=rate: first_alarm(r) < np.inf)
for rate in (0.01, 0.005):
    print(
        f"Median requests to roll back at {rate:.1%}:",
        np.median([first_alarm(rate) for _ in range(RUNS)]),
    )
if ASOS.exists():
    asos()
