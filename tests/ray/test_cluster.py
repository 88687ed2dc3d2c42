"""Two replicas answer as one server does. `make test-ray` installs Ray and runs this folder."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from engines.native.calibration.texts import SPEECH, SPEECH_TEXT
from tests.hub import serving
from tests.live import CHAT, bearer, user, wait_until
from tests.ray.conftest import ENDLESS, by_replica
from tests.server.dialects import DIALECTS, Ask, answer, send


def test_building_the_app_silences_the_cluster_that_is_started_next(tmp_path):
    """It starts none."""
    program = (
        "import os, pathlib; from server.ray import Arguments, build; build(Arguments());"
        "print(os.environ['RAY_USAGE_STATS_ENABLED'], *pathlib.Path.home().glob('ray_*'))"
    )
    environment = {"HOME": str(tmp_path), "TOKENMILL_CONFIG": os.devnull, "HF_HUB_OFFLINE": "1"}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert output.split() == ["0", str(tmp_path / "ray_bootstrap_config.yaml")]


@pytest.mark.parametrize(
    ("config", "cause"), [("threds: 1", "threads"), ("models: {a: acme/absent}", "spelling")]
)
def test_a_mistake_ends_the_command_in_one_line_before_ray_starts(tmp_path, config, cause):
    (tmp_path / "config.yaml").write_text(config)
    command = [Path(sys.executable).with_name("serve"), "run", "server.ray:build"]
    with serving({}) as hub:
        environment = {"HOME": str(tmp_path), "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}"}
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=120
        )
    [line] = done.stderr.splitlines()
    assert (done.returncode, cause in line) == (1, True)


def test_replicas_that_do_not_fit_are_told_of(cluster, caplog):
    from server.ray.cores import warn_if_crowded

    warn_if_crowded(2, 1)
    assert not caplog.text
    warn_if_crowded(3, 1)
    warn_if_crowded(1, 2)
    assert re.findall(r"room for (\d of \d)", caplog.text) == ["2 of 3", "0 of 1"]


def test_streams_equal_plain_replies_and_the_metrics_count_both_replicas(cluster):
    def streamed(_):
        return [chunk.choices[0].delta.content or "" for chunk in cluster.chat(stream=True)]

    whole = cluster.chat()
    before = by_replica(cluster, "completion_tokens_total")
    requests = cluster.metric("requests_total", route=CHAT, outcome="ok")
    with ThreadPoolExecutor(8) as pool:
        streams = list(pool.map(streamed, range(24)))
    assert {"".join(chunks) for chunks in streams} == {whole.choices[0].message.content}
    written = by_replica(cluster, "completion_tokens_total") - before
    assert (len(written), written.total()) == (2, 24 * whole.usage.completion_tokens)
    assert cluster.metric("requests_total", route=CHAT, outcome="ok") == requests + 24
    assert cluster.metric("replicas") == 2


@pytest.mark.parametrize("dialect", DIALECTS)
def test_each_dialect_answers_and_refuses_in_its_own_words(cluster, dialect):
    ask = Ask([("user", "Hello!")], limit=16, model="small")
    assert {answer(cluster, dialect, ask, stream).text for stream in (False, True)} == {
        cluster.text()
    }
    offered = send(cluster, dialect, ask, **{"odd %": 1})
    assert offered.headers["x-tokenmill-ignored-fields"] == "odd%20%25"
    refused = send(cluster, dialect, ask, True, model="absent")
    assert refused.status_code == 404
    assert "'absent' is not served" in dialect.complaint(refused.json())


def test_errors_keep_the_words_that_make_clients_shorten_their_history(cluster):
    long = "mill " * 9000
    asked = {"model": "small", "messages": user(long), "max_tokens": 1}
    assert "prompt is too long" in cluster.http.post("/v1/messages", json=asked).text
    assert "exceed_context_size" in cluster.http.post("/completion", json={"prompt": long}).text
    assert cluster.post(model="vectors").text.count("Use it at /v1/embeddings") == 1


def test_a_stream_arrives_as_it_is_written_and_closing_it_frees_its_slot(cluster):
    cancelled = cluster.metric("requests_total", outcome="cancelled")
    with cluster.chat(stream=True, **ENDLESS) as stream:
        assert any(chunk.choices[0].delta.content for chunk in iter(stream.__next__, None))
        slots = cluster.http.get("/slots", params={"model": "small"}).json()
        assert [slot["id"] for slot in slots] == list(range(32))
        assert sum(slot["is_processing"] for slot in slots) == 1
    wait_until(lambda: cluster.metric("running_sequences") == 0, seconds=20)
    assert cluster.metric("requests_total", outcome="cancelled") == cancelled + 1
    for _ in range(20):  # Ray's ways to tell of it race.
        cluster.chat(stream=True, **ENDLESS).close()
    wait_until(lambda: cluster.metric("requests_total", outcome="cancelled") == cancelled + 21, 20)
    wait_until(lambda: cluster.metric("open_requests") == 0, seconds=20)


def test_a_caller_that_leaves_before_its_reply_frees_its_slot(cluster):
    body = {"model": "small", "messages": user("Hello!"), **ENDLESS}
    with pytest.raises(httpx.ReadTimeout):
        cluster.http.post(CHAT, json=body, timeout=2)
    wait_until(lambda: cluster.metric("open_requests") == 0, seconds=20)


def test_keys_hosts_limits_and_ids_work_as_on_one_server(cluster):
    assert cluster.post(bearer("wrong")).status_code == 401
    assert cluster.post({"host": "example.com"}).status_code == 403
    assert cluster.post(messages=user("x" * 2**24)).status_code == 413
    assert cluster.http.post(CHAT, content=b"{").json()["error"]["code"] == "invalid_json"
    assert cluster.post({"x-request-id": "mine"}).headers["x-request-id"] == "mine"
    assert [cluster.http.get(at).status_code for at in ("/", "/health", "/ready")] == [200] * 3


def test_loading_and_unloading_reach_every_replica(cluster):
    def weights():
        return cluster.metric("weights_bytes", model="vectors")

    assert (last := cluster.load("vectors")[-1])["state"] == "loaded"
    assert weights() == 2 * last["memory"]["weights_bytes"]
    assert (
        len(cluster.client.embeddings.create(model="vectors", input="Hi").data[0].embedding) == 384
    )
    assert cluster.unload("vectors").json()["state"] == "unloaded"
    assert weights() == 0
    assert cluster.http.post("/v1/models/load", json={"model": "absent"}).status_code == 404


def test_an_unload_that_one_replica_refuses_says_what_the_other_did(cluster):
    with cluster.chat(stream=True, **ENDLESS):
        refused = cluster.unload("small")
        weights = by_replica(cluster, "weights_bytes")
    assert refused.status_code == 409
    assert "has unloaded it" in refused.json()["error"]["message"]
    assert cluster.load("small")[-1]["state"] == "loaded"
    assert len(by_replica(cluster, "weights_bytes") - weights) == 1


def test_a_recording_reaches_its_replica(cluster):
    heard = cluster.client.audio.transcriptions.create(
        model="ears", file=SPEECH, response_format="text"
    )
    assert len(set(heard.split()) & set(SPEECH_TEXT.read_text().split())) > 10
