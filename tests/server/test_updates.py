"""Pulling a model again, after its repository has changed."""

import json
import re
import shutil

import numpy as np
import pytest
import safetensors.numpy

from tests import tiny
from tests.gguf_files import Type, convert
from tests.hub import COMMIT, files_in, serving
from tests.live import failure_of, output_of, running_server, wait_until

pytestmark = pytest.mark.slow  # Each test starts processes.

NEWER = "e" * 40


@pytest.fixture(scope="module")
def versions(tiny_folder, tmp_path_factory):
    retrained = tmp_path_factory.mktemp("retrained")
    tiny.save_model(retrained, num_hidden_layers=1, max_position_embeddings=999)
    return tiny_folder, retrained


@pytest.fixture
def hub(versions):
    with serving({"acme/m": files_in(versions[0])}) as server:
        yield server


@pytest.fixture
def options(hub, tmp_path):
    def options(config=None, **env):
        own = {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "0"}
        own |= {"HF_HUB_CACHE": str(tmp_path / "hub"), "TOKENMILL_DATA_DIR": str(tmp_path / "data")}
        return {"cache_dir": tmp_path / "converted", "env": own | env, "config": config}

    return options


def snapshots(tmp_path):
    return {folder.name for folder in tmp_path.glob("hub/*/snapshots/*")}


def test_a_running_server_moves_to_the_newer_commit(hub, options, versions, tmp_path):
    output_of("pull", "acme/m", "--dtype", "q6", **options())
    assert "acme/m is up to date." in output_of("pull", "acme/m", **options())
    with running_server(versions[0], **options("allow_pull_and_delete: true")) as server:
        server.http.post("/api/copy", json={"source": "acme/m", "destination": "mine"})
        before = server.chat(model="mine", logprobs=True).choices[0].logprobs
        hub.publish(NEWER, {"acme/m": files_in(versions[1])})
        assert "Updated acme/m from ccccccc to eeeeeee." in output_of("pull", "acme/m", **options())
        server.wait_for("Unloaded mine, which is no longer served")
        assert server.chat(model="mine", logprobs=True).choices[0].logprobs != before
        assert (server.models()["mine"].context_length, server.models()["mine"].dtype) == (
            999,
            "q6",
        )
        assert snapshots(tmp_path) == {NEWER}

        hub.publish("f" * 40, {"acme/m": files_in(versions[0])})
        server.http.post("/api/pull", json={"model": "acme/m", "stream": False}).raise_for_status()
        assert server.chat(model="mine", logprobs=True).choices[0].logprobs == before

        for name in ("acme/m", "mine"):  # As Ollama renames, and then deletes.
            assert server.text(model="mine") is not None
            server.http.request("DELETE", "/api/delete", json={"model": name}).raise_for_status()
        wait_until(lambda: not snapshots(tmp_path), 10)


def test_a_commit_for_readers_is_not_fetched(hub, options, versions, tmp_path):
    output_of("pull", "acme/m", **options())
    hub.publish(NEWER, {"acme/m": files_in(versions[0]) | {"README.md": b"New!"}})
    assert "is up to date" in output_of("pull", "acme/m", **options())
    assert snapshots(tmp_path) == {COMMIT}


@pytest.mark.parametrize("fault", ["download", "architecture", "cut", "tensor"])
def test_after_a_failed_update_the_old_commit_runs_offline(hub, options, versions, fault):
    output_of("pull", "acme/m", **options())
    files = files_in(versions[1])
    tensors = safetensors.numpy.load(files["model.safetensors"])
    del tensors["model.norm.weight"]
    faulty = {
        "architecture": {"config.json": b'{"model_type": "abacus"}'},
        "cut": {"model.safetensors": files["model.safetensors"][:-99]},
        "tensor": {"model.safetensors": safetensors.numpy.save(tensors)},
    }
    hub.publish(NEWER, {"acme/m": files | faulty.get(fault, {})})
    hub.faults["GET", "model.safetensors"] = [(403, {})] * (fault == "download")
    assert "Cannot update acme/m" in failure_of("acme/m", command="pull", **options())
    offline = options(HF_HUB_OFFLINE="1")
    assert "Could not look for a newer revision" in output_of("pull", "acme/m", **offline)
    assert re.search(rf"commit +{COMMIT}", output_of("show", "acme/m", **offline))


def test_other_quantizations_move_along_and_a_held_commit_stays(hub, options, versions, tmp_path):
    def quantised(folder):
        for kind in (Type.F16, Type.F32):
            convert(folder, tmp_path / "gguf" / f"m-{kind.name}.gguf", kind)
        files = files_in(tmp_path / "gguf")
        shutil.rmtree(tmp_path / "gguf")
        return {"acme/g": files}

    hub.repos |= quantised(versions[0])
    output_of("pull", "acme/g:F16", "acme/g:F32", **options())
    output_of("pull", "acme/g:F32", "--discard-download", **options())
    hub.publish(NEWER, quantised(versions[1]))
    held = json.dumps({"models": {"held": {"source": "acme/g:F16", "revision": COMMIT}}})
    output_of("pull", "acme/g:F16", **options(held))
    assert snapshots(tmp_path) == {COMMIT, NEWER}
    with running_server("acme/g:F32", **options(HF_HUB_OFFLINE="1")) as server:
        assert server.models()["acme/g:F32"].context_length == 999


def test_an_entrys_adapter_is_updated_by_a_caller_and_its_files_outlast_a_variant(
    hub, options, versions, tmp_path
):
    def adapter(seed):
        shapes = {"A": (2, tiny.SIZES["hidden_size"]), "B": (tiny.SIZES["intermediate_size"], 2)}
        draw = np.random.default_rng(seed).standard_normal
        name = "base_model.model.model.layers.0.mlp.up_proj.lora_{}.weight"
        tensors = {name.format(part): draw(shape, np.float32) for part, shape in shapes.items()}
        stated = {"peft_type": "LORA", "r": 2, "lora_alpha": 2, "target_modules": ["up_proj"]}
        files = {"adapter_model.safetensors": safetensors.numpy.save(tensors)}
        return {"acme/lora": files | {"adapter_config.json": json.dumps(stated).encode()}}

    hub.repos |= adapter(0)
    config = "allow_pull_and_delete: true\nmodels: {tuned: {source: acme/m, adapter: acme/lora}}"
    with running_server(**options(config)) as server:
        before = server.chat(logprobs=True).choices[0].logprobs
        hub.publish(NEWER, adapter(1))
        server.http.post("/api/pull", json={"model": "tuned", "stream": False}).raise_for_status()
        assert server.chat(logprobs=True).choices[0].logprobs != before
        server.http.post("/api/copy", json={"source": "tuned", "destination": "mine"})
    shutil.rmtree(tmp_path / "converted" / "pulled")
    with running_server(versions[0], **options(config)) as server:
        assert list(server.models())[1:] == ["mine"]
        server.http.request("DELETE", "/api/delete", json={"model": "mine"}).raise_for_status()
    assert list(tmp_path.glob("hub/*--m/snapshots/*/model.safetensors"))
