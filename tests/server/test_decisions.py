"""/v1/decisions and /v1/systemone."""

import json
from itertools import permutations

import numpy as np
import openai
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from engines.generation.engine import Engine
from engines.types import PAGE_TOKENS
from server.http.wire import IGNORED_FIELDS_HEADER
from tests import vision
from tests.engines.native import families
from tests.in_process import serving
from tests.live import SMOL, user
from tests.pdfs import in_base64
from tests.server.test_images import AREAS, A, B, seen
from tests.server.test_openapi import body_schema, check, check_reply
from tests.server.test_refusals import refusal

DECISIONS, SYSTEMONE = "/v1/decisions", "/v1/systemone"
TEXT = "My card was charged twice, and nobody has replied."
TEAMS = ["card", "card fee", "card fee refund", "cardiology", "shipping and handling", "$5"]
LEVELS = ["can wait", "can hardly wait", "now"]


def choice(values, instructions="Which team?"):
    return {
        "type": "choice",
        "instructions": instructions,
        "choices": [{"value": v} for v in values],
    }


def score(labels):
    return {
        "type": "score",
        "instructions": "How urgent?",
        "levels": [{"label": v} for v in labels],
    }


ANGRY = {"type": "predicate", "name": "angry", "instructions": "Is the writer angry?"}


def decide(server, *questions, given=TEXT, **fields):
    body = {"model": server.model, "input": given, "questions": questions} | fields
    return server.http.post(DECISIONS, json=body)


def shares(response):
    return [
        [own["probability"] for own in answer.get("probabilities", [answer])]
        for answer in response.raise_for_status().json()["answers"]
    ]


@pytest.fixture(scope="module")
def expected():
    """As the docs state it, token by token."""
    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    model = AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)

    @torch.inference_mode()
    def of_listing(question, listed):
        asked = f"{TEXT}\n\nQuestion:\n{question}\nOptions: {', '.join(map(json.dumps, listed))}"
        opening = tokenizer.apply_chat_template(
            user(asked), tokenize=False, add_generation_prompt=True
        )
        start = len(tokenizer.encode(f"{opening}Answer:"))
        paths = {
            tuple(tokenizer.encode(f'{opening}Answer: "{spelled}"')): option
            for option in listed
            for spelled in (option, option.capitalize())
        }
        found = dict.fromkeys(listed, 0.0)
        for path, option in paths.items():
            odds, share = model(torch.tensor([path])).logits[0].double().softmax(-1), 1.0
            for at in range(start, len(path)):
                allowed = list({other[at] for other in paths if other[:at] == path[:at]})
                share *= (odds[at - 1, path[at]] / odds[at - 1, allowed].sum()).item()
            found[option] += share
        return found

    def of(question, options, listed):
        both = [of_listing(question, own) for own in (listed, listed[::-1])]
        return [(both[0][option] + both[1][option]) / 2 for option in options]

    angry = of_listing(ANGRY["instructions"], ["yes", "no"])["yes"]
    return [[angry], of("Which team?", TEAMS, sorted(TEAMS)), of("How urgent?", LEVELS, LEVELS)]


@pytest.mark.slow
@pytest.mark.parametrize(("fixture", "tolerance"), [("exact_smol", 1e-3), ("smol", 0.06)])
def test_they_are_those_of_transformers(request, expected, fixture, tolerance):
    """Rounding to 8 bits moves this smallest model's by up to 0.04."""
    ours = shares(decide(request.getfixturevalue(fixture), ANGRY, choice(TEAMS), score(LEVELS)))
    for own, theirs in zip(ours, expected, strict=True):
        np.testing.assert_allclose(own, theirs, atol=tolerance)


def test_the_sdk_reads_each_kind_and_the_other_route_agrees(smol):
    questions = [ANGRY, choice(TEAMS), score(LEVELS), choice([True, "true", False])]
    check(body := {"model": SMOL, "input": TEXT, "questions": questions}, body_schema(DECISIONS))
    decision = smol.client.decisions.create(**body)
    openai.types.Decision.model_validate(decision.to_dict())
    angry, team, urgency, typed = decision.answers
    assert (angry.name, team.name, decision.usage.output_tokens) == ("angry", None, 0)
    assert [own.value for own in typed.probabilities] == [True, "true", False]
    of_teams, of_levels = ([own.probability for own in a.probabilities] for a in (team, urgency))
    assert [sum(of_teams), sum(of_levels)] == pytest.approx([1, 1], abs=1e-12)
    assert (team.choice, urgency.score) == (
        TEAMS[np.argmax(of_teams)],
        pytest.approx(np.dot(of_levels, range(3))),
    )
    assert team.confidence == pytest.approx((6 * max(of_teams) - 1) / 5)
    asked = {
        "a": {"type": "noul", "instructions": ANGRY["instructions"]},
        "b": {"type": "choice", "instructions": "Which team?", "criteria": dict.fromkeys(TEAMS)},
        "c": {"type": "score", "instructions": "How urgent?", "criteria": LEVELS},
    }
    check_reply(
        other := smol.http.post(SYSTEMONE, json={"state": TEXT, "questions": asked}), SYSTEMONE
    )
    a, b, c = other.json()["answers"].values()
    assert (a["noul"], b["choice"], c["score"]) == (angry.probability, team.choice, urgency.score)
    assert b["probabilities"] == dict(zip(TEAMS, of_teams, strict=True))
    assert (c["legend"]["2"], c["confidence"]) == ("now", urgency.confidence)


