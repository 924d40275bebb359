import json
import shutil
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from release_labs import FIRST, make_lab, python, rows, shipped, write

import promptlab as lab

PROMPTS = Path(__file__).parent.parent / "prompts"
HAND_TYPED = """\
version: "1.2.0"
name: meeting-summarizer
status: production          # draft, review, staging, production, archived
model: claude-opus-4-7
parameters: {max_tokens: 800, effort: medium}
changelog: Ask for decisions before action items
rollback_to: "1.1.0"
created_at: "2026-11-02"
author: Docs team
template: |
  Summarise these {kind} notes in {length}:
  {content}
metrics: {rouge_l: 0.41, latency_ms: 1320}
"""


@pytest.fixture
def package(root):
    return Path(shutil.copytree(PROMPTS / "ticket-router", root / "prompts/router"))


def edit(path, old, new):
    text = path.read_text(encoding="utf-8")
    assert old in text
    write(path, text.replace(old, new))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_hand_typed_file_loads_and_nothing_is_written(root, encoding):
    path = write("prompts/notes/v1.2.0.yaml", "")
    path.write_bytes(HAND_TYPED.replace("\n", "\r\n").encode(encoding))
    release = lab.load("notes")
    assert (release.name, release.version) == ("meeting-summarizer", "1.2.0")
    assert (release.status, release.rollback_to) == ("production", "1.1.0")
    assert release.parameters == {"max_tokens": 800, "effort": "medium"}
    (message,) = release.render(kind="team", length="brief", content="x")
    assert message["content"] == "Summarise these team notes in brief:\nx\n"
    assert [each.name for each in root.iterdir()] == ["prompts"]


def test_versions_rank_as_numbers_and_drafts_are_never_served():
    stages = {"1.9.0": "production", "1.10.0": "production", "2.0.0": "draft", "1.11.0": "staging"}
    for version, status in stages.items():
        text = FIRST.replace("1.0.0", version).replace("production", status)
        write(f"prompts/qa/v{version}.yaml", text)
    write("prompts/qa/v3.0.0.yaml", "status: draft\ntemplate: [unfinished")
    write(
        "prompts/qa/v4.0.0.yaml", FIRST.replace("1.0.0", "4.0.0").replace("status: production", "")
    )
    found = [lab.load(ref).version for ref in ("qa", "qa@staging", "qa@2.0.0", "qa@v1.9.0")]
    assert found == ["1.10.0", "1.11.0", "2.0.0", "1.9.0"]
    lab.export(lab.Variant("{q}", "gpt-5"), name="fresh")
    with pytest.raises(lab.PromptlabError, match=r"no release in production.*fresh@1\.0\.0"):
        lab.load("fresh")


@given(st.text(), st.text() | st.sampled_from(["no", "1.10", " x \n\n", "a\r\nb", "\x85", "~"]))
def test_any_text_survives_and_renders_with_pyyaml_alone(text, other):
    def escaped(raw):
        return raw.replace("{", "{{").replace("}", "}}")

    variant = lab.Variant(
        escaped(text) + "{값}" + escaped(other), "gpt-5", system=escaped(other),
        parameters={"stop": [other], other: 1e-7},
    )  # fmt: skip
    with TemporaryDirectory() as root:
        path = lab.export(variant, name="p", changelog=other, root=root).path
        loaded, plain = lab.load("p@1.0.0", root=root), yaml.safe_load(path.read_bytes())
    assert (loaded.prompt, loaded.system) == (variant.prompt, variant.system)
    assert loaded.hash == variant.hash
    assert plain["template"].format(값="Z") == loaded.render(값="Z")[-1]["content"]
    assert plain["parameters"] == variant.parameters


@pytest.mark.parametrize("prompt", ["x" * 100_001, [{"role": "user", "content": "가" * 17_000}]])
def test_long_templates_read_back(prompt):
    lab.export(lab.Variant(prompt, "gpt-5"), name="p")
    assert lab.load("p@1.0.0").prompt == prompt


def test_the_file_reads_well():
    release = lab.export(lab.Variant("Zürich 東京\n답: {q}\n", "gpt-5"), name="p")
    text = release.path.read_text(encoding="utf-8")
    assert "template: |\n  Zürich 東京\n  답: {q}\n" in text
    assert list(yaml.safe_load(text))[:5] == ["format", "version", "name", "status", "hash"]


