"""Images, from each dialect's wire to the request that an engine gets."""

import json
import struct
import sys
import zlib
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image

from tests import vision
from tests.in_process import serving
from tests.live import CHAT, running_server
from tests.server.test_agents import named
from tests.server.test_openapi import body_schema, check, check_reply
from tests.server.test_refusals import refusal
from tests.vision import asking, data_url, encoded, file_of, image_part, picture

A, B, C = (picture((64, 64), seed) for seed in range(3))
AREAS = {"shortest_edge": 32**2, "longest_edge": 4096**2}
RESPONSES, MESSAGES, OLLAMA = "/v1/responses", "/v1/messages", "/api/chat"
COUNTERS = {
    CHAT: ("/tokenize", "count"),
    RESPONSES: ("/v1/responses/input_tokens", "input_tokens"),
    MESSAGES: ("/v1/messages/count_tokens", "input_tokens"),
}


@pytest.fixture(scope="module")
def config(tmp_path_factory, tiny_folder):
    folder = str(vision.save_seeing(tmp_path_factory.mktemp("sees"), "qwen3_vl", size=AREAS))
    models = {
        "m": folder,
        "keen": {"source": folder, "max_image_tokens": 4096},
        "short": {"source": folder, "context": 200},
        "blind": str(tiny_folder),
        "faulty": str(vision.save_seeing(tmp_path_factory.mktemp("odd"), "gemma4", patch_size=0)),
    }
    return json.dumps({"models": models, "preload": False, "max_images": 4})


@pytest.fixture(scope="module")
def server(config, cache_dir):
    with (
        vision.seeing() as requests,
        serving(config=config, cache_dir=cache_dir, ready=False) as own,
    ):
        own.requests = requests
        yield own


def seen(server):
    """The pixels of the latest request's views, which its prompt must hold in their places."""
    request = server.requests[-1]
    places = [at for placed in request.views for at in range(placed.start, placed.end)]
    assert places == [at for at, id_ in enumerate(request.prompt) if id_ < 0]
    assert all(request.prompt[p.start : p.end] == p.view.ids for p in request.views)
    return [Image.fromarray(p.view.cut()[p.view.number].pixels) for p in request.views]


def body_of(route, turns, model="m"):
    """A turn is a role, a text and images before that text. A string is an image's address."""

    def parts(text, images):
        urls = [image if isinstance(image, str) else data_url(image) for image in images]
        if route == CHAT:
            return [*map(image_part, urls), {"type": "text", "text": text}]
        if route == RESPONSES:
            given = [{"type": "input_image", "image_url": url} for url in urls]
            return [*given, {"type": "input_text", "text": text}]
        sources = [
            {"type": "url", "url": image}
            if isinstance(image, str)
            else {"type": "base64", "media_type": "image/png", "data": encoded(image)}
            for image in images
        ]
        return [*({"type": "image", "source": s} for s in sources), {"type": "text", "text": text}]

    def message(role, text, *images):
        if route == OLLAMA:
            files = [image if isinstance(image, str) else encoded(image) for image in images]
            return {"role": role, "content": text, "images": files}
        content = parts(text, images)
        if role == "tool" and route == RESPONSES:
            return {"type": "function_call_output", "output": content}
        if role == "tool" and route == MESSAGES:
            return {"role": "user", "content": [{"type": "tool_result", "content": content}]}
        return {"role": role, "content": content}

    field = "input" if route == RESPONSES else "messages"
    body = {"model": model, field: [message(*turn) for turn in turns]}
    return body | ({"stream": False} if route == OLLAMA else {})


def send(server, route, *turns, model="m"):
    return server.http.post(route, json=body_of(route, turns, model))


ROUTES = [CHAT, RESPONSES, MESSAGES, OLLAMA]
PLACES = {
    CHAT: "messages[{}].content[{}]",
    RESPONSES: "input[{}].content[{}]",
    MESSAGES: "messages[{}].content[{}]",
    OLLAMA: "messages[{}].images[{}]",
}


