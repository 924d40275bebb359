"""Sending as fast as a service allows, with no tuning."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Mapping

from promptlab.values.reply import Reply

MAX_CONCURRENCY = 128
MAX_WAIT = 60.0


class Pacer:
    """Decides when the next call to one model may start.

    Three things hold a call back. The window of calls in flight opens gradually. The rate-limit
    headers allow a burst of what remains and then the steady rate. And refusals (429, 529) set a
    pace of their own, for services with no headers and for limits that others draw on too.
    """

    def __init__(self, header: str, concurrency: int | None, share: float) -> None:
        self._header, self._share = header, share
        self._most = concurrency or MAX_CONCURRENCY
        self._window = float(concurrency or 4)
        self._opened = self._epoch = self._next = self._paused = time.monotonic()
        self._least = concurrency or 16
        self._flying = 0
        self._turn, self._landed = asyncio.Lock(), asyncio.Event()
        self.steady, self._burst = math.inf, 0.0  # from headers, in calls
        self._input = self._output = 0.0  # tokens in a typical call
        self._pace, self._gain, self._noise, self._cuts = math.inf, 0.0, 0.0, 0  # from refusals
        self._served = self._refused = 0
        self._recent = deque[bool](maxlen=6)
        self._wall = -math.inf

    async def start(self) -> float:
        """Wait for a turn, and give the time at which the call starts."""
        async with self._turn:
            while self._flying >= self._window:
                self._landed.clear()
                await self._landed.wait()
            while (wait := max(self._next, self._paused) - (now := time.monotonic())) > 0:
                await asyncio.sleep(wait)
            self._burst -= 1
            rate = self._pace if self._burst >= 1 else min(self._pace, self.steady)
            self._next = max(self._next, now - 0.02) + min(1 / rate, MAX_WAIT)
            self._flying += 1
            return now

    def end(self) -> None:
        """A call is no longer in flight, however it went."""
        self._flying -= 1
        self._landed.set()

    def served(self, reply: Reply, headers: Mapping[str, str]) -> None:
        """Learn from a call that was answered."""
        now = time.monotonic()
        self._window = min(self._most, self._window + 1, self._least + 8 * (now - self._opened))
        self._served += 1
        self._recent.append(False)
        if self._header.format(kind="requests", figure="limit") in headers:
            self._read_limits(reply, headers)
        if now - self._epoch >= 1 and self._served >= 10:
            self._review(now)

    def refused(self, started: float, wait: float) -> None:
        """Learn from a call that was turned away and told to wait."""
        if started <= self._wall:
            return  # it left before the last slowdown, so it says nothing new
        self._refused += 1
        self._recent.append(True)
        if sum(self._recent) >= 5:
            # Between two such walls the service's allowance ran from empty to empty, so what it
            # served in that time is its rate.
            now = time.monotonic()
            if self._served:
                self._pace, self._gain = self._served / (now - self._epoch), 0.01
            self._wall = self._opened = self._epoch = now
            self._paused, self._window, self._least = now + wait, 2, 2
            self._served = self._refused = 0
            self._burst = 0
            self._recent.clear()

    def _review(self, now: float) -> None:
        refused = self._refused / (self._served + self._refused)
        if refused <= 0.02 + 2 * self._noise:
            if refused <= 2 * self._noise:
                self._gain = min(0.5, 1.6 * self._gain)
                self._pace *= 1 + self._gain
            self._cuts = 0
        elif self._cuts >= 2 and refused < 0.35:  # slowing down did not help: it is not our doing
            self._noise, self._pace, self._cuts = refused, math.inf, 0
        else:
            self._pace, self._gain = 0.98 * self._served / (now - self._epoch), 0.005
            self._cuts += 1
        self._epoch, self._served, self._refused = now, 0, 0

    def _read_limits(self, reply: Reply, headers: Mapping[str, str]) -> None:
        fresh = (reply.input_tokens or 0) - reply.cache_read_tokens
        weight = 0.1 if self._input else 1
        self._input += weight * (fresh - self._input)
        self._output += weight * ((reply.output_tokens or 0) - self._output)
        sizes = {"requests": 1, "input-tokens": self._input, "output-tokens": self._output}
        steady = burst = math.inf
        for kind, size in (sizes | {"tokens": self._input + self._output}).items():
            limit, left = (
                headers.get(self._header.format(kind=kind, figure=figure), "")
                for figure in ("limit", "remaining")
            )
            if size > 0 and limit.isdecimal() and int(limit):
                steady = min(steady, int(limit) / 60 / size)
                burst = min(burst, int(left) / size if left.isdecimal() else 0)
        self.steady = 0.99 * steady * self._share
        self._burst = burst - self._flying if self._share == 1 else 0
