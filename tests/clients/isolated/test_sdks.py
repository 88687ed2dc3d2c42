"""Anthropic's and Ollama's SDKs and LangChain, on real models."""

import os
import sys
from typing import Literal

import anthropic
import ollama
import pytest
from langchain_anthropic import ChatAnthropic
from langchain_core.tools import tool
from langchain_ollama import ChatOllama, OllamaEmbeddings
from pydantic import BaseModel

from tests.clients.test_snippets import HERE, aimed, output_of, snippets
from tests.live import user

CAPITAL = user("Name the capital of Japan.")
AS_JSON = user("Give the capital of Japan as JSON.")
OFFICE = "In which city does Ines work?"
# Anthropic's SDK has no argument for it.
GREEDY = {"temperature": 0}


class City(BaseModel):
    name: str
    size: Literal["small", "large"]


def find_office(person: str) -> str:
    """The city in which a person works.

    Args:
        person: Their name
    """
    return f"{person} works in Tokyo."


@pytest.fixture
def claude(server):
    with anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=0) as client:
        yield client


@pytest.mark.parametrize("client", snippets("python", isolated=True))
def test_a_snippet(server, client):
    code = aimed(snippets("python", isolated=True)[client], server)
    assert "Tokyo" in output_of(sys.executable, "-c", code)


def test_javascript(server):
    env = os.environ | {"BASE_URL": server.url}
    output_of("node", "--test", "dialects.test.mjs", cwd=HERE / "js", env=env)


def test_anthropic_streams_what_it_says_plainly(claude):
    asked = {"model": "chat", "messages": CAPITAL}
    plain = claude.messages.create(**asked, max_tokens=20, extra_body=GREEDY)
    anthropic.types.Message.model_validate(plain.to_dict())
    with claude.messages.stream(**asked, max_tokens=20, extra_body=GREEDY) as stream:
        assert "".join(stream.text_stream) == plain.content[0].text
        usage = stream.get_final_message().usage
    assert "Tokyo" in plain.content[0].text
    count = claude.messages.count_tokens(**asked).input_tokens
    assert (usage.input_tokens, usage.cache_read_input_tokens) == (1, count - 1)
    assert {"chat", "tools"} < {model.id for model in claude.models.list(limit=2)}


@pytest.mark.parametrize("stream", [False, True])
def test_anthropic_runs_a_tool_loop(claude, stream):
    runner = claude.beta.messages.tool_runner(
        model="tools",
        max_tokens=80,
        messages=user(OFFICE),
        tools=[anthropic.beta_tool(find_office)],
        extra_body=GREEDY,
        stream=stream,
    )
    assert "Tokyo" in runner.until_done().content[0].text


def test_anthropic_parses_a_schema(claude):
    asked = {"model": "chat", "max_tokens": 80, "messages": AS_JSON, "extra_body": GREEDY}
    assert claude.messages.parse(**asked, output_format=City).parsed_output.name == "Tokyo"


def test_anthropic_raises_typed_errors(claude):
    with pytest.raises(anthropic.NotFoundError) as raised:
        claude.messages.create(model="absent", max_tokens=1, messages=CAPITAL)
    assert raised.value.request_id == raised.value.body["request_id"]
    with pytest.raises(anthropic.BadRequestError, match=r"prompt is too long: \d+ tokens > 8191"):
        claude.messages.create(model="chat", max_tokens=1, messages=user("mill " * 9000))


def test_ollama_streams_what_it_says_plainly(server):
    options = GREEDY | {"num_predict": 20}
    plain = ollama.chat("chat", CAPITAL, options=options)
    parts = ollama.generate("chat:latest", CAPITAL[0]["content"], options=options, stream=True)
    assert "".join(part.response for part in parts) == plain.message.content
    assert "Tokyo" in plain.message.content
    assert "chat:latest" in {model.model for model in ollama.list().models}
    assert "chat:latest" in {model.model for model in ollama.ps().models}
    assert ollama.show("chat").modelinfo["llama.context_length"] == 8192
    assert len(ollama.embed("embed", ["a", "b"]).embeddings[1]) == 384


@pytest.mark.parametrize("stream", [False, True])
def test_ollama_runs_a_tool_loop(server, stream):
    def replies():
        given = ollama.chat("tools", messages, tools=[find_office], options=GREEDY, stream=stream)
        return [part.message for part in (given if stream else [given])]

    messages = user(OFFICE)
    [said] = [message for message in replies() if message.tool_calls]
    function = said.tool_calls[0].function
    result = {
        "role": "tool",
        "tool_name": function.name,
        "content": find_office(**function.arguments),
    }
    messages += [said, result]
    assert "Tokyo" in "".join(message.content for message in replies())


def test_ollama_keeps_a_schema(server):
    reply = ollama.chat("chat", AS_JSON, format=City.model_json_schema(), options=GREEDY)
    assert City.model_validate_json(reply.message.content).name == "Tokyo"


def test_ollama_raises_typed_errors(server):
    for call, status in [
        (lambda: ollama.chat("absent", CAPITAL), 404),
        (lambda: list(ollama.generate("chat", "a", suffix="b", stream=True)), 400),
        (lambda: ollama.pull("owner/name"), 403),
    ]:
        with pytest.raises(ollama.ResponseError) as raised:
            call()
        assert raised.value.status_code == status


@pytest.fixture(params=["anthropic", "ollama"])
def langchain(request, server):
    if request.param == "ollama":
        return lambda model: ChatOllama(model=model, temperature=0, validate_model_on_init=True)
    return lambda model: ChatAnthropic(
        model=model, base_url=server.url, api_key="none", temperature=0
    )


def test_langchain_streams_and_parses(langchain):
    chat = langchain("chat")
    first, *rest = chat.stream(CAPITAL)
    streamed, plain = sum(rest, first), chat.invoke(CAPITAL)
    assert streamed.text == plain.text
    for count in ("input_tokens", "output_tokens"):
        assert streamed.usage_metadata[count] == plain.usage_metadata[count] > 1
    assert chat.with_structured_output(City, method="json_schema").invoke(AS_JSON).name == "Tokyo"


def test_langchain_runs_a_tool_loop(langchain):
    finder = tool(find_office)
    chat = langchain("tools").bind_tools([finder])
    said = chat.invoke(OFFICE)
    assert "Tokyo" in chat.invoke([OFFICE, said, finder.invoke(said.tool_calls[0])]).text


def test_langchain_embeds(server):
    assert len(OllamaEmbeddings(model="embed").embed_query("A mill")) == 384
