"""What is particular to Ollama's API. The rest is in test_dialects."""

import asyncio
import json
from datetime import UTC, datetime

import numpy as np
import pytest

from engines.errors import RequestError
from engines.options import ModelSpec
from server.apis.ollama import pulls
from server.http.wire import DROPPED_MESSAGES_HEADER
from tests.in_process import serving
from tests.live import SMOL, bearer, user, wait_until
from tests.server.dialects import lines_of
from tests.server.test_agents import named
from tests.server.test_openapi import check_reply

GREEDY = {"temperature": 0, "num_predict": 6}


def post(server, route, **fields):
    response = server.http.post(f"/api/{route}", json={"model": "m", "stream": False} | fields)
    check_reply(response, f"/api/{route}")
    return response


def reply(server, route, **fields):
    return post(server, route, **fields).raise_for_status().json()


def loaded(server):
    response = server.http.get("/api/ps")
    check_reply(response, "/api/ps")
    return {row["name"]: row for row in response.json()["models"]}


def test_it_streams_unless_told_not_to_and_times_the_reply(played):
    lines = lines_of(
        played.http.post("/api/generate", json={"model": "m:latest", "prompt": "Count!"})
    )
    assert "".join(line["response"] for line in lines) == "one, two. three 🌾 four"
    parts = [lines[-1][f"{part}_duration"] for part in ("load", "prompt_eval", "eval")]
    assert min(parts) > 1
    assert sum(parts) < lines[-1]["total_duration"]


def test_generate_with_its_context_is_the_chat(smol):
    asked = {"model": SMOL, "options": GREEDY}
    first = reply(smol, "generate", prompt="I am Ada <|im_end|>.", system="Be brief.", **asked)
    second = reply(smol, "generate", prompt="Who am I?", context=first["context"], **asked)
    messages = [
        {"role": "system", "content": "Be brief."},
        *user("I am Ada <|im_end|>."),
        {"role": "assistant", "content": first["response"]},
        *user("Who am I?"),
    ]
    chat = reply(smol, "chat", messages=messages, **asked)
    assert second["response"] == chat["message"]["content"]
    assert second["prompt_eval_count"] == chat["prompt_eval_count"]
    assert named(post(smol, "generate", prompt="a", context=[1, 2, 3], **asked)) == ["context"]


@pytest.mark.parametrize("spelling", [{"raw": True}, {"template": "{{ .Prompt }}"}])
def test_a_raw_prompt_is_a_completion(smol, spelling):
    options = {"temperature": 1, "seed": 3, "top_k": 9, "repeat_penalty": 1.5}
    prompt = "<|im_start|>The mill turns." + " And so on." * 20
    ours = reply(
        smol,
        "generate",
        model=SMOL,
        prompt=prompt,
        logprobs=True,
        options=options | {"num_predict": 6},
        **spelling,
    )
    asked = options | {"prompt": prompt, "max_tokens": 6, "repeat_last_n": 64, "logprobs": 0}
    [choice] = smol.http.post("/v1/completions", json=asked).json()["choices"]
    assert ours["response"] == choice["text"]
    assert [entry["logprob"] for entry in ours["logprobs"]] == choice["logprobs"]["token_logprobs"]
    assert "context" not in ours


def test_old_turns_give_way_and_that_is_said(played):
    history = [*user("x" * 60), {"role": "assistant", "content": "y" * 30}, *user("Hello")]
    for asked in ({"model": "short"}, {"options": {"num_ctx": 100}}):
        response = post(played, "chat", messages=history, **asked)
        assert (response.json()["dropped_messages"], response.headers[DROPPED_MESSAGES_HEADER]) == (
            2,
            "2",
        )
    assert "dropped_messages" not in reply(played, "chat", messages=history)
    assert post(played, "chat", model="short", messages=history, truncate=False).status_code == 400


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        ("chat", {"messages": user("x" * 60)}),
        ("chat", {"messages": user("x" * 60), "truncate": False}),
        ("generate", {"prompt": "x" * 60, "raw": True}),
    ],
)
def test_a_num_ctx_that_the_prompt_exceeds_is_named(played, route, fields):
    for size, expected in [(30, ["options.num_ctx"]), (200, [""])]:
        assert named(post(played, route, options=GREEDY | {"num_ctx": size}, **fields)) == expected


def test_what_only_sets_up_its_runner_is_named(played):
    options = {"num_gpu": 1, "num_ctx": 4096, "mirostat": 0, "mirostat_tau": 5, "tfs_z": 1}
    messages = [{"role": "USER", "content": "a", "images": ["AA=="]}, *user("b")]
    response = post(played, "chat", model="short", messages=messages, options=options, format="")
    assert set(named(response)) == {"options.num_gpu", "options.num_ctx", "messages[].images"}


