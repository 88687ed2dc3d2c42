"""Edits of config.yaml, under a running server."""

import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest

from engines.loading.choice import choose
from engines.memory import Memory
from engines.options import ModelSpec
from server import storage
from server.config.load import load_config
from tests import scripted, tiny
from tests.in_process import serving
from tests.live import CHAT, bearer, events_of, running_server, user, wait_until

SCRIPT = {"": "Hello there.", "Pirate": "Arr.", "Endless!": "mill " * 20_000}
_OUTCOME = ("config.yaml again.", "The config was not applied")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return str(tiny.save_scripted(tmp_path_factory.mktemp("edited"), SCRIPT))


@pytest.fixture
def start(monkeypatch, cache_dir):
    monkeypatch.setattr("engines.registry.residents.open_model", scripted.open_model)
    monkeypatch.setattr("server.reloading._LOOK_SECONDS", 0.01)
    with ExitStack() as stack:

        def start(config, **options):
            options = {"cache_dir": cache_dir, "config": json.dumps(config)} | options
            return stack.enter_context(serving(**options))

        yield start


def edit(server, config, file=None):
    """What the log says of it."""
    before = len(server.log)
    (file or server.config_file).write_text(
        config if isinstance(config, str) else json.dumps(config)
    )
    wait_until(lambda: any(words in server.log[before:] for words in _OUTCOME), 30)
    return server.log[before:]


def endless(server, model):
    body = {"model": model, "messages": user("Endless!"), "stream": True, "max_tokens": 20_000}
    return server.http.stream("POST", CHAT, json=body)


def test_what_only_shapes_replies_needs_no_load(start, folder):
    server = start({"models": {"m": folder}})
    assert server.text() == "Hello there."
    news = edit(server, {"models": {"m": {"source": folder, "system": "Pirate"}, "n": folder}})
    assert "Now served: n. With new settings: m." in news
    assert (server.text(), server.text(model="n")) == ("Arr.", "Hello there.")
    assert "No longer served: m." in edit(server, {"models": {"n": folder}})
    assert server.post(model="m").status_code == 404
    assert server.models()["n"].state == "loaded"
    assert server.log.count("Loading ") == 1


def test_a_running_reply_outlasts_a_new_load_and_other_models_stay(start, folder):
    def config(context):
        return {"models": {"m": {"source": folder, "context": context}, "other": folder}}

    server = start(config(100_000))
    server.text(model="other")
    with endless(server, "m") as reply:
        next(lines := reply.iter_lines())
        assert "To be loaded anew: m." in edit(server, config(50))
        assert server.text() and server.models()["m"].context_length == 50
        assert {slot["n_ctx"] for slot in server.http.get("/slots").json()} > {50, 100_000}
        assert sum("mill" in next(lines) for _ in range(400)) > 100
        assert "Unloaded" not in server.log
    server.wait_for("Unloaded m, which is no longer served")
    assert server.log.count("Loading other") == 1


def test_with_room_for_one_a_request_waits_for_the_old_to_end(start, folder, cache_dir):
    spec = ModelSpec("m", Path(folder), cache_dir, context=30_000, threads=1)
    room = f"{choose(spec, Memory()).sizing.footprint.total * 1.05 / 1000:.0f}KB"
    config = {"max_memory": room, "context": 30_000, "models": {"m": folder}}
    server = start(config)
    with ThreadPoolExecutor(1) as pool:
        with endless(server, "m") as reply:
            next(_lines := reply.iter_lines())  # Kept: collecting it would hang up.
            edit(server, config | {"max_sequences": 15})
            waiting = pool.submit(server.text)
            wait_until(lambda: server.models()["m"].open_requests)
            assert server.models()["m"].state == "loading"
        assert waiting.result() == "Hello there."
    assert server.log.index("Unloaded m") < server.log.rindex("m is ready")


@pytest.mark.parametrize(
    ("broken", "why"),
    [
        ("models: [", "line 1"),
        ("", "is empty"),
        ({"max_stop": 3}, "nearest valid one is max_stops"),
        ({"source": "./nowhere"}, "there is no folder"),
        ({"dtype": "bnb4"}, "no engine can run it"),
        ({"chat_template": "{% if %}"}, "wrong at line 1"),
        ({"chat_template": "nowhere.jinja"}, "cannot be read"),
    ],
)
def test_a_broken_edit_changes_nothing_and_says_why(start, folder, broken, why):
    server, entry = start({"models": {"m": folder}}), {"source": folder, "system": "Pirate"}
    if isinstance(broken, dict):
        broken = broken if "max_stop" in broken else {"models": {"m": entry | broken}}
    assert why in edit(server, broken).partition("the old settings stay")[2]
    assert server.text() == "Hello there."
    assert "not applied" in server.http.get("/v1/models").json()["notices"][0]
    edit(server, {"models": {"m": entry}})
    assert "notices" not in server.http.get("/v1/models").json()
    assert server.text() == "Arr."


