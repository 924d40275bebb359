"""The commands for releases: `list`, `show`, `diff`, `export`, `promote` and `rollback`."""

from typing import Annotated

from typer import Argument, Option

import promptlab as lab

Ref = Annotated[str, Argument(help="name, name@1.2.0, name@staging or name@source.")]
Reason = Annotated[str | None, Option(help="Why. It is recorded.")]


def list_(name: Annotated[str | None, Argument(help="Only this prompt.")] = None) -> None:
    """List the prompts, with each version and its stage."""
    import pandas as pd

    from promptlab.display import Table
    from promptlab.display.shown import for_terminal
    from promptlab.releases.folder import Folder, prompt_names
    from promptlab.releases.load import every_release
    from promptlab.store.root import find_root

    rows = [
        (prompt, version, "broken", None, "See promptlab check")
        if isinstance(each, lab.PromptlabError)
        else (prompt, each.version, each.status, each.model, each.changelog)
        for prompt in ([name] if name else prompt_names(find_root()))
        for version, each in every_release(Folder.of(prompt))
    ]
    frame = pd.DataFrame(rows, columns=["prompt", "version", "status", "model", "changelog"])
    empty = f"{find_root()} has no prompts. Start one with: promptlab new NAME"
    print(for_terminal([Table(frame, most=len(rows)) if rows else empty]))


def show(
    ref: Ref,
    history: Annotated[
        bool, Option("--history", help="Show who moved which version, when and why.")
    ] = False,
) -> None:
    """Show a release with its evidence, or a prompt's history."""
    from promptlab.releases.folder import Folder
    from promptlab.releases.history import read_history

    print(read_history(Folder.of(ref.partition("@")[0])) if history else lab.load(ref))


def diff(old: Ref, new: Ref) -> None:
    """Show what differs between two releases."""
    print(lab.diff(old, new))


def export(
    source: Annotated[str, Argument(help="A run id, to export its verdict, or a package's name.")],
    name: Annotated[str | None, Option(help="The prompt, if the run does not say.")] = None,
    changelog: Annotated[str | None, Option(help="What changed.")] = None,
    reason: Reason = None,
    expected_effect: Annotated[str | None, Option(help="What it should do.")] = None,
    risk: Annotated[str | None, Option(help="What could go wrong.")] = None,
    bump: Annotated[str | None, Option(help="patch or major, in place of the rule.")] = None,
) -> None:
    """Freeze a run's best challenger, or a package, as a version."""
    from promptlab.cli.experiments import RUN_ID

    if RUN_ID.fullmatch(source):
        print(verdict := lab.decide(lab.reopen(source)), end="\n\n")
    print(
        lab.export(
            verdict if RUN_ID.fullmatch(source) else lab.load(f"{source.partition('@')[0]}@source"),
            name=name, changelog=changelog, bump=bump, reason=reason,
            expected_effect=expected_effect, risk=risk,
        )
    )  # fmt: skip


def promote(
    ref: Ref,
    to: Annotated[
        str, Option(help="draft, review, staging, production or archived.")
    ] = "production",
    reason: Reason = None,
    override: Annotated[
        str | None, Option(help="In an emergency, your reason for waiving the conditions.")
    ] = None,
) -> None:
    """Move a release to a stage, if its evidence allows."""
    print(lab.promote(ref, to, reason=reason, override=override))


def rollback(
    name: Annotated[str, Argument(help="The prompt.")],
    from_version: Annotated[
        str | None, Option(help="Do nothing unless this version is in production.")
    ] = None,
    confirm: Annotated[
        bool, Option("--confirm", help="Go on although callers must be rolled back too.")
    ] = False,
    reason: Reason = None,
) -> None:
    """Put the previous release back in production."""
    print(lab.rollback(name, from_version=from_version, confirm=confirm, reason=reason))
