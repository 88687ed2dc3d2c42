"""Each limit, on a server whose memory is capped."""

import asyncio
import json
import resource
import select
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psutil
import pytest
import uvicorn

from server.http.connections import Connections
from tests.live import CHAT, events_of, running_server, user, wait_until
from tests.server.test_refusals import refusal
from tests.server.test_serve import ENDLESS

GET = b"GET / HTTP/1.1\r\nhost: localhost\r\n\r\n"
CONFIG = """
max_body_size: 300KB
max_json_depth: 20
max_json_values: 20000
max_messages: 3
max_inputs: 4
max_tools: 2
max_choices: 2
max_stops: 40
max_top_logprobs: 30
max_echoed_logprobs: 50
max_stall_time: 1s
max_schema_size: 20KB
max_compile_time: 0.5s
max_sequences: 1
max_queue_length: 1
max_queue_time: 1.5s
keep_alive_time: 0.2s
drafting: false
"""
TOOLS = [{"type": "function", "function": {"name": name}} for name in "abc"]


def intricate(count):
    """Small, and each added choice doubles the work."""
    choices = [{"oneOf": [{"required": [f"a{n}"]}, {"required": [f"b{n}"]}]} for n in range(count)]
    return {"properties": {f"p{n}": {"allOf": choices, "minProperties": n} for n in range(20)}}


@pytest.fixture(scope="module")
def server(tiny_folder, cache_dir):
    with running_server(tiny_folder, cache_dir=cache_dir, config=CONFIG) as server:
        process = psutil.Process(server.process.pid)
        if hasattr(process, "rlimit"):
            process.rlimit(resource.RLIMIT_DATA, (process.memory_info().data + 2**30,) * 2)
        server.http.timeout = 20
        yield server
        assert "Traceback" not in server.log


@pytest.fixture(autouse=True)
def still_answers(server):
    yield
    wait_until(lambda: server.metric("open_requests") == 0, seconds=20)
    assert server.post().status_code == 200


@pytest.mark.parametrize(
    ("setting", "within", "past"),
    [
        ("max_messages", {"messages": user("a") * 3}, {"messages": user("a") * 4}),
        ("max_tools", {"tools": TOOLS[:2]}, {"tools": TOOLS}),
        ("max_choices", {"n": 2}, {"n": 3.0}),
        ("max_choices", {"n": 2.0}, {"n": 10**400}),
        ("max_stops", {"stop": ["a"] * 40}, {"stop": ["a"] * 41}),
        ("max_top_logprobs", {"logprobs": True, "top_logprobs": 30}, {"top_logprobs": 31}),
        ("max_json_depth", *({"a": json.loads("[" * n + "]" * n)} for n in (19, 20))),
        ("max_json_values", {"a": ['[{"' * 20_000]}, {"a": [[], {}, ""] * 7000}),
        (
            "max_json_values",
            *({"messages": user([""] * n), "truncation": "auto"} for n in (9, 2001)),
        ),
        ("max_body_size", {"a": "x" * 299_000}, {"a": "x" * 300_000}),
        (
            "max_schema_size",
            *({"structured_outputs": {"json": {"title": "x" * n}}} for n in (19_000, 20_000)),
        ),
        ("max_compile_time", *({"structured_outputs": {"json": intricate(n)}} for n in (1, 12))),
    ],
)
def test_each_limit_is_the_configs(server, setting, within, past):
    assert server.post(**within).status_code == 200
    response = server.post(**past)
    assert refusal(response)[0] == (413 if setting in ("max_body_size", "max_json_values") else 400)
    assert setting in response.json()["error"]["message"]


RESULT = {"type": "tool_result", "content": [{"type": "x"}] * 2001}


