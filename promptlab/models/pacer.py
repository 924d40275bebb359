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
        self._turn, self._landed = asyncio.Lock(), asyncio.Event()
        self._opened = self._epoch = self._next = self._paused = time.monotonic()
        self._flying = self._tickets = 0

        self._window, self._least = float(concurrency or 4), concurrency or 16
        self._most = concurrency or MAX_CONCURRENCY

        self._steady, self._burst = math.inf, 0.0  # calls a second, and calls
        self.limits_unstated = False  # a reply came, and none has stated a limit
        self._input = self._output = 0.0  # tokens in a typical call

        self._pace, self._gain = math.inf, 0.0  # calls a second, and its growth at each review
        self._noise = 0.0  # the share of calls that is refused at any pace
        self._sent = self._refused = self._cuts = 0  # since the last review
        self._accepted = self._wall = 0  # since the last wall, and its ticket
        self._recent = deque[int](maxlen=4)

    async def start(self) -> int:
        """Wait for a turn, and give the call's ticket number."""
        async with self._turn:
            while self._flying >= self._window:
                self._landed.clear()
                await self._landed.wait()
            while (wait := max(self._next, self._paused) - (now := time.monotonic())) > 0:
                await asyncio.sleep(wait)
            if now - max(self._epoch, self._paused) >= 1 and self._sent - self._refused >= 10:
                self._review(now)
            self._burst -= 1
            rate = self._pace if self._burst >= 1 else min(self._pace, self._steady)
            self._next = max(self._next, now - 0.02) + min(1 / rate, MAX_WAIT)
            self._flying += 1
            self._sent += 1
            self._accepted += 1
            self._tickets += 1
            return self._tickets

    def end(self) -> None:
        """A call is no longer in flight, however it went."""
        self._flying -= 1
        self._landed.set()

    def served(self, reply: Reply, headers: Mapping[str, str]) -> None:
        """Learn from a call that was answered."""
        opened = self._least + 8 * (time.monotonic() - self._opened)
        self._window = min(self._most, self._window + 1, opened)
        if self._header.format(kind="requests", figure="limit") in headers:
            self._read_limits(reply, headers)
        self.limits_unstated = self._steady == math.inf

    def refused(self, ticket: int, wait: float) -> None:
        """Learn from a call that was turned away and told to wait."""
        if ticket <= self._wall:
            return  # it left before the last slowdown, so it says nothing new
        self._refused += 1
        self._recent.append(ticket)
        self._accepted -= 1
        if (
            len(self._recent) == 4
            and max(self._recent) - min(self._recent) <= 4
            and not self._noise
        ):
            # A wall of refusals. From one wall to the next the service's allowance ran from empty
            # to empty, so what it accepted in that time is its rate.
            now = time.monotonic()
            accepted = self._accepted - (self._tickets - max(self._recent))
            if accepted > 0:
                self._pace, self._gain = 0.98 * accepted / (now - self._opened), 0.01
            self._opened = self._epoch = now
            self._paused, self._wall = now + wait, self._tickets
            self._window = self._least = max(2, self._flying // 2)
            self._sent = self._refused = self._accepted = 0
            self._burst = 0
            self._recent.clear()

    def _review(self, now: float) -> None:
        """Speed up after a second with no refusals, and slow down after one with some."""
        refused = self._refused / self._sent
        if refused <= 0.02 + 2 * self._noise:
            if refused <= 2 * self._noise:
                self._gain = min(0.25, 1.15 * self._gain)
                self._pace *= 1 + self._gain
            self._cuts = 0
        elif self._cuts >= 3 and refused < 0.35:  # slowing down did not help: it is not our doing
            self._noise, self._pace, self._cuts = refused, math.inf, 0
        else:
            accepted = (self._sent - self._refused) / (now - self._epoch)
            self._pace, self._gain = (0.97 if self._cuts < 2 else 0.8) * accepted, 0.003
            self._cuts += 1
        self._epoch, self._sent, self._refused = now, 0, 0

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
        self._steady = 0.99 * steady * self._share
        self._burst = burst - self._flying if self._share == 1 else 0
