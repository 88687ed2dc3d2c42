import json

import numpy as np
import pytest

from engines.errors import EngineError
from engines.loading.sources import in_ollama, locate
from engines.loading.text import load_tokenizer
from engines.options import ModelSpec
from engines.registry.removal import delete_files
from tests import tiny
from tests.gguf_files import as_blob, convert, save_in_ollama, write
from tests.in_process import serving
from tests.live import user
from tests.server.test_agents import prompt_of

LIBRARY = "registry.ollama.ai/library"


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "store"))
    return tmp_path / "store"


def contents(store):
    return {path: path.stat().st_mtime_ns for path in store.rglob("*")}


def test_a_model_is_served_by_its_name_and_the_store_is_only_read(tiny_folder, tmp_path, store):
    model = convert(tiny_folder, tmp_path / "m.gguf").read_bytes()
    params = json.dumps({"temperature": 0, "num_ctx": 9}).encode()
    save_in_ollama(store, f"{LIBRARY}/mill/1b", model=model, params=params, system=b"Be brief.")
    before, cache = contents(store), tmp_path / "converted"
    with serving("mill:1b", cache_dir=cache, context="512") as server:
        assert len({server.text(temperature=None, max_tokens=9) for _ in range(3)}) == 1
        assert "left out of its Modelfile: parameter num_ctx\n" in server.log
        assert (
            server.http.post("/api/show", json={"model": "mill:1b"}).json()["system"] == "Be brief."
        )
    assert delete_files(ModelSpec("m", "mill:1b", cache), None, lambda _: True)
    assert contents(store) == before


@pytest.mark.parametrize(
    ("entry", "usual"), [({}, "Be brief."), ({"system": "Rhyme."}, "Rhyme."), ({"system": ""}, "")]
)
def test_a_system_message_holds_where_a_request_has_none(
    tiny_folder, tmp_path, store, entry, usual
):
    model = convert(tiny_folder, tmp_path / "m.gguf").read_bytes()
    save_in_ollama(store, f"{LIBRARY}/mill/1b", model=model, system=b"Be brief.")
    config = json.dumps({"preload": False, "models": {"m": {"source": "mill:1b"} | entry}})
    with serving(config=config, cache_dir=tmp_path, ready=False) as server:
        opening = f"<|start|>system\n{usual}<|end|>\n" * bool(usual)
        assert prompt_of(server, user("Hi")).startswith(f"{opening}<|start|>user\nHi")
        for role in ("system", "developer"):
            own = prompt_of(server, [{"role": role, "content": "Shout."}, *user("Hi")])
            assert own.startswith("<|start|>system\nShout.<|end|>\n<|start|>user")


def test_a_modelfiles_stops_and_penalties_hold_until_a_request_has_its_own(
    tiny_folder, tmp_path, store
):
    model = convert(tiny_folder, tmp_path / "m.gguf").read_bytes()
    params = {"stop": ["<|start|>", *map(chr, range(33, 127))], "presence_penalty": -2}
    save_in_ollama(store, f"{LIBRARY}/mill/1b", model=model, params=json.dumps(params).encode())
    with serving("mill:1b", cache_dir=tmp_path, context="512") as server:
        asked = {"max_tokens": 40, "stop": "never"}
        whole = server.text(**asked)
        assert server.text(**asked, presence_penalty=-2) == whole
        assert server.text(**asked, presence_penalty=0) != whole
        favoured = {"max_tokens": 5, "logit_bias": {"70": 100}}
        assert len(server.text(**favoured, stop="never")) == 5
        assert not server.text(**favoured)
        marker = {"max_tokens": 5, "logit_bias": {str(tiny.SPECIAL.index("<|start|>")): 100}}
        assert server.chat(**marker).choices[0].finish_reason == "stop"


@pytest.mark.parametrize("is_list", [False, True])
def test_the_newer_layout_is_read_and_beats_the_older(store, is_list):
    old = save_in_ollama(store, f"{LIBRARY}/mill/1b", model=b"new")
    content = old.read_bytes()
    save_in_ollama(store, f"{LIBRARY}/mill/1b", model=b"older")
    if is_list:
        unpulled = {"mediaType": "", "digest": f"sha256:{'0' * 64}", "runner": "llamacpp"}
        mlx = as_blob(store, b"{}", "") | {"runner": "mlx", "format": "safetensors"}
        children = [mlx, unpulled, as_blob(store, content, "") | {"runner": "ggml"}]
        content = json.dumps({"manifests": children}).encode()
    (link := store / "manifests-v2/ollama.com/library/mill/1b").parent.mkdir(parents=True)
    link.symlink_to(store / "blobs" / as_blob(store, content, "")["digest"].replace(":", "-"))
    for name in ("mill:1b", "ollama.com/library/mill:1b", "registry.ollama.ai/library/mill:1b"):
        assert [*locate(name).sizes.values()] == [len(b"new")]
    with pytest.raises(EngineError, match=r"holds mill:1b\. "):
        locate("mill:2b")


def test_names_are_read_as_ollama_reads_them(store):
    for name in (f"{LIBRARY}/mill/latest", "registry.ollama.ai/ann/mill/latest", "hf.co/a/B/Q4_0"):
        save_in_ollama(store, name)
    assert all(map(in_ollama, ["mill", "Mill:latest", "ann/mill:latest", "hf.co/a/b:q4_0"]))
    assert not any(map(in_ollama, ["ann/mill", "mill:1b", "../library/mill:latest", "m*"]))
    with pytest.raises(EngineError, match=r"holds ann/mill:latest, hf\.co/a/B:Q4_0, mill:latest"):
        locate("mill:1b")


def test_a_gemma_of_its_own_converter_is_read_as_llama_cpp_would_have_written_it(tmp_path):
    tokens = ["<bos>", "<start_of_turn>", "a", "▁", "▁a", "<image_soft_token>"]
    stated = {"model": "llama", "tokens": tokens, "token_type": [3, 4, 1, 1, 1, 4]}
    metadata = {f"tokenizer.ggml.{key}": v for key, v in (stated | {"scores": [0.0] * 6}).items()}
    metadata |= {"gemma3.context_length": 2**17, "gemma3.rope.local.freq_base": 9.0}
    embedding = {"token_embd.weight": np.ones((5, 32), np.float32)}
    write(path := tmp_path / "m.gguf", metadata, embedding, architecture="gemma3")
    tokenizer = load_tokenizer(files := locate(path), ModelSpec("m", path, tmp_path))
    assert tokenizer.encode("<start_of_turn>a a") == [1, 2, 4]
    assert len(tokenizer.token_bytes) == 5
    assert [files.metadata[f"gemma3.rope.{k}"] for k in ("freq_base_swa", "scaling.factor")] == [
        9,
        8,
    ]


def test_a_broken_store_names_the_remedy(store):
    save_in_ollama(store, f"{LIBRARY}/mill/latest", model=b"GGUF")
    next((store / "blobs").iterdir()).unlink()
    with pytest.raises(EngineError, match=r"lacks sha256-.*ollama pull mill"):
        locate("mill")
    (store / "manifests" / LIBRARY / "mill/latest").write_text("{")
    with pytest.raises(EngineError, match="manifest is damaged"):
        locate("mill")
