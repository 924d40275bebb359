"""Every notebook, every example in the docs and docstrings, and the demo, run as a user would."""

import doctest
import importlib
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

REPO = Path(__file__).parent.parent
NOTEBOOKS = sorted(REPO.glob("notebooks/*.ipynb"))
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [p for p in [REPO / "README.md", *sorted(REPO.glob("docs/*.md"))] if p.exists()]
MODULES = [p for p in sorted(REPO.glob("promptlab/**/*.py")) if ">>> " in p.read_text()]


@pytest.fixture
def examples(root):
    shutil.copytree(REPO / "prompts", root / "prompts")


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook(path, root, examples, monkeypatch):
    notebook = nbformat.read(path, 4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert sum(cell.source.startswith("# EDIT HERE") for cell in code) == 1
    assert not any(cell.outputs for cell in code)
    (root / "notebooks").mkdir()
    monkeypatch.delenv("PROMPTLAB_HOME")
    NotebookClient(notebook, timeout=900).execute(cwd=str(root / "notebooks"))
    assert not (root / "notebooks" / ".promptlab").exists()
    assert not [o.text for cell in code for o in cell.outputs if o.get("name") == "stderr"]


@pytest.mark.parametrize(
    "path", [p for p in PAGES if EXAMPLE.search(p.read_text())], ids=lambda path: path.name
)
def test_page(path, root, examples, server):
    (root / "page.py").write_text("\n".join(EXAMPLE.findall(path.read_text())))
    done = subprocess.run([sys.executable, "page.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    links = re.findall(r"\]\((?!http)([^)#]+)[^)]*\)", EXAMPLE.sub("", path.read_text()))
    assert [link for link in links if not (path.parent / link).exists()] == []


@pytest.mark.parametrize("path", MODULES, ids=lambda path: str(path.relative_to(REPO)))
def test_docstrings(path, examples, server):
    name = ".".join(path.relative_to(REPO).with_suffix("").parts).removesuffix(".__init__")
    outcome = doctest.testmod(importlib.import_module(name), optionflags=doctest.ELLIPSIS)
    assert outcome.attempted and not outcome.failed


def test_the_demo_exports_a_winner_and_calls_no_model_the_second_time(root):
    def demo(*flags):
        command = [sys.executable, *flags, "-m", "promptlab", "demo"]
        return subprocess.run(command, capture_output=True, text=True, check=True)

    assert "Promote" in demo().stdout
    again = demo("-X", "importtime")
    assert not re.search(r"\| torch$", again.stderr, re.MULTILINE)
    assert all(a == b for a, b in re.findall(r"(\d+) rows, (\d+) from the cache", again.stdout))
    releases = sorted(path.name for path in root.glob("demo/prompts/handbook-qa/v*.yaml"))
    assert releases == ["v1.0.0.yaml", "v1.1.0.yaml"]
