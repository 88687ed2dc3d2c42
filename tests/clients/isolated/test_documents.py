"""Questions over documents, with each library's own chunks and a server that has no config."""

import os

import anthropic
import pytest
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_ollama import OllamaEmbeddings
from langchain_openai import OpenAIEmbeddings
from langchain_text_splitters import RecursiveCharacterTextSplitter
from llama_index.core import Document, VectorStoreIndex
from llama_index.core.node_parser import SentenceSplitter
from llama_index.embeddings.ollama import OllamaEmbedding
from llama_index.embeddings.openai import OpenAIEmbedding

from benchmarks.prose import topics
from tests.live import running_server, user
from tests.pdfs import in_base64, line, pdf

MINI = "sentence-transformers/all-MiniLM-L6-v2"
FACTS = {
    "What is the lighthouse cat called?": "The lighthouse cat is called Marmalade.",
    "When does the ferry to the island leave?": "The ferry to the island leaves at half past six.",
    "Who bakes the wedding cake?": "The wedding cake is baked by Aunt Philippa.",
}
MANUAL = " ".join(paragraph for topic in topics() for paragraph in topic)[:40_000]


@pytest.fixture(scope="module")
def plain(converted):
    env = {"HF_HOME": os.environ["TESTED_HF_HOME"], "HF_HUB_OFFLINE": "1"}
    with running_server(MINI, cache_dir=converted, env=env) as server:
        yield server


def with_facts(split):
    """Full chunks, of which every third ends in a fact."""
    texts = split(MANUAL)
    for number, fact in zip(range(1, len(texts), 3), FACTS.values(), strict=False):
        texts[number] = f"{texts[number][: -2 * len(fact)].rpartition(' ')[0]}. {fact}"
        assert split(texts[number]) == [texts[number]] and len(texts[number]) > 3000
    return texts


@pytest.mark.parametrize("route", ["openai", "ollama"])
def test_llama_index_finds_a_fact_at_the_end_of_a_chunk(plain, route):
    embedding = (
        OllamaEmbedding(MINI, base_url=plain.url)
        if route == "ollama"
        else OpenAIEmbedding(model_name=MINI, api_base=f"{plain.url}/v1", api_key="none")
    )
    documents = [Document(text=text) for text in with_facts(SentenceSplitter().split_text)]
    retriever = VectorStoreIndex.from_documents(documents, embed_model=embedding).as_retriever()
    for question, fact in FACTS.items():
        assert retriever.retrieve(question)[0].text.endswith(fact)


@pytest.mark.parametrize("route", ["openai", "ollama"])
def test_langchain_finds_a_fact_at_the_end_of_a_chunk(plain, route):
    embedding = (
        OllamaEmbeddings(model=MINI, base_url=plain.url)
        if route == "ollama"
        else OpenAIEmbeddings(
            model=MINI, base_url=f"{plain.url}/v1", api_key="none", check_embedding_ctx_length=False
        )
    )
    texts = with_facts(RecursiveCharacterTextSplitter().split_text)
    store = InMemoryVectorStore.from_texts(texts, embedding)
    for question, fact in FACTS.items():
        assert store.similarity_search(question)[0].page_content.endswith(fact)


def test_anthropic_uploads_a_pdf_and_asks_about_it(server):
    question, fact = next(iter(FACTS.items()))
    content = pdf(line(fact))
    with anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=0) as claude:
        files = [claude.files.upload(file=("cat.pdf", content)) for _ in range(3)]
        assert (files[0].mime_type, files[0].size_bytes) == ("application/pdf", len(content))
        assert list(claude.files.list(limit=2)) == files[::-1]
        assert claude.files.download(files[0].id).read() == content
        inline = {"type": "base64", "media_type": "application/pdf", "data": in_base64(content)}
        for source in (inline, {"type": "file", "file_id": files[0].id}):
            blocks = [{"type": "document", "source": source}, {"type": "text", "text": question}]
            asked = {"model": "chat", "max_tokens": 30, "extra_body": {"temperature": 0}}
            assert (
                "Marmalade"
                in claude.messages.create(**asked, messages=user(blocks)).content[0].text
            )
        assert claude.files.delete(files[0].id).type == "file_deleted"
        with pytest.raises(anthropic.NotFoundError):
            claude.files.retrieve_metadata(files[0].id)
