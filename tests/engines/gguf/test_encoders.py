"""Embedding models and rerankers in GGUF, as published files have them."""

import json

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from transformers import AutoModelForSequenceClassification

from engines.errors import EngineError, UnsupportedModelError
from engines.loading.choice import choose
from engines.memory import Memory
from engines.options import ModelSpec
from tests import gguf_encoders, tiny
from tests.engines.native.common import NATIVE
from tests.engines.native.test_encoders import POOLED, errors, save, texts
from tests.gguf_encoders import NOMIC_AS_PUBLISHED, PIECES, WORDPIECE, convert
from tests.gguf_files import Type, save_in_ollama
from tests.hub import as_the_hub
from tests.in_process import serving
from tests.runners import open_runner
from tokenizers_ext.tokenizer import Tokenizer

ONES = np.ones((96, 96), np.float32)
HEAD = {"cls.weight": ONES, "cls.bias": ONES[0], "cls.output.weight": ONES[0]}


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    save(folder := tmp_path_factory.mktemp("bert"), "BERT")
    return folder


def planned(source, **options):
    return choose(
        ModelSpec("m", source, source.parent / "converted", threads=1, **options), Memory()
    )


def test_wordpieces_get_their_spelling_and_their_frame_back():
    tokenizer = Tokenizer.from_gguf(WORDPIECE | {"general.architecture": "bert"})
    ids = tokenizer.encode("Café mills. ?", add_special_tokens=True)
    assert [PIECES[own] for own in ids] == ["[CLS]", "▁cafe", "▁mill", "s", "▁.", "[UNK]", "[SEP]"]
    assert tokenizer.backend.encode("a", "b").type_ids == [0, 0, 0, 1, 1]


@pytest.mark.parametrize(("stated", "expected"), [(None, "A"), (True, "a")])
def test_a_vocabulary_with_capitals_keeps_them_unless_its_file_says_otherwise(stated, expected):
    own = {"tokenizer.ggml.tokens": [*PIECES[:-1], "▁A"], "general.architecture": "bert"}
    own |= {"tokenizer.ggml.normalizer.lowercase": stated} if stated else {}
    tokenizer = Tokenizer.from_gguf(WORDPIECE | own)
    assert tokenizer.decode(tokenizer.encode("A")) == expected


def test_unigrams_are_chosen_by_their_scores_and_framed_as_in_roberta():
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "▁", "▁a", "b", "▁ab", "c", "bc"]
    own = {"model": "t5", "tokens": pieces, "scores": [0, 0, 0, 0, -1, -1, -1, -1, -1, -5]}
    own |= {"token_type": [3, 3, 3, 2] + [1] * 6}
    own |= {"bos_token_id": 0, "eos_token_id": 2, "unknown_token_id": 3}
    metadata = {f"tokenizer.ggml.{key}": value for key, value in own.items()}
    tokenizer = Tokenizer.from_gguf(metadata | {"general.architecture": "bert"})
    pair = tokenizer.backend.encode("abc", " a  ?").tokens
    assert pair == ["<s>", "▁ab", "c", "</s>", "</s>", "▁a", "▁", "?", "</s>"]


@pytest.mark.parametrize(
    ("keys", "entry", "expected"),
    [
        ({}, {}, ("mean", True)),
        ({"pooling_type": 2, "normalize_embeddings": False}, {}, ("cls", False)),
        ({"pooling_type": None}, {"pooling": "max", "normalize": False}, ("max", False)),
    ],
)
def test_the_file_or_the_entry_says_how_to_pool(bert, tmp_path, keys, entry, expected):
    choice = planned(convert(bert, tmp_path / "m.gguf", "bert", keys=keys), embedding=entry)
    assert (choice.recipe.pooling, choice.recipe.normalize) == expected
    assert choice.tasks == ("embedding",)


@pytest.mark.parametrize(
    ("architecture", "keys", "tensors", "said"),
    [
        ("bert", {"pooling_type": None}, {}, "do not say how to pool"),
        ("bert", {"attention.causal": True}, {}, "bert.attention.causal"),
        ("bert", {"attention.head_count": None}, {}, "lacks bert.attention.head_count"),
        ("bert", {}, {"dense_2.weight": ONES[:, :32]}, "but gets 96 inputs"),
        ("bert", {}, {"cls.output.weight": ONES[0]}, "drops that one, the pooler"),
        ("bert", {}, HEAD | {"cls.output.weight": ONES[:3]}, "with 3 labels"),
        ("bert", {}, HEAD | {"token_types.weight": None}, "a classifier with relu"),
        ("jina-bert-v2", {}, {}, "jina-bert-v2, cannot be read from GGUF"),
        ("qwen3", {"pooling_type": 4}, {}, "does not answer yes and no"),
    ],
)
def test_what_would_be_computed_wrongly_is_refused(
    bert, tmp_path, architecture, keys, tensors, said
):
    file = convert(bert, tmp_path / "m.gguf", architecture, keys=keys, tensors=tensors)
    with pytest.raises(EngineError, match=said):
        planned(file)


def test_the_published_nomic_bert_is_planned_at_its_full_size(tmp_path):
    tiny.save_tokenizer(tmp_path)
    (tmp_path / "model.safetensors").touch()
    (config := tmp_path / "config.json").write_text(json.dumps(NOMIC_AS_PUBLISHED))
    choice = planned(tmp_path, embedding=POOLED["embedding"])
    assert choice.outcome == ("native", "q8", 2048)
    assert 113e6 < choice.sizing.plan.weight_bytes < 300e6  # With its scratch for 2,048 tokens.
    tiny.edit_json(config, moe_every_n_layers=2)
    with pytest.raises(UnsupportedModelError, match="moe_every_n_layers"):
        planned(tmp_path, engine="native", embedding=POOLED["embedding"])


