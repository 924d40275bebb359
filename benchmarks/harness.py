"""What the runner's benchmarks share: a loopback server in its own process, and a clock."""

import asyncio
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import loopback


def _serve(latency, pipe):
    async def slow(body):
        await asyncio.sleep(latency)
        return loopback.last_text(body)

    with loopback.Server() as server:
        server.reply = slow if latency else loopback.last_text
        pipe.send(server.environment)
        while not pipe.poll(1):
            server.requests.clear()
            server.headers.clear()


@contextmanager
def served(latency=0.0):
    """Point both SDKs at an echoing server."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=_serve, args=(latency, theirs))
    process.start()
    os.environ.update(ours.recv())
    try:
        yield
    finally:
        process.kill()


@contextmanager
def empty_lab():
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PROMPTLAB_HOME"] = folder
        yield Path(folder)


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def peak_mb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        2**20 if sys.platform == "darwin" else 2**10
    )


def apart(function, *arguments):
    """A function's result from a new process, so that its peak memory is its own."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)
