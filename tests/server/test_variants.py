"""Ollama's create and copy, and models that share their weights."""

import json
import shutil
from pathlib import Path

import pytest

from server.config.load import load_config
from server.config.problems import ConfigError
from server.http.wire import IGNORED_FIELDS_HEADER
from tests import scripted, tiny
from tests.in_process import serving
from tests.live import bearer, user
from tests.server.dialects import lines_of
from tests.server.test_openapi import check_reply

SCRIPT = {"": "one, two. three", "Pirate": "Arr, matey.", "Endless!": "mill " * 1000}


@pytest.fixture(scope="module")
def server(tmp_path_factory, cache_dir):
    folder = str(tiny.save_scripted(tmp_path_factory.mktemp("base"), SCRIPT))
    entry = {"source": folder, "context": 4000, "sampling": {"top_k": 7}}
    config = {"allow_pull_and_delete": True, "admin_keys": ["admin"], "models": {"m": entry}}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("engines.registry.residents.open_model", scripted.open_model)
        with serving(config=json.dumps(config), cache_dir=cache_dir) as running:
            running.http.headers.update(bearer("admin"))
            yield running


def post(server, route, **body):
    check_reply(response := server.http.post(f"/api/{route}", json=body), f"/api/{route}")
    return response


def create(server, name, base="m", **fields):
    return post(server, "create", model=name, stream=False, **{"from": base}, **fields)


def delete(server, name):
    return server.http.request("DELETE", "/api/delete", json={"model": name})


def digests(server):
    return {row["name"]: row["digest"] for row in server.http.get("/api/tags").json()["models"]}


def test_variants_have_their_own_defaults_and_digests_and_one_load(server):
    body = {"model": "pirate:latest", "from": "m:latest", "system": "Pirate"}
    assert lines_of(server.http.post("/api/create", json=body)) == [{"status": "success"}]
    create(server, "me/curt:v1", "pirate", parameters={"stop": [","], "repeat_penalty": 1.01})
    post(server, "copy", source="m", destination="gpt-4").raise_for_status()
    names = ["m", "gpt-4", "pirate", "me/curt:v1"]
    replies = [server.text(model=name, max_tokens=50) for name in names]
    assert replies == ["one, two. three", "one, two. three", "Arr, matey.", "Arr"]
    assert len(set(digests(server).values())) == len(digests(server)) >= 4
    assert server.log.count("Loading ") == len(server.http.get("/api/ps").json()["models"]) == 1
    assert server.metric("weights_bytes") == server.models()["m"].memory["weights_bytes"]

    shown = post(server, "show", model="me/curt:v1").json()
    assert (shown["system"], shown["details"]["parent_model"]) == ("Pirate", "m")
    assert {'stop ","', "top_k 7", "repeat_penalty 1.01"} < {*shown["parameters"].splitlines()}

    lines = shown["modelfile"].splitlines()
    assert lines[0] == "FROM m" and lines[-2:] == ['PARAMETER stop ""","""', 'SYSTEM """Pirate"""']
    create(server, "quoting", system='a"""\nFROM x')
    assert post(server, "show", model="quoting").json()["modelfile"].splitlines() == [
        "FROM quoting",
        "PARAMETER top_k 7",
    ]

    before = digests(server)["pirate:latest"]
    create(server, "Pirate", system="", template=shown["template"]).raise_for_status()
    assert server.text(model="pirate", max_tokens=50) == "one, two. three"
    assert digests(server)["pirate:latest"] != before
    assert delete(server, "pirate:latest").is_success
    assert server.post(model="pirate").status_code == 404
    assert server.text(model="me/curt:v1") == "Arr"
    assert server.models()["m"].state == "loaded"


