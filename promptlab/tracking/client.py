"""A client on the lab's MLflow store that leaves the user's own MLflow state alone."""

import logging
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from promptlab.errors import PromptlabError
from promptlab.store.root import state_dir

_WHILE_CONNECTED = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    # A server that is down should cost seconds, not MLflow's default of minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
}


def tracking_uri(root: Path) -> str:
    """`MLFLOW_TRACKING_URI`, else the SQLite file under the lab's root."""
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{state_dir(root) / 'mlflow.db'}"


@contextmanager
def connect(root: Path) -> Iterator[Any]:
    """An `MlflowClient`, under a lock: MLflow's set-up and registry are not safe between processes.

    Any failure inside comes out as a `PromptlabError`.
    """
    uri, logger = tracking_uri(root), logging.getLogger("mlflow.store.db.utils")
    with FileLock(state_dir(root) / "mlflow.lock"):
        before, level = {name: os.environ.get(name) for name in _WHILE_CONNECTED}, logger.level
        os.environ.update(_WHILE_CONNECTED)
        try:
            from mlflow import MlflowClient

            logger.setLevel(logging.WARNING)
            if not os.environ.get("MLFLOW_TRACKING_URI"):
                _create(state_dir(root) / "mlflow.db", MlflowClient)
            yield MlflowClient(uri, uri)
        except PromptlabError:
            raise
        except Exception as error:
            said = re.sub(r"://[^/@\s]+@", "://", f"MLflow at {uri} failed: {error}")
            raise PromptlabError(said.partition("\n")[0][:400]) from None
        finally:
            logger.setLevel(level)
            for name, value in before.items():
                if value is None:
                    os.environ.pop(name, None)
                else:
                    os.environ[name] = value


def _create(path: Path, client: Any) -> None:
    """Set a new store up elsewhere and move it in, as one that was interrupted would never open."""
    if path.exists():
        return
    with tempfile.TemporaryDirectory(dir=path.parent, ignore_cleanup_errors=True) as folder:
        draft = Path(folder, path.name)
        client(f"sqlite:///{draft}", f"sqlite:///{draft}").search_experiments()
        Path(shutil.copy(draft, f"{draft}.copy")).replace(path)  # MLflow holds the draft open
