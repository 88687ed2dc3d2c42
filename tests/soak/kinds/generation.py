"""Text, with and without constraints, images and PDFs."""

import json
import re

from tests import pdfs, vision
from tests.soak import apis
from tests.soak.apis import CHAT, COMPLETIONS, MESSAGES, OLLAMA_CHAT, RESPONSES, Question
from tests.soak.case import kind
from tests.soak.client import expect

_ROOM = 100  # Tokens for a constrained reply, which ends sooner.


def seeded(case, **fields):
    return Question(f"Write about {case.topic}", seed=case.variant, **fields)


def numbered(case, **fields):
    """No other request has its prompt or its schema."""
    schema = {"const": case.number}
    return Question(f"{case.number}: {case.topic}", max_tokens=_ROOM, schema=schema, **fields)


def expect_number(case, text):
    expect(json.loads(text), case.number)


@kind(20, apis.ALL)
def plain(api, case):
    case.expect_as_alone(api.text(case, seeded(case, model=case.random.choice(["chat", "alias"]))))


@kind(2, ["swapped", "onnx", "torch"])
def other_model(model, case):
    case.expect_as_alone(CHAT.text(case, seeded(case, model=model, max_tokens=3)))


@kind(4, apis.ALL)
def schema(api, case):
    expect_number(case, api.text(case, numbered(case)))


@kind(0.6, ["edited", "onnx", "torch"])
def schema_on(model, case):
    expect_number(case, CHAT.text(case, numbered(case, model=model)))


@kind(1.5, ["regex", "choice", "grammar"])
def constrained(form, case):
    number = case.number
    given = {"regex": f"{number}[a-c]", "choice": [f"{number}a", f"{number}b"]}
    given["grammar"] = f'root ::= "{number}" [a-c]'
    question = Question(f"{number}?", max_tokens=_ROOM)
    text = CHAT.text(case, question, structured_outputs={form: given[form]})
    expect(re.sub("[a-c]$", "*", text), f"{number}*")


@kind(0.6, [CHAT, RESPONSES, MESSAGES])
def forced_call(api, case):
    name, own = f"f{case.number}", {"n": {"const": case.number}}
    schema = {"type": "object", "properties": own, "required": ["n"], "additionalProperties": False}
    function = {"name": name, "parameters": schema, "strict": True}
    if api is MESSAGES:
        tool = {"name": name, "input_schema": schema, "strict": True}
        forcing = {"tool_choice": {"type": "any", "disable_parallel_tool_use": True}}
    else:
        tool = {"type": "function"} | ({"function": function} if api is CHAT else function)
        forcing = {"tool_choice": "required", "parallel_tool_calls": False}
    text = api.text(case, Question("Call it.", max_tokens=200), tools=[tool], **forcing)
    expect(text[: len(name)], name)
    expect(json.loads(text[len(name) :]), {"n": case.number})


@kind(0.6, [CHAT, OLLAMA_CHAT])
def offered_tool(api, case):
    tools = [{"type": "function", "function": {"name": f"f{case.variant}"}}]
    case.expect_as_alone(api.text(case, seeded(case), tools=tools))


@kind(2, [CHAT, COMPLETIONS])
def choices(api, case):
    case.expect_as_alone(api.text(case, seeded(case, max_tokens=3), n=3))


@kind(2, [CHAT, RESPONSES, MESSAGES, OLLAMA_CHAT, COMPLETIONS])
def stops(api, case):
    letters = [*"aeimrst"]
    text = api.text(case, seeded(case, max_tokens=10, stop=letters))
    expect(set(text) & set(letters), set())
    case.expect_as_alone(text)


@kind(1.5)
def logprobs(case):
    body = CHAT.body(seeded(case), stream=case.stream, logprobs=True, top_logprobs=3)
    reply = case.ask("POST", CHAT.path, body)
    chunks = reply.events(has_done=True) if case.stream else [reply.json()]
    parts = [own["logprobs"] for chunk in chunks for own in chunk["choices"] if own.get("logprobs")]
    case.expect_as_alone([token for part in parts for token in part["content"]])


@kind(0.5)
def scoring(case):
    body = COMPLETIONS.body(seeded(case, max_tokens=0), stream=False, echo=True, logprobs=0)
    case.expect_as_alone(case.post(COMPLETIONS.path, body)["choices"][0]["logprobs"])


@kind(0.6, ["/v1/decisions", "/v1/systemone"])
def decision(path, case):
    listed = {"input": case.topic, "questions": [{"type": "predicate", "instructions": "Old?"}]}
    keyed = {"state": case.topic, "questions": {"old": {"type": "noul", "instructions": "Old?"}}}
    body = {"model": "chat"} | (listed if path == "/v1/decisions" else keyed)
    case.expect_as_alone(case.post(path, body)["answers"])


def picture(seed, format="PNG"):
    return vision.file_of(vision.picture((64, 32 + 32 * (seed % 2)), seed), format)


@kind(1.5, apis.WITH_FILES)
def known_image(api, case):
    """Only the image tells the variants apart."""
    question = Question("What is it?", "sees", image=picture(case.variant))
    case.expect_as_alone(api.text(case, question))


@kind(1.5, apis.WITH_FILES)
def new_image(api, case):
    image = picture(case.number, case.random.choice(["PNG", "JPEG", "WEBP", "GIF"]))
    expect_number(case, api.text(case, numbered(case, model="sees", image=image)))


@kind(1, apis.WITH_FILES)
def new_pdf(api, case):
    """Each file is new, but its text is its variant's."""
    pdf = pdfs.pdf(f"{pdfs.line(f'{case.variant} ' * 9)}\n% {case.number}\n")
    case.expect_as_alone(api.text(case, Question("Read it.", pdf=pdf)))


@kind(0.05)
def scanned_pdf(case):
    pdf = pdfs.pdf(pdfs.SCAN + " " + pdfs.line(case.number))
    expect_number(case, CHAT.text(case, numbered(case, model="sees", pdf=pdf)))
