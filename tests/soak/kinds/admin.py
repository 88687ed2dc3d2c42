"""What the server says of itself, and changes to it: swaps, variants and edits of the config."""

from server import page
from tests.soak.apis import CHAT, OLLAMA_CHAT
from tests.soak.case import eventually, kind
from tests.soak.client import ANTHROPIC, expect
from tests.soak.config import CONTEXT, MODELS, SWAPPED
from tests.soak.kinds.generation import expect_number, numbered, seeded

_MODEL = "/v1/models/{}"


def load(case, model):
    row = case.as_admin("/v1/models/load", {"model": model}).events(has_done=True)[-1]
    expect((row["object"], row["id"]), ("model", model))


@kind(1)
def probes(case):
    expect(case.get("/health"), {"status": "ok"})
    expect(case.get("/ready"), {"status": "ready"})
    expect("version" in case.get("/api/version"), True)
    heartbeat = case.ask("GET", "/", headers={"host": "localhost:11434"})
    expect(heartbeat.content, b"Ollama is running")


@kind(0.1)
def metrics(case):
    expect(b"tokenmill_requests_total" in case.ask("GET", "/metrics").content, True)
    expect(CHAT.path in case.get("/openapi.json")["paths"], True)


@kind(0.6, ["OpenAI", "Anthropic"])
def models(dialect, case):
    headers = ANTHROPIC if dialect == "Anthropic" else {}
    listed = case.get("/v1/models", headers=headers, query="?limit=100")["data"]
    expect({"chat", "sees", "edited"} - {row["id"] for row in listed}, set())
    expect(case.get(_MODEL, at="sees", headers=headers)["vision"], True)


@kind(0.3)
def ollama_models(case):
    for path, wanted in [("/api/tags", set(MODELS)), ("/api/ps", {"chat", "embed"})]:
        names = {row["name"].removesuffix(":latest") for row in case.get(path)["models"]}
        expect(wanted - names, set())
    expect("vision" in case.post("/api/show", {"model": "sees"})["capabilities"], True)


@kind(0.5)
def slots(case):
    expect(len(case.get("/slots", query="?model=chat")), MODELS["chat"]["max_sequences"])
    props = case.get("/props", query="?model=chat")
    expect(props["default_generation_settings"]["n_ctx"], CONTEXT)


@kind(1.5)
def page_file(case):
    path = case.random.choice(sorted(page.FILES)) if case.variant else "/"
    expect(case.ask("GET", path).content, page.FILES[path].read_bytes())


@kind(0.1)
def pull(case):
    """Of a served folder, which needs no Hub."""
    reply = case.as_admin("/api/pull", {"model": "chat", "stream": case.stream})
    expect((reply.events()[-1] if case.stream else reply.json())["status"], "success")


@kind(0.06)
def variant(case):
    name, copy = f"variant-{case.number}", f"copy-{case.number}"
    body = {"model": name, "from": "chat", "system": case.topic, "stream": case.stream}
    reply = case.as_admin("/api/create", body)
    expect((reply.events()[-1] if case.stream else reply.json())["status"], "success")
    case.as_admin("/api/copy", {"source": name, "destination": copy})
    case.expect_as_alone(OLLAMA_CHAT.text(case, seeded(case, model=copy)))
    for own in (name, copy):
        case.as_admin("/api/delete", {"model": own}, "DELETE")
    case.post("/api/show", {"model": copy}, status=404)


@kind(0.12, SWAPPED)
def swap(model, case):
    """Half of the time, the next request for the model must load it."""
    reply = case.as_admin("/v1/models/unload", {"model": model}, status=(200, 409)).json()
    expect(reply.get("id") or reply["error"]["code"], model if "id" in reply else "model_busy")
    if case.stream:
        load(case, model)


@kind(0.05)
def edit_system(case):
    body = {"model": "edited", "messages": [{"role": "user", "content": "Hi."}]}
    system = f"Edit {case.number}."
    with case.shared.config.lock:
        case.shared.config.edit(system=system)
        eventually(lambda: system in case.post("/apply-template", body)["prompt"], "the edit")


@kind(0.03)
def edit_context(case):
    """The model loads anew."""

    def context():
        return case.get(_MODEL, at="edited")["context_length"]

    with case.shared.config.lock:
        wanted = case.random.choice(sorted({*range(600, 700)} - {context()}))
        case.shared.config.edit(context=wanted)
        eventually(lambda: context() == wanted, "the new context")
    expect_number(case, CHAT.text(case, numbered(case, model="edited")))


@kind(0.015)
def break_config(case):
    def has_notice():
        return "notices" in case.get("/v1/models")

    with (config := case.shared.config).lock:
        config.write(case.random.choice(["models: [", "", "max_choices: many", "prot: 1"]))
        eventually(has_notice, "the notice")
        expect_number(case, CHAT.text(case, numbered(case, model="edited")))
        config.edit()
        eventually(lambda: not has_notice(), "the notice to go")