@pytest.mark.parametrize(
    "turns",
    [
        [("user", "Which?", A, B, C)],
        [("user", "Look.", A), ("assistant", "I drew it.", B), ("user", "And?", C)],
        [("system", "Our logo.", A), ("user", "Hi", B), ("tool", "A screenshot.", C)],
    ],
)
def test_every_dialect_gives_the_same_prompt_and_counts_it(server, turns):
    prompts = set()
    for route in ROUTES:
        check(body := body_of(route, turns), body_schema(route))
        response = server.http.post(route, json=body)
        assert "A picture." in response.text
        assert "image" not in "".join(named(response))
        assert seen(server) == [A, B, C]
        prompts.add(prompt := server.requests[-1].prompt)
        if route in COUNTERS:
            path, key = COUNTERS[route]
            assert server.http.post(path, json=body).json()[key] == len(prompt)
    assert len(prompts) == 1


def test_tokenize_shows_the_image_token_and_a_typed_one_is_text(server):
    body = {"model": "keen", "messages": asking("<|image_pad|>", A), "return_token_strs": True}
    shown = server.http.post("/tokenize", json=body).json()
    assert shown["token_strs"].count("<|image_pad|>") == 4
    text = server.http.post("/detokenize", json={"tokens": shown["tokens"]}).json()["prompt"]
    assert f"<|image_pad|><|vision_start|>{'<|image_pad|>' * 4}<|vision_end|>" in text
    assert server.models()["keen"].state == "unloaded"


def test_an_image_is_cached_by_its_pixels(server):
    def cached(image, question):
        usage = server.post(messages=asking(image, question)).json()["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"]

    first, other = picture((640, 640), 7), picture((640, 640), 8)
    assert cached(first, "What?") < 20
    assert cached(file_of(first, "WEBP", lossless=True), "Why?") > 400
    assert cached(other, "What?") < 20


def test_what_reads_the_prompt_again_passes_over_its_images(server):
    sampling = {"repetition_penalty": 1.01, "logprobs": True, "n": 2, "max_tokens": 20}
    prediction = {"type": "content", "content": "A picture."}
    for fields in (sampling, {"prediction": prediction}, {"guided_regex": r"A \w{7}\."}):
        reply = server.post(messages=asking("A pic", A, B, "A pic"), **{"max_tokens": 20} | fields)
        assert reply.json()["choices"][0]["message"]["content"] == "A picture."


def test_generate_takes_images_and_a_context_cannot_hold_them(server):
    body = {"model": "m", "prompt": "What?", "images": [encoded(A)], "stream": False}
    first = server.http.post("/api/generate", json=body)
    assert (seen(server), named(first)) == ([A], ["context.images"])
    later = body | {"images": [encoded(B)], "context": first.json()["context"]}
    assert server.http.post("/api/generate", json=later).status_code == 200
    assert seen(server) == [B]
    raw = server.http.post("/api/generate", json=body | {"raw": True})
    assert (raw.status_code, "'images' without" in raw.text) == (400, True)


def test_a_stored_response_keeps_its_images(server):
    id_ = send(server, RESPONSES, ("user", "Look.", A)).json()["id"]
    for count in (2, 3):
        body = body_of(RESPONSES, [("user", "And?", B)]) | {"previous_response_id": id_}
        id_ = server.http.post(RESPONSES, json=body).json()["id"]
        assert seen(server) == [A, B, B][:count]


@pytest.mark.slow
def test_a_photo_fits_and_its_tokens_follow_the_detail_and_the_entry(server):
    noise = np.random.default_rng(0).integers(0, 256, (3024, 4032, 3), np.uint8)
    photo = file_of(Image.fromarray(noise), "JPEG", orientation=6, quality=88)
    assert len(photo) > 9 * 10**6
    for model, detail, size in [("m", "auto", (864, 1152)), ("m", "low", (416, 576))]:
        server.post(
            model=model, messages=asking(image_part(photo, detail=detail))
        ).raise_for_status()
        assert seen(server)[0].size == size
    counted = server.http.post("/tokenize", json={"model": "keen", "messages": asking(photo)})
    assert 4000 < counted.json()["count"] < 4200


