"""llama-server's own routes, and its samplers in each dialect."""

import json
import math

import numpy as np
import pytest

from tests import scripted
from tests.in_process import serving
from tests.live import SMOL, events_of, user
from tests.server.test_agents import named
from tests.server.test_openapi import FUNCTION, body_schema, check, check_reply

STORY = {"prompt": "The mill turns. The mill turns. The mill", "n_predict": 6, "seed": 1}
DRY = {"temperature": 0, "dry_multiplier": 50}


def post(server, path, **body):
    response = server.http.post(path, json=body)
    check_reply(response, path)
    if response.is_success:
        check(body, body_schema(path))
    return response


def complete(server, **body):
    return post(server, "/completion", **body).raise_for_status().json()


def templated(server, said, **fields):
    body = {"messages": user(said) if isinstance(said, str) else said} | fields
    return post(server, "/apply-template", **body).json()["prompt"]


def test_a_templated_chat_is_completed_as_the_chat_is(played):
    reply = complete(played, prompt=templated(played, "Count!"), stop=["🌾"], return_tokens=True)
    chat = post(played, "/v1/chat/completions", messages=user("Count!"), stop=["🌾"]).json()
    assert reply["content"] == chat["choices"][0]["message"]["content"] == "one, two. three "
    assert (reply["stop_type"], reply["stopping_word"]) == ("word", "🌾")
    assert reply["tokens_evaluated"] == chat["usage"]["prompt_tokens"]
    assert len(reply["tokens"]) == reply["tokens_predicted"] == reply["timings"]["predicted_n"]
    text = post(played, "/detokenize", tokens=reply["tokens"]).json()["content"]
    assert text == "one, two. three 🌾"


def test_a_template_shows_tools_and_leaves_an_assistants_last_message_open(played):
    prompt = templated(played, "Hi", tools=[FUNCTION])
    ids = post(played, "/tokenize", messages=user("Hi"), tools=[FUNCTION]).json()["tokens"]
    assert post(played, "/tokenize", content=prompt, add_special=True).json() == {"tokens": ids}
    begun = [*user("Hi"), {"role": "assistant", "content": "Well"}]
    assert templated(played, begun) == templated(played, "Hi") + "Well"
    assert not templated(played, begun, add_generation_prompt=False).endswith("Well")


def test_content_is_tokenized_with_pieces_and_with_control_tokens_as_asked(smol):
    pieces = post(smol, "/tokenize", content=["hi 水<|im_end|>", 5], with_pieces=True).json()
    expected = ["hi", [32, 230], [176], [180], "<|im_end|>", "<file_sep>"]
    assert [token["piece"] for token in pieces["tokens"]] == expected
    spelt = post(smol, "/tokenize", content="<|im_end|>", parse_special=False).json()["tokens"]
    assert len(spelt) > 1
    assert post(smol, "/detokenize", tokens=spelt).json()["content"] == "<|im_end|>"


def test_a_stream_joins_to_the_whole_reply(smol):
    asked = STORY | {"n_probs": 2, "return_tokens": True, "mirostat": 2, "n_cmpl": 2}
    wholes = complete(smol, **asked)
    watched = {"stream": True, "return_progress": True, "timings_per_token": True}
    chunks = events_of(post(smol, "/completions", **asked, **watched))
    assert chunks[0]["prompt_progress"]["total"] == wholes[0]["tokens_evaluated"]
    assert all("timings" in chunk for chunk in chunks)
    for whole in wholes:
        own = [chunk for chunk in chunks if chunk["index"] == whole["index"]]
        assert [chunk["stop"] for chunk in own] == [False] * (len(own) - 1) + [True]
        assert "".join(chunk["content"] for chunk in own) == whole["content"]
        for key in ("tokens", "completion_probabilities"):
            assert [item for chunk in own for item in chunk.get(key, [])] == whole[key]


def test_a_prompt_may_be_ids_texts_or_several(smol):
    ids = post(smol, "/tokenize", content="The mill").json()["tokens"]
    forms = ["The mill", ids, [ids[0], " mill"], {"prompt_string": "The mill"}]
    fields = ["index", "prompt", "content", "generation_settings/n_predict", "timings/absent"]
    asked = {"n_predict": 2, "temperature": -1, "response_fields": fields}
    results = complete(smol, prompt=forms, **asked)
    alone = complete(smol, prompt=forms[2], **asked)
    assert results == [alone | {"index": index} for index in range(4)]
    assert list(alone) == fields[:-1]


