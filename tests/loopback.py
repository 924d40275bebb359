"""A server on loopback that speaks Anthropic's and OpenAI's APIs, for the real SDKs to call."""

import asyncio
import json
import random
import threading
import time
from datetime import UTC, datetime

from aiohttp import web


def last_text(body):
    content = body["messages"][-1]["content"]
    return content if isinstance(content, str) else "".join(block["text"] for block in content)


def message(body, text, **changes):
    """An Anthropic reply that, like a real one, starts with a thinking block."""
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": body["model"],
        "content": [
            {"type": "thinking", "thinking": "Let me see.", "signature": "s"},
            {"type": "text", "text": text},
        ],
        "stop_reason": "end_turn",
        "usage": {"input_tokens": 10, "output_tokens": 5},
    } | changes


def completion(body, text):
    choice = {"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 10, "completion_tokens": 5}
    return {"model": body["model"], "choices": [choice], "usage": usage}


def failure(status, said="failed", headers=None, **error):
    body = {"type": "error", "error": {"type": "api_error", "message": said, **error}}
    return web.json_response(body, status=status, headers=headers)


def events(reply):
    """A reply as server-sent events."""
    yield {"type": "message_start", "message": reply | {"content": [], "stop_reason": None}}
    for index, block in enumerate(reply["content"]):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "content_block_stop", "index": index}
    delta = {"stop_reason": reply["stop_reason"]}
    yield {"type": "message_delta", "delta": delta, "usage": reply["usage"]}
    yield {"type": "message_stop"}


class Server:
    """Echoes the last message, unless `reply` is set.

    `reply(body)` may be async, and gives text, a whole JSON body, a response, or None to drop the
    connection. `requests` and `headers` record what was received. `outcome(item)` says how each
    item of a batch ends, and batches stay in progress while `hold_batches` is set.
    """

    def __init__(self):
        self.reply, self.requests, self.headers = last_text, [], []
        self.batches, self.hold_batches, self.lose_batch_id = {}, False, False
        self.outcome = lambda item: "succeeded"
        app = web.Application(client_max_size=2**28)
        app.add_routes([
            web.post("/v1/messages", self._call),
            web.post("/v1/chat/completions", self._call),
            web.post("/v1/messages/batches", self._submit),
            web.get("/v1/messages/batches", self._list),
            web.get("/v1/messages/batches/{id}", self._retrieve),
            web.get("/v1/messages/batches/{id}/results", self._results),
        ])  # fmt: skip
        self._loop = asyncio.new_event_loop()
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True)
        self._loop.run_until_complete(self._runner.setup())
        self._loop.run_until_complete(
            web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        )
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        self.environment = {
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": "loopback-anthropic-key",
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": "loopback-openai-key",
        }
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result(70)
        self._loop.call_soon_threadsafe(self._loop.stop)

    async def _call(self, request):
        body = await request.json()
        self.requests.append(body)
        self.headers.append(request.headers)
        reply = self.reply(body)
        reply = await reply if asyncio.iscoroutine(reply) else reply
        if reply is None:
            request.transport.abort()
            return web.Response()
        if isinstance(reply, str):
            reply = (message if request.path == "/v1/messages" else completion)(body, reply)
        if isinstance(reply, dict) and body.get("stream"):
            text = "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events(reply))
            return web.Response(text=text, content_type="text/event-stream")
        return web.json_response(reply) if isinstance(reply, dict) else reply

    def _describe(self, id):
        counts = dict.fromkeys(["succeeded", "errored", "canceled", "expired"], 0)
        return {
            "id": id,
            "type": "message_batch",
            "created_at": datetime.now(UTC).isoformat(),
            "processing_status": "in_progress" if self.hold_batches else "ended",
            "request_counts": counts | {"processing": len(self.batches[id])},
            "results_url": f"{self.url}/v1/messages/batches/{id}/results",
        }

    async def _submit(self, request):
        id = f"msgbatch_{len(self.batches)}"
        self.batches[id] = (await request.json())["requests"]
        if self.lose_batch_id:
            request.transport.abort()
        return web.json_response(self._describe(id))

    async def _list(self, request):
        data = [self._describe(id) for id in reversed(self.batches)]
        return web.json_response({"data": data, "has_more": False})

    async def _retrieve(self, request):
        return web.json_response(self._describe(request.match_info["id"]))

    async def _results(self, request):
        lines = []
        for item in reversed(self.batches[request.match_info["id"]]):  # order is not promised
            kind, body = self.outcome(item), item["params"]
            if kind == "succeeded":
                result = {"type": kind, "message": message(body, self.reply(body))}
            elif kind == "expired":
                result = {"type": kind}
            else:
                error = {"type": "error", "error": {"type": kind, "message": "failed"}}
                result = {"type": "errored", "error": error}
            lines.append(json.dumps({"custom_id": item["custom_id"], "result": result}))
        return web.Response(text="\n".join(lines) + "\n", content_type="application/binary")


def flaky(seed, share=0.2):
    """A `reply` that echoes, but mixes six kinds of fault into a share of its answers."""
    rng = random.Random(seed)

    async def reply(body):
        if rng.random() >= share:
            return last_text(body)
        fault = rng.choice([429, 529, 500, "hang", "drop", "broken"])
        if fault == "hang":
            await asyncio.sleep(60)
        if fault == "broken":
            return web.Response(text='{"content": [{"ty', content_type="application/json")
        return failure(fault) if isinstance(fault, int) else None

    return reply


class RateLimited:
    """A `reply` behind a token bucket that holds `burst` seconds' worth of requests."""

    def __init__(self, per_second, *, headers=True, burst=1.0, latency=0.02):
        self.rate, self.headers, self.latency = per_second, headers, latency
        self.level = self.size = per_second * burst
        self.last, self.served, self.refused = time.monotonic(), [], 0

    async def __call__(self, body):
        now = time.monotonic()
        self.level, self.last = min(self.size, self.level + (now - self.last) * self.rate), now
        if self.level < 1:
            self.refused += 1
            return failure(429, headers={"retry-after": "1"})
        self.level -= 1
        self.served.append(now)
        headers = {
            "anthropic-ratelimit-requests-limit": str(self.rate * 60),
            "anthropic-ratelimit-requests-remaining": str(int(self.level)),
        }
        await asyncio.sleep(self.latency)
        reply = message(body, last_text(body))
        return web.json_response(reply, headers=headers if self.headers else None)
