"""Names as people type them, and what the log says of a refusal."""

import json
import logging
import os
import re

import pytest

from server.config.load import load_config
from server.config.problems import ConfigError
from tests.in_process import serving
from tests.live import SMOL, user, wait_until

NAMES = ["Acme/Mill-1B", "Acme/Twin", "Other/Twin", "small", "Small"]


@pytest.fixture(scope="module")
def config(tiny_folder):
    return json.dumps({"models": dict.fromkeys(NAMES, str(tiny_folder)), "preload": False})


@pytest.fixture(scope="module")
def server(config, cache_dir):
    with serving(config=config, ready=False, cache_dir=cache_dir) as running:
        yield running


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("acme/mill-1b", "Acme/Mill-1B"),
        ("MILL-1B", "Acme/Mill-1B"),
        ("mill-1b|q4", "Acme/Mill-1B|q4"),
        ("other/twin", "Other/Twin"),
        ("Small", "Small"),
        ("small", "small"),
    ],
)
def test_case_and_an_owner_that_can_be_no_other_do_not_matter(
    server, config, tmp_path, typed, meant
):
    row = server.http.get(f"/v1/models/{typed}").json()
    assert (row["alias_of"] or row["id"]) == meant
    (file := tmp_path / "config.yaml").write_text(config)
    assert load_config([typed], {}, str(file)).models[0].name == meant


def test_a_name_that_could_be_two_models_is_neither(server, config, tmp_path):
    message = server.post(model="twin", messages=user("a")).json()["error"]["message"]
    assert "Did you mean Acme/Twin or Other/Twin?" in message
    (file := tmp_path / "config.yaml").write_text(config)
    with pytest.raises(ConfigError, match="could be Acme/Twin or Other/Twin"):
        load_config([], {}, str(file)).spec("twin")


def test_an_unknown_name_gets_the_nearest_and_a_command_that_is_safe_to_paste(server):
    near, odd = (server.post(model=n, messages=user("a")).text for n in ("Acme/Mil-1B", "a/b; rm"))
    assert "Did you mean Acme/Mill-1B?" in near
    assert "`tokenmill pull Acme/Mil-1B`" in near
    assert "`tokenmill pull OWNER/NAME`" in odd


def test_a_refusals_line_has_its_path_and_reason_and_no_text_of_its_own(server, caplog):
    caplog.set_level(logging.INFO, "tokenmill")
    assert server.http.get("/static/main.js").is_success
    server.post(model="small", messages=user("a"), temperature=-1)
    server.post(model="gpt-9", messages=user("a"))
    server.http.get("/v2/chat?key=secret")
    wait_until(lambda: "path=/v2/chat" in caplog.text, 20)
    assert "/static" not in caplog.text
    # An earlier test's last line may come late.
    assert re.findall(r" path=(.*)", caplog.text)[-3:] == [
        "/v1/chat/completions reason=invalid_value field=temperature",
        "/v1/chat/completions reason=model_not_found field=model asked=gpt-9",
        "/v2/chat reason=unknown_route",
    ]


def test_a_model_that_was_only_served_is_known_by_its_short_name(smol, cache_dir, tmp_path):
    def config(folder):
        return load_config([], {"cache_dir": str(folder)}, os.devnull)

    assert config(cache_dir).spec("smollm2-135m-instruct").name == SMOL
    assert config(tmp_path).spec("smollm2-135m-instruct").name != SMOL
    assert config(tmp_path).nearest_to("smollm2-135m-instruct").startswith(f" Did you mean {SMOL}")


def test_another_programs_config_yaml_gets_a_way_round(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "config.yaml").write_text("database: {url: x}")
    with pytest.raises(ConfigError, match="another program's, give --config"):
        load_config()
