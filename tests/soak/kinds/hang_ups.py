"""Clients that leave. They have no reply to check, but must leave nothing behind."""

import time

from tests import pdfs
from tests.soak import apis
from tests.soak.apis import CHAT, Question
from tests.soak.case import kind
from tests.soak.client import Form, expect
from tests.soak.kinds.audio import HEARING, SPEAKING, recording
from tests.soak.kinds.generation import numbered, picture


def _long(case, model="chat"):
    return Question(f"{case.number} {case.topic}", model, max_tokens=400, seed=case.number)


def _leave(case, path, body, share=1):
    with case.shared.client.hanging_up(path, body, key=case.key, share=share):
        time.sleep(case.random.choice([0, 0.002, 0.01, 0.04]))


@kind(1.5, apis.ALL)
def leave_uploading(api, case):
    _leave(case, api.path, api.body(_long(case), stream=case.stream), case.random.random())


@kind(0.6, ["/v1/files", HEARING])
def leave_form(path, case):
    # Some are past the size that is kept in memory.
    content = bytes(case.random.choice([1000] * 9 + [1_500_000]))
    _leave(case, path, Form(content, {"purpose": "user_data"}), 0.9)


@kind(2, apis.ALL)
def leave_waiting(api, case):
    _leave(case, api.path, api.body(_long(case), stream=case.stream))


@kind(0.5, ["image", "pdf", "schema", "swapped", "onnx", "torch"])
def leave_preparing(what, case):
    questions = {
        "image": lambda: Question("See.", "sees", image=picture(case.number)),
        "pdf": lambda: Question("Read.", pdf=pdfs.pdf(pdfs.line(case.number))),
        "schema": lambda: numbered(case),
    }
    question = questions[what]() if what in questions else _long(case, what)
    _leave(case, CHAT.path, CHAT.body(question, stream=case.stream))


@kind(0.3, ["/v1/embeddings", "/v1/rerank", HEARING, SPEAKING])
def leave_other_tasks(path, case):
    texts = [f"{n} {case.number}" for n in range(20)]
    bodies = {
        "/v1/embeddings": {"model": "embed", "input": texts},
        "/v1/rerank": {"model": "rerank", "query": "Which?", "documents": texts},
        HEARING: Form(recording(case.variant), {"model": "whisper", "stream": case.stream}),
        SPEAKING: {"model": "voice", "input": "Go on. " * 20},
    }
    _leave(case, path, bodies[path])


@kind(2, apis.ALL)
def leave_streaming(api, case):
    body = api.body(_long(case), stream=True)
    leaving = case.shared.client.hanging_up(api.path, body, key=case.key)
    with leaving as connection, connection.getresponse() as response:
        expect(response.status, 200)
        for _ in range(case.random.randrange(6)):
            response.readline()
