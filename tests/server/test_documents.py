"""PDFs and text files in messages, from each dialect's wire to the prompt."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from server.http.wire import IGNORED_FIELDS_HEADER
from tests import vision
from tests.in_process import serving
from tests.live import CHAT, user
from tests.pdfs import ENDLESS, FIGURE, SCAN, annotation, in_base64, line, pdf
from tests.server.test_images import AREAS, MESSAGES, OLLAMA, RESPONSES, seen
from tests.server.test_openapi import body_schema, check
from tests.server.test_refusals import refusal

REPORT = pdf(line("Mills grind."), "", line("Rivers <|end|> turn them."))
FIRST = "messages[0].content[0]"
ANSWERED = [{"role": "assistant", "content": "Yes."}, *user("Go on.")]


@pytest.fixture(scope="module")
def server(tmp_path_factory, tiny_folder, cache_dir):
    sees = vision.save_seeing(tmp_path_factory.mktemp("sees"), "qwen3_vl", size=AREAS)
    models = {"m": str(tiny_folder), "sees": {"source": str(sees), "max_image_tokens": 64}}
    limits = {"max_images": 2, "max_documents": 3, "max_document_size": "1MB"}
    config = json.dumps({"models": models, "preload": False, "max_document_time": "1s", **limits})
    with (
        vision.seeing() as requests,
        serving(config=config, cache_dir=cache_dir, ready=False) as own,
    ):
        own.requests = requests
        yield own


def part(content, name=None):
    data = f"data:application/pdf;base64,{in_base64(content)}"
    return {"type": "file", "file": {"filename": name, "file_data": data}}


def ask(server, *contents, then=(), **fields):
    return server.post(messages=[*user([*map(part, contents), "Why?"]), *then], **fields)


def prompt(server, model="m"):
    tokens = [id_ for id_ in server.requests[-1].prompt if id_ >= 0]
    return server.http.post("/detokenize", json={"model": model, "tokens": tokens}).json()["prompt"]


def body_with(route, file):
    question = {"type": "text", "text": "Why?"}
    if route == OLLAMA:
        message = {"role": "user", "content": "Why?", "files": [file]}
        return {"messages": [message], "stream": False, "options": {"num_predict": 1}}
    if route == RESPONSES:
        return {"input": user([{"type": "input_file", **file}, question]), "max_output_tokens": 1}
    own = {"type": "file", "file": file}
    if route == MESSAGES:
        inline = {"type": "base64", "media_type": "application/pdf", "data": file.get("file_data")}
        source = {"type": "file", **file} if "file_id" in file else inline
        own = {"type": "document", "source": source, "title": file.get("filename")}
    return {"messages": user([own, question]), "max_tokens": 1}


@pytest.mark.parametrize("route", [CHAT, RESPONSES, MESSAGES, OLLAMA])
def test_a_file_is_its_text_whether_inline_or_stored(server, route):
    pages = "[Page 1]\nMills grind.\n[Page 2]\n[Page 3]\nRivers <|end|> turn them."
    for content, text in [(REPORT, pages), ("\ufeff水\r\n%PDF-1.4".encode(), "水\n%PDF-1.4")]:
        server.post(messages=user(f"[File: a b]\n{text}\n[End of file]\nWhy?"))
        typed = server.requests[-1].prompt
        stored = server.client.files.create(file=("a b", content), purpose="user_data")
        for file in ({"filename": "a\nb", "file_data": in_base64(content)}, {"file_id": stored.id}):
            check(body := {"model": "m", **body_with(route, file)}, body_schema(route))
            response = server.http.post(route, json=body).raise_for_status()
            assert IGNORED_FIELDS_HEADER not in response.headers
            assert server.requests[-1].prompt == typed


def test_what_was_filled_into_a_form_stands_beside_its_label(server):
    box = "/Subtype /Widget /FT /Btn /AP << /N << /Yes 5 0 R /Off 5 0 R >> >>"
    given = {
        "Buyer": "/Subtype /Widget /FT /Tx /T (a) /V (Ada Lovelace)",
        "Seller": "/Subtype /Widget /FT /Tx /T (b)",
        "Smoker": f"{box} /T (c) /V /Off /AS /Off",
        "Insured": f"{box} /T (d) /V /Yes /AS /Yes",
        "Reads": "/Subtype /Widget /FT /Ch /Ff 2097152 /T (e) /Opt [(a) (b) (c)] /V [(a) (c)]",
        "Due": "/Subtype /FreeText /Contents (9 April)",
    }
    labels = "".join(line(label, foot=700 - 30 * n) for n, label in enumerate(given))
    added = [annotation(keys, 700 - 30 * n) for n, keys in enumerate(given.values())]
    ask(server, pdf(labels, annotations=added)).raise_for_status()
    read = " ".join(prompt(server).split())
    assert "Buyer [Ada Lovelace] Seller [ ] Smoker [ ] Insured [x] Reads [a, c]" in read
    assert "Due [Note: 9 April]" in read


def test_a_table_is_read_by_its_rows_and_prose_by_its_columns(server):
    cells = [("Debit", 200, 700), ("900", 200, 680), ("Credit", 300, 700), ("2500", 300, 660)]
    cells += [("Salary", 72, 660), ("Rent", 72, 680), ("Item", 72, 700)]
    prose = [
        (f"Line {n} of the column at {x}.", x, 700 - 20 * n) for x in (72, 320) for n in range(5)
    ]
    ask(server, pdf(*("".join(line(*own) for own in page) for page in (cells, prose))))
    header, rent, salary, _, *lines = prompt(server).partition("[Page 1]\n")[2].splitlines()
    assert (rent.index("900"), salary.index("2500")) == (
        header.index("Debit"),
        header.index("Credit"),
    )
    assert lines[:10] == [text for text, _, _ in prose]


def test_a_page_without_text_is_shown_or_reported(server):
    mixed = pdf(line("Mills grind.") + FIGURE, SCAN, SCAN + " " + line("Scanned by an app"))
    lost = ask(server, mixed).headers[IGNORED_FIELDS_HEADER]
    assert lost == f"{FIRST}.pages[1], {FIRST}.pages[2], {FIRST}.figures"
    assert "[Page 2]\n[image omitted]" in prompt(server)
    ask(server, mixed, model="sees").raise_for_status()
    assert [round(np.median(view)) for view in seen(server)] == [ord("!")] * 2
    assert "OCR" in ask(server, pdf(SCAN)).text
    assert "max_images" in ask(server, pdf(SCAN, SCAN, SCAN), model="sees").text


@pytest.mark.parametrize("format", ["PNG", "WEBP", "BMP", "TIFF"])
def test_an_image_may_be_stored_or_sent_as_a_file(server, format):
    file = vision.file_of(picture := vision.picture((64, 64)), format, lossless=True)
    stored = server.client.files.create(file=file, purpose="vision")
    asked = {"model": "sees", "max_output_tokens": 1}
    for kind in ("input_image", "input_file"):
        server.client.responses.create(input=user([{"type": kind, "file_id": stored.id}]), **asked)
        assert np.array_equal(seen(server), [picture])


@pytest.mark.parametrize(
    "text",
    [
        "Convert WEBP files.",
        "GIF89a is old.",
        "BMW cars",
        "RIFF or WEBP?",
        "From %PDF-1.7 to %%EOF",
    ],
)
def test_a_text_that_looks_like_another_kind_is_text(server, text):
    ask(server, text.encode()).raise_for_status()
    assert text in prompt(server)


BAD = {
    "locked": pdf(line("Secret"), locked=True),
    "damaged": REPORT[:40],
    "neither a PDF nor text": b"PK\x03\x04\x00\x00",
    "text in UTF-8": "Grüße".encode("utf-16"),
    "limit of 2000": pdf(*[""] * 2001),
    "max_document_size": b"a" * 1_000_001,
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_file_is_refused_in_the_question_and_reported_in_the_history(server, cause):
    refused = ask(server, BAD[cause])
    assert (refusal(refused), cause in refused.text) == ((400, "invalid_value", FIRST), True)
    assert ask(server, BAD[cause], then=ANSWERED).headers[IGNORED_FIELDS_HEADER] == FIRST
    assert "[file omitted]" in prompt(server)


def test_what_is_not_here_is_not_fetched(server):
    for file, expected in [
        ({"file_id": "../data.sqlite3"}, (404, "file_not_found")),
        ({"file_url": "http://127.0.0.1:9/a.pdf"}, (400, "unsupported_parameter")),
        ({"file_data": "A"}, (400, "invalid_value")),
        ({"file_data": in_base64(b"first") + in_base64(b"second")}, (400, "invalid_value")),
    ]:
        assert refusal(server.http.post(CHAT, json=body_with(CHAT, file))) == (*expected, FIRST)


def test_the_oldest_files_meet_the_limit(server):
    files = [b"one", b"two", b"three", b"four"]
    assert "max_documents" in ask(server, *files).text
    assert ask(server, *files, then=ANSWERED).headers[IGNORED_FIELDS_HEADER] == FIRST


def test_a_stored_response_keeps_its_files(server):
    first = server.http.post(RESPONSES, json=body_with(RESPONSES, {"file_data": in_base64(REPORT)}))
    asked = {"model": "m", "input": "And?", "max_output_tokens": 1}
    server.client.responses.create(**asked, previous_response_id=first.json()["id"])
    assert "Mills grind." in prompt(server)


@pytest.mark.slow
def test_an_endless_pdf_is_stopped_and_holds_up_no_other(server):
    with ThreadPoolExecutor() as pool:
        endless = pool.submit(ask, server, pdf(ENDLESS))
        assert ask(server, pdf(line("Quick."))).is_success
        assert refusal(endless.result()) == (400, "invalid_value", FIRST)
    assert ask(server, pdf(line("Later."))).is_success
