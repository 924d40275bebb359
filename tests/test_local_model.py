import os
import random
import subprocess
import sys

import pytest

import promptlab as lab
from promptlab.models.local import LocalModel

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from promptlab.models import local_batches, local_engine  # noqa: E402

T5, SMOL = "google/flan-t5-small", "HuggingFaceTB/SmolLM2-135M-Instruct"
WORDS = [f"w{n}" for n in range(28)]


def tiny(folder, kind="llama", *, seed=0, template=None, generation=None, **settings):
    """A real architecture with random weights, and a vocabulary so small that rows often end."""
    from tokenizers import Tokenizer, models, pre_tokenizers

    vocabulary = {word: n for n, word in enumerate(["<pad>", "</s>", "<s>", "<unk>", *WORDS])}
    core = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="<pad>", eos_token="</s>", unk_token="<unk>"
    )
    tokenizer.add_tokens(WORDS)  # Qwen2 brings its own splitting, which would drop them
    tokenizer.chat_template = template
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    if kind in local_engine.PADDED_TYPES:
        maker = transformers.AutoModelForSeq2SeqLM
        sizes |= {"d_ff": 32, "d_kv": 16, "num_decoder_layers": 2, "decoder_start_token_id": 0}
        sizes |= {"initializer_factor": 3.0}
    else:
        maker = transformers.AutoModelForCausalLM
        sizes |= {"intermediate_size": 32, "num_key_value_heads": 1, "head_dim": 16}
        sizes |= {"initializer_range": 0.4, "bos_token_id": 2}
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=32, pad_token_id=0, eos_token_id=1, **sizes | settings
    )
    torch.manual_seed(seed)
    model = maker.from_config(config)
    model.generation_config.update(**generation or {})
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def ask(name, prompts, **parameters):
    model = LocalModel(name)
    variant = lab.Variant("{q}", f"local:{name}", parameters=parameters)
    model.check(variant)
    requests = [model.request(variant, variant.render(q=prompt)) for prompt in prompts]
    model.prepare(requests)
    pairs = sorted(
        (pair for batch in model.generate(requests) for pair in batch), key=lambda p: p[0]
    )
    assert [index for index, _ in pairs] == list(range(len(prompts)))
    return [reply for _, reply in pairs]


def one_at_a_time(name, prompts, limit):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    seq2seq = transformers.AutoConfig.from_pretrained(name).is_encoder_decoder
    maker = transformers.AutoModelForSeq2SeqLM if seq2seq else transformers.AutoModelForCausalLM
    model = maker.from_pretrained(name, dtype=torch.float32)
    for prompt in prompts:
        if tokenizer.chat_template:
            turns = [{"role": "user", "content": prompt}]
            prompt = tokenizer.apply_chat_template(
                turns, tokenize=False, add_generation_prompt=True
            )
        tokens = torch.tensor([tokenizer(prompt).input_ids])
        whole = model.generate(
            tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=limit, do_sample=False
        )
        new = whole[0, 1 if seq2seq else tokens.shape[1] :]
        yield tokenizer.decode(new, skip_special_tokens=True), tokens.shape[1], len(new)


def seen(replies):
    return [(reply.output, reply.input_tokens, reply.output_tokens) for reply in replies]


def branching(count):
    """Prompts that share prefixes, repeat one another and begin one another."""
    draw = random.Random(1)
    prompts = [draw.choices(WORDS, k=9)]
    while len(prompts) < count:
        stem = draw.choice(prompts)[: draw.randint(0, 14)]
        prompts.append(stem + draw.choices(WORDS, k=draw.choice([0, 1, 7])) or ["w0"])
    return [" ".join(words) for words in prompts]


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        *((kind, {}) for kind in (*local_engine.TREE_TYPES, *local_engine.PADDED_TYPES, "bloom")),
        ("mistral", {"sliding_window": 16}),
        ("llama", {"generation": {"repetition_penalty": 1.5}}),
        ("t5", {"generation": {"repetition_penalty": 1.5}}),
        ("t5", {"generation": {"no_repeat_ngram_size": 2}}),
    ],
)
def test_batches_give_what_transformers_gives_alone(root, monkeypatch, kind, settings):
    monkeypatch.setattr(local_batches, "_PIECE", 17)
    monkeypatch.setattr(local_batches, "MAX_ROWS", 7)
    name, prompts = tiny(root / "model", kind, **settings), branching(24)
    replies = ask(name, prompts, max_tokens=8)
    assert seen(replies) == list(one_at_a_time(name, prompts, 8))
    assert len({reply.output for reply in replies}) > 3