def test_biases_ban_and_add_up_and_probabilities_may_follow_the_samplers(smol):
    asked = STORY | {"n_predict": 1, "n_probs": 3, "samplers": "k", "top_k": 2}
    [own] = complete(smol, **asked)["completion_probabilities"]
    first, second, third = own["top_logprobs"]
    biases = [[first["id"], False], [third["token"], 1], [third["id"], 2]]
    [after] = complete(smol, **asked, logit_bias=biases, post_sampling_probs=True)[
        "completion_probabilities"
    ]
    odds = math.exp(third["logprob"] + 3 - second["logprob"])
    expected = {third["id"]: odds / (1 + odds), second["id"]: 1 / (1 + odds)}
    assert {e["id"]: e["prob"] for e in after["top_probs"]} == pytest.approx(expected, rel=1e-4)


def test_ignore_eos_bans_the_end(smol):
    asked = STORY | {"logit_bias": {"2": 100}, "return_tokens": True}
    assert complete(smol, **asked)["tokens"] == [2]
    assert 2 not in complete(smol, **asked, ignore_eos=True)["tokens"]


def test_a_reasoning_budget_closes_the_thoughts(played):
    prompt = templated(played, "Think!")
    assert complete(played, prompt=prompt)["content"] == "<think>Let me see now.</think>So."
    for begun, name in [
        ("", "reasoning_budget"),
        ("<think>" + "a." * 20, "reasoning_budget_tokens"),
    ]:
        asked = {
            "prompt": prompt + begun,
            "n_predict": 30,
            "temperature": 0,
            "ignore_eos": True,
            name: 2,
        }
        thoughts, closer, _ = complete(played, **asked)["content"].partition("</think>")
        assert closer and len(thoughts.removeprefix("<think>")) < 8
    unbounded = post(
        played, "/completion", model="coder", prompt="a", n_predict=1, reasoning_budget=2
    )
    assert named(unbounded) == ["reasoning_budget"]


def test_dry_ends_a_repeat_in_every_dialect(smol):
    asked = {"model": SMOL, "prompt": STORY["prompt"], "max_tokens": 3}
    assert complete(smol, **asked, temperature=0)["content"].startswith(" turns")
    [text] = {
        complete(smol, **asked, **DRY)["content"],
        post(smol, "/v1/completions", **asked, **DRY).json()["choices"][0]["text"],
        smol.http.post(
            "/api/generate", json=asked | {"raw": True, "stream": False, "options": DRY}
        ).json()["response"],
    }
    assert not text.startswith(" turns")


def test_the_chat_routes_draw_alike(smol):
    own = {"seed": 3, "typical_p": 0.3, "mirostat": 0, "samplers": ["typical_p", "temp"]}
    asked = {"model": SMOL, "max_tokens": 6, "temperature": 2}
    chats = [
        post(smol, "/v1/chat/completions", messages=user("Hi"), **asked, **fields).json()
        for fields in (own, {"seed": 3})
    ]
    ollama = smol.http.post(
        "/api/chat", json=asked | {"messages": user("Hi"), "stream": False, "options": own}
    )
    response = post(smol, "/v1/responses", input="Hi", store=False, **asked, **own).json()
    text, plain = (chat["choices"][0]["message"]["content"] for chat in chats)
    assert text == ollama.json()["message"]["content"] != plain
    assert text == response["output"][0]["content"][0]["text"]


def test_a_sampler_under_its_old_name_too_is_applied_once(played):
    for names in (["typical_p"], ["typ_p", "tfs_z", "typical_p"]):
        reply = complete(played, prompt="a", n_predict=0, samplers=names)
        assert reply["generation_settings"]["samplers"] == ["typ_p"]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"mirostat": 1, "top_k": 9, "top_p": 1, "repeat_penalty": 2}, ["repeat_penalty", "top_k"]),
        ({"samplers": ["top-k", "adaptive_p", "tfs_z"], "min_p": 0.1}, ["min_p"]),
        ({"samplers": ["top_a"], "dry_base": 0}, ["samplers", "dry_base"]),
        ({"dry_sequence_breakers": '["a"]', "adaptive_target": -0.01, "top_n_sigma": -1}, [""]),
    ],
)
def test_a_sampler_that_is_left_out_is_named(played, fields, expected):
    assert named(post(played, "/completion", prompt="a", n_predict=1, **fields)) == expected
    body = {"messages": user("a"), "options": fields | {"num_predict": 1}}
    assert named(played.http.post("/api/chat", json=body)) == [
        n and f"options.{n}" for n in expected
    ]


