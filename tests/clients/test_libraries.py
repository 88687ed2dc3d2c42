import asyncio
import json
import sys

import openai
import pytest
from langchain_openai import ChatOpenAI, OpenAIEmbeddings
from pydantic import BaseModel
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider
from sentence_transformers import SentenceTransformer

from tests.clients.test_snippets import output_of
from tests.live import user

QUESTION = "Give the capital of Japan as JSON."


class City(BaseModel):
    """Saves a city."""

    name: str


def at(server):
    return {"base_url": f"{server.url}/v1", "api_key": "none"}


def test_the_async_sdk(server):
    async def run(client):
        asked = {"model": "chat", "messages": user(QUESTION), "temperature": 0}
        async with client.chat.completions.stream(**asked, response_format=City) as stream:
            assert (await stream.get_final_completion()).choices[0].message.parsed == City(
                name="Tokyo"
            )
        tools = {"tools": [openai.pydantic_function_tool(City)], "tool_choice": "required"}
        called = await client.chat.completions.parse(**asked, **tools, parallel_tool_calls=False)
        assert isinstance(called.choices[0].message.tool_calls[0].function.parsed_arguments, City)
        typed = await client.responses.parse(
            model="chat", input=QUESTION, text_format=City, temperature=0
        )
        assert typed.output_parsed == City(name="Tokyo")
        assert (
            len((await client.embeddings.create(model="embed", input="a")).data[0].embedding) == 384
        )
        with pytest.raises(openai.BadRequestError):
            await client.embeddings.create(model="chat", input="a")

    asyncio.run(run(openai.AsyncOpenAI(**at(server))))


@pytest.mark.parametrize("responses", [False, True])
def test_langchain_binds_tools_and_streams(server, responses):
    chat = ChatOpenAI(model="tools", temperature=0, use_responses_api=responses, **at(server))
    first, *others = chat.bind_tools([City]).stream("Save the city Tokyo.")
    [call] = sum(others, first).tool_calls
    assert (call["name"], call["args"]) == ("City", {"name": "Tokyo"})


def test_langchain_is_told_of_its_flag(server, monkeypatch):
    """With a tokenizer that needs no download from OpenAI, it sends ids all the same."""
    monkeypatch.setattr("tiktoken.encoding_for_model", lambda _: _Ids())
    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
        OpenAIEmbeddings(model="embed", **at(server)).embed_query("A mill")


class _Ids:
    def encode(self, text, **_):
        return list(text.encode())

    encode_ordinary = encode


@pytest.mark.parametrize("kind", [OpenAIChatModel, OpenAIResponsesModel])
def test_pydantic_ai_gets_its_result_by_a_tool(server, kind):
    model = kind("tools", provider=OpenAIProvider(**at(server)), settings={"temperature": 0})
    result = asyncio.run(Agent(model, output_type=City).run("Save the city Tokyo."))
    assert result.output == City(name="Tokyo")


@pytest.mark.parametrize(("model", "least"), [("embed", 0.9995), ("embed-onnx", 0.9999)])
def test_embeddings_match_sentence_transformers(server, model, least):
    """The first runs in 8 bits, and the second in fp32."""
    texts = ["A mill.", " Ünïcode 水車\n", "", "[SEP] is typed", "word " * 250]
    theirs = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2").encode(texts)
    ours = [row.embedding for row in server.client.embeddings.create(model=model, input=texts).data]
    assert (theirs * ours).sum(axis=1).min() > least


FACTS = [
    ("The capital of France is", ["Paris", "Rome", "a banana"]),
    ("One, two, three,", ["four", "nine", "seventy-two"]),
    ("Barack", ["Obama", "Smith", "水車"]),
    ("Monday, Tuesday, Wednesday,", ["Thursday", "May", "Sunday"]),
]
TASKS = {
    "choose": {"output_type": "multiple_choice", "doc_to_choice": "choices", "doc_to_target": 0},
    "likely": {"output_type": "loglikelihood", "doc_to_target": " {{choices[0]}}"},
    "write": {
        "output_type": "generate_until",
        "doc_to_target": " {{choices[0]}}",
        "generation_kwargs": {"until": [",", "."], "max_gen_toks": 8, "do_sample": False},
    },
}


def test_lm_eval_scores_as_on_its_own_back_end(server, tmp_path):
    data = tmp_path / "facts.jsonl"
    data.write_text("\n".join(json.dumps({"text": text, "choices": c}) for text, c in FACTS))
    shared = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": str(data)}}}
    for name, task in TASKS.items():
        task = {"task": name, "test_split": "test", "doc_to_text": "text", **shared, **task}
        (tmp_path / f"{name}.yaml").write_text(json.dumps(task))

    def scores(backend, options):
        command = [sys.executable, "-m", "lm_eval", "--model", backend, "--model_args", options]
        command += ["--tasks", ",".join(TASKS), "--include_path", tmp_path, "--device", "cpu"]
        output_of(*command, "--batch_size", "4", "--output_path", tmp_path / backend)
        [file] = (tmp_path / backend).rglob("results*.json")
        results = json.loads(file.read_text())["results"]
        return {
            (task, key): value
            for task, figures in results.items()
            for key, value in figures.items()
            if isinstance(value, float) and "stderr" not in key
        }

    gpt2 = "openai-community/gpt2"
    ours = scores(
        "local-completions", f"base_url={server.url}/v1/completions,model=exact,tokenizer={gpt2}"
    )
    assert ours == pytest.approx(scores("hf", f"pretrained={gpt2},dtype=float32"), rel=1e-4)
    assert 0 < ours["write", "exact_match,none"] < 1
