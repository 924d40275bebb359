import json
import re
import subprocess
import sys
import tomllib
import zipfile
from importlib import metadata, util
from pathlib import Path

import pytest

from promptlab.errors import PromptlabError
from promptlab.extras import require

CHECKOUT = Path(__file__).parents[1]


def test_the_wheel_carries_what_init_copies(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=CHECKOUT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site := tmp_path / "site")
    code = "import promptlab.cli as c; print(c.__file__); c.main()"
    said = subprocess.check_output([sys.executable, "-c", code, "init", "../new"], cwd=site)
    assert str(site) in said.decode()
    for pattern in ("notebooks/*.ipynb", "prompts/*/*.yaml", "prompts/*/*/*.*"):
        shipped, made = (
            {path.relative_to(top): path.read_bytes() for path in top.glob(pattern)}
            for top in (CHECKOUT, tmp_path / "new")
        )
        assert made
        assert made == shipped


def test_the_core_depends_on_just_what_it_imports():
    code = "\n".join(path.read_text("utf-8") for path in CHECKOUT.glob("promptlab/**/*.py"))
    modules = set(re.findall(r"(?m)^ *(?:import|from(?= \S+ import)) (\w+)[\w.]*(?: [ai]|$)", code))
    modules -= {*sys.stdlib_module_names, "promptlab", "IPython", "torch", "transformers"}
    homes = metadata.packages_distributions()
    imported = {homes[name][0].lower().replace("_", "-") for name in modules}
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text("utf-8"))["project"]
    declared = {re.match(r"[\w-]+", line)[0] for line in project["dependencies"]}
    assert {re.sub("^mlflow.*", "mlflow", name) for name in imported} == declared


@pytest.mark.parametrize(
    ("source", "wanted"),
    [
        ({"url": "HERE", "archive_info": {}}, '"promptlab-toolkit[openai] @ file://'),
        ({"url": "HERE", "dir_info": {"editable": True}}, 'my lab[openai]"'),
        (
            {"url": "https://example.com/lab", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            '"promptlab-toolkit[openai] @ git+https://example.com/lab@abc"',
        ),
        ({"url": "file:///gone/lab.whl", "archive_info": {}}, ' "openai>=3"'),
        ({}, ' "openai>=3"'),
    ],
)
@pytest.mark.parametrize("pip", [True, None])
def test_a_missing_extra_names_the_source_it_came_from(source, wanted, pip, tmp_path, monkeypatch):
    (info := tmp_path / "my lab" / "promptlab_toolkit-1.dist-info").mkdir(parents=True)
    (info / "direct_url.json").write_text(json.dumps(source).replace("HERE", info.parent.as_uri()))
    (info / "METADATA").write_text(
        "Name: promptlab-toolkit\nRequires-Dist: openai>=3; extra == 'openai'\n"
        "Requires-Dist: torch; extra == 'local'\n"
    )
    monkeypatch.syspath_prepend(info.parent)
    monkeypatch.setattr(util, "find_spec", lambda name: pip)
    with pytest.raises(PromptlabError) as caught:
        require("no_such_module", "openai")
    said = str(caught.value)
    assert wanted in said
    assert sys.executable in said
    assert "torch" not in said
    assert ("uv pip" in said) == (not pip)
