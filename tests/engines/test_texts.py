"""A model's text follows its files for as long as the model is not loaded."""

import json
import shutil

import pytest

from engines.registry import texts
from tests import tiny
from tests.gguf_files import convert, save_in_ollama
from tests.in_process import serving
from tests.live import user
from tests.server.test_prompts import prompt_of

EDITED = "Edited. " + tiny.TEMPLATE


@pytest.fixture
def folder(tiny_folder, tmp_path):
    return shutil.copytree(tiny_folder, tmp_path / "model")


def unloaded(source, cache_dir, **entry):
    config = {"models": {"m": {"source": str(source), **entry}}, "preload": False}
    return serving(config=json.dumps(config), cache_dir=cache_dir, ready=False)


def is_edited(server):
    return prompt_of(server, messages=user("Hi")).startswith("Edited. ")


def test_every_route_sees_an_edit_and_none_reads_again_without_one(folder, cache_dir, monkeypatch):
    def answers():
        asked = {"model": "m", "messages": user("Hi")}
        return [
            server.http.post(path, json=body).raise_for_status().json()[key]
            for path, body, key in [
                ("/tokenize", asked, "count"),
                ("/v1/messages/count_tokens", asked, "input_tokens"),
                ("/v1/responses/input_tokens", {"input": "Hi"}, "input_tokens"),
                ("/api/show", {"model": "m"}, "template"),
            ]
        ]

    reads, load_text = [], texts.load_text
    monkeypatch.setattr(texts, "load_text", lambda *given: reads.append(1) or load_text(*given))
    with unloaded(folder, cache_dir) as server:
        before = answers()
        tiny.edit_json(folder / "tokenizer_config.json", chat_template=EDITED)
        after = answers()
        assert all(old != new for old, new in zip(before, after, strict=True))
        (folder / "server.log").write_text("Not the model's.")
        assert (answers(), len(reads)) == (after, 2)
        tiny.edit_json(folder / "config.json", max_position_embeddings=300)
        assert server.http.post("/tokenize", json={"prompt": "a"}).json()["max_model_len"] == 300
        assert server.models()["m"].context_length == 300


@pytest.mark.parametrize("is_apart", [False, True])
def test_a_file_that_comes_or_goes_counts(folder, tiny_folder, cache_dir, is_apart):
    source, entry = (tiny_folder, {"tokenizer": str(folder)}) if is_apart else (folder, {})
    with unloaded(source, cache_dir, **entry) as server:
        assert not is_edited(server)
        (folder / "chat_template.jinja").write_text(EDITED)
        assert is_edited(server)
        (folder / "chat_template.jinja").unlink()
        assert not is_edited(server)


@pytest.mark.parametrize("is_ollamas", [False, True])
def test_a_gguf_file_that_is_replaced_counts(folder, tmp_path, cache_dir, monkeypatch, is_ollamas):
    def save():
        model = convert(folder, tmp_path / "m.gguf").read_bytes()
        save_in_ollama(tmp_path / "store", "registry.ollama.ai/library/mill/1b", model=model)

    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "store"))
    save()
    with unloaded("mill:1b" if is_ollamas else tmp_path / "m.gguf", cache_dir) as server:
        server.http.post("/api/show", json={"model": "m"}).raise_for_status()
        tiny.edit_json(folder / "tokenizer_config.json", chat_template=EDITED)
        save()
        assert is_edited(server)
