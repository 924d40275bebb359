"""Start-up against `import mlflow`, and `load` among 200 releases against one.

Each figure is the best of several runs. Start-up is a whole process, with bytecode compiled.
"""

import compileall
import os
import shutil
import subprocess
import sys
import time
import timeit
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import promptlab as lab

REPO = Path(__file__).parents[1]
RUNS = 5


def process(root: str, *arguments: str, before=lambda: None) -> float:
    settings = os.environ | {"PROMPTLAB_HOME": root, "MLFLOW_DISABLE_TELEMETRY": "true"}
    times = []
    for _ in range(RUNS):
        before()
        started = time.perf_counter()
        subprocess.run([sys.executable, *arguments], env=settings, check=True, capture_output=True)
        times.append(time.perf_counter() - started)
    return min(times)


def start_up(root: str) -> None:
    shutil.copytree(REPO / "prompts", Path(root, "prompts"))
    os.environ["PROMPTLAB_HOME"] = root
    old = lab.load("handbook-qa")
    new = lab.export(old.replace(retriever=lab.BM25(Path(root, "prompts/handbook-qa/handbook"))))
    load = "import promptlab as lab; lab.load"
    peer = process(root, "-c", "import mlflow")
    ours = {
        "import, load and render": process(
            root, "-c", f"{load}('handbook-qa').render(question='')"
        ),
        "the same with an input schema": process(
            root, "-c", f"{load}('ticket-router').render(subject='', body='')"
        ),
        "promptlab --help": process(root, "-m", "promptlab", "--help"),
    }
    # With a database there are aliases to move, which a rollback starts and does not wait for.
    lab.run(lab.Variant("{q}", lambda messages: ""), [{"q": ""}])
    ours["promptlab rollback"] = process(
        root, "-m", "promptlab", "rollback", "handbook-qa",
        before=lambda: (time.sleep(3 * peer), lab.promote(new, override="To be rolled back")),
    )  # fmt: skip
    time.sleep(3 * peer)
    for name, seconds in ours.items():
        print(f"{name:34} {seconds:7.3f} s   import mlflow {peer:.3f} s   {seconds / peer:.2f}x")
    print("Target: 0.33x or less.\n")


def filled(root: Path, prompts: int, versions: int, served: int) -> Path:
    for name in (f"p{n}" for n in range(prompts)):
        for n in range(versions):
            variant = lab.Variant(f"Answer in {n} words.\n{{question}}", "claude-haiku-5-5")
            release = lab.export(variant, name=name, root=root)
            if n <= served:
                lab.promote(release, override="A benchmark")
    return root


def loading(scratch: Path) -> None:
    shapes = {
        "one release": (1, 1, 0),
        "20 prompts of 10 releases": (20, 10, 9),
        "200 releases of one prompt": (1, 200, 199),
        "under 199 later drafts": (1, 200, 0),
    }
    labs = [filled(scratch / name, *shape) for name, shape in shapes.items()]
    calls = [partial(lab.load, "p0", root=root) for root in labs]
    rounds = [[timeit.timeit(call, number=5) / 5 for call in calls] for _ in range(200)]
    alone, *others = (1000 * min(times) for times in zip(*rounds, strict=True))
    for name, ms in zip(list(shapes)[1:], others, strict=True):
        print(f"load, {name:28} {ms:7.3f} ms  one release {alone:.3f} ms   {ms / alone:.2f}x")
    print("Target: 1.5x or less.")


if __name__ == "__main__":
    compileall.compile_dir(REPO / "promptlab", quiet=1)
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        start_up(scratch)
        loading(Path(scratch))
