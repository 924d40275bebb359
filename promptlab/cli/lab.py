"""The commands that set a lab up: `init`, `new` and `ui`."""

import os
import shutil
import socket
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from promptlab.errors import PromptlabError
from promptlab.extras import install_command

_QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
}
_GATE = """\
# What a challenger must show to be promoted.
metric: exact_match

# How `promptlab check` tests a change.
check:
  scorers: [exact_match]
  tolerance: 0.02
"""
_CASE = '{"id": "1", "question": "What is the capital of France?", "expected": "Paris"}\n'
_INSTRUCTION = "Answer the question in as few words as you can.\n"
_SCHEMA = """\
{
  "type": "object",
  "properties": {"question": {"type": "string"}},
  "required": ["question"]
}
"""


def init(folder: Annotated[Path, Argument(help="Where to put it.")] = Path()) -> None:
    """Make a lab, with the template notebooks and example prompts."""
    copy_templates(folder)
    if not all(map(find_spec, ("jupyterlab", "transformers"))):
        print(f"The notebooks need two extras: {install_command('notebook,local')}")
    print("Start there with: jupyter lab notebooks")


def copy_templates(folder: Path) -> None:
    """Copy the notebooks and prompts that a folder does not have yet."""
    from promptlab.files.text import explained

    package = Path(__file__).parents[1]
    # A wheel carries the templates inside the package; a checkout has them beside it.
    source = package / "templates" if (package / "templates").is_dir() else package.parent
    items = [*source.glob("notebooks/[!._]*"), *source.glob("prompts/[!._]*")]
    if not items:
        raise PromptlabError(f"There are no templates in {source}. Install promptlab again.")
    kept = 0
    with explained(f"make a lab in {folder}"):
        for item in items:
            target = folder / item.relative_to(source)
            target.parent.mkdir(parents=True, exist_ok=True)
            if target.exists():
                kept += 1
            elif item.is_dir():  # without its dates, which would make the cases look stale
                shutil.copytree(item, target, copy_function=shutil.copyfile)
            else:
                shutil.copyfile(item, target)
    print(f"Added {len(items) - kept} notebooks and prompts to {folder.resolve()}.")
    if kept:
        print(f"Left {kept} that were there already as they are.")


def new(
    name: Annotated[str, Argument(help="The name of its folder in prompts/.")],
    model: Annotated[str, Option(help="Such as local:google/flan-t5-small.")] = "claude-haiku-5-5",
) -> None:
    """Start a prompt, as a package with a gate and a first case."""
    from promptlab.files.documents import dump_yaml
    from promptlab.files.text import write_text
    from promptlab.releases.folder import Folder
    from promptlab.values.variant import Variant

    folder = Folder.of(name, new=True)
    if folder.path.exists():
        raise PromptlabError(f"{folder.path} exists already. Choose another name.")
    provider, _, model_id = str(Variant("", model).model).partition(":")
    manifest = {
        "name": name,
        "release": "1.0.0",
        "prompt_file": "prompt.md",
        "model": {"provider": provider, "id": model_id},
        "schemas": {"input": "input.schema.json"},
        "evals": {"golden": "evals/golden.v1.jsonl"},
    }
    files = {
        "prompt.md": _INSTRUCTION, "input.schema.json": _SCHEMA, "gate.yaml": _GATE,
        "evals/golden.v1.jsonl": _CASE, "manifest.yaml": dump_yaml(manifest),
    }  # fmt: skip
    for relative, text in files.items():
        write_text(folder.path / relative, text)
    print(f"Wrote {', '.join(files)} in {folder.path}.\nEdit them, then: promptlab run {name}")


def ui(port: Annotated[int, Option(min=1, max=65535, help="On 127.0.0.1.")] = 5000) -> None:
    """Open MLflow's UI on this lab's experiments and prompts."""
    from promptlab.files.text import explained
    from promptlab.releases.folder import Folder, prompt_names
    from promptlab.releases.mirror import mirror
    from promptlab.store.root import find_root, state_dir
    from promptlab.tracking.client import tracking_uri

    root = find_root()
    if tracking_uri(root).startswith(("http:", "https:", "databricks")):
        print("This lab logs to the server that MLFLOW_TRACKING_URI names. Open that address.")
        return
    with explained(f"listen on port {port} (choose another with --port)"):
        socket.create_server(("127.0.0.1", port)).close()
    for name in prompt_names(root):  # a pull may have moved stages since they were last mirrored
        try:
            mirror(Folder.of(name, root))
        except PromptlabError as error:
            print(f"The aliases of {name} were not updated: {error}")
    print("Runs are under Model training; prompt versions and aliases under GenAI, Prompts.")
    print(f"MLflow is starting at http://127.0.0.1:{port}. Press Ctrl+C to stop it.", flush=True)
    options = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    # The address goes by environment, as a database's may hold a password.
    settings = _QUIET | {"MLFLOW_BACKEND_STORE_URI": tracking_uri(root)}
    os.chdir(state_dir(root))  # MLflow makes folders where it starts
    os.execve(
        sys.executable, [sys.executable, "-m", "mlflow", "ui", *options], os.environ | settings
    )
