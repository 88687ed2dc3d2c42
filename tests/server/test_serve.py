"""The command from start to end, on a tiny model."""

import json
import re
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import openai
import psutil
import pytest
from safetensors.numpy import load_file, save_file

from tests import tiny
from tests.in_process import serving
from tests.live import CHAT, SMOL, failure_of, running_server, started, user

pytestmark = pytest.mark.slow  # Each test starts processes.

ENDLESS = {"max_tokens": None, "logit_bias": {"70": 100}}


@pytest.fixture(scope="module")
def server(tiny_folder, cache_dir, tmp_path_factory):
    """Its first model has one slot, and needs an hour to fill its context."""
    slow = tmp_path_factory.mktemp("slow")
    tiny.save_model(slow, max_position_embeddings=500_000)
    damaged = shutil.copytree(tiny_folder, tmp_path_factory.mktemp("damaged") / "model")
    tensors = load_file(damaged / "model.safetensors")
    tensors["model.embed_tokens.weight"][70] = np.nan
    save_file(tensors, damaged / "model.safetensors")
    odd = shutil.copytree(tiny_folder, tmp_path_factory.mktemp("odd") / "model")
    tiny.edit_json(odd / "config.json", model_type="abacus")
    models = {
        "slow": {"source": str(slow), "max_sequences": 1},
        "lazy": str(tiny_folder),
        "damaged": str(damaged),
        "odd": str(odd),
    }
    with serving(config=json.dumps({"models": models}), cache_dir=cache_dir) as server:
        yield server


@pytest.fixture(scope="module")
def smol_process(cache_dir):
    with running_server(
        SMOL, "--context", "128", "--threads", "auto", cache_dir=cache_dir
    ) as server:
        yield server


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_printed_curl_line_works(smol_process):
    line = re.search(r"curl .*", smol_process.log)[0]
    reply = json.loads(subprocess.check_output(f"{line} --silent --noproxy '*'", shell=True))
    assert reply["choices"][0]["message"]["content"]


def test_other_models_load_on_their_first_request(server):
    assert "Loading lazy" not in server.log
    assert server.chat(model="lazy").model == "lazy"
    assert "lazy is ready" in server.log


def test_models_load_side_by_side_in_a_new_process(tiny_folder, cache_dir):
    """Their threads import the same libraries at the same moment."""
    models = dict.fromkeys("abcd", str(tiny_folder))
    with started(config=json.dumps({"models": models}), cache_dir=cache_dir) as server:
        server.connect()
        with server.http, server.client, ThreadPoolExecutor(4) as pool:
            assert len(set(pool.map(lambda name: server.text(model=name), models))) == 1


def test_a_model_that_cannot_load_harms_no_other(server):
    with pytest.raises(openai.BadRequestError, match="abacus") as raised:
        server.chat(model="odd")
    assert raised.value.code == "unsupported_model"
    assert server.post().status_code == 200


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_goes_away_frees_its_slot(server, stream):
    body = json.dumps({"model": "slow", "messages": user("Hi"), "stream": stream} | ENDLESS)
    head = f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", server.http.base_url.port)) as hog:
        hog.sendall((head + body).encode())
        with pytest.raises(httpx.ReadTimeout):  # Once the hog has the slot, others wait.
            for _ in range(50):
                short = {"model": "slow", "messages": user("Hi"), "max_tokens": 1}
                server.http.post(CHAT, json=short, timeout=0.5)
    assert server.post().status_code == 200
    assert "Traceback" not in server.log


def test_a_fault_in_mid_stream_is_an_error_event(server):
    pieces = []
    with pytest.raises(openai.APIError, match="non-finite") as raised:
        for chunk in server.chat(model="damaged", stream=True, **ENDLESS):
            pieces.append(chunk.choices[0].delta.content)
    assert raised.value.code == "generation_failed"
    assert len("".join(pieces)) == 1
    assert server.post(model="damaged", **ENDLESS).status_code == 500


@pytest.mark.skipif(sys.platform != "linux", reason="reads the process's memory maps")
def test_our_own_engines_never_import_torch(smol_process, tiny_folder, cache_dir):
    def libraries(server):
        assert server.post(response_format={"type": "json_object"}).status_code == 200
        mapped = " ".join(m.path for m in psutil.Process(server.process.pid).memory_maps())
        return [name for name in ("llvmlite", "onnxruntime", "libtorch") if name in mapped]

    assert libraries(smol_process) == ["llvmlite"]
    with running_server(tiny_folder, "--engine", "onnx", cache_dir=cache_dir) as server:
        assert libraries(server) == ["onnxruntime"]


def test_a_port_in_use(tiny_folder, cache_dir):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        line = failure_of(tiny_folder, "--port", port, cache_dir=cache_dir)
    assert f"Port {port} is in use" in line
    assert "--port" in line


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["model.Q8_0.gguf"], "no file.*gguf"),
        (["./model.gguf"], "no file.*gguf"),
        (["./absent"], "no folder.*absent"),
        (["."], r"no config\.json"),
        (["absent:1b"], "ollama pull absent:1b.*Hugging Face id"),
        (["--engine", "pytorch"], "--engine cannot be 'pytorch'.*value is torch"),
        (["--engine", "torch", "--dtype", "q4"], "torch has fp32, fp16, bf16"),
    ],
)
def test_a_bad_command_line_is_one_line(cache_dir, arguments, words):
    assert re.search(words, failure_of(*arguments, cache_dir=cache_dir))


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
@pytest.mark.parametrize(
    ("model", "key"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", "data"),
        ("cross-encoder/ms-marco-MiniLM-L6-v2", "results"),
    ],
)
def test_the_printed_curl_line_suits_an_encoder(cache_dir, model, key):
    with started(model, "--engine", "native", "--port", 0, cache_dir=cache_dir) as server:
        line = server.wait_for(r"curl .*\n")[0].strip()
        assert json.loads(subprocess.check_output(f"{line} --silent --noproxy '*'", shell=True))[
            key
        ]
