"""Tokens, templates and counts, which need no weights."""

from tests.soak.apis import MESSAGES, RESPONSES, Question
from tests.soak.case import kind
from tests.soak.client import expect


@kind(3, ["prompt", "content"])
def round_trip(field, case):
    text = f"{case.number} {case.topic}"
    tokens = case.post("/tokenize", {"model": "chat", field: text})["tokens"]
    expect(case.post("/detokenize", {"model": "chat", "tokens": tokens})[field], text)


@kind(2)
def template(case):
    body = {"model": "chat", "messages": [{"role": "user", "content": str(case.number)}]}
    prompt = f"<|start|>user\n{case.number}<|end|>\n<|start|>assistant\n"
    expect(case.post("/apply-template", body)["prompt"], prompt)


@kind(3, ["/v1/messages/count_tokens", "/v1/responses/input_tokens"])
def count(path, case):
    api = MESSAGES if path.startswith(MESSAGES.path) else RESPONSES
    case.expect_as_alone(case.post(path, api.body(Question(case.topic), stream=None)))