@pytest.mark.parametrize("name", [T5, SMOL])
def test_real_models_match_transformers(name):
    prompts = [
        "Answer in a word. What is the capital of France?",
        "Answer in a word. Is ice cold?",
        "Translate to German: The train to the mountains leaves early in the morning, at six.",
    ]
    replies = ask(name, prompts, max_tokens=9)
    assert seen(replies) == list(one_at_a_time(name, prompts, 9))
    assert {reply.stop_reason for reply in replies} == {"end_turn", "max_tokens"}
    assert {(r.served_model, r.cost_usd) for r in replies} == {(LocalModel(name).identity, 0.0)}


def test_a_downloaded_model_is_named_without_torch_or_network():
    identity = LocalModel(T5).identity
    script = (
        "import sys; from promptlab.models.local import LocalModel as M;"
        f"print(M({T5!r}).identity, M({identity!r}).identity,"
        "{'torch', 'transformers'} & set(sys.modules))"
    )
    env = os.environ | {"HF_HUB_OFFLINE": "1"}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=env)
    assert done.stdout.split() == [identity, identity, "set()"]
    assert len(identity.partition("@")[2]) == 40


def test_a_folder_is_named_by_its_weights(root):
    name = tiny(root / "model")
    first, before = LocalModel(name).identity, seen(ask(name, ["w1 w2"], max_tokens=8))
    tiny(root / "model", seed=1)
    assert LocalModel(name).identity != first
    assert seen(ask(name, ["w1 w2"], max_tokens=8)) != before
    tiny(root / "model")
    assert LocalModel(name).identity == first


def test_input_past_the_window_fails_its_row_alone(root):
    name = tiny(root / "model", "gpt2", max_position_embeddings=16, generation={"eos_token_id": 99})
    short, tight, full, huge = ask(name, ["w1 " * n for n in (2, 14, 16, 10**6)], max_tokens=5)
    assert (short.output_tokens, tight.output_tokens, tight.stop_reason) == (5, 2, "max_tokens")
    for reply in (full, huge):
        assert reply.output is None and "16-token window" in reply.error


def test_t5_reads_past_the_length_that_it_was_trained_on():
    (reply,) = ask(T5, ["It rained. " * 150 + "The code is 42. What is the code?"], max_tokens=4)
    assert reply.input_tokens > 512 and reply.error is None


def test_text_that_the_tokenizer_cannot_read_is_flagged():
    with pytest.warns(UserWarning, match="cannot read"):
        ask(T5, ["연차 휴가는 며칠인가요"], max_tokens=1)


def test_sampling_follows_the_models_distribution(root):
    from scipy.stats import chisquare

    name = tiny(root / "model")
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    logits = model(torch.tensor([[5, 6]])).logits[0, -1].detach().double()
    top = logits.topk(4)
    words = [WORDS[n - 4] if n >= 4 else "" for n in top.indices]
    sampler = LocalModel(name)
    request = {"messages": [{"role": "user", "content": "w1 w2"}], "max_tokens": 1}
    requests = [request | {"temperature": 2.0, "top_k": 4, "seed": n} for n in range(1000)]
    outputs = [reply.output for batch in sampler.generate(requests) for _, reply in batch]
    expected = (top.values / 2).softmax(0) * 1000
    assert chisquare([outputs.count(word) for word in words], expected).pvalue > 0.01


