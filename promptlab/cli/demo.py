"""The `demo` command: the whole job on a small local model, with no key."""

import os
import shlex
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument

import promptlab as lab
from promptlab.cli.lab import copy_templates

PROMPTS = {
    "bare": "{context}\n{question}",
    "guided": "Answer from the notes.\nNotes: {context}\nQuestion: {question}\nAnswer:",
}


def demo(
    folder: Annotated[Path, Argument(help="The lab to make or reuse.")] = Path("demo"),
) -> None:
    """Ablate prompt and retrieval on the example, confirm the winner, and export it."""
    copy_templates(folder)
    os.environ["PROMPTLAB_HOME"] = os.fspath(root := folder.resolve())
    example = root / "prompts" / "handbook-qa"
    dev, holdout = lab.read_cases(example / "evals" / "golden.v1.jsonl").split(holdout=0.5)
    current, top1 = lab.load("handbook-qa@1.0.0"), lab.BM25(example / "handbook", k=1)
    retrievers = {"none": None, "top1": top1, "top3": top1.replace(k=3)}
    scorers = [lab.scorers.exact_match, lab.scorers.token_f1]

    print("\n1. Two prompts and three retrieval settings, on the development cases\n")
    results = lab.run(lab.grid(current, prompt=PROMPTS, retriever=retrievers), dev, scorers)
    print(results, lab.effects(results), sep="\n\n")

    print("\n2. The best of them against production, on the held-out cases\n")
    final = lab.run([current, results.best()], holdout, scorers)
    verdict = lab.decide(final)
    print(final, verdict, sep="\n\n")

    ui = f"cd {shlex.quote(str(root))} && {shlex.quote(sys.executable)} -m promptlab ui"
    release = lab.export(verdict, changelog=f"Use {verdict.challenger}")
    print(
        f"\n3. The files\n\nRelease: {example / f'v{release.version}.yaml'} ({release.status})\n"
        f"Report:  {verdict.save(root / 'verdict.html')}\n"
        f"MLflow:  {root / '.promptlab'}; to see it: {ui}"
    )