@pytest.mark.parametrize(
    "fields",
    [
        {"prompt": []},
        {"prompt": [5, 1.5]},
        {"prompt": ["a", 10**6]},
        {"prompt": {"prompt_string": "a", "multimodal_data": ["AA=="]}},
        {"logit_bias": [[5, True]]},
        {"logit_bias": [[10**6, 1]]},
        {"logit_bias": 5},
        {"dry_sequence_breakers": [*map(str, range(65))]},
        {"dry_sequence_breakers": "a,b"},
        {"samplers": "k" * 17},
        {"mirostat": 3},
        {"adaptive_target": 0.5},
        {"n_probs": 10**6},
        {"n_cmpl": 10**6},
        {"lora": [{"id": 0, "scale": 1}]},
        {"reasoning_budget": 5, "json_schema": {}},
    ],
    ids=lambda fields: str(fields)[:50],
)
def test_a_bad_field_is_named(played, fields):
    error = post(played, "/completion", **{"prompt": "a"} | fields).json()["error"]
    assert error["code"] == 400
    assert next(iter(fields)) in error["message"]


def test_embeddings_are_scaled_as_asked(played):
    def vectors(**body):
        rows = post(played, "/embedding", **body).json()
        assert [row["index"] for row in rows] == [*range(len(rows))]
        return np.array([row["embedding"][0] for row in rows])

    [own] = post(played, "/v1/embeddings", input="a mill").json()["data"]
    raw = np.array(own["embedding"])
    for norm, size in [(-1, 1), (0, abs(raw).max() / 32760), (1, abs(raw).sum())]:
        np.testing.assert_allclose(vectors(content="a mill", embd_normalize=norm), [raw / size])
    np.testing.assert_allclose(np.linalg.norm(vectors(input=["a", "b"]), axis=1), [1, 1])
    assert "content" in post(played, "/embeddings", content=[5, 6]).json()["error"]["message"]


def test_an_entrys_samplers_are_defaults_that_props_shows_before_any_load(
    scripts_config, cache_dir, monkeypatch
):
    monkeypatch.setattr("engines.registry.residents.open_model", scripted.open_model)
    config = json.loads(scripts_config)
    source, sampling = config["models"]["m"], {"mirostat": 2, "dry_sequence_breakers": ["a,b"]}
    config["models"] = {"m": {"source": source, "sampling": sampling | {"reasoning_budget": 2}}}
    config["max_body_size"] = "2MiB"
    with serving(config=json.dumps(config), ready=False, cache_dir=cache_dir) as server:
        check_reply(response := server.http.get("/props"), "/props")
        props, [row] = response.json(), server.http.get("/v1/models").json()["data"]
        assert (row["state"], props["max_body_size"]) == ("unloaded", 2 * 2**20)
        assert source not in response.text and "<|start|>" in props["chat_template"]
        defaults = props["default_generation_settings"]["params"]
        assert defaults.items() >= sampling.items()
        used = complete(server, prompt=templated(server, "Count!"))["generation_settings"]
        assert used == defaults | {"logit_bias": []}
        chat = {"messages": user("Think!"), "max_tokens": 40, "top_k": 5}
        short = post(server, "/v1/chat/completions", **chat)
        whole = post(server, "/v1/chat/completions", **chat, reasoning_budget_tokens=99)
        thoughts = [r.json()["choices"][0]["message"]["reasoning_content"] for r in (short, whole)]
        assert (len(thoughts[0]) < 8, thoughts[1], named(short)) == (
            True,
            "Let me see now.",
            ["top_k"],
        )
        assert server.http.get("/props", params={"model": "other"}).status_code == 404
        assert [slot["model"] for slot in server.http.get("/slots").json()][:1] == ["m"]


def test_openais_routes_answer_without_their_prefix(played):
    body = {"model": "m", "messages": [{"role": "user", "content": "Count!"}], "stop": ","}
    reply = played.http.post("/chat/completions", json=body).json()
    assert reply["choices"][0]["message"]["content"] == "one"
    assert played.http.get("/models").json()["data"][0]["id"] == "m"
    assert played.http.get("/v1/health").json() == {"status": "ok"}