def test_a_variants_limits_hold_on_every_route(server):
    create(server, "brief", parameters={"num_predict": 3}).raise_for_status()
    create(server, "small", parameters={"num_ctx": 60}).raise_for_status()
    assert server.chat("Endless!", model="brief", max_tokens=None).usage.completion_tokens == 3
    assert server.chat("Endless!", model="brief", max_tokens=5).usage.completion_tokens == 5
    assert server.chat("Endless!", model="small", max_tokens=500).usage.total_tokens == 60
    assert server.post(model="small", messages=user("a " * 99)).status_code == 400
    assert server.models()["small"].context_length == 60
    props = [server.http.get(f"/props?model={name}").json() for name in ("small", "brief")]
    small, brief = (own["default_generation_settings"] for own in props)
    assert (small["n_ctx"], brief["params"]["n_predict"]) == (60, 3)
    assert server.http.get("/slots?model=small").json()[0]["n_ctx"] == 60

    create(server, "a-reranker", "brief", parameters={"num_predict": -1}).raise_for_status()
    whole = "one, two. three"
    assert server.text(model="a-reranker", max_tokens=None) == whole
    assert server.text(model="brief", max_tokens=-1) == whole
    lifted = {"prompt": "Hi", "stream": False, "options": {"num_predict": -1}}
    assert post(server, "generate", model="brief", **lifted).json()["response"] == whole
    assert server.log.count("Loading ") == 1
    assert not delete(server, "BRIEF").is_success and "brief" in server.models()
    response = create(server, "large", license="MIT", parameters={"num_ctx": 9000, "num_gpu": 1})
    ignored = set(response.headers[IGNORED_FIELDS_HEADER].split(", "))
    body = {"model": "slip", "from": "m", "parameters": {"temperatur": 1}}
    assert lines_of(server.http.post("/api/create", json=body))[0] == {
        "status": "left out: parameters.temperatur"
    }
    assert ignored == {"license", "parameters.num_ctx", "parameters.num_gpu"}


@pytest.mark.parametrize(
    ("name", "fields", "status", "words"),
    [
        ("M", {}, 409, "served already"),
        ("../x", {}, 400, "'model'"),
        ("*", {}, 400, "'model'"),
        ("x|q4", {}, 400, "'model'"),
        ("x", {"base": "/etc"}, 404, "not served"),
        ("x", {"template": "{{ .Prompt }}"}, 400, "'template'"),
        ("x", {"messages": user("Hi")}, 400, "'system'"),
        ("x", {"quantize": "q4_K_M"}, 400, "NAME|q4"),
        ("x", {"files": {"a.gguf": "sha256:0"}}, 400, "config.yaml"),
        ("x", {"parameters": {"temperature": -1}}, 400, "parameters.temperature"),
    ],
)
def test_what_cannot_be_made_is_refused(server, name, fields, status, words):
    response = create(server, name, **fields)
    assert response.status_code == status and words in response.json()["error"]
    assert "x" not in server.models()


@pytest.mark.parametrize("route", ["create", "copy"])
def test_they_need_what_a_pull_needs(server, played, route):
    body = {"model": "x", "from": "m", "source": "m", "destination": "x"}
    assert server.http.post(f"/api/{route}", json=body, headers=bearer("user")).status_code == 403
    assert "allow_pull_and_delete" in played.http.post(f"/api/{route}", json=body).json()["error"]


def test_version_1_opens_whole_and_follows_its_entry(tmp_path):
    (folder := tmp_path / "data" / "variants").mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("variant_version_1.json"), folder / "0.json")

    def config(models):
        (file := tmp_path / "config.yaml").write_text(json.dumps({"models": models}))
        flags = {"data_dir": str(folder.parent), "cache_dir": str(tmp_path)}
        return load_config(flags=flags, file=str(file))

    catalog = config({"m": {"source": "acme/other", "dtype": "q5"}}).catalog()
    spec = catalog.find("pirate")
    assert spec.load_key == catalog.find("m").load_key
    assert (spec.system, spec.stops, spec.max_tokens, spec.context_cap) == ("Arr", (",",), 9, 600)
    stored = json.loads((folder / "0.json").read_text())["changes"]["sampling"]
    assert json.loads(json.dumps(spec.sampling)) == stored
    assert not config({"n": "acme/other"}).catalog().find("pirate")
    with pytest.raises(ConfigError, match="made from m, which is no longer in the config"):
        config({"n": "acme/other"}).spec("pirate")
