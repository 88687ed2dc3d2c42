"""Keys, and what the log and the metrics show."""

import json
import shutil

import pytest

from server import page
from server.dialects import DIALECTS
from tests.live import bearer, failure_of, running_server, started, user, wait_until
from tests.server.test_refusals import refusal
from tests.server.test_serve import ENDLESS

PRIVATE = "private words " * 9


@pytest.fixture(scope="module")
def server(tiny_folder, cache_dir, tmp_path_factory):
    broken = shutil.copytree(tiny_folder, tmp_path_factory.mktemp("hidden place") / "model")
    (broken / "model.safetensors").write_text("damaged")
    config = f"log_format: json\nmodels:\n  tiny: {tiny_folder}\n  broken: {broken}"
    options = {"config": config, "env": {"TOKENMILL_ADMIN_KEY": "sk-admin"}, "key": "sk-ada"}
    with running_server("--api-key", "sk-bob", cache_dir=cache_dir, **options) as server:
        server.broken = broken
        yield server


def line_of(server, response):
    id_ = response.headers["x-request-id"]
    return json.loads(server.wait_for(rf'(?m)^.*"id": "{id_}".*\n')[0])


def test_every_route_is_guarded_but_health_and_the_page(server):
    paths = [(o.method, o.path) for dialect in DIALECTS for o in dialect.operations]
    paths += [("GET", path) for path in (*page.FILES, "/openapi.json", "/absent", "/api/absent")]
    for method, path in [*paths, ("GET", "/static/../metrics")]:
        is_open = path in ("/", "/health") or (path.startswith("/static/") and ".." not in path)
        for key in ("", "Bearer sk-ad", "Basic sk-ada", "Bearer é".encode()):
            response = server.http.request(method, path, headers={"authorization": key})
            assert response.status_code == (200 if is_open else 401), path
        for stranger in ({"host": "example.com"}, {"origin": "https://example.com"}):
            assert server.http.request(method, path, headers=stranger).status_code == 403


def test_loading_has_a_key_of_its_own(server):
    assert refusal(server.unload("tiny")) == (403, "admin_key_required", None)
    asked = {"json": {"model": "tiny"}, "headers": bearer("sk-admin")}
    assert server.http.post("/v1/models/load", **asked).status_code == 200
    assert server.post(bearer("sk-admin")).status_code == 200


def test_keys_share_neither_prefixes_nor_responses(server):
    def cached(key):
        usage = server.post(bearer(key), messages=user("shared " * 30)).json()["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"]

    assert [cached(key) > 50 for key in ("sk-ada", "sk-bob", "sk-ada", "sk-bob")] == [0, 0, 1, 1]
    stored = server.client.responses.create(model="tiny", input="a", max_output_tokens=1)
    for method in ("GET", "DELETE"):
        path = f"/v1/responses/{stored.id}"
        assert server.http.request(method, path, headers=bearer("sk-bob")).status_code == 404
        assert server.http.request(method, path).status_code == 200


def test_a_request_has_one_line_with_its_id_and_no_text_or_key(server):
    response = server.post(
        {"x-request-id": "mine-1"}, messages=user(PRIVATE), **ENDLESS | {"max_tokens": 30}
    )
    line, usage = line_of(server, response), response.json()["usage"]
    assert (line["id"], line["route"], line["outcome"]) == ("mine-1", "/v1/chat/completions", "ok")
    assert (line["prompt_tokens"], line["completion_tokens"]) == (usage["prompt_tokens"], 30)
    for odd in (
        server.post({"x-request-id": PRIVATE.strip()}, model=PRIVATE),
        server.http.get(f"/{PRIVATE}"),
    ):
        assert line_of(server, odd)["outcome"] == "refused"
    assert server.log.count("mine-1") == 1
    assert not [secret for secret in ("private", "sk-") if secret in server.log]


def test_errors_name_no_folder(server):
    damaged = server.post(model="broken")
    shutil.rmtree(server.broken)
    for response in (damaged, server.post(model="broken")):
        assert response.status_code >= 500
        assert not [part for part in server.broken.parts[1:-1] if part in response.text]


def test_metrics_count_what_happened(server):
    names = ["completion_tokens_total", "accepted_tokens_total", "first_token_seconds_count"]
    before = [server.metric(name, model="tiny") for name in names]
    server.chat(**ENDLESS | {"max_tokens": 50})
    written, accepted, replies = (
        server.metric(n, model="tiny") - b for n, b in zip(names, before, strict=True)
    )
    assert (written, accepted > 30, replies) == (50, True, 1)
    with server.chat(stream=True, **ENDLESS):
        wait_until(lambda: server.metric("running_sequences") == 1)
    wait_until(lambda: server.metric("requests_total", outcome="cancelled") == 1)
    wait_until(lambda: server.metric("running_sequences") == server.metric("open_requests") == 0)
    assert server.http.get("/ready").json() == {"status": "ready"}


def test_hang_ups_in_a_burst_of_events_add_nothing_to_the_log(server):
    before = len(server.log)
    for _ in range(20):
        with server.chat(stream=True, n=8, **ENDLESS) as stream:
            next(stream)
    wait_until(lambda: server.log[before:].count("cancelled") >= 20)
    assert {line[0] for line in server.log[before:].splitlines()} == {"{"}


def test_the_terminal_chat_sends_its_key(server, cache_dir):
    assert "needs an API key" in failure_of(
        "--url", server.url, command="chat", cache_dir=cache_dir
    )
    options = {"command": "chat", "cache_dir": cache_dir}
    with started("--url", server.url, "--api-key", "sk-bob", **options) as chat:
        chat.wait_for("Chatting with tiny")


def test_a_bad_key_is_not_shown(tiny_folder, cache_dir):
    line = failure_of(tiny_folder, config="api_keys: 31415926", cache_dir=cache_dir)
    assert "in quotes" in line
    assert "31415926" not in line


@pytest.mark.parametrize("model", [(), ("a/model",)])
def test_a_second_key_after_one_flag_is_not_shown(cache_dir, model):
    with started(*model, "--api-key", "sk-1", "sk-secret", cache_dir=cache_dir) as command:
        assert command.process.wait(60)
        assert "Repeat the flag" in command.log
        assert "secret" not in command.log
