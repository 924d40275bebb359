"""Logging an experiment: a parent run, a child run for each variant, and linked prompt versions.

Results go to a folder under the lab first and leave it once MLflow has them, so a server that is
down loses nothing.
"""

import json
import os
import re
import shutil
import textwrap
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from promptlab.content import as_text
from promptlab.display import Table, counted
from promptlab.display.shown import for_terminal
from promptlab.errors import PromptlabError
from promptlab.files.text import write_text
from promptlab.results.results import Results
from promptlab.store.root import find_root, git, state_dir
from promptlab.tracking.archive import FILE_NAME, dump_results, load_results
from promptlab.tracking.client import connect
from promptlab.tracking.prompts import prompt_version
from promptlab.values.variant import Variant

KIND_TAG = "promptlab.kind"
_NOTE = "mlflow.note.content"


def log_results(results: Results, name: str | None) -> Results:
    """The results with their run id, or with a note if MLflow could not take them yet."""
    root, name = find_root(), name or results.name  # a rescored run stays in its experiment
    origins = (v.origin for v in results.variants.values() if v and v.origin)
    prompt = next(origins, name or "promptlab")
    about = {"name": name or prompt, "prompt": prompt, "time": str(time.time_ns() // 10**6)}
    about["commit"] = git(root, "rev-parse", "HEAD") or ""
    path = state_dir(root) / "unlogged" / f"{about['time']}-{os.urandom(4).hex()}" / FILE_NAME
    results = replace(results, name=about["name"])
    document = dump_results(results, about)
    try:
        with connect(root) as client:
            write_text(path, document)
            run_id = _log(client, root, path, results, about)
            log_waiting(client, root)
    except PromptlabError as error:
        with suppress(PromptlabError):  # even on a full disk, the caller gets the results
            if not path.exists():
                write_text(path, document)
        kept = f"The results are in {path.parent}, and the next run or experiments() logs them."
        note = f"Not logged yet. {error} {kept if path.exists() else 'Run again to log them.'}"
        return replace(results, notes=(*results.notes, note))
    return replace(results, run_id=run_id)


def log_waiting(client: Any, root: Path) -> None:
    """Log the results that were kept while MLflow was down."""
    for path in sorted(state_dir(root).glob(f"unlogged/*/{FILE_NAME}")):
        _log(client, root, path, *load_results(path.read_text("utf-8"), root))


def _log(client: Any, root: Path, path: Path, results: Results, about: dict[str, str]) -> str:
    experiment = _experiment(client, root, about["name"])
    began = int(about["time"]) - round(results.seconds * 1000)
    shared = {"mlflow.source.name": "promptlab"}
    shared |= {"mlflow.source.git.commit": about["commit"]} if about["commit"] else {}
    links = {
        name: dict(
            zip(("name", "version"), prompt_version(client, about["prompt"], v), strict=True)
        )
        for name, v in results.variants.items()
        if v is not None
    }
    _show_in_experiment(client, experiment, links)

    def start(title: str, tags: dict[str, str], linked: list[Any]) -> str:
        tags = shared | tags | {"mlflow.linkedPrompts": json.dumps(linked[:50])}
        return str(client.create_run(experiment, began, tags, title[:250]).info.run_id)

    board = results.leaderboard().to_frame().set_index("variant")
    metric = results.metrics[0] if results.metrics else ""
    names = {"mean": metric, "low": f"{metric}_low", "high": f"{metric}_high"}
    title = f"{counted(len(board), 'variant')}, {counted(len(results.cases), 'case')}"
    title = f"race: {title}" if results.plan else title
    tags = {KIND_TAG: "experiment"} | ({_NOTE: _ranking(board, names)} if metric else {})
    parent = start(title, tags, list(links.values()))
    cases = {
        "cases": len(results.cases),
        "cases_hash": results.cases.hash,
        "cases_date": results.cases.date,
    }
    for name, figures in board.rename(columns=names).to_dict("index").items():
        tags = {KIND_TAG: "variant", "mlflow.parentRunId": parent}
        child = start(str(name), tags, [links[str(name)]] if name in links else [])
        _finish(client, child, _parameters(results.variants[str(name)]) | cases, figures, about)
    client.log_artifact(parent, str(path))
    summary = {"variants": len(board), "baseline": results.baseline, "top": board.index[0]}
    summary |= {"metric": metric} | {f"scorer.{k}": v or "-" for k, v in results.scorers.items()}
    totals = {
        "spent_usd": results.spent_usd,
        "calls": results.calls,
        "failed": board["failed"].sum(),
    }
    totals["top_score"] = board["mean"].iloc[0] if metric else None
    _finish(client, parent, summary | cases, totals, about)
    shutil.rmtree(path.parent)
    return parent


def _ranking(board: pd.DataFrame, names: Mapping[str, str]) -> str:
    """The leaders for a run's page, which reads Markdown: indented, names stay text."""
    table = board[list(names)].rename(columns=names).reset_index()
    return textwrap.indent(for_terminal([Table(table, most=20)]), "    ")[:4000]


def _experiment(client: Any, root: Path, name: str) -> str:
    if (found := client.get_experiment_by_name(name)) is not None:
        if found.lifecycle_stage == "deleted":
            client.restore_experiment(found.experiment_id)
        return str(found.experiment_id)
    # Without a location, artifacts would follow the working folder. A server picks its own.
    served = client.tracking_uri.startswith(("http", "databricks"))
    location = None if served else (state_dir(root) / "artifacts").as_uri()
    tags = {
        "mlflow.experimentKind": "custom_model_development",
        # MLflow's UI opens an experiment on its traces, and there are none.
        _NOTE: "The runs are under Model training; prompt versions are under GenAI, Prompts.",
    }
    return str(client.create_experiment(name, location, tags))


def _show_in_experiment(
    client: Any, experiment: str, links: Mapping[str, Mapping[str, str]]
) -> None:
    """Tag the prompt so that the experiment's own Prompts tab lists it."""
    for name in {link["name"] for link in links.values()}:
        ids = client.get_prompt(name).tags.get("_mlflow_experiment_ids", ",")
        if f",{experiment}," not in ids:
            client.set_prompt_tag(name, "_mlflow_experiment_ids", f"{ids}{experiment},")


def _parameters(variant: Variant | None) -> dict[str, Any]:
    if variant is None:
        return {}
    content = dict(variant.content)
    found = {"hash": variant.hash, **content.pop("parameters", {})}
    for name, value in content.items():
        if name in ("retriever", "examples") and isinstance(value, Mapping):
            found |= {f"{name}.{k}": v for k, v in value.items() if not isinstance(v, list)}
        else:
            found[name] = len(value) if name == "examples" else value
    return found | {f"factor.{name}": level for name, level in variant.factors.items()}


def _finish(
    client: Any,
    run: str,
    parameters: Mapping[str, Any],
    metrics: Mapping[Any, Any],
    about: dict[str, str],
) -> None:
    from mlflow.entities import Metric, Param

    def keyed(values: Mapping[str, Any]) -> dict[str, Any]:
        return {
            re.sub(r"[^\w. -]|^\.", "_", k)[:250]: v for k, v in values.items() if v is not None
        }

    ended = int(about["time"])
    client.log_batch(
        run,
        metrics=[Metric(k, float(v), ended, 0) for k, v in keyed(metrics).items() if v == v],
        params=[Param(k, as_text(v)[:1000]) for k, v in keyed(parameters).items()],
        synchronous=True,
    )
    client.set_terminated(run, "FINISHED", ended)