def test_a_loaded_release_sends_the_request_that_was_measured(server):
    write("notes/a.md", "Leave is 25 days.\n\nLaptops last 3 years.")
    schema = {"type": "object", "properties": {"q": {"type": "string"}}}
    variant = lab.Variant(
        "{context}\n{q}", "claude-haiku-5-5", system="Be brief.", parameters={"effort": "low"},
        retriever=lab.BM25("notes", k=1), examples=rows(n=4), shots=2, input_schema=schema,
        output_schema=schema, tools=[{"name": "t", "description": "d", "input_schema": schema}],
        guardrails={"forbidden_tools": ["rm"]}, contract="v1",
    )  # fmt: skip
    lab.run(variant, [{"q": "leave?"}], log=False)
    lab.export(variant, name="p")
    lab.load("p@1.0.0")(q="leave?")
    measured, served = server.requests
    assert json.dumps(measured) == json.dumps(served)
    assert "25 days" in json.dumps(served)
    with pytest.raises(lab.PromptlabError, match="input schema"):
        lab.load("p@1.0.0").render(q=7)


def test_an_edit_is_refused_and_a_change_of_line_ends_is_none():
    path = lab.export(lab.Variant("Be kind.\n{q}\n", "gpt-5"), name="p").path
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    release = lab.load("p@1.0.0")
    assert release.prompt == "Be kind.\n{q}\n"
    for old, new in (("kind", "rude"), (f"hash: {release.hash}\n", "")):
        edit(path, old, new)
        with pytest.raises(lab.PromptlabError, match=r"edited after.*new version"):
            lab.load("p@1.0.0")


def test_a_file_in_the_first_format_still_matches_its_hash():
    text = """\
format: 1
version: 1.0.0
hash: a7286a4e8a5446416de1e3812e4373481eb06d5d3a24593acac525d0733fc2e2
model: openai:gpt-5
parameters: {temperature: 0.5}
template: '답: {q}'
output_schema: {properties: {why: {}, label: {}}}
examples: [{id: a, input: {q: '1'}, expected: '2'}]
"""
    write("prompts/p/v1.0.0.yaml", text)
    release = lab.load("p@1.0.0")
    reordered = release.replace(output_schema={"properties": {"label": {}, "why": {}}})
    assert lab.diff(release, reordered).changed == {"schemas": ["output_schema"]}


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (FIRST + "paramters: {}\n", "Did you mean 'parameters'"),
        (FIRST + "model: gpt-5\n", "duplicate key 'model'"),
        (FIRST.replace('"1.0.0"', "1.10"), r"version is 1\.10\. Write MAJOR"),
        (FIRST.replace("1.0.0", "1.0.1"), "Make the two agree"),
        (FIRST.replace("production", "prod"), "Unknown status 'prod'"),
        (FIRST.replace('"plain {q}"', "{q}"), "template is .* quotes"),
        (FIRST + "rollback_to: ../../x\n", "rollback_to is"),
        (FIRST + "format: 2\nnovelty: 1\n", "newer promptlab"),
        (FIRST + "retriever: {corpus: ../..}\n", r"v1\.0\.0\.yaml"),
        (FIRST + BOMB, "aliases expand"),
        ("", "should hold keys"),
    ],
)
def test_a_faulty_file_gets_a_quick_clear_error(text, said):
    write("prompts/qa/v1.0.0.yaml", text)
    started = time.process_time()
    with pytest.raises(lab.PromptlabError, match=said):
        lab.load("qa")
    assert time.process_time() - started < 5


@pytest.mark.parametrize("name", ["../qa", "/qa", "a/b", "a\\b", "..", "", "qa\n"])
def test_a_name_cannot_leave_the_prompts_folder(root, name):
    with pytest.raises(lab.PromptlabError, match="not a prompt's name"):
        lab.load(name)
    with pytest.raises(lab.PromptlabError):
        lab.export(lab.Variant("{q}", "gpt-5"), name=name)
    assert not list(root.rglob("*.yaml"))


@pytest.mark.parametrize("named", ["prompt.md", "input.schema.json", "evals/golden.v1.jsonl"])
def test_a_manifest_path_cannot_leave_its_folder(package, named):
    outside = write(package.parent / "outside.json", "{}")
    (package / named).unlink()
    (package / named).symlink_to(outside)
    with pytest.raises(lab.PromptlabError, match="outside"):
        lab.load("router")
    edit(package / "manifest.yaml", named, "../outside.json")
    with pytest.raises(lab.PromptlabError, match="outside"):
        lab.load("router")


def test_a_package_sends_its_instruction_apart_from_the_inputs(package):
    (package / "prompt.md").write_bytes('분류하세요.\r\n{"category": "other"}\r\n'.encode())
    release = lab.load("router")
    first, *_, last = release.render(subject="{a}", body="환불")
    assert first == {"role": "system", "content": '분류하세요.\n{"category": "other"}\n'}
    assert json.loads(last["content"]) == {"subject": "{a}", "body": "환불"}
    assert (release.contract, release.parameters) == ("ticket-routing-v1", {"max_tokens": 1024})
    write(package / "prompt.md", "Route {subject}")
    with pytest.raises(lab.PromptlabError, match="syntax: format"):
        lab.load("router")