@pytest.mark.slow
@pytest.mark.usefixtures("least_rounding")
def test_nomic_bert_is_read_under_its_makers_keys_and_names(tmp_path):
    model = save(tmp_path, "Nomic BERT")
    assert "encoder.layers.0.mlp.fc11.weight" in load_file(tmp_path / "model.safetensors")
    sizes = {"n_embd": 128, "n_head": 2, "n_layer": 2, "n_inner": 88, "vocab_size": tiny.VOCAB_SIZE}
    for base, is_right in ((1000, True), (10000, False)):
        stated = NOMIC_AS_PUBLISHED | sizes | {"rotary_emb_base": base}
        (tmp_path / "config.json").write_text(json.dumps(stated))
        assert (errors(model, open_runner(tmp_path, **POOLED), texts(150)).max() < 0.08) == is_right


@pytest.mark.parametrize(
    ("name", "architecture", "kind", "dtype"),
    [
        ("BERT", "bert", Type.Q8_0, "stored"),
        ("BERT with heads of 24", "bert", Type.Q8_0, "stored"),
        ("Nomic BERT", "nomic-bert", Type.F16, "q8"),
        ("Nomic BERT", "nomic-bert", Type.Q8_0, "stored"),
    ],
)
@pytest.mark.slow
@pytest.mark.usefixtures("least_rounding")
def test_every_token_is_close_to_transformers(tmp_path, name, architecture, kind, dtype):
    model, file = save(tmp_path, name), convert(tmp_path, tmp_path / "m.gguf", architecture, kind)
    assert planned(file).sizing.plan.dtype == dtype
    encoder = open_runner(file, **NATIVE | {"dtype": "auto", "cache_dir": tmp_path / "converted"})
    assert errors(model, encoder, texts(1, 17, 150)).max() < 0.08


@pytest.mark.slow
def test_a_modelfile_says_where_a_text_is_cut(bert, tmp_path, monkeypatch, caplog):
    file = convert(bert, tmp_path / "m.gguf", "bert").read_bytes()
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path))
    for tag, context in ((256, 256), (8192, 702)):
        params = json.dumps({"num_ctx": tag}).encode()
        save_in_ollama(tmp_path, f"ollama.com/library/m/{tag}", model=file, params=params)
        assert choose(ModelSpec("m", f"m:{tag}", tmp_path), Memory()).sizing.context == context
    assert "left out" not in caplog.text


@pytest.mark.slow
def test_ollamas_embeddinggemma_looks_both_ways_and_keeps_its_dense_layers(tmp_path, monkeypatch):
    model = save(tmp_path, "EmbeddingGemma", sliding_window_pattern=6)
    gains = {
        name: tensor + 1
        for name, tensor in gguf_encoders.tensors_of(tmp_path, "gemma3").items()
        if "norm" in name
    }
    first, second = np.random.default_rng(0).normal(size=(2, 64, 64)).astype(np.float32)
    tensors = gains | {"dense.0.weight": first, "dense.1.weight": second}
    keys = {"attention.causal": None, "attention.head_count_kv": 1, "attention.key_length": 256}
    keys |= {"attention.sliding_window": 40, "rope.freq_base": 1e6}
    file = convert(tmp_path, tmp_path / "m.gguf", "gemma3", keys=keys, tensors=tensors)
    monkeypatch.setenv("OLLAMA_MODELS", str(store := tmp_path / "store"))
    save_in_ollama(store, "registry.ollama.ai/library/gem/latest", model=file.read_bytes())
    with serving("gem", cache_dir=tmp_path / "converted") as server:
        body = {"model": "gem", "input": "mill cafe " * 30}
        [ours] = server.http.post("/api/embed", json=body).json()["embeddings"]
    states = model(torch.tensor([[2, *[4, 5] * 30]])).last_hidden_state[0].detach().numpy()
    exact = second @ first @ states.mean(axis=0)
    assert ours @ exact / np.linalg.norm(exact) > 0.999


@pytest.mark.slow
def test_a_cross_encoder_ranks_from_the_hub_and_a_stray_tensor_stops_a_download(tmp_path):
    model = save(tmp_path, "BERT", AutoModelForSequenceClassification)
    parts = {"cls": model.bert.pooler.dense, "cls.output": model.classifier}
    head = {
        f"{name}.{kind}": tensor.detach().numpy()
        for name, part in parts.items()
        for kind, tensor in part.named_parameters()
    }
    files = {
        f"m-{kind.name}.gguf": convert(
            tmp_path, tmp_path / "m.gguf", "bert", kind, {"pooling_type": None}, head | more
        ).read_bytes()
        for kind, more in ((Type.Q8_0, {}), (Type.F16, {"blk.0.attn_q_norm.weight": ONES[0]}))
    }
    with as_the_hub({"acme/m": files}, tmp_path / "hub"):
        with pytest.raises(UnsupportedModelError, match=r"attn_q_norm.* would leave out"):
            choose(ModelSpec("m", "acme/m:F16", tmp_path / "converted"), Memory())
        assert not [*(tmp_path / "hub").rglob("*.gguf")]
        with serving("acme/m:Q8_0", cache_dir=tmp_path / "converted") as server:
            body = {"query": "mill", "documents": ["cafe."]}
            [ours] = server.http.post("/v1/rerank", json=body).json()["results"]
    segments = torch.tensor([[0, 0, 0, 1, 1, 1]])
    exact = model(torch.tensor([[2, 4, 3, 5, 6, 3]]), token_type_ids=segments).logits.sigmoid()
    assert ours["relevance_score"] == pytest.approx(exact.item(), abs=0.01)
