"""The real command and a trained model, on an emulated system."""

import json
import os
import sys

import jsonschema
import numpy as np
import pytest

from benchmarks.accuracy import divergence, logprobs
from engines.native.targets.host import host_targets
from server.config.load import load_config
from tests.emulated.guests import CONVERTED, EXACT
from tests.live import SMOL, output_of, running_server

TOKENS_A_TEXT = 64
PROGRAM = (sys.executable, "-c", "from server.cli import main; main()")


@pytest.fixture(scope="module")
def server():
    with running_server(SMOL, "--threads", "2", cache_dir=CONVERTED, program=PROGRAM) as server:
        yield server
        assert "native, q8" in server.log
        assert "wrong on this CPU" not in server.log
        assert "Traceback" not in server.log


def test_it_streams_a_chat(server):
    chunks = server.chat("What is the capital of France?", max_tokens=8, stream=True)
    pieces = [chunk.choices[0].delta.content or "" for chunk in chunks]
    assert len(pieces) > 3
    assert "Paris" in "".join(pieces)


def test_it_keeps_to_a_schema(server):
    fields = {
        "city": {"enum": ["Paris", "Zürich"]},
        "rank": {"type": "integer", "minimum": 1, "maximum": 9},
    }
    schema = {
        "type": "object",
        "properties": fields,
        "required": [*fields],
        "additionalProperties": False,
    }
    wanted = {"type": "json_schema", "json_schema": {"name": "city", "schema": schema}}
    text = server.text("Name a city.", response_format=wanted, max_tokens=40)
    jsonschema.validate(json.loads(text), schema)


def test_it_is_as_close_to_fp32(server, capsys):
    [spec] = load_config([SMOL], {"cache_dir": str(CONVERTED), "engine": "native"}).models
    kl = divergence(np.load(EXACT), logprobs(spec, TOKENS_A_TEXT))
    with capsys.disabled():
        print(f" KL {kl:.4f} on {host_targets()[0].name} ", end="")
    assert kl <= 0.01


@pytest.mark.skipif("EXPECTED_TARGET" not in os.environ, reason="it depends on the real CPU")
def test_the_cpus_features_are_found():
    assert host_targets()[0].name == os.environ["EXPECTED_TARGET"]


def test_any_text_can_go_to_a_file():
    shown = output_of("tokenize", "--model", SMOL, "a → я", cache_dir=CONVERTED, program=PROGRAM)
    assert "→" in shown
