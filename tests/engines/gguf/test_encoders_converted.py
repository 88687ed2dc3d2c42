"""Embedding models and rerankers through llama.cpp's converter. `make test-gguf` runs it."""

import asyncio
import json
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer as Backend
from tokenizers import processors
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification, AutoTokenizer

from benchmarks.prose import topics
from engines.embedding.pairs import Pairs
from engines.errors import UnsupportedModelError
from engines.loading.model import open_model
from engines.loading.sources import locate
from engines.types import EncoderText
from tests import tiny
from tests.engines.gguf.test_llama_cpp import NEXT, SOURCE
from tests.engines.native.common import NATIVE
from tests.engines.native.families import heads
from tests.engines.native.test_encoders import MODELS
from tests.gguf_encoders import NOMIC_AS_PUBLISHED
from tests.in_process import serving
from tests.runners import prepared
from tokenizers_ext.tokenizer import Tokenizer

pytestmark = pytest.mark.llama_cpp
MINILM, MARCO = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
ROBERTA = "FacebookAI/roberta-base"
VOCABULARIES = {
    "BERT": MINILM,
    "Nomic BERT": MINILM,
    "XLM-RoBERTa": "FacebookAI/xlm-roberta-base",
}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "original_max_position_embeddings": 64}
LLAMA3 |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
SHAPES = MODELS | {
    "Qwen3, both ways": ("qwen3", heads(32, 2, 1) | {"is_causal": False}),
    "EmbeddingGemma": (
        "gemma3_text",
        MODELS["EmbeddingGemma"][1] | {"num_hidden_layers": 6, "sliding_window_pattern": 6},
    ),
    "Llama": ("llama", heads(64) | {"rope_scaling": LLAMA3}),
}
EMBEDDERS = {
    "BERT": "cls_token",
    "RoBERTa": "mean_tokens",
    "XLM-RoBERTa": "cls_token",
    "ModernBERT": "mean_tokens",
    "Nomic BERT": "mean_tokens",
    "Qwen3-Embedding": "lasttoken",
    "EmbeddingGemma": "mean_tokens",
    "Qwen3, both ways": "mean_tokens",
    "Llama": "lasttoken",
}
TEXTS = [
    "A Mill",
    "  Café crème, naïve ＡＢ ﬁne [0] ## x##y\t水車 🌾\n\nunbelievably Привет ",  # noqa: RUF001
    "The river turns the wheel, and the wheel turns the stones. " * 12,
]
DOCUMENTS = ["Cats purr.", "Mills grind grain into flour.", "The river is cold in March."]


def convert(folder, kind="f32"):
    file = folder.with_suffix(".gguf")
    options = ["--outtype", kind, "--outfile", file, "--sentence-transformers-dense-modules"]
    script = SOURCE / "convert_hf_to_gguf.py"
    done = subprocess.run([sys.executable, script, folder, *options], capture_output=True)
    assert not done.returncode, done.stderr.decode()[-2000:]
    return file


def download(repo, folder, *patterns):
    shutil.copytree(snapshot_download(repo, allow_patterns=patterns), own := folder / "download")
    for file in filter(Path.is_file, own.rglob("*")):
        if any(map(file.match, patterns)):
            (target := folder / file.relative_to(own)).parent.mkdir(exist_ok=True)
            file.replace(target)
    shutil.rmtree(own)
    return folder


def save(folder, family, options, vocabulary=ROBERTA, auto=AutoModel):
    """With a published tokenizer, since the converter takes no other."""
    tokenizer = AutoTokenizer.from_pretrained(vocabulary)
    options = tiny.SIZES | options | {"vocab_size": len(tokenizer), "num_labels": 1}
    config = AutoConfig.for_model(family, **options)
    model = tiny.save_config(folder, config, even_spread=True, auto=auto)
    tokenizer.model_max_length = 700
    tokenizer.save_pretrained(folder)
    download(vocabulary, folder, "tokenizer.json", "*.model")
    file = str(folder / "tokenizer.json")
    if family == "llama":  # For this one, the converter needs the newer spelling of that file.
        Backend.from_file(file).save(file)
    if family == "modernbert":
        backend = Backend.from_file(file)
        frames = "<s> $A </s>", "<s> $A </s> $B </s>", [("<s>", 0), ("</s>", 2)]
        backend.post_processor = processors.TemplateProcessing(*frames)
        backend.save(file)
    if family == "nomic_bert":
        sizes = {"n_embd": 128, "n_head": 2, "n_layer": 2, "n_inner": 88, "vocab_size": 30522}
        tiny.edit_json(folder / "config.json", **NOMIC_AS_PUBLISHED | sizes)
    return model


def save_named(folder, name, auto=AutoModel):
    return save(folder, *SHAPES[name], VOCABULARIES.get(name, ROBERTA), auto)


def add_modules(folder, pooling, dense=()):
    kinds = ["Transformer", "Pooling", *["Dense"] * len(dense), "Normalize"]
    paths = [f"{n}_{kind}" if n else "" for n, kind in enumerate(kinds)]
    modules = [{"type": kind, "path": path} for kind, path in zip(kinds, paths, strict=True)]
    (folder / "modules.json").write_text(json.dumps(modules))
    configs = [{f"pooling_mode_{pooling}": True}]
    plain = {"bias": False, "activation_function": "Identity"}
    configs += [plain | {"out_features": rows, "in_features": inputs} for rows, inputs in dense]
    for path, config in zip(paths[1:], configs, strict=False):
        (folder / path).mkdir()
        (folder / path / "config.json").write_text(json.dumps(config))
    for path, shape in zip(paths[2:], dense, strict=False):
        weights = np.random.default_rng(0).normal(size=shape).astype(np.float32)
        save_file({"linear.weight": weights}, folder / path / "model.safetensors")


