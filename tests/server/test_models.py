"""Listing, loading and unloading, on a server whose memory fits one model at a time."""

import json
import re

import openai
import psutil
import pytest

from tests import tiny
from tests.exporting import trace
from tests.in_process import serving
from tests.live import SMOL, running_server

ENDLESS = {"max_tokens": None, "logit_bias": {"70": 100}, "stream": True}


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """100 MB in fp32, so that one leaked copy would show."""
    folder = tmp_path_factory.mktemp("large")
    model = tiny.save_model(folder, intermediate_size=32768, max_position_embeddings=32768)
    trace(model, folder / "onnx/model.onnx")
    return str(folder)


@pytest.fixture(scope="module")
def server(large, cache_dir):
    entry = {"source": large, "dtype": "fp32"}
    models = {
        "first": entry | {"aliases": ["gpt-4o-mini"]},
        "second": entry | {"engine": "torch", "sampling": {"temperature": 0}},
    }
    config = json.dumps({"max_memory": "220MB", "models": models})
    with serving(config=config, cache_dir=cache_dir) as server:
        yield server


def states(server):
    return {name: model.state for name, model in server.models().items()}


@pytest.mark.slow
def test_alternating_requests_all_succeed_and_agree(server):
    assert len({server.text(model=name) for name in ["first", "second"] * 3}) == 1
    assert states(server) == {"first": "unloaded", "gpt-4o-mini": "unloaded", "second": "loaded"}


def test_an_alias_is_the_same_model(server):
    assert server.chat("Some words to keep", model="gpt-4o-mini").model == "gpt-4o-mini"
    again = server.chat("Some words to keep", model="first")
    assert again.usage.prompt_tokens_details.cached_tokens > 10
    row = server.client.models.retrieve("gpt-4o-mini")
    assert (row.alias_of, row.state, row.engine, row.dtype) == ("first", "loaded", "onnx", "fp32")
    assert row.context_length == 32768
    assert 0 < row.memory["cache_bytes"] < 10**8 < row.memory["weights_bytes"]


@pytest.mark.slow
def test_a_variant_is_its_own_entry(server):
    server.chat(model="gpt-4o-mini|q4")
    assert server.models()["first|q4"].dtype == "q4"
    assert server.unload("first|q4").json()["state"] == "unloaded"
    assert "first|q4" not in server.models()


def test_an_entrys_sampling_defaults_apply(server):
    assert server.text(model="second", temperature=None) == server.text(model="second")


@pytest.mark.slow
def test_a_serving_model_stays_and_the_refusal_says_what_would_fit(server):
    with server.chat(model="first", **ENDLESS):
        with pytest.raises(openai.InternalServerError) as raised:
            server.chat(model="second")
        assert (raised.value.status_code, raised.value.code) == (503, "insufficient_memory")
        assert re.search(r"needs 169 MB .* \d+ MB are free.*first", raised.value.message)
        assert server.http.post("/v1/models/load", json={"model": "second"}).status_code == 503
        busy = server.unload("first")
        assert (busy.status_code, busy.json()["error"]["code"]) == (409, "model_busy")
    assert server.post(model="second").status_code == 200


@pytest.mark.parametrize("route", ["load", "unload"])
def test_bad_bodies(server, route):
    for body, status in (({"model": "/etc"}, 404), ({}, 400), ({"model": 1}, 400)):
        response = server.http.post(f"/v1/models/{route}", json=body)
        assert (response.status_code, response.json()["error"]["param"]) == (status, "model")


@pytest.mark.parametrize("engine", ["native", "onnx", "onnx-export", "torch"])
@pytest.mark.slow
def test_twenty_loads_take_no_more_memory_than_one(large, cache_dir, engine):
    with running_server(large, "--engine", engine, "--threads", "2", cache_dir=cache_dir) as server:
        resident = []
        for _ in range(20):
            server.chat(max_tokens=2)
            assert server.unload(large).status_code == 200
            resident.append(psutil.Process(server.process.pid).memory_info().rss)
    assert resident[-1] < 1.1 * resident[0]


@pytest.mark.slow
def test_both_engines_write_the_same_with_a_real_model(exact_smol, cache_dir):
    schema = {"name": "s", "schema": {"type": "array", "items": {"enum": [1, 2, 3]}, "maxItems": 3}}
    asks = [
        {"text": "Why is the sky blue?", "max_tokens": 40},
        {"text": "Count to nine.", "stop": "4", "max_tokens": 40},
        {"response_format": {"type": "json_schema", "json_schema": schema}},
    ]
    with serving(f"{SMOL}|fp32", engine="torch", cache_dir=cache_dir) as torch:
        assert [torch.text(**ask) for ask in asks] == [exact_smol.text(**ask) for ask in asks]


def test_a_load_counts_the_weights_as_they_are_read(cache_dir):
    with serving(SMOL, context="512", cache_dir=cache_dir) as server:
        server.unload(SMOL)
        *steps, row = server.load(SMOL)
    [(stage, total)] = {(step["stage"], step["total"]) for step in steps}
    assert stage == "loading"
    assert 0.9 < total / row["memory"]["weights_bytes"] < 1  # The rest is scratch.
    percents = [step["percent"] for step in steps]
    assert percents == sorted(percents)
    assert (percents[0], percents[-1]) == (0, 100)
    assert len(set(percents)) > 5