@pytest.mark.parametrize(
    ("path", "fields", "setting"),
    [
        ("/v1/messages", {"messages": user("a"), "system": [""] * 2001}, "max_json_values"),
        ("/v1/messages", {"messages": user([RESULT])}, "max_json_values"),
        ("/infill", {"input_extra": [{}] * 2001}, "max_json_values"),
        ("/v1/completions", {"prompt": ["a"] * 4, "suffix": "b" * 80_000}, "max_body_size"),
    ],
)
def test_parts_count_wherever_they_are(server, path, fields, setting):
    assert setting in server.http.post(path, json=fields).text


def test_prompts_count_with_their_choices(server):
    body = {"model": server.model, "prompt": ["a", "b", "c"], "max_tokens": 1}
    assert server.http.post("/v1/completions", json=body).status_code == 200
    assert "max_inputs" in server.http.post("/v1/completions", json=body | {"n": 2}).text


def test_a_chunked_body_is_limited_too(server):
    assert server.http.post(CHAT, content=iter([b" " * 50_000] * 7)).status_code == 413


@pytest.mark.parametrize(
    "value", [r'"\ud800"', "NaN", "-Infinity", "1e999", "9" * 5000, "[" * 9999]
)
@pytest.mark.parametrize(
    "field", ["temperature", "max_tokens", "stop", "metadata", "structured_outputs"]
)
def test_odd_json_is_never_a_500(server, field, value):
    value = f'{{"json": {{"const": {value}}}}}' if field == "structured_outputs" else value
    body = json.dumps({"model": server.model, "messages": user("a"), "prompt": "a", "input": "a"})
    for path in (CHAT, "/v1/completions"):
        content = f'{body[:-1]}, "max_tokens": 1, "{field}": {value}}}'
        assert server.http.post(path, content=content).status_code in (200, 400)


def test_the_queue_has_a_length_and_a_time_and_keeps_streams_alive(server):
    with server.chat(stream=True, n=2, **ENDLESS) as running, ThreadPoolExecutor() as pool:
        pool.submit(_read_until_closed, running)
        waiting = pool.submit(server.post, stream=True)
        wait_until(lambda: server.metric("open_requests") == 2)
        too_many, waited = server.post(), waiting.result()
        wait_until(lambda: server.metric("open_requests") == 1)
        too_late = server.post()
        running.stop = True
    for response, setting in [(too_many, "max_queue_length"), (too_late, "max_queue_time")]:
        assert (refusal(response)[0], response.headers["retry-after"]) == (429, "5")
        assert setting in response.text
    assert events_of(waited)[-1]["error"]["code"] == "overloaded"
    assert waited.text.count("\n: ping") > 2


def _read_until_closed(stream):
    for _ in stream:
        if hasattr(stream, "stop"):
            return


def connection(server, body, missing=0):
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    client.connect(("127.0.0.1", server.http.base_url.port))
    head = f"POST {CHAT} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(body) + missing}"
    client.sendall(f"{head}\r\n\r\n{body}".encode())
    return client


def test_a_client_that_stops_sending_is_told(server):
    with connection(server, "{", missing=5) as client:
        assert client.recv(12) == b"HTTP/1.1 408"


def test_a_client_that_stops_reading_is_dropped(server):
    body = {"model": server.model, "messages": user("a"), "stream": True, "n": 2, **ENDLESS}
    before = server.metric("requests_total", outcome="cancelled")
    with connection(server, json.dumps(body)):
        wait_until(
            lambda: server.metric("requests_total", outcome="cancelled") > before, seconds=20
        )
        wait_until(lambda: server.metric("running_sequences") == 0, seconds=5)


def test_it_is_also_dropped_where_the_system_cannot_do_that(monkeypatch):
    monkeypatch.setattr("engines.system.sockets.DROPS_STALLED_READERS", False)
    ended = threading.Event()

    async def endless(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})
        gone = asyncio.create_task(_disconnected(receive))
        while not gone.done():
            await send({"type": "http.response.body", "body": bytes(2**16), "more_body": True})
            await asyncio.sleep(0)
        ended.set()

    assert exchanged(Connections(endless, 0.2), GET, until=ended).startswith(b"HTTP/1.1 200")


