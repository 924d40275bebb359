"""A small lab for the tests of releases: a prompt `qa` whose model is right when asked nicely."""

import json
import subprocess
import sys
from pathlib import Path

import promptlab as lab

FIRST = 'version: "1.0.0"\nstatus: production\nmodel: claude-haiku-5-5\ntemplate: "plain {q}"\n'


def answer(body):
    """`good` is always right, `plain` half of the time and `bad` never."""
    text = body["messages"][-1]["content"]
    n = int(text.split()[-1])
    return str(n) if "good" in text or ("plain" in text and n % 2) else "wrong"


def write(path, text):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def rows(start=0, n=40):
    return [{"id": f"c{i}", "q": str(i), "expected": str(i)} for i in range(start, start + n)]


def make_lab(server=None):
    if server:
        server.reply = answer
    write("prompts/qa/v1.0.0.yaml", FIRST)
    write("prompts/qa/evals/golden.v1.jsonl", "".join(json.dumps(r) + "\n" for r in rows()))
    return lab.load("qa")


def verdict(prompt, baseline=None, cases=None, gate=None, **options):
    baseline = baseline or lab.load("qa")
    variants = [baseline, baseline.replace(prompt=prompt, name="new")]
    options = {"log": False} | options
    return lab.decide(
        lab.run(variants, cases or rows(), [lab.scorers.exact_match], **options), gate
    )


def shipped(prompt, **changes):
    """A new version of `qa`, put in production by override."""
    release = lab.export(lab.load("qa").replace(prompt=prompt, **changes))
    return lab.promote(release, override="for a test")


def python(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def shell(*arguments):
    command = [sys.executable, "-m", "promptlab", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def commit():
    who = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "core.hooksPath="]
    for step in (["init", "-q", "-b", "main"], ["add", "."], [*who, "commit", "-qm", "Step"]):
        subprocess.run(["git", *step], check=True, capture_output=True)
