import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file
from transformers import AutoModel, AutoTokenizer

from engines.embedding.recipe import read_recipe
from engines.errors import UnsupportedModelError
from engines.loading.choice import choose
from engines.loading.model import open_model
from engines.loading.sources import locate
from engines.memory import Memory
from engines.options import ModelSpec
from engines.types import EncoderText
from tests.engines.native.test_encoders import save
from tests.live import user
from tests.runners import prepared
from tests.server.test_refusals import refusal

MINI = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = [
    "A mill.",
    "",
    "Ünïcode 水車 and CAPITALS",
    "word " * 200,
    *(f"Line {n}." for n in range(300)),
]


def embed(server, model, texts, **fields):
    return server.http.post("/v1/embeddings", json={"model": model, "input": texts} | fields)


@pytest.fixture(scope="module")
def expected():
    folder = locate(MINI).fetch(["model.safetensors"])[0].parent
    inputs = AutoTokenizer.from_pretrained(folder)(TEXTS[:9], padding=True, return_tensors="pt")
    with torch.no_grad():
        states = AutoModel.from_pretrained(folder)(**inputs).last_hidden_state
    sums = (states * inputs.attention_mask[..., None]).sum(1)
    return torch.nn.functional.normalize(sums).numpy()


@pytest.mark.parametrize("model", ["onnx", "torch"])
def test_vectors_equal_transformers_in_both_encodings(embedders, expected, model):
    packed = embedders.client.embeddings.create(model=model, input=TEXTS)
    plain = embed(embedders, model, TEXTS).json()
    assert [row.index for row in packed.data] == list(range(len(TEXTS)))
    assert [row.embedding for row in packed.data] == [row["embedding"] for row in plain["data"]]
    np.testing.assert_allclose([row.embedding for row in packed.data[:9]], expected, atol=1e-5)


def test_native_vectors_are_close_and_the_same_in_any_crowd(embedders, expected):
    def vectors(texts):
        return [row["embedding"] for row in embed(embedders, "native", texts).json()["data"]]

    together = vectors(TEXTS[:40])
    assert (together[:9] * expected).sum(axis=1).min() > 0.999
    with ThreadPoolExecutor(8) as pool:
        assert [row for [row] in pool.map(vectors, TEXTS[:40])] == together
    long = " " * 5000 + "".join(f"Line {n}. " for n in range(10**5))
    reply = embed(embedders, "native", ["a", long, long[:7000]]).json()
    assert reply["truncated_inputs"] == [1, 2]
    assert reply["data"][1]["embedding"] == reply["data"][2]["embedding"]


def test_auto_takes_native_first_unless_torch_sees_a_gpu(tmp_path, monkeypatch):
    def engine(**settings):
        pooled = {"pooling": "cls", "normalize": True}
        spec = ModelSpec("m", tmp_path, tmp_path, embedding=pooled, **settings)
        return choose(spec, Memory()).engine

    save(tmp_path, "BERT")
    assert (engine(), engine(dtype="fp32")) == ("native", "torch")
    (tmp_path / "model.onnx").touch()
    assert (engine(), engine(dtype="fp32")) == ("native", "onnx-export")
    monkeypatch.setattr("engines.loading.candidates._torch_sees_a_gpu", lambda: True)
    assert (engine(), engine(device="cpu")) == ("torch", "native")


@pytest.mark.slow
def test_dense_layers_follow_the_pooling_on_the_native_engine_by_default(tmp_path):
    model, rng = save(tmp_path, "EmbeddingGemma"), np.random.default_rng(0)
    first, second = (rng.normal(0, 0.1, shape).astype(np.float32) for shape in [(80, 64), (48, 80)])
    modules = {
        "1_Pooling": ({"pooling_mode": "mean"}, {}),
        "2_Dense": ({}, {"linear.weight": first, "linear.bias": first[:, 0].copy()}),
        "3_Dense": (
            {"bias": False, "activation_function": "a.Identity"},
            {"linear.weight": second},
        ),
    }
    for name, (config, tensors) in modules.items():
        (tmp_path / name).mkdir()
        if tensors:
            save_file(tensors, tmp_path / name / "model.safetensors")
            config["out_features"], config["in_features"] = tensors["linear.weight"].shape
        (tmp_path / name / "config.json").write_text(json.dumps(config))
    listed = [{"type": f"a.{name[2:]}", "path": name} for name in modules]
    (tmp_path / "modules.json").write_text(json.dumps(listed))
    choice, opener = prepared(tmp_path, dtype="auto", device="cpu")
    with closing(open_model(choice, opener)) as embedder:
        [ours] = asyncio.run(embedder.embed([EncoderText(range(5, 30))]))
    pooled = model(torch.arange(5, 30)[None]).last_hidden_state[0].mean(0).detach().numpy()
    exact = second @ np.tanh(first @ pooled + first[:, 0])
    assert (choice.engine, np.std(ours - exact) < 0.05 * exact.std()) == ("native", True)