def test_what_was_left_out_is_named(server):
    frames = file_of(A, "GIF", save_all=True, append_images=[B])
    assert named(server.post(messages=asking(frames))) == ["messages[0].content[0].frames"]
    history = [("user", "Look.", A), ("assistant", "Yes."), ("user", "And?")]
    body = body_of(CHAT, history, "blind")
    assert named(server.post(**body)) == ["messages[].content[].image_url"]
    tokens = server.http.post("/tokenize", json=body).json()["tokens"]
    text = server.http.post("/detokenize", json={"model": "blind", "tokens": tokens}).json()
    assert "[image omitted]\nLook." in text["prompt"]


@pytest.mark.parametrize("route", ROUTES)
def test_an_image_that_was_scaled_down_is_named(server, route):
    large = file_of(Image.new("L", (1300, 1000)))
    body = body_of(route, [("user", "Look.", picture((70, 70)), large)])
    expected = [PLACES[route].format(0, 1) + ".resolution"]
    assert named(server.http.post(route, json=body)) == expected
    if route in COUNTERS:
        assert named(server.http.post(COUNTERS[route][0], json=body)) == expected
        assert named(server.http.post(COUNTERS[route][0], json=body | {"model": "keen"})) == [""]


def test_low_detail_is_no_loss_and_a_stored_image_is_one(server):
    large = file_of(Image.new("L", (1300, 1000)))
    assert named(server.post(messages=asking(image_part(large, detail="low")))) == [""]
    id_ = send(server, RESPONSES, ("user", "Look.", large, A)).json()["id"]
    later = server.http.post(RESPONSES, json={"input": "And?", "previous_response_id": id_})
    assert named(later) == ["previous_response_id.resolution"]


def test_old_images_give_way_with_their_turns(server):
    turns = [("user", "Look.", picture((640, 640))), ("assistant", "Yes."), ("user", "And?", B)]
    assert send(server, CHAT, *turns, model="short").status_code == 400
    assert send(server, OLLAMA, *turns, model="short").json()["dropped_messages"] == 2
    assert seen(server) == [B]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("images", "words"),
    [
        ([A, "http://127.0.0.1:9/cat.png"], "fetches nothing"),
        ([A, "file:///tmp/cat.png"], "fetches nothing"),
        ([A, "./cat.png"], "fetches nothing"),
        ([A, b"%PDF-1.7"], "no PNG, JPEG, WebP, GIF, BMP or TIFF"),
        ([A, file_of(A)[:-99]], "broken"),
        ([A] * 5, "max_images"),
    ],
    ids=range(6),
)
def test_a_bad_image_is_refused_in_the_question_and_named_in_the_history(
    server, route, images, words
):
    asked = [("user", "Hi"), ("assistant", "Yes?"), ("user", "Look.", *images)]
    response = send(server, route, *asked)
    assert (response.status_code, words in response.text) == (400, True)
    assert PLACES[route].format(2, len(images) - 1) in response.text
    later = body_of(route, [*asked, ("assistant", "Oh."), ("user", "Well?", B)])
    left_out = [1] if len(images) == 2 else [0, 1]
    expected = [PLACES[route].format(2, n) for n in left_out]
    assert named(server.http.post(route, json=later)) == expected
    assert seen(server) == [A] * (len(images) - len(left_out)) + [B]
    if route in COUNTERS:
        path, key = COUNTERS[route]
        assert server.http.post(path, json=later).json()[key] == len(server.requests[-1].prompt)


def test_surplus_images_give_way_half_the_limit_at_a_time(server):
    pictures, turns, counts = [picture((64, 64), seed) for seed in range(9)], [], []
    for sent, image in enumerate(pictures, 1):
        turns += [("assistant", "Yes."), ("user", "Look.", image)]
        send(server, CHAT, *turns[1:]).raise_for_status()
        counts.append(len(shown := seen(server)))
        assert shown == pictures[sent - len(shown) : sent]
    assert counts == [1, 2, 3, 4, 3, 4, 3, 4, 3]


