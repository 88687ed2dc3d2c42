import json

import numpy as np
import pytest
import torch
from tokenizers import AddedToken
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from engines.loading.sources import locate
from tests import tiny
from tests.in_process import serving
from tests.live import user
from tests.server.test_refusals import refusal

MARCO = "cross-encoder/ms-marco-MiniLM-L6-v2"
QUERY = "What does a mill grind?"
DOCUMENTS = ["Cats purr.", "A mill grinds grain into flour.", "", "Mills stand by rivers. 水車"]
LONG = "word " * 600
JUDGE_PROMPT = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and "
    'the Instruct provided. Note that the answer can only be "yes" or "no".<|im_end|>\n'
    "<|im_start|>user\n<Instruct>: Find mills\n<Query>: {}\n<Document>: {}<|im_end|>\n"
    "<|im_start|>assistant\n<think>\n\n</think>\n\n"
)


def judging_tokenizer():
    tokenizer = tiny.byte_level_tokenizer()
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens([AddedToken(word, single_word=True) for word in ("yes", "no")])
    return tokenizer


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    folder = tmp_path_factory.mktemp("judge")
    model = tiny.save_model(folder, "qwen3", head_dim=32)
    tiny.save_tokenizer(folder, judging_tokenizer)
    return folder, model


@pytest.fixture(scope="module")
def server(cache_dir, judge):
    models = {
        "chat": {"source": str(judge[0]), "truncation": "auto", "context": 64},
        "marco": MARCO,
        "cuts": {"source": MARCO, "truncation": "auto"},
        "Qwen3-Reranker": {"source": str(judge[0]), "engine": "torch", "max_sequences": 3},
    }
    config = json.dumps({"models": models, "preload": False, "max_inputs": 9})
    with serving(cache_dir=cache_dir, config=config, ready=False) as running:
        yield running


def rank(server, documents=DOCUMENTS, path="/v1/rerank", **fields):
    return server.http.post(path, json={"query": QUERY, "documents": documents} | fields)


def scores(response):
    results = sorted(response.raise_for_status().json()["results"], key=lambda r: r["index"])
    return np.array([result["relevance_score"] for result in results])


@pytest.mark.slow
def test_scores_are_the_cross_encoders_own_also_where_a_pair_is_cut(server):
    folder = locate(MARCO).fetch(["model.safetensors"])[0].parent
    tokenizer = AutoTokenizer.from_pretrained(folder)
    documents = [DOCUMENTS[0], DOCUMENTS[1], DOCUMENTS[3], LONG]
    inputs = tokenizer([QUERY] * 4, documents, padding=True, truncation=True, return_tensors="pt")
    with torch.no_grad():
        exact = AutoModelForSequenceClassification.from_pretrained(folder)(**inputs).logits.ravel()
    response = rank(server, documents, truncation=True)
    np.testing.assert_allclose(torch.logit(torch.tensor(scores(response))), exact, atol=0.2)
    reply = response.json()
    assert (reply["model"], reply["truncated_inputs"]) == ("marco", [3])
    assert reply["usage"]["total_tokens"] == inputs.attention_mask.sum()
    assert (server.models()["marco"].task, server.models()["marco"].engine) == ("rerank", "native")


@pytest.mark.parametrize(
    "path", ["/v1/rerank", "/v2/rerank", "/rerank", "/v1/reranking", "/reranking"]
)
def test_the_best_come_first_in_each_clients_shape(server, path):
    objects = [{"text": text} for text in DOCUMENTS]
    [best, second] = rank(server, objects, path, top_n=2, return_documents=True).json()["results"]
    assert (best["index"], best["document"], second["index"]) == (1, objects[1], 3)
    assert best["relevance_score"] == scores(rank(server)).max()
    assert rank(server, [], path).json()["results"] == []


def test_a_long_document_has_the_score_of_its_best_window(server):
    filler, fact = "Cats purr when they are warm. " * 45, f"{DOCUMENTS[1]} "
    documents = [filler * n + fact + filler * (3 - n) for n in range(4)] + [filler * 3, fact]
    response = rank(server, documents)
    assert response.json()["windowed_inputs"] == [0, 1, 2, 3, 4]
    *with_fact, without, _ = scores(response)
    assert min(with_fact) > 10 * without
    assert scores(rank(server, documents[3:4], truncation="auto"))[0] < 2 * without
    assert rank(server, [LONG * 2], model="Qwen3-Reranker").json()["windowed_inputs"] == [0]