def test_dimensions_only_where_the_entry_lists_them(embedders, expected):
    [row] = embed(embedders, "onnx", TEXTS[0], dimensions=128).json()["data"]
    start = expected[0, :128]
    np.testing.assert_allclose(row["embedding"], start / np.linalg.norm(start), atol=1e-5)
    assert embed(embedders, "torch", "a", dimensions=384).status_code == 200
    assert refusal(embed(embedders, "torch", "a", dimensions=128))[2] == "dimensions"


def test_a_long_text_is_the_mean_of_its_windows(embedders):
    halves = ["mill " * 200, "river " * 199 + "flour bread"]
    reply = embed(embedders, "torch", ["A mill.", "".join(halves), *halves]).json()
    short, whole, first, second = (np.array(row["embedding"]) for row in reply["data"])
    mean = 202 * first + 203 * second
    assert (reply["windowed_inputs"], reply.get("truncated_inputs")) == ([1], None)
    np.testing.assert_allclose(whole, mean / np.linalg.norm(mean), atol=1e-6)
    assert reply["usage"]["prompt_tokens"] == 5 + 2 * (202 + 203)
    alone = embed(embedders, "torch", "A mill.").json()
    assert "windowed_inputs" not in alone
    np.testing.assert_allclose(short, alone["data"][0]["embedding"], atol=1e-6)


def test_a_cut_or_a_refusal_can_be_asked_for(embedders):
    texts = ["word " * 254, "word " * 255]
    refused = embed(embedders, "torch", texts, truncation="disabled")
    assert refusal(refused) == (400, "context_length_exceeded", "input[1]")
    reply = embed(embedders, "torch", texts, truncation="auto").json()
    assert (reply["truncated_inputs"], reply["usage"]["prompt_tokens"]) == ([1], 512)
    np.testing.assert_allclose(*(row["embedding"] for row in reply["data"]), atol=1e-6)


def test_refusals_say_what_to_do(embedders):
    for response, words in [
        (embed(embedders, "onnx", [[1, 2]]), "check_embedding_ctx_length=False"),
        (embed(embedders, "chat", "a"), "no embedding model"),
        (embed(embedders, "unsaid", "a"), "embedding: {pooling: mean"),
        (embedders.post(model="onnx", messages=user("a")), "/v1/embeddings"),
    ]:
        assert (response.status_code, words in response.json()["error"]["message"]) == (400, True)
    assert embedders.models()["chat"].state == "unloaded"


@pytest.mark.parametrize(
    ("last", "pooling", "outcome"),
    [
        ("Normalize", '{"pooling_mode_cls_token": true, "include_prompt": true}', "cls"),
        ("Normalize", '{"pooling_mode": "lasttoken"}', "last"),
        ("Normalize", '{"pooling_mode_weightedmean_tokens": true}', "pools by weightedmean"),
        ("Dense", '{"pooling_mode": "mean"}', "Dense module"),
    ],
)
def test_pooling_is_read_from_the_models_files_or_refused(tmp_path, last, pooling, outcome):
    modules = f'[{{"type": "a.Pooling", "path": "1_Pooling"}}, {{"type": "a.{last}", "path": "2"}}]'
    (tmp_path / "1_Pooling").mkdir()
    for name, text in {
        "config.json": "{}",
        "modules.json": modules,
        "1_Pooling/config.json": pooling,
    }.items():
        (tmp_path / name).write_text(text)
    try:
        found = read_recipe(locate(tmp_path), ModelSpec("m", tmp_path, tmp_path)).pooling
    except UnsupportedModelError as error:
        found = str(error)
    assert found == outcome or (" " in outcome and outcome in found)


def test_a_text_is_cut_at_the_callers_own_limit(embedders):
    cut = embed(embedders, "onnx", ["a b c d e f", "a"], truncate_prompt_tokens=5).json()
    whole = embed(embedders, "onnx", ["a b c", "a"], truncate=True).json()
    assert (cut["data"], cut["truncated_inputs"]) == (whole["data"], [0])
    no_room = embed(embedders, "onnx", "a", truncate_prompt_tokens=2)
    assert refusal(no_room) == (400, "invalid_value", "truncate_prompt_tokens")