def test_a_tools_broken_picture_is_no_demand_and_older_formats_are_seen(server):
    files = [file_of(A, "BMP"), file_of(B, "TIFF"), file_of(A)[:-99], file_of(C, "JPEG")[:-2]]
    response = send(server, CHAT, ("user", "Look."), ("tool", "Here.", *files))
    assert named(response) == ["messages[1].content[2]"]
    assert (seen(server)[:2], len(seen(server))) == ([A, B], 3)
    turns = [("user", "Look."), ("tool", "Done."), ("user", "One", A), ("user", "Two", files[2])]
    assert named(send(server, CHAT, *turns)) == ["messages[3].content[0]"]


def test_models_say_whether_they_see(server):
    for route in ROUTES:
        response = send(server, route, ("user", "Look.", A), model="blind")
        assert (response.status_code, "blind cannot see images" in response.text) == (400, True)
    assert server.post(model="faulty").status_code == 200
    for name, sees in [("keen", True), ("blind", False), ("faulty", False)]:
        shown = server.http.post("/api/show", json={"model": name})
        check_reply(shown, "/api/show")
        assert ("vision" in shown.json()["capabilities"]) is sees
        for headers in ({}, {"anthropic-version": "2023-06-01"}):
            assert server.http.get(f"/v1/models/{name}", headers=headers).json()["vision"] is sees


def png_of(width, height, rows):
    """Black and transparent, with only so many of its rows."""

    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 6, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(bytes((4 * width + 1) * rows), 1))
    return b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")


def claiming(format, side):
    """A small file whose header says that it is huge."""
    data = bytearray(file_of(A, format, **{"lossless": True} if format == "WEBP" else {}))
    if format == "JPEG":
        struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, side, side)
    elif format == "GIF":
        struct.pack_into("<HH", data, 6, side, side)
    else:
        struct.pack_into("<I", data, 21, side - 1 | side - 1 << 14)
    return bytes(data)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="caps the process's memory")
def test_huge_images_are_refused_under_a_cap_on_memory(config, cache_dir):
    root = str(Path(__file__).parents[2])
    options = {"program": (sys.executable, "-m", "tests.vision"), "env": {"PYTHONPATH": root}}
    with running_server(config=config, cache_dir=cache_dir, ready=False, **options) as server:
        assert server.post(messages=asking(A)).status_code == 200
        process = psutil.Process(server.process.pid)
        process.rlimit(psutil.RLIMIT_DATA, [process.memory_info().data + 150 * 2**20] * 2)
        huge = [
            claiming(format, side) for format in ("JPEG", "GIF", "WEBP") for side in (8000, 16000)
        ]
        for file in (*huge, png_of(8000, 8000, 9), png_of(10**5, 10**5, 1)):
            response = server.post(messages=asking("Look.", file))
            assert refusal(response) == (400, "invalid_value", "messages[0].content[1]")
            assert "max_image_pixels" in response.text
            assert response.elapsed.total_seconds() < 2
        assert "a side of it" in server.post(messages=asking(png_of(10**6, 1, 1))).text
        assert "lacks the memory" in server.post(messages=asking(png_of(7000, 7000, 9))).text
        assert server.post(messages=asking(B)).status_code == 200
        assert "Traceback" not in server.log


def test_bare_base64_may_use_the_alphabet_for_urls(server):
    text = encoded(A).replace("+", "-").replace("/", "_")
    assert {"-", "_"} & {*text[:4096]}
    assert "A picture." in send(server, OLLAMA, ("user", "Which?", text)).text


def test_images_at_the_top_of_ollamas_chat_go_with_the_last_question(server):
    body = body_of(OLLAMA, [("user", "Look.", A), ("assistant", "Yes."), ("user", "And?", C)])
    server.http.post(OLLAMA, json=body | {"images": [encoded(B)]}).raise_for_status()
    assert seen(server) == [A, B, C]