def test_a_long_pair_is_cut_or_refused_where_that_is_asked_for(server):
    documents, too_long = ["a", LONG], (400, "context_length_exceeded", "documents[1]")
    assert refusal(rank(server, documents, truncation=False)) == too_long
    assert refusal(rank(server, documents, model="cuts", truncation="disabled")) == too_long
    assert refusal(rank(server, ["a"], query=LONG))[2] == "query"
    for fields in ({"model": "cuts"}, {"max_chunks_per_doc": 1}, {"max_tokens_per_doc": 5}):
        assert rank(server, documents, **fields).json()["truncated_inputs"] == [1]
    assert scores(rank(server, [LONG], max_tokens_per_doc=2)) == scores(rank(server, ["word word"]))


def test_an_entrys_truncation_is_also_a_chats_default(server):
    turns = [*user("a " * 99), {"role": "assistant", "content": "b"}, *user("c")]
    asked = {"model": "chat", "messages": turns, "max_tokens": 1}
    assert server.post(**asked).headers["x-tokenmill-dropped-messages"] == "2"
    assert refusal(server.post(**asked, truncation="disabled"))[1] == "context_length_exceeded"


def test_a_typed_control_token_stays_text(server):
    typed, spaced = (rank(server, [text]).json()["usage"] for text in ("[SEP]", "[ SEP ]"))
    assert typed == spaced


def test_a_decoder_is_asked_yes_or_no(server, judge):
    tokenizer = judging_tokenizer()
    answers, expected = [tokenizer.token_to_id(word) for word in ("yes", "no")], []
    for document in DOCUMENTS:
        ids = torch.tensor([tokenizer.encode(JUDGE_PROMPT.format(QUERY, document)).ids])
        expected.append(judge[1](ids).logits[0, -1, answers].softmax(0)[0].item())
    ours = scores(rank(server, model="Qwen3-Reranker", instruction="Find mills"))
    np.testing.assert_allclose(ours, expected, atol=1e-4)
    assert np.ptp(expected) > 1e-3


def test_refusals_say_what_to_do(server):
    embedding = server.http.post("/v1/embeddings", json={"model": "marco", "input": "a"})
    for response, field, words in [
        (rank(server, model="chat"), "model", "Served rerankers: marco"),
        (embedding, "model", "Use it at /v1/rerank"),
        (server.post(model="marco", messages=user("a")), "model", "writes no text"),
        (rank(server, instruction="Find"), "instruction", "takes none"),
        (rank(server, ["a", {"image": "x"}]), "documents[1].image", "Send text"),
        (rank(server, ["a", 5]), "documents[1]", "must be"),
        (rank(server, ["a"] * 10), "documents", "max_inputs"),
    ]:
        error = response.json()["error"]
        assert (response.status_code, error["param"], words in error["message"]) == (
            400,
            field,
            True,
        )


def test_texts_are_documents_and_get_their_own_reply_at_their_own_path(server):
    expected = rank(server).json()["results"]
    assert rank(server, None, texts=DOCUMENTS).json()["results"] == expected
    assert rank(server, None, "/rerank", texts=DOCUMENTS, return_text=True).json() == [
        {"index": r["index"], "score": r["relevance_score"], "text": DOCUMENTS[r["index"]]}
        for r in expected
    ]
    cut = rank(server, None, "/rerank", texts=["a", LONG], truncate=True)
    assert cut.headers["x-tokenmill-ignored-fields"] == "texts[1]"
    assert rank(server, [LONG], truncate_prompt_tokens=30).json()["usage"]["total_tokens"] == 30
    assert refusal(rank(server, texts=["other"])) == (400, "invalid_value", "texts")


def test_a_refusal_names_the_fields_that_were_sent(server):
    long = rank(server, None, texts=["a", LONG], truncate=False)
    assert refusal(long) == (400, "context_length_exceeded", "texts[1]")
    assert "Shorten texts[1], or remove 'truncate' to" in long.text
    assert "documents" not in long.text
    for model in ("marco", "Qwen3-Reranker"):
        no_room = rank(server, model=model, truncate_prompt_tokens=2)
        assert refusal(no_room) == (400, "invalid_value", "truncate_prompt_tokens")
