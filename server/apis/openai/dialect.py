from functools import partial

from engines.audio.encoding import FORMATS
from server.apis.openai import files, shapes, tokens
from server.apis.openai.audio import speech, transcriptions
from server.apis.openai.batches import handlers as batches
from server.apis.openai.batches.store import Batch
from server.apis.openai.chat.completion import complete_chat
from server.apis.openai.completions import complete_text
from server.apis.openai.decisions import Decision, create_decision
from server.apis.openai.responses import handlers as responses
from server.apis.openai.search import Rank, Reranking, create_embeddings, rank_documents, rank_texts
from server.core.files import CONTENT_TYPE, download
from server.http.dialect import Dialect, delete_stored, get_stored, post, upload
from server.http.wire import Framing, as_named, chunks

_RERANK_PATHS = ("/v1/rerank", "/v2/rerank", "/v1/reranking", "/reranking")
_RESPONSE = "/v1/responses/{response_id}"
_FILE, _BATCH = "/v1/files/{file_id}", "/v1/batches/{batch_id}"
_CHAT_CHUNKS = chunks(shapes.ChatChunk)
_EVENTS = Framing(shapes.ResponseEvent, as_named, failure=responses.error_event)
_listening = partial(
    post,
    reply=transcriptions.Transcription,
    framing=chunks(transcriptions.TranscriptEvent),
    form_limit="max_audio_size",
    other_types=tuple(transcriptions.MEDIA_TYPES.values()),
)
_OPERATIONS = [
    post("/v1/chat/completions", "Chat", complete_chat, shapes.ChatCompletion, _CHAT_CHUNKS),
    post(
        "/v1/completions",
        "Continue or score a text, or fill a gap in it",
        complete_text,
        shapes.TextCompletion,
        chunks(),
    ),
    post(
        "/v1/responses",
        "Create a response",
        responses.create,
        shapes.Response,
        _EVENTS,
        stores=True,
    ),
    post(
        "/v1/responses/input_tokens",
        "Count a request's tokens",
        responses.count_tokens,
        shapes.InputTokens,
        stores=True,
    ),
    get_stored(_RESPONSE, "A stored response", responses.retrieve, shapes.Response),
    delete_stored(_RESPONSE, "Forget one", responses.delete, shapes.Deleted),
    post("/v1/decisions", "Decide, with probabilities", create_decision, Decision),
    post("/v1/embeddings", "Embed texts", create_embeddings, shapes.Embeddings),
    *(post(at, "Rank documents for a query", rank_documents, Reranking) for at in _RERANK_PATHS),
    post("/rerank", "Rank documents or texts for a query", rank_texts, Reranking | list[Rank]),
    _listening(
        "/v1/audio/transcriptions", "Write down speech", transcriptions.create_transcription
    ),
    _listening("/v1/audio/translations", "The same, in English", transcriptions.create_translation),
    post(
        "/v1/audio/speech",
        "Read a text aloud",
        speech.create_speech,
        framing=Framing(speech.SpeechEvent),
        other_types=tuple(own.media_type for own in FORMATS.values()),
    ),
    upload("/v1/files", "Upload a file", files.create, files.FileObject),
    get_stored("/v1/files", "The stored files", files.list_files, files.FileList),
    get_stored(_FILE, "One file", files.retrieve, files.FileObject),
    get_stored(f"{_FILE}/content", "Download one", download, other_types=[CONTENT_TYPE]),
    delete_stored(_FILE, "Delete one", files.delete, files.FileDeleted),
    post("/v1/batches", "Begin a batch", batches.create, Batch, stores=True),
    get_stored("/v1/batches", "The stored batches", batches.list_batches, batches.BatchList),
    get_stored(_BATCH, "One batch", batches.retrieve, Batch),
    post(f"{_BATCH}/cancel", "Stop one, and keep its results", batches.cancel, Batch, stores=True),
    post("/tokenize", "A text's tokens", tokens.tokenize, shapes.Tokens | tokens.ContentTokens),
    post("/detokenize", "Tokens as text", tokens.detokenize, shapes.Detokenized),
    post("/apply-template", "A chat's prompt, as text", tokens.apply_template, tokens.Templated),
]
OPENAI = Dialect(
    "OpenAI",
    lambda *_: True,
    _OPERATIONS,
    shapes.error_body,
    shapes.Error,
    "Chat is at POST /v1/chat/completions.",
)
