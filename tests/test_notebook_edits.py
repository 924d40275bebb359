"""Changing only a notebook's marked cell is enough for one's own CSV, and for Claude.

The lab has no example prompts, so a later cell that leans on them fails.
"""

import re
import shutil
from pathlib import Path

import nbformat
import pytest
from loopback import last_text
from nbclient import NotebookClient

REPO = Path(__file__).parent.parent
OWN = """
CASES, MODEL, PARAMETERS = "mine.csv", "claude-haiku-5-5", {}
PLAIN, CAREFUL = "Repeat: {word}", "Carefully repeat: {word}"
SCORERS = [lab.scorers.exact_match]
"""
PROMPTS = '"prompt": {"plain": PLAIN, "careful": CAREFUL}'
EDITS = {
    "01": f'NAME, FACTORS = "mine", {{{PROMPTS}}}',
    "02": f'FACTORS = {{{PROMPTS}, "model": {{"a": MODEL, "b": "claude-sonnet-5-6"}}}}\n'
    "TAG, EVERY = None, 1",
    "03": "GAIN, RETRIEVER, CURRENT, CHALLENGER = 0.1, None, PLAIN, CAREFUL",
    "04": f"FACTORS, GAIN, BUDGET_USD = {{{PROMPTS}}}, 0.2, 5",
    "05": "RETRIEVER, SHORT, SENTENCE, TAG, EVERY = None, PLAIN, CAREFUL, None, 1",
    "06": "VARIANTS = [lab.Variant(PLAIN, MODEL), lab.Variant(CAREFUL, MODEL)]\n"
    'JUDGE, TASK, CRITERION, SIMULATE_LABELS = "claude-sonnet-5-6", "Echo.", "It is right.", True',
    "07": 'FIRST, CHANGE, NOTES = PLAIN, {"prompt": CAREFUL}, {"changelog": "Take care"}',
    "08": 'LOG, METRIC, SPLIT, PLANNED = "log.csv", "solved", {"old": 50, "new": 50}, 800',
}


def claude(body):
    text = last_text(body)
    if "answer_A" in text:
        return '{"reason": "Shorter.", "winner": "A"}'
    if "<answer" in text:
        return f'{{"reason": "Read it.", "score": {int("Pardon" not in text)}}}'
    word = re.search(r"w\d+", text)[0]
    return word if "Carefully" in text or int(word[1:]) % 2 else "Pardon?"


@pytest.mark.parametrize("number", EDITS)
def test_the_marked_cell_suffices(number, root, server):
    server.reply = claude
    (root / "mine.csv").write_text("Word,Expected\n" + "".join(f"w{n},w{n}\n" for n in range(120)))
    log = [f"2026-03-{1 + n // 80:02},{n},{('old', 'new')[n % 2]},{n % 3 > 0}" for n in range(800)]
    (root / "log.csv").write_text("\n".join(["time,user_id,prompt_version,solved", *log]))
    if number == "05":  # its closing lesson is on the example tickets
        shutil.copytree(REPO / "prompts/ticket-router", root / "prompts/ticket-router")
    (path,) = REPO.glob(f"notebooks/{number}-*.ipynb")
    notebook = nbformat.read(path, 4)
    (marked,) = [cell for cell in notebook.cells if cell.source.startswith("# EDIT HERE")]
    marked.source = OWN + EDITS[number]
    NotebookClient(notebook, timeout=300).execute(cwd=str(root))
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert not [output.text for output in outputs if output.get("name") == "stderr"]
    assert "calls failed" not in str(outputs)
    assert server.requests or number == "08"
