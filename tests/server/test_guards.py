import asyncio
from functools import partial

import httpx
import pytest

from server.app import create_app, open_service
from server.config.load import load_config
from tests.in_process import serving
from tests.live import CHAT


def status(server, **headers):
    return server.http.get("/health", headers=headers).status_code


@pytest.mark.parametrize(
    ("host", "expected"),
    [
        *[
            (h, 200)
            for h in ["localhost", "LOCALHOST:1", "127.0.0.2:80", "[::1]:8000", "a.localhost"]
        ],
        ("host.docker.internal:8000", 200),
        *[(h, 403) for h in ["example.com", "localhost.example.com", "127.0.0.1.example.com"]],
        *[(h, 403) for h in ["0.0.0.0:8000", "example.com@localhost", "notlocalhost"]],
    ],
)
def test_hosts(smol, host, expected):
    assert status(smol, host=host) == expected


@pytest.fixture
def as_in_a_container(tiny_folder, cache_dir, monkeypatch):
    """The app of a server on 0.0.0.0, which here listens on loopback all the same."""
    monkeypatch.setattr(
        "server.commands.serve.create_app", lambda *args, **_: create_app(*args, loopback=False)
    )
    return partial(serving, tiny_folder, cache_dir=cache_dir, ready=False)


@pytest.mark.parametrize(
    ("reached", "settings", "status"),
    [
        ("127.0.0.1", {}, 200),
        ("192.0.2.1", {}, 403),
        ("192.0.2.1", {"api_keys": ["sk-a"]}, 200),
        ("192.0.2.1", {"host": "0.0.0.0"}, 200),
    ],
)
def test_a_port_that_ray_opened_wider_than_host_lets_no_stranger_in(
    tiny_folder, reached, settings, status
):
    """Through no socket."""
    service = open_service(load_config([str(tiny_folder)], settings))
    app = create_app(lambda: service, loopback="host" not in settings)
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), headers={"host": "localhost"})
    assert asyncio.run(client.get(f"http://{reached}/health")).status_code == status


def test_beyond_loopback_only_names_that_a_stranger_can_own_are_refused(as_in_a_container):
    nearby = [
        *["tokenmill:8000", "app", "stack-llm-1.stack_default", "host.containers.internal"],
        *["llm.default", "llm.inference.svc", "llm.ai.svc.cluster.local.", "nas.home.arpa"],
        *["172.17.0.2:8000", "[fd00::2]:8000", "0.0.0.0:8000", "localhost", "ai.example.com"],
    ]
    public = [
        *["example.com:8000", "EXAMPLE.COM.", "a.local.example.co.za", "172.17.0.2.example.org"],
        *["a.github.io", "a.xn--p1ai", "a..example.com", "a$b.example.com"],
    ]
    for config, listed in [("", []), ("allowed_hosts: [ai.example.com]", ["ai.example.com"])]:
        with as_in_a_container(config=f"preload: no\n{config}") as server:
            refused = {host for host in nearby + public if status(server, host=host) == 403}
        assert refused == {*public, "ai.example.com"} - {*listed}


def test_beyond_loopback_a_server_that_needs_a_key_takes_any_name(as_in_a_container):
    with as_in_a_container(config="preload: no\napi_keys: [none]") as server:
        assert status(server, host="example.com") == 200
        assert server.post({"host": "example.com"}).status_code == 401


@pytest.mark.parametrize(
    "origin",
    [
        "http://localhost:3000",
        "https://127.0.0.1",
        "http://[::1]:5",
        "app://obsidian.md",
        "file://",
    ],
)
def test_local_pages_and_desktop_apps_get_cors(smol, origin):
    asks = {"access-control-request-method": "POST", "access-control-request-headers": "x-any"}
    preflight = smol.http.options(CHAT, headers={"origin": origin} | asks)
    assert preflight.status_code == 200
    assert preflight.headers["access-control-allow-headers"] == "x-any"
    for response in (preflight, smol.post({"origin": origin}), smol.post({"origin": origin}, n=0)):
        assert response.headers["access-control-allow-origin"] == origin


@pytest.mark.parametrize("origin", ["https://example.com", "http://localhost.example.com", "null"])
def test_other_origins_are_refused(smol, origin):
    response = smol.post({"origin": origin})
    assert (response.status_code, response.json()["error"]["code"]) == (403, "origin_not_allowed")
    assert "access-control-allow-origin" not in response.headers


def test_listed_hosts_and_origins_pass(tiny_folder, cache_dir):
    config = "allowed_hosts: [AI.example.com]\nallowed_origins: https://chat.example.com:443/"
    with serving(tiny_folder, config=config, cache_dir=cache_dir) as server:
        assert status(server, host="ai.example.com:8000", origin="https://chat.example.com") == 200
        assert status(server, host="chat.example.com") == 403
        assert status(server, origin="http://chat.example.com") == 403


def test_our_own_page_works_under_an_address_but_not_under_a_strangers_name(tiny_folder, cache_dir):
    with serving(tiny_folder, config='allowed_hosts: ["*", mill]', cache_dir=cache_dir) as server:
        for host, expected in [("192.0.2.7:8000", 200), ("mill", 200), ("example.com:8000", 403)]:
            assert status(server, host=host, origin=f"http://{host}") == expected
        assert status(server, host="192.0.2.7", origin="http://192.0.2.8") == 403
