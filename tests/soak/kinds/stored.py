"""Responses, files and batches. No key may see another's."""

import json

from tests.soak.apis import CHAT, RESPONSES, Question
from tests.soak.case import eventually, kind
from tests.soak.client import ANTHROPIC, Form, expect
from tests.soak.kinds.generation import expect_number, numbered, seeded

_RESPONSE, _FILE, _BATCH = "/v1/responses/{}", "/v1/files/{}", "/v1/batches/{}"
_CONTENT = f"{_FILE}/content"
_LINES = 3


@kind(1)
def conversation(case):
    own = {"number": str(case.number)}
    first = case.post(RESPONSES.path, RESPONSES.body(seeded(case), stream=False, metadata=own))
    at = first["id"]
    second = RESPONSES.text(case, Question("Go on."), previous_response_id=at, store=False)
    case.expect_as_alone((RESPONSES.plain(first), second))
    kept = case.get(_RESPONSE, at=at)
    expect((kept["metadata"], kept["output"]), (own, first["output"]))
    case.get(_RESPONSE, at=at, key=case.other_key, status=404)
    case.ask("DELETE", _RESPONSE, at=at)
    case.get(_RESPONSE, at=at, status=404)


@kind(0.6, ["OpenAI", "Anthropic"])
def file(dialect, case):
    headers, fields = (ANTHROPIC, {}) if dialect == "Anthropic" else ({}, {"purpose": "user_data"})
    content = f"{case.variant} ".encode() * 9
    at = case.post("/v1/files", Form(content, fields), headers=headers)["id"]
    its = {"at": at, "headers": headers}
    expect(case.get(_FILE, **its)["id"], at)
    expect(case.ask("GET", _CONTENT, **its).content, content)
    listed = case.get("/v1/files", headers=headers, query="?limit=100")["data"]
    expect([own["id"] for own in listed].count(at), 1)
    messages = [{"role": "user", "content": [{"type": "file", "file": {"file_id": at}}]}]
    case.expect_as_alone(CHAT.text(case, Question(""), messages=messages))
    case.get(_CONTENT, **its, key=case.other_key, status=404)
    case.ask("DELETE", _FILE, **its)
    case.get(_FILE, **its, status=404)


@kind(0.1, ["finished", "cancelled"])
def batch(ending, case):
    line = {"url": CHAT.path, "body": CHAT.body(numbered(case), stream=None)}
    lines = "\n".join(json.dumps(line | {"custom_id": str(n)}) for n in range(_LINES))
    given = case.post("/v1/files", Form(lines.encode(), {"purpose": "batch"}))["id"]
    body = {"input_file_id": given, "endpoint": CHAT.path, "completion_window": "24h"}
    at = case.post("/v1/batches", body)["id"]
    expect(at in [own["id"] for own in case.get("/v1/batches")["data"]], True)
    endings = {"completed"}
    if ending == "cancelled":
        # It may have ended already, in a moment without live requests.
        case.post(f"{_BATCH}/cancel", at=at, status=(200, 409))
        endings.add("cancelled")

    def ended():
        own = case.get(_BATCH, at=at)
        return (
            own["status"] not in ("validating", "in_progress", "finalizing", "cancelling") and own
        )

    def check():
        own = eventually(ended, "a batch")
        expect({own["status"]} - endings, set())
        answers, errors = (_take(case, own[f"{name}_file_id"]) for name in ("output", "error"))
        for answer in answers:
            expect_number(case, CHAT.plain(answer["response"]["body"]))
        if own["status"] == "completed" or answers or errors:
            results = answers if own["status"] == "completed" else answers + errors
            expect(sorted(int(result["custom_id"]) for result in results), [*range(_LINES)])
        case.ask("DELETE", _FILE, at=given)

    case.shared.at_rest.append((case, check))  # A batch yields to live requests.


def _take(case, file_id):
    if not file_id:
        return []
    content = case.ask("GET", _CONTENT, at=file_id).content
    case.ask("DELETE", _FILE, at=file_id)
    return [*map(json.loads, content.splitlines())]