def keep_pooler(folder):
    tensors = load_file(file := folder / "model.safetensors").items()
    save_file({k.replace("bert.pooler.", "classifier."): v for k, v in tensors}, file)


def opened(source, **options):
    cache = {"cache_dir": source.with_name("converted")}
    return closing(open_model(*prepared(source, **NATIVE | cache | options)))


def embedded(source, **options):
    with opened(source, **options) as model:
        tokens = model.tokens_of(TEXTS)
        return tokens, asyncio.run(model.embed([*map(EncoderText, tokens)]))


def scored(source):
    with opened(source) as model:
        pairs = Pairs(model.text, "What does a mill do?")
        joined = [pairs.joined(pairs.document(text)) for text in TEXTS + DOCUMENTS]
        return joined, model.run_now(joined)


@pytest.mark.parametrize("name", EMBEDDERS)
@pytest.mark.usefixtures("least_rounding")
def test_each_family_gives_the_same_tokens_and_vectors_as_from_safetensors(tmp_path, name):
    is_llama = name == "Llama"  # The converter takes it only with its head, and writes no pooling.
    save_named(folder := tmp_path / "model", name, None if is_llama else AutoModel)
    add_modules(folder, EMBEDDERS[name], [(96, 64), (64, 96)] * (name == "EmbeddingGemma"))
    tokens, expected = embedded(folder)
    own_tokens, ours = embedded(convert(folder), embedding={"pooling": "last"} if is_llama else {})
    assert own_tokens == tokens
    # The converter computes a Llama's factors of RoPE in fp32.
    np.testing.assert_allclose(ours, expected, atol=0.01 if is_llama else 1e-6)


@pytest.mark.parametrize("name", ["BERT", "RoBERTa", "XLM-RoBERTa", "ModernBERT"])
@pytest.mark.usefixtures("least_rounding")
def test_each_cross_encoder_gives_the_same_pairs_and_scores(tmp_path, name):
    save_named(folder := tmp_path / "model", name, AutoModelForSequenceClassification)
    pairs, expected = scored(folder)
    keep_pooler(folder)
    own_pairs, ours = scored(convert(folder))
    assert [pair.ids for pair in own_pairs] == [pair.ids for pair in pairs]
    assert own_pairs == pairs or name == "ModernBERT"  # It has no segments.
    np.testing.assert_array_equal(ours, expected)


@pytest.mark.parametrize("is_tied", [True, False])
def test_qwen3_reranker_scores_as_from_safetensors(tmp_path, is_tied):
    options = heads(128) | {"num_hidden_layers": 2, "tie_word_embeddings": is_tied}
    save(folder := tmp_path / "qwen3-reranker", "qwen3", options, auto=None)
    file = convert(folder).replace(tmp_path / "unnamed.gguf")
    models = {path.stem: {"source": str(path)} for path in (folder, file)}
    with serving(config=json.dumps({"models": models}), cache_dir=tmp_path / "converted") as server:

        def scores(model):
            body = {"model": model.stem, "query": "Mills?", "documents": DOCUMENTS}
            results = server.http.post("/v1/rerank", json=body).raise_for_status().json()["results"]
            return [own["relevance_score"] for own in sorted(results, key=lambda r: r["index"])]

        np.testing.assert_allclose(scores(file), expected := scores(folder), atol=0.01)
        assert np.ptp(expected) > 0.03, "or one score would pass for all"
        asked = {"model": file.stem, "prompt": "A"}
        assert server.http.post("/v1/completions", json=asked).status_code == 400


def test_minilm_from_q8_0_is_close_to_fp32(tmp_path):
    (folder := tmp_path / "model").mkdir()
    download(MINILM, folder, "*.json", "model.safetensors")
    texts = [paragraph for topic in topics() for paragraph in topic][:100] + TEXTS
    reference, tokenizer = AutoModel.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    with opened(convert(folder, "q8_0"), dtype="auto") as model, torch.no_grad():
        tokens = [model.truncated(own, 256) for own in model.tokens_of(texts)]
        assert tokens == tokenizer(texts, truncation=True, max_length=256).input_ids
        ours = asyncio.run(model.embed([*map(EncoderText, tokens)]))
        exact = torch.cat([reference(torch.tensor([own]))[0].mean(1) for own in tokens])
    assert torch.cosine_similarity(torch.tensor(ours), exact).min() > 0.999


def test_a_trained_bert_reranks_only_with_its_pooler(tmp_path):
    (folder := tmp_path / "model").mkdir()
    download(MARCO, folder, "*.json", "model.safetensors")
    with pytest.raises(UnsupportedModelError, match="drops that one, the pooler"):
        scored(convert(folder, "q8_0"))
    _, expected = scored(folder)
    keep_pooler(folder)
    np.testing.assert_allclose(scored(convert(folder, "q8_0"))[1], expected, atol=0.2)
    assert np.ptp(expected) > 10


def test_wordpieces_are_the_expected_ones():
    path = SOURCE / "models" / "ggml-vocab-bert-bge.gguf"
    tokenizer = Tokenizer.from_gguf(locate(path).metadata)
    texts = Path(f"{path}.inp").read_bytes().decode().removesuffix(NEXT).split(NEXT)
    expected = [[*map(int, line.split())] for line in Path(f"{path}.out").read_text().splitlines()]
    assert [tokenizer.encode(text) for text in texts] == expected
