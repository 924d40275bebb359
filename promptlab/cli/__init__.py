"""The `promptlab` command. Each command imports what it needs, so that the rest start quickly."""

import os
import sys
import traceback

from typer import Typer

from promptlab.cli import demo, experiments, lab, online, releases
from promptlab.errors import PromptlabError

FAILED = 2

app = Typer(
    help="Is this prompt really better, and may it ship?",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for _command in (
    lab.init, lab.new, releases.list_, releases.show, releases.diff, experiments.run,
    experiments.compare, experiments.check, releases.export, releases.promote, releases.rollback,
    online.ab, online.watch, online.prune, lab.ui, demo.demo,
):  # fmt: skip
    app.command(_command.__name__.rstrip("_"))(_command)


def main() -> None:
    """Run a command. Any failure exits with 2, so that 1 only ever means a regression."""
    from promptlab.display import inert
    from promptlab.store.root import find_root

    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    sys.path.append(os.fspath(find_root()))  # for the lab's own scorers and function models
    try:
        app(prog_name="promptlab")
    except PromptlabError as error:
        print(f"Error: {inert(str(error))}", file=sys.stderr)
        sys.exit(FAILED)
    except Exception:
        traceback.print_exc()
        sys.exit(FAILED)
