"""The runner beside its peers: 2 prompts x 1,000 cases, exact match, 64 calls at once.

Each tool runs in a process of its own, once to warm up and then on cases that it has not seen.
promptlab keeps its defaults: cache, scoring and MLflow logging. Pass `peers` or `scale` for a half.
"""

import asyncio
import itertools
import sys
from statistics import median

from harness import apart, empty_lab, peak_mb, seconds, served

MODEL, PROMPTS, CONCURRENCY = "claude-haiku-5-5", ["{q}", "Say: {q}"], 64
LARGE_CELL = f"""
import promptlab as lab
cases = [{{"q": f"q{{n}}", "expected": f"q{{n}}"}} for n in range(100_000)]
variants = lab.grid(lab.Variant("{{q}}", "{MODEL}"), prompt={PROMPTS})
lab.run(variants, cases, [lab.scorers.exact_match], concurrency={CONCURRENCY}, budget_usd=1000)
"""
_numbers = itertools.count()


def questions(count):
    return [f"What is the answer to question number {next(_numbers)}?" for _ in range(count)]


def promptlab(asked):
    import promptlab as lab

    variants = lab.grid(lab.Variant(PROMPTS[0], MODEL), prompt=PROMPTS)
    cases = [{"q": q, "expected": q} for q in asked]
    cap = 1000 if len(asked) >= 10_000 else None  # a dear run needs one
    scorers = [lab.scorers.exact_match]
    results = lab.run(variants, cases, scorers, concurrency=CONCURRENCY, budget_usd=cap)
    assert results.run_id
    return results.rows["exact_match"].sum()


def bare_sdk(asked):
    import anthropic

    async def main():
        async with anthropic.AsyncAnthropic(http_client=anthropic.DefaultAioHttpClient()) as client:

            async def work(pairs):
                return sum([await call(client, prompt, q) == q for prompt, q in pairs])

            pairs = itertools.product(PROMPTS, asked)
            return sum(await asyncio.gather(*(work(pairs) for _ in range(CONCURRENCY))))

    return asyncio.run(main())


async def call(client, prompt, q):
    messages = [{"role": "user", "content": prompt.format(q=q)}]
    reply = await client.messages.create(model=MODEL, max_tokens=8192, messages=messages)
    return reply.content[-1].text


def pydantic_evals(asked):
    import anthropic
    from pydantic_evals import Case, Dataset
    from pydantic_evals.evaluators import EqualsExpected

    async def main():
        cases = [Case(inputs=q, expected_output=q) for q in asked]
        dataset, right = Dataset(name="q", cases=cases, evaluators=[EqualsExpected()]), 0
        async with anthropic.AsyncAnthropic(http_client=anthropic.DefaultAioHttpClient()) as client:
            for prompt in PROMPTS:

                async def task(q, prompt=prompt):
                    return await call(client, prompt, q)

                report = await dataset.evaluate(task, max_concurrency=CONCURRENCY, progress=False)
                right += sum(case.assertions["EqualsExpected"].value for case in report.cases)
        return right

    return asyncio.run(main())


def inspect(asked):
    import tempfile

    from inspect_ai import Task, eval
    from inspect_ai.dataset import Sample
    from inspect_ai.scorer import exact

    tasks = [
        Task([Sample(prompt.format(q=q), target=q) for q in asked], scorer=exact())
        for prompt in PROMPTS
    ]
    with tempfile.TemporaryDirectory() as folder:
        logs = eval(
            tasks, f"anthropic/{MODEL}", model_args={"streaming": False}, max_tokens=8192,
            max_connections=CONCURRENCY, log_dir=folder, display="none",
        )  # fmt: skip
    return sum(log.results.scores[0].metrics["mean"].value for log in logs) * len(asked)


def measure(tool, rounds, count=1000):
    """Median seconds on new cases, on the same cases again, and peak memory."""

    def checked(asked):
        assert round(tool(asked)) == len(asked)

    with empty_lab():
        checked(questions(64))
        batches = [questions(count) for _ in range(rounds)]
        fresh = median(seconds(lambda asked=asked: checked(asked)) for asked in batches)
        again = None
        if tool is promptlab:
            again = median(seconds(lambda asked=asked: checked(asked)) for asked in batches)
    return fresh, again, peak_mb()


def side_by_side():
    with served():
        ours, cached, memory = apart(measure, promptlab, 7)
        print(f"No latency: promptlab {ours:.2f} s, {memory:.0f} MB")
        for peer, rounds in ((bare_sdk, 7), (pydantic_evals, 7), (inspect, 1)):
            theirs, _, memory = apart(measure, peer, rounds)
            print(f"  {peer.__name__} {theirs:.2f} s, {memory:.0f} MB: {theirs / ours:.2f}x ours")
        print(f"All cached: {cached:.2f} s, {ours / cached:.1f}x faster than uncached")
    with served(latency=0.2):
        floor = 0.2 * -(-2000 // CONCURRENCY)
        for tool in (promptlab, bare_sdk, pydantic_evals):
            taken = apart(measure, tool, 3)[0]
            print(f"200 ms: {tool.__name__} {taken:.2f} s, {taken / floor - 1:.1%} over the floor")


def scale():
    import nbformat
    from nbclient import NotebookClient

    with served():
        for calls in (20_000, 200_000):
            taken, cached, memory = apart(measure, promptlab, 1, calls // 2)
            each = taken / calls * 1000
            print(f"{calls:,} calls: {each:.3f} ms each, cached {cached:.1f} s, {memory:.0f} MB")
        with empty_lab():
            notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(LARGE_CELL)])
            NotebookClient(notebook, timeout=None).execute()
        print(
            f"200,000 calls in a notebook: it is saved in {len(nbformat.writes(notebook)):,} bytes"
        )


if __name__ == "__main__":
    for part in {"scale": [scale], "peers": [side_by_side]}.get(
        sys.argv[-1], [side_by_side, scale]
    ):
        part()
