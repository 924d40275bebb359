"""The SDKs against llama.cpp, and the registry against `mlflow server`: `make test-servers`."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pytest

import promptlab as lab
from promptlab.tracking.client import connect

pytestmark = pytest.mark.servers
CASES = [
    {"q": "What is the capital of France?", "expected": "Paris"},
    {"q": "What is the capital of Japan?", "expected": "Tokyo"},
]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return str(probe.getsockname()[1])


@contextmanager
def serving(command, port):
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    quiet["MLFLOW_MODEL_CATALOG_URI"] = ""
    command = [*command, "--host", "127.0.0.1", "--port", port]
    process = subprocess.Popen(command, env=os.environ | quiet, start_new_session=True)
    try:
        for _ in range(600):
            try:
                urllib.request.urlopen(f"http://127.0.0.1:{port}/health").close()
                break
            except OSError:
                assert process.poll() is None
                time.sleep(0.3)
        yield f"http://127.0.0.1:{port}"
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def write_gguf(path):
    """SmolLM2-135M in llama.cpp's format."""
    import gguf
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    def fetched(name):
        return Path(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", name))

    config, tokenizer, chat = (
        json.loads(fetched(f"{name}.json").read_text())
        for name in ("config", "tokenizer", "tokenizer_config")
    )
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    out = gguf.GGUFWriter(path, "llama")
    out.add_context_length(2048)
    out.add_block_count(config["num_hidden_layers"])
    out.add_embedding_length(config["hidden_size"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_head_count(heads["q_proj"])
    out.add_head_count_kv(heads["k_proj"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])
    out.add_rope_freq_base(config.get("rope_theta", 100_000))
    words = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_token_list(words)
    out.add_token_types([3 if word in special else 1 for word in words])
    out.add_token_merges(
        [m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]]
    )
    out.add_eos_token_id(config["eos_token_id"])
    out.add_add_bos_token(False)
    out.add_chat_template(chat["chat_template"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(fetched("model.safetensors")).items():
        weights = tensor.float().numpy()
        if count := heads.get(name.split(".")[-2]):  # llama.cpp interleaves the rotary halves
            halves = weights.reshape(count, 2, -1, weights.shape[1])
            weights = halves.swapaxes(1, 2).reshape(weights.shape)
        out.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weights)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


@pytest.mark.skipif(not shutil.which("llama-server"), reason="llama.cpp's llama-server is missing")
def test_both_sdks_against_llama_cpp(root):
    write_gguf(root / "smol.gguf")
    with serving(["llama-server", "--model", "smol.gguf"], free_port()) as url:
        settings = {"parameters": {"max_tokens": 24, "temperature": 0}}
        chat = lab.Variant("{q}", "openai:smol", endpoint=f"{url}/v1", **settings)
        claude = lab.Variant("{q}", "anthropic:smol", endpoint=url, **settings)
        rows = lab.run([chat, claude], CASES, [lab.scorers.contains], log=False).to_frame()
        assert rows["contains"].tolist() == [1] * 4
        assert (rows["output_tokens"] > 0).all()
        assert rows["cost_usd"].isna().all()
        city = {"type": "object", "properties": {"city": {"enum": ["Oslo", "Paris"]}}}
        structured = chat.replace(output_schema=city | {"required": ["city"]}, extract="$.city")
        assert structured(q=CASES[0]["q"]) in ("Oslo", "Paris")
        streamed = claude.replace(parameters={"max_tokens": 30_000, "temperature": 0})
        assert "Paris" in streamed(q=CASES[0]["q"])


def test_a_shared_mlflow_server_that_comes_up_late(root, monkeypatch):
    port = free_port()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
    variant = lab.Variant("{q}", lambda messages: "Paris")
    early = lab.run(variant, CASES, [lab.scorers.contains])
    assert early.run_id is None
    command = [sys.executable, "-m", "mlflow", "server", "--workers", "1"]
    with serving([*command, "--backend-store-uri", "sqlite:///team.db"], port):
        late = lab.run(variant, CASES, [lab.scorers.contains])
        assert len(lab.experiments().to_frame()) == 2
        pd.testing.assert_frame_equal(lab.reopen(late.run_id).to_frame(), late.to_frame())
        with connect(root) as client:
            assert len(client.search_prompt_versions("promptlab")) == 1
    assert not (root / ".promptlab" / "mlflow.db").exists()
