"""What the last release has really stored opens whole. `tests/clients/page` has the page's part."""

import json
import re
import sys

import pytest

from server.config.load import load_config
from tests.live import CHAT, SMOL, TOKENMILL, running_server, user, wait_until
from tests.release import released_command

pytestmark = pytest.mark.install

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return tmp_path_factory.mktemp("release")


@pytest.fixture(scope="module")
def former(release):
    return released_command(release, sys.executable)


@pytest.fixture
def cache_dir(release):
    return release / "cache"


def test_its_config_with_every_example_switched_on(former, release):
    written = (release / "release/config.yaml").read_text("utf-8").replace("\n  # ", "\n  ")
    (release / "models/my-fine-tune").mkdir(parents=True)
    (file := release / "config.yaml").write_text(written, "utf-8")
    config = load_config(file=str(file))
    specs = {spec.name: spec for spec in config.models}
    assert config.from_file.keys() == set(re.findall(r"^(\w+):", written, re.MULTILINE))
    assert list(specs)[1:] == ["small", "large", "text-embedding-3-small", "rerank", "mine"]
    small = specs["small"]
    assert (small.source, small.dtype, small.context) == (SMOL, "fp32", 2048)
    assert (small.aliases, specs["large"].draft.source) == (("gpt-4o-mini",), SMOL)


def test_its_pulled_models_are_served_as_they_were_pulled(shell, former, cache_dir):
    shell.run("pull", SMOL, "--engine", "onnx", "--dtype", "q8", program=former)
    shell.run("pull", EMBEDDER, program=former)
    with running_server(cache_dir=cache_dir, config="preload: false", ready=False) as server:
        assert "Paris" in server.text("What is the capital of France?", model=SMOL)
        assert len(server.client.embeddings.create(model=EMBEDDER, input="Hi").data) == 1
        assert (server.models()[SMOL].engine, server.models()[SMOL].dtype) == ("onnx", "q8")


def test_its_half_done_batch_goes_on_and_repeats_nothing(shell, former):
    def line(n):
        body = {"messages": user(f"{n}? " * 20), "structured_outputs": {"choice": [str(n)]}}
        return json.dumps({"custom_id": str(n), "method": "POST", "url": CHAT, "body": body})

    (shell.folder / "in.jsonl").write_text("\n".join(map(line, range(count := 120))))
    command, results = (
        ("batch", "in.jsonl", "out.jsonl", "--model", SMOL),
        shell.folder / "out.jsonl",
    )
    with shell.start(*command, program=former) as process:
        wait_until(lambda: results.exists() and results.read_bytes().count(b"\n") > 3)
        process.kill()
        process.wait()
    done = results.read_bytes().rpartition(b"\n")[0]
    assert done.count(b"\n") < count - 1
    shell.run(*command, program=[TOKENMILL])
    assert results.read_bytes().startswith(done)
    lines = map(json.loads, results.read_text().splitlines())
    found = [
        (own["custom_id"], own["response"]["body"]["choices"][0]["message"]["content"])
        for own in lines
    ]
    assert sorted(found) == sorted((str(n), str(n)) for n in range(count))
