from server.apis.openai import completions, embeddings, rerank, shapes, tokens
from server.apis.openai.chat.completion import complete_chat
from server.apis.openai.chat.request import ChatRequest
from server.apis.openai.responses import handlers as responses
from server.apis.openai.responses.events import error_event
from server.apis.openai.responses.request import ResponseRequest
from server.http.dialect import Dialect, Operation, get, post
from server.http.wire import CHUNKS, Framing, as_named

_RERANK_PATHS = ("/v1/rerank", "/v2/rerank", "/v1/reranking", "/reranking")
_RESPONSE = "/v1/responses/{response_id}"
_OPERATIONS = [
    post(
        "/v1/chat/completions",
        "Chat",
        complete_chat,
        ChatRequest,
        shapes.ChatCompletion,
        shapes.ChatChunk,
        CHUNKS,
    ),
    post(
        "/v1/completions",
        "Continue or score a text, or fill a gap in it",
        completions.complete_text,
        completions.CompletionRequest,
        shapes.TextCompletion,
        shapes.TextCompletion,
        CHUNKS,
    ),
    post(
        "/v1/responses",
        "Create a response",
        responses.create,
        ResponseRequest,
        shapes.Response,
        shapes.ResponseEvent,
        Framing(as_named, failure=error_event),
    ),
    post(
        "/v1/responses/input_tokens",
        "Count a request's tokens",
        responses.count_tokens,
        ResponseRequest,
        shapes.InputTokens,
    ),
    get(
        _RESPONSE, "A stored response", responses.retrieve, reply=shapes.Response, takes_query=True
    ),
    Operation("DELETE", _RESPONSE, "Forget one", responses.delete, reply=shapes.Deleted),
    post(
        "/v1/embeddings",
        "Embed texts",
        embeddings.create_embeddings,
        embeddings.EmbeddingRequest,
        shapes.Embeddings,
    ),
    *(
        post(
            path,
            "Rank documents for a query",
            rerank.rank_documents,
            rerank.RerankRequest,
            rerank.Reranking,
        )
        for path in _RERANK_PATHS
    ),
    post(
        "/rerank",
        "Rank documents or texts for a query",
        rerank.rank_texts,
        rerank.RerankRequest,
        rerank.Reranking | list[rerank.Rank],
    ),
    post(
        "/tokenize",
        "A text's tokens",
        tokens.tokenize,
        tokens.TokenizeText | tokens.TokenizeChat,
        shapes.Tokens,
    ),
    post("/detokenize", "Tokens as text", tokens.detokenize, tokens.Detokenize, shapes.Text),
]
OPENAI = Dialect(
    "OpenAI",
    lambda *_: True,
    _OPERATIONS,
    shapes.error_body,
    shapes.Error,
    "Chat is at POST /v1/chat/completions.",
)