def test_keys_and_limits_apply_but_no_edit_opens_the_server(start, folder):
    config = {"models": {"m": folder}}
    server = start(config)
    edit(server, config | {"api_keys": ["one"], "max_body_size": "1KB"})
    assert [server.post(bearer(key)).status_code for key in ("", "one")] == [401, 200]
    assert server.post(bearer("one"), messages=user("a" * 2000)).status_code == 413
    edit(server, config | {"api_keys": ["two-secret"]})
    assert [server.post(bearer(key)).status_code for key in ("one", "two-secret")] == [401, 200]
    edit(server, config)
    server.wait_for("Restart the server to apply the change of api_keys to none")
    assert server.post().status_code == 401
    assert "secret" not in server.log


def test_it_names_what_needs_a_restart_and_what_a_flag_overrides(start, folder):
    server = start({"models": {"m": folder}})
    edit(server, {"max_memory": "1KB", "max_stops": 1, "threads": 2, "models": {"m": folder}})
    server.wait_for("overrides the change of threads")
    assert "Restart the server to apply the change of max_memory." in server.log
    assert [server.post(stop=stop).status_code for stop in (["a"], ["a", "b"])] == [200, 400]


def test_a_new_idle_time_and_an_edited_template_apply(start, folder):
    server = start({"models": {"m": folder}})
    (template := server.config_file.with_name("own.jinja")).write_text(tiny.TEMPLATE)
    edit(server, {"chat_template": "own.jinja", "models": {"m": folder}})
    edit(server, "A Pirate" + tiny.TEMPLATE, template)
    assert server.text() == "Arr."
    edit(server, {"chat_template": "own.jinja", "idle_time": 0.01, "models": {"m": folder}})
    server.wait_for(r"Unloaded m, after 0\.01 s idle")


def test_the_default_model_stays_once_it_is_in_use(start, folder, monkeypatch, tmp_path):
    for module in ("server.reloading", "server.config.specs"):
        monkeypatch.setattr(f"{module}.DEFAULT_MODEL", folder)
    server = start({"dtype": "fp32"}, cache_dir=tmp_path)
    wait_until((tmp_path / "pulled").exists)
    assert "No longer" not in edit(server, {"dtype": "fp32", "models": {"new": folder}})
    restarted = load_config(flags={"cache_dir": str(tmp_path)}, file=str(server.config_file))
    assert list(server.models()) == list(restarted.catalog().all()) == ["new", folder]
    assert restarted.catalog().find(folder).dtype == "fp32"


def test_a_pulled_entry_goes_with_its_entry(start, folder, tmp_path):
    server = start({"models": {"m": folder, "kid": folder}}, cache_dir=tmp_path)
    config = load_config(flags={"cache_dir": str(tmp_path)}, file=str(server.config_file))
    storage.pull(config, config.spec("kid"), Memory())
    assert replace(config, named=["m"]).catalog().find("kid")
    assert "No longer served: kid." in edit(server, {"models": {"m": folder}})


@pytest.mark.slow
def test_fifty_edits_under_load_fail_no_request(tiny_folder, cache_dir, tmp_path):
    def config(number):
        own, entry = random.Random(number), {"source": str(tiny_folder)}
        models = {
            "m": entry | {"context": own.choice([256, 512]), "dtype": own.choice(["q8", "fp32"])},
            "n": entry | {"system": f"Edit {number}.", "max_sequences": own.choice([2, 16])},
        }
        extra = {f"extra{number}": entry} if number % 3 else {}
        keys = ["k", *[f"k{number}"] * (number % 2)]
        return json.dumps({"api_keys": keys, "max_stops": 4 + number, "models": models | extra})

    def ask(number):
        count = 0
        while not is_done.is_set():
            fields = {"model": "mn"[number % 2], "max_tokens": 40, "ignore_eos": True}
            response = server.post(**fields, stream=number > 2).raise_for_status()
            whole = events_of(response)[-1] if number > 2 else response.json()
            assert whole["timings"]["predicted_n"] == 40
            count += 1
        return count

    (file := tmp_path / "config.yaml").write_text(config(0))
    is_done = threading.Event()
    with (
        running_server("--config", file, cache_dir=cache_dir, ready=False, key="k") as server,
        ThreadPoolExecutor(6) as pool,
    ):
        counts = pool.map(ask, range(6))
        try:
            for number in range(1, 51):
                assert "again." in edit(server, config(number), file)
        finally:
            is_done.set()
        assert min(counts) > 50
        wait_until(lambda: len(server.http.get("/api/ps").json()["models"]) <= 2)
        assert not any(slot["is_processing"] for slot in server.http.get("/slots").json())
        assert "Traceback" not in server.log and "Unloaded m" in server.log
