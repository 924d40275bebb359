"""Throughput and rejections against a server that enforces a rate limit, with default settings."""

import os

from harness import empty_lab, loopback

import promptlab as lab

VARIANT = lab.Variant("{q}", "claude-haiku-5-5")

for per_second, count in ((20, 500), (100, 2000)):
    for headers in (True, False):
        with loopback.Server() as server, empty_lab():
            os.environ.update(server.environment)
            server.reply = limit = loopback.RateLimited(per_second, headers=headers, latency=0.1)
            rows = lab.run(VARIANT, [{"q": n} for n in range(count)], log=False).rows
        allowed = limit.size + per_second * (limit.served[-1] - limit.served[0])
        print(
            f"{per_second} a second, {'with' if headers else 'no'} headers: "
            f"{len(limit.served) / allowed:.1%} of the limit, "
            f"{limit.refused / len(server.requests):.1%} rejected, {rows['error'].count()} failed"
        )