def test_neither_the_options_order_nor_other_questions_matter(smol):
    orders = list(permutations(TEAMS[1:4]))
    *each, up, down = shares(decide(smol, *map(choice, orders), score(LEVELS), score(LEVELS[::-1])))
    [alone] = shares(decide(smol, choice(orders[0])))
    for order, own in zip(orders, each, strict=True):
        assert dict(zip(order, own, strict=True)) == pytest.approx(
            dict(zip(orders[0], alone, strict=True))
        )
    assert up == pytest.approx(down[::-1])


def test_the_input_is_read_once(smol):
    questions = [ANGRY | {"instructions": f"{n}: is it so?"} for n in range(20)]
    usage = decide(smol, *questions, given="Mills " * 200).json()["usage"]
    assert 200 < usage["input_tokens"] < 300 + 20 * 40


@pytest.mark.slow
@pytest.mark.parametrize("family", ["Qwen3-Next", "gpt-oss", "LFM2-MoE"])
def test_also_by_a_model_that_forgets(tmp_path, cache_dir, family):
    """Its recurrent layers or windows resume only at some places."""
    families.save(tmp_path, family, families.stated(family) | {"max_position_embeddings": 4096})
    questions = [choice(TEAMS, f"{n}: which?") for n in range(20)]
    with serving(tmp_path, cache_dir=cache_dir) as server:
        short, long = (
            decide(server, *questions, given=text)
            .raise_for_status()
            .json()["usage"]["input_tokens"]
            for text in ("x" * 40, "y" * (40 + 16 * PAGE_TOKENS))
        )
    assert long < short + 2 * 16 * PAGE_TOKENS


@pytest.fixture(scope="module")
def server(tmp_path_factory, tiny_folder, cache_dir):
    sees = vision.save_seeing(tmp_path_factory.mktemp("sees"), "qwen3_vl", size=AREAS)
    models = {"sees": str(sees), "short": {"source": str(tiny_folder), "context": 200}}
    with (
        vision.seeing(),
        serving(config=json.dumps({"models": models}), cache_dir=cache_dir) as own,
    ):
        yield own


@pytest.fixture
def prompts(server, monkeypatch):
    """The texts that are scored."""
    server.requests, score_labels = [], Engine.score_labels

    def noted(engine, ids, request, watcher):
        server.requests.append(request)
        return score_labels(engine, ids, request, watcher)

    def texts():
        tokens = [[id_ for id_ in request.prompt if id_ >= 0] for request in server.requests]
        return [
            server.http.post("/detokenize", json={"tokens": t}).json()["prompt"] for t in tokens
        ]

    monkeypatch.setattr(Engine, "score_labels", noted)
    return texts


def test_a_conversation_is_judged_with_its_calls_files_and_images(server, prompts):
    picture = {"type": "input_image", "image_url": vision.data_url(A)}
    file = {"type": "input_file", "file_data": in_base64(b"Notes")}
    given = [
        {"role": "developer", "content": "Be kind."},
        *user([picture, file, {"type": "input_json", "data": {"a": "水"}}]),
        {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": "Done."},
    ]
    like = [
        {"type": "input_text", "text": "Like this?"},
        picture | {"image_url": vision.data_url(B)},
    ]
    response = decide(server, ANGRY | {"instructions": like}, given=given, temperature=1)
    assert response.raise_for_status().headers[IGNORED_FIELDS_HEADER] == "temperature"
    for words in [
        "[developer]\nBe kind.",
        "Notes",
        '{"a": "水"}',
        "Calls f with {}\n[tool]\nDone.",
    ]:
        assert words in prompts()[-1]
    assert np.array_equal(seen(server), [A, B])


def test_a_state_may_have_images_and_descriptions(server, prompts):
    state = {"messages": user([vision.image_part(B), {"type": "text", "text": "Hi"}])}
    asked = {"type": "noul", "instructions": {"is": "it"}, "criteria": {"true": "Sunny"}, "x": 1}
    body = {"state": state, "files": [vision.data_url(A)], "questions": {"q": asked}}
    response = server.http.post(SYSTEMONE, json=body).raise_for_status()
    assert response.headers[IGNORED_FIELDS_HEADER] == "questions.q.x"
    assert np.array_equal(seen(server), [A, B])
    assert (
        "base64" not in (prompt := prompts()[-1])
        and '{"is": "it"}\nOptions:\n"yes": Sunny' in prompt
    )


@pytest.mark.parametrize(
    ("question", "given", "field"),
    [
        (choice(["a"]), "a", "questions[0].choices"),
        (choice(["a", "a"]), "a", "questions[0].choices"),
        (choice(["a", 1]), "a", "questions[0].choices[1].value"),
        (choice(map(str, range(256))), "a", "questions[0].choices"),
        (score("ab") | {"type": "choice"}, "a", "questions[0].choices"),
        (ANGRY | {"levels": [{"label": "a"}]}, "a", "questions[0].levels"),
        (ANGRY, "mill " * 200, "input"),
        (ANGRY, [{"type": "item_reference", "id": "a"}], "input[0].type"),
        (ANGRY, user([{"type": "input_audio"}]), "input[0].content[0].type"),
        (ANGRY, user([vision.image_part(A)]), "input[0].content[0].type"),
    ],
)
def test_a_refusal_names_its_field(server, question, given, field):
    assert refusal(decide(server, question, given=given, model="short"))[::2] == (400, field)
