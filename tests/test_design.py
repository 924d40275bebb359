"""Rules of the design that import-linter cannot hold."""

import ast
import inspect
from collections import Counter
from dataclasses import fields
from pathlib import Path

import promptlab as lab
from promptlab.releases.diff import PARTS
from promptlab.releases.records import CONTENT
from promptlab.values.variant import OUTSIDE_HASH

PACKAGE = Path(lab.__file__).parent
MAP = (PACKAGE.parent / "docs/reference.md").read_text(encoding="utf-8")


def test_one_name_means_one_thing():
    names = Counter(
        node.name
        for path in PACKAGE.rglob("*.py")
        if path.parent.name != "cli"  # a command is named after the function that it calls
        for node in ast.parse(path.read_text(encoding="utf-8")).body
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and not node.name.startswith("_")
    )
    # lab.sample_size plans an experiment on cases, and lab.ab.sample_size one on traffic.
    assert [name for name, count in names.items() if count > 1] == ["sample_size"]


def test_every_field_that_shapes_a_reply_is_exported_and_diffed():
    shaping = {field.name for field in fields(lab.Variant)} - set(OUTSIDE_HASH)
    assert {name for part in PARTS.values() for name in part} == shaping
    assert {"prompt" if key == "template" else key for key in CONTENT} == shaping


def test_the_reference_lists_every_root_name_and_package():
    packages = [path.parent.name for path in PACKAGE.glob("*/__init__.py")]
    assert [name for name in [*lab.__all__, *packages] if f"`{name}`" not in MAP] == []


def test_every_public_function_has_a_signature_that_tools_can_read():
    public = [getattr(module, name) for module in (lab, lab.ab) for name in module.__all__]
    signatures = {f: inspect.signature(f) for f in public if inspect.isfunction(f)}
    assert "metric" in signatures[lab.compare].parameters
