from server.apis.openai import embeddings, rerank, shapes, tokens
from server.apis.openai.chat import route as chat
from server.apis.openai.completions import route as completions
from server.apis.openai.errors import error_body
from server.apis.openai.responses import route as responses
from server.http.dialect import Dialect

OPENAI = Dialect(
    "OpenAI",
    lambda _: True,
    [
        o
        for part in (chat, completions, responses, embeddings, rerank, tokens)
        for o in part.OPERATIONS
    ],
    error_body,
    shapes.Error,
    "Chat is at POST /v1/chat/completions.",
)
