"""Waiting for asynchronous work from ordinary code, in a script or in a Jupyter kernel."""

import asyncio
import contextvars
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any


def wait_for[T](
    work: Coroutine[Any, Any, T], *, threads: int = 1, meanwhile: Callable[[], None] = lambda: None
) -> T:
    """Run a coroutine on a loop of its own in another thread, as the caller's may be busy.

    An interrupt cancels it and waits for its clean-up. Plain functions that it left running in its
    `threads` are not waited for.
    """
    loop, pool, ended = asyncio.new_event_loop(), ThreadPoolExecutor(threads), threading.Event()
    loop.set_default_executor(pool)
    task = loop.create_task(work, context=contextvars.copy_context())

    def drive() -> None:
        with suppress(BaseException):  # the task keeps its exception for the caller
            loop.run_until_complete(task)
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()
        pool.shutdown(wait=False, cancel_futures=True)
        ended.set()

    try:
        threading.Thread(target=drive, daemon=True).start()
        while not ended.wait(0.05):
            meanwhile()
    finally:
        if not ended.is_set():
            with suppress(RuntimeError):  # the loop closed just now
                loop.call_soon_threadsafe(task.cancel)
            ended.wait(10)
    return task.result()