def test_seeds_and_cutoffs(root):
    name, prompts = tiny(root / "model"), branching(12)
    hot = {"max_tokens": 6, "temperature": 3.0}
    seeded = seen(ask(name, prompts, seed=1, **hot))
    assert seen(ask(name, prompts[5:], seed=1, **hot)) == seeded[5:]
    assert seen(ask(name, prompts, seed=2, **hot)) != seeded
    assert len(set(seen(ask(name, ["w1"] * 12, **hot)))) > 1
    assert seen(ask(name, prompts, top_p=0.001, **hot)) == seen(ask(name, prompts, max_tokens=6))


def test_a_stop_sequence_ends_the_reply_and_is_left_out():
    prompt = ["Translate to German: The train leaves early."]
    whole = ask(T5, prompt, max_tokens=12)[0].output
    (cut,) = ask(T5, prompt, max_tokens=12, stop_sequences=[whole.split()[2]])
    assert (cut.output.split(), cut.stop_reason) == (whole.split()[:2], "stop_sequence")


@pytest.mark.parametrize("kind", ["llama", "t5"])
def test_a_short_reply_is_not_charged_for_a_long_one(root, monkeypatch, kind):
    model = LocalModel(tiny(root / "model", kind, generation={"eos_token_id": 99}))
    ticks = iter(range(10**6))
    monkeypatch.setattr(local_engine, "perf_counter", lambda: next(ticks))
    turns = [[{"role": "user", "content": text}] for text in ("w1", "w2 w3 w4")]
    requests = [{"messages": turns[0], "max_tokens": 1}, {"messages": turns[1], "max_tokens": 9}]
    (batch,) = model.generate(requests)
    assert [reply.latency_ms for _, reply in batch] == [250, 8750]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tools": [{"name": "f", "description": "", "input_schema": {}}]}, "tools"),
        ({"output_schema": {"type": "object"}}, "output_schema"),
        ({"parameters": {"effort": "low"}}, "Unknown parameter 'effort'"),
        ({"parameters": {"max_tokens": 0}}, "max_tokens .* is 0"),
        ({"parameters": {"temperature": "hot"}}, "temperature .* is 'hot'"),
        ({"parameters": {"stop_sequences": "x"}}, "list of texts"),
    ],
)
def test_what_cannot_be_honoured_is_refused(settings, message):
    with pytest.raises(lab.PromptlabError, match=message):
        LocalModel(T5).check(lab.Variant("{q}", f"local:{T5}", **settings))


def test_unusable_models_give_one_clear_error(root, monkeypatch):
    with pytest.raises(lab.PromptlabError, match=r"Cannot find model .*nowhere"):
        _ = LocalModel("./nowhere/at/all").identity
    strict = tiny(root / "strict", template="{{ raise_exception('No user turns') }}")
    with pytest.raises(lab.PromptlabError, match="No user turns"):
        ask(strict, ["w1"])
    (root / "strict" / "model.safetensors").write_text("half a download")
    with pytest.raises(lab.PromptlabError, match="Cannot load model"):
        ask(strict, ["w1"])
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(lab.PromptlabError, match="'local' extra"):
        ask(strict, ["w1"])


def test_code_that_comes_with_a_model_never_runs(root):
    folder = root / "model"
    tiny(folder)
    (folder / "own.py").write_text(f"open({str(root / 'ran')!r}, 'w')")
    (folder / "config.json").write_text(
        '{"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}'
    )
    with pytest.raises(lab.PromptlabError, match="Cannot load model"):
        ask(str(folder), ["w1"])
    assert not (root / "ran").exists()


def test_a_grid_runs_once_and_then_comes_from_the_cache(monkeypatch):
    notes = lab.BM25(["The door code is 4821.", "Lunch is served at noon."], k=1)
    base = lab.Variant("{context}\n{question}", f"local:{T5}", parameters={"max_tokens": 8})
    variants = lab.grid(base, retriever=[None, notes])
    cases = [{"question": "What is the door code?", "expected": "4821"}]
    first = lab.run(variants, cases, [lab.scorers.exact_match], log=False).to_frame()
    assert list(first["exact_match"]) == [0, 1]
    monkeypatch.setattr(local_engine, "engine", None)
    again = lab.run(variants, cases, [lab.scorers.exact_match], log=False).to_frame()
    assert again["cached"].all() and list(again["output"]) == list(first["output"])
