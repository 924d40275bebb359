"""Logging beside a bare append, a test beside tea-tasting's, and the memory of a large log.

python benchmarks/speed_online.py [rows]
"""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import orjson
import pandas as pd
import pyarrow as pa
import tea_tasting as tt
from pyarrow import csv, parquet

import promptlab as lab

ROWS = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000_000
READ = """
import re, sys, time, promptlab as lab
text = repr(lab.ab.test(sys.argv[1], "success"))
assert "p95_latency_ms" in text
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
print(f"{time.process_time():.0f} s of CPU, peak {peak / 1e6:.2f} GB")
"""


def seconds(work):
    taken = []
    for _ in range(3):
        start = time.process_time()
        work()
        taken.append(time.process_time() - start)
    return min(taken)


def logging(folder, n=100_000):
    (folder / "prompts" / "bench").mkdir(parents=True)
    text = 'version: "1.0.0"\nstatus: production\nmodel: claude-haiku-5-5\ntemplate: "{q}"\n'
    (folder / "prompts" / "bench" / "v1.0.0.yaml").write_text(text)
    release, logger = lab.load("bench"), lab.ab.Logger()
    keys, split = [f"user-{i}" for i in range(n)], {"1.1.0": 20, "1.0.0": 80}

    def bare():
        with open(folder / "bare.jsonl", "a") as file:
            for key in keys:
                place = int(hashlib.md5(f"{key}:bench".encode()).hexdigest(), 16) % 100
                row = {
                    "time": time.time(),
                    "user": key,
                    "version": "1.1.0" if place < 20 else "1.0.0",
                }
                row |= {
                    "latency_ms": 812.5,
                    "input_tokens": 420,
                    "output_tokens": 96,
                    "outcome": "ok",
                }
                file.write(json.dumps(row) + "\n")
                file.flush()

    def assigned():
        for key in keys:
            lab.ab.assign(key, "bench", split)
            logger.log(release, key, latency_ms=812.5, input_tokens=420, output_tokens=96)

    def chosen():
        for key in keys:
            choice = lab.ab.choose("bench", key)
            logger.log(choice, key, latency_ms=812.5, input_tokens=420, output_tokens=96)

    peer = seconds(bare) / n * 1e6
    for name, work in {"assign": assigned, "choose": chosen}.items():
        ours = seconds(work) / n * 1e6
        print(f"{name} and log: {ours:.1f} µs; bare {peer:.1f} µs; {ours / peer:.2f}x the time")


def traffic():
    rng = np.random.default_rng(0)
    user = rng.integers(0, ROWS // 10, ROWS)
    names = pd.Series([f"{n:020x}" for n in rng.integers(0, 2**62, ROWS // 10)])
    return pd.DataFrame({
        "prompt_version": pd.Series(["1.0.0", "1.1.0"]).array.take((user % 5 == 0) * 1),
        "unit": names.array.take(user),
        "success": (rng.random(ROWS) < 0.74) * 1,
        "latency_ms": rng.lognormal(6.5, 0.5, ROWS).round(1),
    }), user  # fmt: skip


def testing(frame, user):
    def by_user(data):
        totals = data.groupby(["unit", "prompt_version"], sort=False)["success"].agg(
            ["sum", "size"]
        )
        test = tt.Experiment(m=tt.RatioOfMeans("sum", "size"), variant="prompt_version")
        return test.analyze(totals.reset_index())["m"]

    def by_row(data):
        return tt.Experiment(m=tt.Mean("success"), variant="prompt_version").analyze(data)["m"]

    for name, data, peer in [
        ("users by text id", frame, by_user),
        ("users by number", frame.assign(unit=user), by_user),
        ("one row a user", frame.drop(columns="unit"), by_row),
    ]:
        assert np.isclose(lab.ab.test(data, "success").diff, peer(data).effect_size)
        ours = seconds(lambda data=data: lab.ab.test(data, "success").p)
        theirs = seconds(lambda data=data, peer=peer: peer(data))
        print(f"{name}: {ours:.2f} s; tea-tasting {theirs:.2f} s; {theirs / ours:.2f}x as fast")


def reading(folder, frame):
    """The logger's own fields, with feedback on one request in twenty in the JSONL file."""
    sample = json.loads(next(folder.glob(".promptlab/logs/*/*")).open().readline())
    paths = {kind: folder / f"log.{kind}" for kind in ("parquet", "csv", "jsonl")}
    writers = []
    with paths["jsonl"].open("wb") as lines:
        for start in range(0, ROWS, 250_000):
            part = frame.iloc[start : start + 250_000]
            part = part.assign(**{k: v for k, v in sample.items() if k not in frame})
            part["request_id"] = [os.urandom(12).hex() for _ in range(len(part))]
            when = np.datetime64("2027-01-01", "us") + part.index.to_numpy() * 123_457
            part["time"] = np.datetime_as_string(when, timezone="UTC")
            table = pa.Table.from_pandas(part, preserve_index=False)
            writers = writers or [
                parquet.ParquetWriter(paths["parquet"], table.schema),
                csv.CSVWriter(paths["csv"], table.schema),
            ]
            for writer in writers:
                writer.write_table(table)
            for n, row in enumerate(table.to_pylist()):
                lines.write(orjson.dumps(row) + b"\n")
                if n % 20 == 0:
                    later = {"event": "feedback", "request_id": row["request_id"], "liked": True}
                    lines.write(orjson.dumps(later) + b"\n")
    for writer in writers:
        writer.close()
    for path in paths.values():
        print(
            f"{path.name}, {path.stat().st_size / 1e9:.1f} GB, read to its table: ",
            end="",
            flush=True,
        )
        subprocess.run([sys.executable, "-c", READ, path], check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ["PROMPTLAB_HOME"] = home
        logging(Path(home))
        log, numbers = traffic()
        print(f"{ROWS:,} rows")
        testing(log, numbers)
        reading(Path(home), log)
