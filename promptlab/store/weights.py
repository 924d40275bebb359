"""Pretrained models on this machine: finding, naming and loading them."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from promptlab.content import digest
from promptlab.errors import PromptlabError
from promptlab.extras import require
from promptlab.files.text import explained
from promptlab.store.memo import remembered
from promptlab.store.root import find_root

_SMALL = (".jinja", ".json", ".model", ".txt")
_PARTS = (*_SMALL, ".bin", ".safetensors")


@dataclass(frozen=True)
class Weights:
    """A hub id with its commit, or a folder with the hash of its files."""

    source: str | Path
    revision: str

    def load(self, loader: Callable[..., Any], **options: Any) -> Any:
        """Call a Hugging Face loader quietly. The network is used only for what is missing."""
        logging = require("transformers", "local").utils.logging
        level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
        try:
            folder = self.source if isinstance(self.source, Path) else self._snapshot()
            logging.set_verbosity_error()
            logging.disable_progress_bar()
            return loader(str(folder), trust_remote_code=False, **options)
        except Exception as error:  # each file format and architecture fails in its own way
            raise PromptlabError(f"Cannot load model {self.source}: {_cause(error)}") from error
        finally:
            logging.set_verbosity(level)
            if bars:
                logging.enable_progress_bar()

    def _snapshot(self) -> Path:
        hub = require("huggingface_hub", "local")
        fetch = partial(hub.snapshot_download, self.source, revision=self.revision)
        small = [f"*{part}" for part in _SMALL]
        for offline in (True, False):
            for weights in ("model*.safetensors", "pytorch_model*.bin"):
                with suppress(OSError) if offline else nullcontext():
                    folder = Path(fetch(allow_patterns=[*small, weights], local_files_only=offline))
                    if any(folder.glob(weights)) and any(folder.glob("tokenizer*")):
                        return folder
        return folder


def find_weights(name: str, root: Path | None = None) -> Weights:
    """Resolve a folder, a hub id or `id@revision`. One already downloaded needs no network."""
    for base in (Path.cwd(), root or find_root()):
        if ((folder := base / Path(name).expanduser()) / "config.json").is_file():
            return Weights(folder.resolve(), _folder_hash(folder.resolve()))
    hub = require("huggingface_hub", "local")
    source, _, revision = name.partition("@")
    try:
        config = hub.try_to_load_from_cache(source, "config.json", revision=revision or None)
        if not isinstance(config, str):
            config = hub.hf_hub_download(source, "config.json", revision=revision or None)
    except Exception as error:  # a bad name, a gated model and a lost network share no base class
        raise PromptlabError(
            f"Cannot find model {name!r} as a folder with a config.json or on the Hugging Face "
            "hub. Check the name and the network; a gated model needs `hf auth login`. "
            f"({_cause(error)})"
        ) from error
    return Weights(source, Path(config).parent.name)


def quickened(model: Any) -> Any:
    """The model with faster kernels for the same fp32 sums, if it is on an x86 CPU.

    By default torch multiplies with MKL, which on AMD processors has half the speed of oneDNN.
    """
    torch = require("torch", "local")

    def multiply(layer: Any, values: Any) -> Any:
        rows = values.reshape(-1, layer.in_features).to_mkldnn()
        product = torch.nn.functional.linear(rows, layer.weight, layer.bias).to_dense()
        return product.view(*values.shape[:-1], layer.out_features)

    x86 = torch.backends.mkldnn.is_available() and "AVX" in torch.backends.cpu.get_cpu_capability()
    for layer in model.modules() if x86 and model.device.type == "cpu" else ():
        if type(layer) is torch.nn.Linear and layer.weight.dtype == torch.float32:
            layer.forward = partial(multiply, layer)
        elif type(layer).__name__ == "NewGELUActivation":  # its formula, in one pass and not eight
            layer.forward = torch.nn.GELU(approximate="tanh").forward
    return model


def _folder_hash(folder: Path) -> str:
    def hashes(stamps: list[Any]) -> Iterator[bytes]:
        for name, *_ in stamps:
            with (folder / name).open("rb") as file:
                yield hashlib.file_digest(file, "sha256").digest()

    with explained(f"read {folder}"):
        # Numbered subfolders are an embedding model's layers; others are usually checkpoints.
        paths = sorted(p for p in [*folder.glob("*"), *folder.glob("[0-9]_*/*")] if p.is_file())
        stats = {p.relative_to(folder).as_posix(): p.stat() for p in paths if p.suffix in _PARTS}
        stamps = [(name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in stats.items()]
        found = remembered(str(folder), stamps, hashes)
    return digest({name: value.hex() for name, value in zip(stats, found, strict=True)})[:40]


def _cause(error: Exception) -> str:
    return " ".join(str(error).split())[:300] or type(error).__name__
