import os
import time

import pytest

from engines.errors import RequestError
from engines.loading.model import open_model
from server.client.remote import Server, connected
from server.config.load import load_config
from server.config.problems import ConfigError
from tests.in_process import serving
from tests.live import user


@pytest.mark.parametrize(
    ("url", "flags", "sent"),
    [
        ("http://localhost:1", {}, "Bearer admin"),
        ("http://own.invalid:1", {}, "Bearer admin"),
        ("http://other.invalid:1", {}, None),
        ("http://other.invalid:1", {"host": "other.invalid"}, None),
        ("http://other.invalid:1", {"api_keys": ["given"]}, "Bearer given"),
    ],
)
def test_a_config_files_keys_stay_with_its_server(tmp_path, url, flags, sent):
    (file := tmp_path / "c.yaml").write_text("{host: own.invalid, api_keys: a, admin_keys: admin}")
    with Server(load_config((), flags, str(file)), url, 1).http as unconnected:
        assert unconnected.headers.get("authorization") == sent


@pytest.mark.parametrize(
    ("url", "flags", "host", "sent"),
    [
        ("http://127.0.0.1:1", {}, "", "Bearer secret"),
        ("http://other.invalid:1", {}, "", None),
        ("http://other.invalid:1", {"host": "other.invalid"}, "", None),
        ("http://other.invalid:1", {"api_keys": ["given"]}, "", "Bearer given"),
        ("https://own.invalid", {}, "Own.invalid", "Bearer secret"),
    ],
)
@pytest.mark.parametrize("variable", ["TOKENMILL_API_KEY", "TOKENMILL_ADMIN_KEYS"])
def test_the_environments_keys_stay_with_its_server(monkeypatch, variable, url, flags, host, sent):
    monkeypatch.setenv(variable, "secret")
    monkeypatch.setenv("TOKENMILL_HOST", host)
    with Server(load_config((), flags, os.devnull), url, 1).http as unconnected:
        assert unconnected.headers.get("authorization") == sent


def test_a_withheld_key_is_told_of(monkeypatch):
    monkeypatch.setenv("TOKENMILL_API_KEY", "secret")
    with (
        pytest.raises(ConfigError, match=r"sent only to this machine.*--api-key"),
        connected(load_config((), {}, os.devnull), "other.invalid"),
    ):
        raise RequestError("invalid_api_key", "This server needs an API key.")


def test_a_stream_that_is_slow_to_begin_still_names_its_losses(tiny_folder, cache_dir, monkeypatch):
    def slowly(*arguments):
        time.sleep(1)
        return open_model(*arguments)

    monkeypatch.setattr("engines.registry.residents.open_model", slowly)
    config, losses, headers = "{keep_alive_time: 0.5, preload: false}", [], []
    with serving(tiny_folder, config=config, cache_dir=cache_dir, ready=False) as server:
        body = {"model": str(tiny_folder), "messages": user("Hi"), "max_tokens": 1, "top_q": 1}
        with connected(load_config((), {}, os.devnull), server.url) as remote:
            remote.http.event_hooks["response"] = [
                lambda response: headers.extend(response.headers)
            ]
            list(remote.stream_chat(body, losses.append))
    assert "x-request-id" in headers and "x-tokenmill-ignored-fields" not in headers
    assert losses == ["top_q"]
