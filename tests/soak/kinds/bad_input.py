"""Each must get its exact status, with an error in the shape of its dialect."""

from tests import pdfs
from tests.soak import apis
from tests.soak.apis import CHAT, Question
from tests.soak.case import kind
from tests.soak.client import Form, expect
from tests.soak.config import CONTEXT
from tests.soak.kinds.audio import HEARING, SPEAKING
from tests.soak.kinds.generation import picture


def _refused(case, path, body, status, method="POST", **options):
    reply = case.ask(method, path, body, status=status, **options).json()
    if path.startswith("/api/"):
        return expect(type(reply["error"]), str)
    if path.startswith("/v1/messages"):
        expect(reply["type"], "error")
    return expect({"message", "type"} - reply["error"].keys(), set())


@kind(8, apis.ALL)
def bad_request(api, case):
    def body(text="Hi.", **fields):
        return api.body(Question(text, **fields), stream=case.stream)

    number = case.number
    wrong = [
        (400, b'{"model": %d' % number),
        (400, b"\xff\xfe"),
        (400, [number]),
        (400, b"[" * 500 + b"]" * 500),
        (400, body(max_tokens=f"many {number}")),
        (400, body(stop=[str(n) for n in range(40)])),
        (400, body(model="embed")),
        (400, body("x" * CONTEXT)),
        (404, body(model=f"absent-{number}")),
    ]
    status, content = case.random.choice(wrong)
    _refused(case, api.path, content, status)


@kind(3, apis.ALL)
def bad_access(api, case):
    body = api.body(Question("Hi."), stream=case.stream)
    wrong = [
        (401, {"key": f"wrong-{case.number}"}),
        (403, {"headers": {"origin": f"https://{case.number}.example"}}),
        (403, {"headers": {"host": f"{case.number}.example"}}),
        (405, {"method": "PUT"}),
    ]
    status, options = case.random.choice(wrong)
    _refused(case, api.path, body, status, **options)


@kind(0.4, apis.ALL)
def bad_schema(api, case):
    question = Question("Hi.", schema={"$ref": f"#/absent/{case.number}"})
    _refused(case, api.path, api.body(question, stream=case.stream), 400)


@kind(0.6, apis.WITH_FILES)
def bad_attachment(api, case):
    wrong = [
        {"model": "sees", "image": picture(case.number)[:200]},
        {"model": "sees", "image": b"\0%d" % case.number},
        {"model": "chat", "image": picture(case.number)},
        {"pdf": b"%%PDF-1.4 %d" % case.number},
        {"pdf": pdfs.pdf(pdfs.line(case.number), locked=True)},
    ]
    question = Question("Look.", **case.random.choice(wrong))
    _refused(case, api.path, api.body(question, stream=case.stream), 400)


@kind(3)
def bad_elsewhere(case):
    absent = f"absent-{case.number}"
    batch = {"input_file_id": absent, "endpoint": CHAT.path, "completion_window": "24h"}
    regex = {"structured_outputs": {"regex": f"({case.number}"}}
    wrong = [
        (f"/v1/{absent}", {}, 404),
        (f"/api/{absent}", {}, 404),
        (f"/v1/batches/{absent}/cancel", {}, 404),
        ("/v1/batches", batch, 404),
        ("/v1/responses", {"input": "Hi.", "previous_response_id": absent}, 404),
        ("/v1/files", {"file": absent}, 400),
        ("/v1/embeddings", {"model": "chat", "input": absent}, 400),
        ("/v1/rerank", {"model": "rerank", "query": absent}, 400),
        ("/v1/decisions", {"input": absent, "questions": []}, 400),
        ("/detokenize", {"model": "chat", "tokens": [10**6 + case.number]}, 400),
        (HEARING, Form(absent.encode(), {"model": "whisper"}), 400),
        (SPEAKING, {"model": "voice", "input": "Hi.", "speed": 9}, 400),
        (CHAT.path, CHAT.body(Question("Hi."), stream=False, **regex), 400),
        (CHAT.path, CHAT.body(Question("x" * 270_000), stream=False), 413),
        ("/v1/models/unload", {"model": "chat"}, 403),
        ("/api/create", {"model": absent, "from": "chat"}, 403),
    ]
    _refused(case, *case.random.choice(wrong))