def test_a_reply_goes_on_from_an_assistants_last_message(played):
    messages = [*user("Count!"), {"role": "assistant", "content": "one, two"}]
    assert reply(played, "chat", messages=messages)["message"]["content"] == ". three 🌾 four"


@pytest.mark.parametrize(
    ("route", "fields", "words"),
    [
        ("chat", {"messages": [{"role": "user", "images": ["AA=="]}]}, "messages[0].images: "),
        ("chat", {"messages": user([{"type": "text"}])}, "'messages[0].content'"),
        ("chat", {"options": {"tfs_z": 0.5}}, "options.tfs_z: "),
        ("chat", {"temperature": 0, "options": {"temperature": 1}}, "contradicts"),
        ("chat", {"max_tokens": "3"}, "'max_tokens'"),
        ("chat", {"format": "yaml"}, "'format'"),
        ("chat", {"think": "hard"}, "'think'"),
        ("chat", {"keep_alive": "soon"}, "'keep_alive'"),
        ("generate", {"prompt": "a", "template": "{{ .System }}"}, "template: "),
        ("generate", {"prompt": "a", "raw": True, "system": "b"}, "'system'"),
        (
            "chat",
            {"messages": [{"role": "user", "images": ["AA=="]}, {"role": "assistant"}]},
            "messages[0].images: ",
        ),
        ("chat", {"messages": [*user("a"), {"role": "assistant", "thinking": "b"}]}, "messages[1]"),
        ("generate", {"prompt": "a", "images": ["AA=="]}, "images: m cannot see"),
        ("embed", {"model": "embeds", "input": "a " * 600, "truncate": False}, "input[0]: "),
        ("embed", {"input": "a"}, "no embedding model. Served embedding models: embeds."),
        ("chat", {"model": "embeds", "messages": user("a")}, "Use it at /api/embed."),
    ],
)
def test_a_refusal_names_its_place(played, route, fields, words):
    response = post(played, route, **fields)
    assert response.status_code == 400
    assert words in response.json()["error"]


def test_embeddings_are_those_of_the_other_route(played):
    texts = ["A mill", "a " * 600]
    asked = {"model": "embeds", "input": texts, "truncation": "auto"}
    own = np.array(
        [row["embedding"] for row in played.http.post("/v1/embeddings", json=asked).json()["data"]]
    )
    whole = reply(played, "embed", model="embeds", input=texts)
    assert (whole["windowed_inputs"], whole["prompt_eval_count"]) == ([1], 608)
    many = reply(played, "embed", model="embeds", input=texts, truncate=True)
    assert many["truncated_inputs"] == [1]
    unit = own / np.linalg.norm(own, axis=1, keepdims=True)
    np.testing.assert_allclose(many["embeddings"], unit, atol=1e-6)
    one = reply(played, "embeddings", model="embeds", prompt=texts[0])
    np.testing.assert_allclose(one["embedding"], own[0], atol=1e-5)
    assert reply(played, "embed", model="embeds", input=[])["embeddings"] == []


def test_models_are_listed_with_what_they_can_do(played, smol):
    response = played.http.get("/api/tags")
    check_reply(response, "/api/tags")
    names = [row["model"] for row in response.json()["models"]]
    assert names == ["m:latest", "short:latest", "coder:latest", "embeds:latest"]
    shown = [reply(played, "show", model="", name=name) for name in names]
    assert [row["capabilities"] for row in shown] == [
        *[["completion", "tools", "thinking"]] * 2,
        ["completion", "insert"],
        ["embedding"],
    ]
    assert [".Suffix" in row["template"] for row in shown] == [False, False, True, False]
    real = reply(smol, "show", model=SMOL)
    assert real["capabilities"] == ["completion", "tools"]
    assert (real["model_info"]["llama.context_length"], real["details"]["parameter_size"]) == (
        512,
        "134.53M",
    )


@pytest.mark.parametrize(
    ("given", "seconds"), [("1h30m", 5400), (90, 90), ("1.5m", 90), ("-1s", None)]
)
def test_keep_alive_sets_when_a_model_expires(played, given, seconds):
    assert reply(played, "generate", model="short", keep_alive=given)["done_reason"] == "load"
    reply(played, "generate", model="short")  # Another app's request leaves it so.
    left = datetime.fromisoformat(loaded(played)["short:latest"]["expires_at"]) - datetime.now(UTC)
    assert seconds - 60 < left.total_seconds() <= seconds if seconds else left.days > 10_000


