"""Reading and writing whole files."""

import gzip
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from promptlab.errors import PromptlabError

MAX_BYTES = 2**30
ENCODINGS = ["utf_8", "utf_16", "cp949", "cp1252"]


def read_text(path: str | os.PathLike[str], limit: int = MAX_BYTES) -> str:
    """The text of a file (gzipped too) in any of `ENCODINGS`, with line ends as saved."""
    from charset_normalizer import from_bytes

    path = Path(path)
    with explained(f"read {path}"), path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size  # by now the path may name a newer file
        if size <= limit:
            zipped = path.suffix.lower() == ".gz"
            raw = gzip.GzipFile(fileobj=file).read(limit + 1) if zipped else file.read(size)
            size = len(raw)
    if size > limit:
        raise PromptlabError(f"{path} is over the limit of {limit / 2**20:,.0f} MB. Split it.")
    # Prompts and model output look like noise to the detector, so no reading is too noisy, and
    # bytes that are valid UTF-8 mean UTF-8.
    readings = from_bytes(raw, cp_isolation=ENCODINGS, threshold=1e9, preemptive_behaviour=False)
    if not readings:
        raise PromptlabError(f"{path} is not text in a known encoding. Save it as UTF-8.")
    return str(max(readings, key=lambda reading: reading.encoding == "utf_8"))


def write_text(path: Path, text: str) -> None:
    """Replace a file in one step, so that a reader or a crash never sees half of it."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    with explained(f"write {path}"):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("w", encoding="utf-8", newline="") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def explained(action: str) -> Iterator[None]:
    """Turn a failure of the file system into an error that says what could not be done."""
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise PromptlabError(f"Cannot {action}: {cause}.") from error