def test_exporting_a_package_freezes_it_under_a_truthful_version(package):
    def exported(file, old, new):
        edit(package / file, old, new)
        return lab.export(lab.load("router@source")).version

    first = lab.export(lab.load("router"))
    edit(package / "manifest.yaml", "1.0.0", "1.0.1")
    assert exported("prompt.md", "역할", "임무") == "1.0.1"
    assert exported("prompt.md", "임무", "할 일") == "1.1.0"
    edit(package / "manifest.yaml", "1.0.1", "1.2.0")
    assert exported("manifest.yaml", "routing-v1", "routing-v2") == "2.0.0"
    assert lab.load("router@1.0.0") == first


@pytest.mark.parametrize(
    ("changes", "bump", "version"),
    [
        ({"prompt": "{context} {q}"}, None, "1.1.0"),
        ({"model": "gpt-5"}, "patch", "1.0.1"),
        ({"model": "gpt-5"}, "major", "2.0.0"),
        ({"prompt": "{q} {tone}"}, None, "2.0.0"),
        ({"output_schema": {"type": "object"}}, None, "2.0.0"),
        ({"contract": "v2"}, None, "2.0.0"),
        ({}, None, "1.0.0"),
    ],
)
def test_versions_follow_from_the_contract(changes, bump, version):
    variant = make_lab().replace(**changes)
    if version == "2.0.0" and not bump:
        with pytest.raises(lab.PromptlabError, match="breaks its callers"):
            lab.export(variant, bump="patch")
    assert lab.export(variant, bump=bump).version == version
    assert lab.export(variant).version == version
    if version == "2.0.0" and not bump:
        assert lab.export(variant.replace(system="x")).version == "2.1.0"
        assert lab.export(lab.load("qa").replace(system="x")).version == "1.1.0"


@pytest.mark.parametrize(
    "changes",
    [
        {"system": "Use " + "sk-ant-" + "api03-" + "Ab1" * 20},
        {"system": "x " * 995 + "postgres://me:" + "s3cr3tpw@example.com/db"},
        {"parameters": {"api_key": "q8Zr" * 6}},
        {"examples": [{"q": "AKIA" + "Q7" * 8, "expected": "x"}]},
    ],
)
def test_a_secret_is_never_written_or_repeated(root, changes):
    with pytest.raises(lab.PromptlabError, match="looks like a secret") as caught:
        lab.export(lab.Variant("{q}", "gpt-5", **changes), name="p")
    assert not any(part in str(caught.value) for part in ("Ab1", "s3cr3t", "q8Zr", "Q7"))
    assert not (root / "prompts").exists()


@pytest.mark.parametrize(
    ("name", "before"),
    [("APP_SECRET", ""), ("DB_PASSWORD", ""), ("PROMPTLAB_KEYS", "http://a/v1=")],
)
def test_the_value_of_any_secret_variable_is_never_written(root, monkeypatch, name, before):
    rotated = f" {before}the-key-that-replaced-it" if before else ""
    monkeypatch.setenv(name, f"{before}four-plain-words-long{rotated}")
    with pytest.raises(lab.PromptlabError, match=f"Value of {name}"):
        lab.export(lab.Variant("four-plain-words-long {q}", "gpt-5"), name="p")
    assert not (root / "prompts").exists()


def test_what_cannot_be_pinned_is_not_exported():
    for changes in ({"model": lambda messages: "x"}, {"retriever": lambda query: "x"}):
        with pytest.raises(lab.PromptlabError, match="versioned"):
            lab.export(lab.Variant("{context}", "gpt-5").replace(**changes), name="p")
    with pytest.raises(lab.PromptlabError, match="would not load again"):
        lab.export(lab.Variant("{q}", "gpt-5", parameters={"x": float("inf")}), name="p")


def test_diff_orders_the_parts_and_offers_the_ablation():
    old = make_lab()
    new = shipped("good {q}", model="gpt-5", parameters={"max_tokens": 5})
    found = lab.diff("qa@1.0.0", "qa")
    assert list(found.changed) == ["text", "model", "parameters"]
    assert "-plain {q}\n+good {q}" in repr(found)
    assert "Several things changed" in repr(found)
    first, *alone, last = found.ablation()
    assert (first, last) == (old, new)
    assert [list(lab.diff(old, each).changed) for each in alone] == [[p] for p in found.changed]
    assert lab.diff(old, alone[0]).warning is None
    assert lab.diff(old, old).to_frame().empty


def test_loading_and_rolling_back_import_nothing_heavy():
    make_lab()
    shipped("good {q}")
    code = """
import sys, promptlab as lab, promptlab.cli
lab.load("qa").render(q="1"), repr(lab.rollback("qa", reason="why"))
print(sorted({"mlflow", "pandas", "numpy", "scipy", "torch", "pydantic"} & sys.modules.keys()))
"""
    assert python(code).communicate()[0] == "[]\n"
