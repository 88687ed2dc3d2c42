import pytest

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