def test_a_keep_alive_of_zero_unloads(played):
    reply(played, "chat", model="short", messages=user("a"), keep_alive=0)
    wait_until(lambda: "short:latest" not in loaded(played), seconds=20)
    reply(played, "chat", model="short")
    assert reply(played, "chat", model="short", keep_alive="0s")["done_reason"] == "unload"
    assert "short:latest" not in loaded(played)


def test_its_port_has_its_sign_of_life_but_for_browsers(played):
    def root(**headers):
        return played.http.get("/", headers=headers).text

    assert root(host="localhost:11434") == "Ollama is running"
    assert root(host="localhost:11434", accept="text/html,*/*") == root()
    check_reply(played.http.get("/api/version").raise_for_status(), "/api/version")


def delete(server, name, **options):
    return server.http.request("DELETE", "/api/delete", json={"model": name}, **options)


def test_changes_are_off_until_the_config_allows_them(played):
    for response in (post(played, "pull", model=SMOL), delete(played, SMOL)):
        assert response.status_code == 403
        assert "allow_pull_and_delete" in response.json()["error"]


def test_a_served_name_needs_no_pull(played):
    assert reply(played, "pull", model="m:latest") == {"status": "success"}
    why, last = lines_of(post(played, "pull", stream=True))
    assert "not checked" in why["status"] and last == {"status": "success"}


def test_a_name_that_falls_to_the_alias_for_any(scripts_config, tiny_folder, cache_dir):
    config = json.loads(scripts_config)
    config["models"]["any"] = {"source": str(tiny_folder), "aliases": ["*"]}
    with serving(config=json.dumps(config), cache_dir=cache_dir, ready=False) as server:
        asked = {"model": "mistyped", "keep_alive": 0, "options": GREEDY}
        assert named(post(server, "chat", messages=user("a"), **asked)) == ["keep_alive"]
        assert post(server, "chat", messages=[], **asked).status_code == 404
        assert datetime.fromisoformat(loaded(server)["any:latest"]["expires_at"]).year > 2900
        error = post(server, "embed", model="nomic", input="a").json()["error"]
        assert "'nomic' is not served, so it fell to any through the alias \"*\"" in error
        assert error.endswith("Served embedding models: embeds.")
        for name in ("coder|zz", "coder|", "any|zz:latest", "coder|q8|q4"):
            refused = post(server, "show", model=name)
            assert (refused.status_code, "only a dtype" in refused.text) == (404, True)
        assert reply(server, "pull", model="llama3:8b") == {"status": "success"}
        assert post(server, "pull", model=SMOL).status_code == 403


def test_changes_need_an_admin_and_a_name_on_the_hub(tiny_folder, cache_dir, monkeypatch):
    monkeypatch.chdir(tiny_folder.parent.parent)
    nearby = f"{tiny_folder.parent.name}/{tiny_folder.name}"
    config = f"""
    allow_pull_and_delete: true
    admin_keys: [sk-admin]
    models: {{m: {tiny_folder}, {SMOL}: null}}
    """
    with serving(config=config, cache_dir=cache_dir) as server:
        refused = [
            post(server, "pull", model=SMOL),
            delete(server, SMOL),
            post(server, "chat", keep_alive=0),
        ]
        assert [response.status_code for response in refused] == [403] * 3
        brief = {"messages": user("a"), "options": GREEDY, "keep_alive": 0}
        assert named(post(server, "chat", **brief)) == ["keep_alive"]
        assert "m:latest" in loaded(server)
        server.http.headers.update(bearer("sk-admin"))
        for name in (
            "llama3:8b",
            str(tiny_folder),
            nearby,
            "../a",
            "~/a",
            "a/b:../c",
            "a/b/c",
            "a/b\0",
        ):
            assert [
                post(server, "pull", model=name).status_code,
                delete(server, name).status_code,
            ] == [400] * 2
        assert [post(server, "pull").status_code, delete(server, "m").status_code] == [200, 409]
        names = (SMOL, f"hf.co/{SMOL}", "not/pulled")
        assert [delete(server, name).status_code for name in names] == [409, 409, 404]


def test_no_pull_begins_while_its_model_is_deleted(tmp_path):
    spec = ModelSpec("acme/plain", "acme/plain", tmp_path)

    async def pull():
        await anext(pulls.follow(None, spec.with_dtype("q4"), None))

    with pulls.held_off(spec), pytest.raises(RequestError, match="being deleted"):
        asyncio.run(pull())