def exchanged(connections, sent, until=None):
    """All that a client gets before it is dropped. It reads nothing `until` an event."""

    def read(client):
        assert not until or until.wait(20)
        with client.makefile("rb") as reply:
            return reply.read()

    options = {"lifespan": "off", "log_config": None, "timeout_keep_alive": 60}
    http = uvicorn.Server(uvicorn.Config(connections, http=connections.protocol, **options))
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname(), timeout=20) as client,
        ThreadPoolExecutor() as pool,
    ):
        client.sendall(sent)
        reply = pool.submit(read, client)
        reply.add_done_callback(lambda _: setattr(http, "should_exit", True))
        http.run([listener])
    return reply.result()


def test_the_time_for_headers_runs_only_between_requests():
    async def slow(scope, receive, send):
        await asyncio.sleep(0.3)
        await send({"type": "http.response.start", "status": 204})
        await send({"type": "http.response.body"})
        await asyncio.sleep(0.01)  # The next request begins meanwhile.

    assert exchanged(Connections(slow, 0.2), 2 * GET + GET[:-9]).count(b"HTTP/1.1 204") == 2


@pytest.mark.parametrize(("body", "status"), [(b"{}", b"HTTP/1.1 204"), (b"{", b"")])
def test_a_stopping_server_answers_only_requests_that_have_arrived(body, status):
    async def late(scope, receive, send):
        connections.drop_uploads()
        while (await receive()).get("more_body"):
            pass
        await asyncio.sleep(0.01)
        await send({"type": "http.response.start", "status": 204})
        await send({"type": "http.response.body"})

    connections = Connections(late, 60)
    head = b"POST / HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\ncontent-length: 2\r\n\r\n"
    assert exchanged(connections, head + body)[:12] == status


async def _disconnected(receive):
    while (await receive())["type"] != "http.disconnect":
        pass


@pytest.mark.parametrize("sent", [b"", b"GET /health HTTP/1.1\r\nhost: loc"])
def test_a_client_that_sends_no_headers_is_dropped(server, sent):
    with socket.create_connection(("127.0.0.1", server.http.base_url.port), timeout=20) as client:
        client.sendall(sent)
        assert client.recv(1) == b""


def test_large_bodies_are_limited_together_and_small_ones_still_pass(tiny_folder, cache_dir):
    options = {"cache_dir": cache_dir, "config": "max_body_size: 300KB"}
    with running_server(tiny_folder, **options) as server, ExitStack() as clients:
        large = [clients.enter_context(connection(server, " " * 299_000, 1)) for _ in range(33)]
        answered, _, _ = select.select(large, [], [], 20)
        assert answered[0].recv(12) == b"HTTP/1.1 429"
        assert server.post().status_code == 200


@pytest.mark.slow
def test_a_batch_does_not_time_out_behind_itself(server):
    body = {"model": server.model, "prompt": list("abcd"), **ENDLESS, "max_tokens": 1}
    while (response := server.http.post("/v1/completions", json=body)).elapsed.seconds < 4:
        assert response.status_code == 200
        body["max_tokens"] *= 3
    assert response.json()["usage"]["completion_tokens"] == 4 * body["max_tokens"]


def test_echoed_logprobs_and_a_responses_messages_are_limited(server):
    scored = {"model": server.model, "prompt": [70] * 10, "echo": True, "max_tokens": 0}
    assert server.http.post("/v1/completions", json=scored | {"logprobs": 4}).status_code == 200
    too_many = server.http.post("/v1/completions", json=scored | {"logprobs": 5})
    assert "max_echoed_logprobs" in too_many.text
    asked = {"model": server.model, "input": user("a") * 4}
    assert "max_messages" in server.http.post("/v1/responses", json=asked).text
