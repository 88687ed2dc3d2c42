"""The same requests to llama-server and to us, on one GGUF file. `make test-gguf` runs it."""

import socket
import subprocess
import time
from contextlib import suppress

import httpx
import pytest

from tests.in_process import serving
from tests.live import events_of, user
from tests.llama_cpp import BUILT, NEEDS_BUILD, smol_gguf

pytestmark = [pytest.mark.llama_cpp, NEEDS_BUILD]
PROMPT = "The mill turns when the wind blows. The mill turns when the"
NEUTRAL = {"prompt": PROMPT, "top_k": 40, "top_p": 1, "min_p": 0, "temperature": 0.8}


@pytest.fixture(scope="module")
def both(tmp_path_factory, cache_dir):
    model = smol_gguf(home := tmp_path_factory.getbasetemp())
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [BUILT / "llama-server", "-m", model, "--port", str(port), "-c", "512", "-t", "1"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with (
        subprocess.Popen([*command, "--offline"], env={"HOME": str(home)}, **quiet) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as theirs,
    ):
        try:
            with serving(model, cache_dir=cache_dir, context="512") as ours:
                while not is_up(theirs):
                    assert process.poll() is None
                    time.sleep(0.1)
                yield ours.http, theirs
        finally:
            process.terminate()


def is_up(client):
    with suppress(httpx.TransportError):
        return client.get("/health").is_success
    return False


def answers(both, path, **body):
    return [client.post(path, json=body).raise_for_status().json() for client in both]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/tokenize", {"content": "hi 水<|im_end|>", "with_pieces": True, "add_special": True}),
        ("/tokenize", {"content": ["a <|im_end|>", 5], "parse_special": False}),
        ("/detokenize", {"tokens": [2, 500, 17097, 125, 129]}),
        ("/apply-template", {"messages": user("Hi")}),
        ("/apply-template", {"messages": [*user("Hi"), {"role": "assistant", "content": "Well"}]}),
    ],
)
def test_texts_and_tokens_are_the_same(both, path, body):
    ours, theirs = answers(both, path, **body)
    assert ours.items() >= theirs.items()


@pytest.mark.parametrize("more", [{}, {"stop": ["."]}, {"dry_multiplier": 9}, {"stream": True}])
def test_a_greedy_reply_is_the_same(both, more):
    body = NEUTRAL | {"temperature": 0, "n_predict": 4, "return_tokens": True} | more
    responses = [client.post("/completion", json=body) for client in both]
    ours, theirs = (events_of(r)[-1] if "stream" in more else r.json() for r in responses)
    assert ours.keys() == theirs.keys()
    assert ours["timings"].keys() == theirs["timings"].keys()
    own = {"id_slot", "model", "generation_settings", "timings", "tokens_cached"}
    assert {k: ours[k] for k in ours.keys() - own} == {k: theirs[k] for k in ours.keys() - own}


@pytest.mark.parametrize(
    "more",
    [
        {"top_p": 0.9, "temperature": 3},
        {"samplers": "tkp", "top_p": 0.5, "temperature": 3},
        {"xtc_probability": 1, "xtc_threshold": 0.005, "dynatemp_range": 0.5},
        {"dry_multiplier": 0.3, "repeat_penalty": 1.1, "logit_bias": [[" water", 2], [260, False]]},
    ],
)
def test_the_samplers_leave_nearly_the_same_chances(both, more):
    """Each rounds the weights in its own way."""
    body = NEUTRAL | {"n_predict": 1, "n_probs": 5, "post_sampling_probs": True} | more
    ours, theirs = (
        {own["id"]: own["prob"] for own in reply["completion_probabilities"][0]["top_probs"]}
        for reply in answers(both, "/completion", **body)
    )
    best = max(theirs, key=theirs.get)
    assert ours[best] == pytest.approx(theirs[best], abs=0.06)


def test_props_has_the_same_facts(both):
    ours, theirs = (client.get("/props").json() for client in both)
    assert ours["model_path"] == "smol.gguf"
    assert both[0].get("/props", params={"model": ours["model_alias"]}).json() == ours
    for key in ("chat_template", "bos_token", "eos_token", "is_sleeping"):
        assert ours[key] == theirs[key]
    ours, theirs = (own["default_generation_settings"] for own in (ours, theirs))
    assert ours["n_ctx"] == theirs["n_ctx"]
    assert ours["params"]["samplers"] == theirs["params"]["samplers"]
