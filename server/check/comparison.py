"""Our tokens, prompts and results, against those of transformers."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from importlib.util import find_spec
from typing import Any

import numpy as np

from engines.embedding.embedder import Embedder
from engines.embedding.pairs import Pairs
from engines.files.progress import unreported
from engines.gguf.files import GgufFiles
from engines.loading.memory import Memory
from engines.types import STEP_TOKENS, Encoder, EncoderText
from server.check import measures
from server.check.search import scores_of, vectors_of
from server.check.subject import Subject
from server.check.template import CONVERSATION
from server.check.texts import Sample
from server.report import FaultError, Row, SkippedError, checked

_QUERY = "What does a river carry?"
# transformers' logits, their copies under a softcap, and its activations.
_COPIES_OF_LOGITS = 3


def token_rows(subject: Subject, sample: Sample) -> Iterator[Row]:
    """These need no torch."""
    yield checked("Tokens", _tokens, subject, sample)
    if subject.choice.tasks[0] == "generation":
        yield checked("Prompt", _prompt, subject)


def _tokens(subject: Subject, sample: Sample) -> str:
    tokenizer, recipe = _their_tokenizer(subject), subject.choice.recipe
    count = 0
    for text in sample.texts:
        count += _same(subject.tokens(prompt=text), tokenizer.encode(text))
    if recipe and recipe.scores:
        pairs, answer = Pairs(subject.text, _QUERY), "Sand and silt."
        if len(pairs.query) + len(document := pairs.document(answer)) <= pairs.room:
            count += _same(pairs.joined(document).ids, tokenizer.encode(_QUERY, answer))
    return f"All {count:,} equal transformers'"


def _prompt(subject: Subject) -> str:
    subject.need_template()
    tokenizer, ours = _their_tokenizer(subject), subject.tokens(messages=CONVERSATION)
    # A model that sees keeps its template with its processor, which needs torchvision.
    is_elsewhere = subject.text.spec.chat_template or subject.abilities.sees
    options = {"chat_template": subject.abilities.template} if is_elsewhere else {}
    as_parts = [m | {"content": [{"type": "text", "text": m["content"]}]} for m in CONVERSATION]
    for messages in (CONVERSATION, as_parts):
        try:
            theirs = tokenizer.apply_chat_template(
                messages, add_generation_prompt=True, tokenize=False, **options
            )
        except Exception:  # A template is a program: it may raise anything.
            continue
        if CONVERSATION[-1]["content"] in theirs:
            count = _same(ours, tokenizer.encode(theirs, add_special_tokens=False))
            return f"All {count} tokens of a chat equal transformers'"
    raise SkippedError("transformers does not render the chat")


def _same(ours: Sequence[int], theirs: Sequence[int]) -> int:
    """Names no token, since the text may be private."""
    if list(ours) != list(theirs):
        unlike = (n for n, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b)
        first = next(unlike, min(len(ours), len(theirs)))
        raise FaultError(
            f"ours differ from transformers' from token {first + 1} on "
            f"({len(ours)} tokens against {len(theirs)})"
        )
    return len(ours)


def _their_tokenizer(subject: Subject) -> Any:
    spec = subject.text.spec
    if isinstance(subject.choice.files, GgufFiles):
        raise SkippedError("it is a GGUF file")
    if spec.tokenizer_file or spec.tokenizer_settings:
        raise SkippedError("its entry sets its tokenizer")
    with _or_skipped():
        from transformers import AutoTokenizer

        folder, trust = subject.text.tokenizer.folder, spec.trust_remote_code
        return AutoTokenizer.from_pretrained(folder, trust_remote_code=trust)


def against_transformers(subject: Subject, sample: Sample, memory: Memory) -> str:
    """For a decoder, close the app first: no route gives whole rows of logits, so it loads anew."""
    choice = subject.choice
    if choice.files.only_native:
        raise SkippedError(f"transformers is not given {choice.files.only_native}")
    if not find_spec("torch"):
        raise SkippedError("torch is not installed")
    bounds = measures.bounds_of(*choice.outcome[:2])
    compare = _encoder if choice.recipe else _decoder
    return compare(subject, sample, memory, bounds)


def _decoder(subject: Subject, sample: Sample, memory: Memory, bounds: measures.Bounds) -> str:
    from engines.torch import reference

    choice, texts = subject.choice, sample.tokens(subject.text)
    plan, rows = choice.sizing.plan, _COPIES_OF_LOGITS * max(map(len, texts)) + STEP_TOKENS
    room = _room(subject, memory) - 4 * rows * len(subject.text.tokenizer.token_bytes)
    with _or_skipped():
        exact_logits = reference.decoder(choice.files, choice.spec, room)
    runner = plan.prepare(unreported)(choice.sizing.context)
    assert not isinstance(runner, Encoder)
    by_text = []
    for tokens in texts:
        with _or_skipped():
            exact = exact_logits(tokens)
        by_text.append(measures.divergences(exact, measures.logits_of(runner, tokens)))
        del exact  # Before the next text's are made.
    return measures.kl_summary(by_text, bounds.kl)


def _encoder(subject: Subject, sample: Sample, memory: Memory, bounds: measures.Bounds) -> str:
    from engines.torch import reference

    choice, passages = subject.choice, sample.passages()
    assert choice.recipe
    with _or_skipped():
        encoder = reference.encoder(
            choice.files, choice.spec, choice.recipe, _room(subject, memory)
        )
        exact = pooled(subject, encoder, passages)
    return encoder_summary(subject, exact, served_results(subject, passages), bounds)


def served_results(subject: Subject, passages: Sequence[str]) -> measures.Floats:
    """Vectors, or a reranker's logits."""
    if subject.choice.tasks[0] != "rerank":
        return vectors_of(subject, passages)
    scores = np.array(scores_of(subject, _QUERY, passages))
    with np.errstate(divide="ignore"):
        logits: measures.Floats = (np.log(scores) - np.log1p(-scores)).astype(np.float32)
    return logits


def encoder_summary(
    subject: Subject, exact: measures.Floats, own: measures.Floats, bounds: measures.Bounds
) -> str:
    if subject.choice.tasks[0] != "rerank":
        return measures.cosine_summary(exact, own, bounds.cosine)
    exact, own = (logits.ravel().clip(-30, 30) for logits in (exact, own))  # As far as scores tell.
    return measures.logit_summary(exact, own, bounds.logit)


def pooled(subject: Subject, encoder: Encoder, passages: Sequence[str]) -> measures.Floats:
    """Another encoder's vectors or logits, by this model's tokenizer, pooling and dense layers."""
    choice = subject.choice
    assert choice.recipe
    with closing(Embedder(subject.text, choice.recipe, encoder, choice.files)) as embedder:
        if choice.recipe.scores:
            pairs = Pairs(subject.text, _QUERY)
            texts = [pairs.joined(pairs.document(passage)) for passage in passages]
        else:
            texts = [EncoderText(embedder.truncated(ids)) for ids in embedder.tokens_of(passages)]
        return embedder.run_now(texts)


def _room(subject: Subject, memory: Memory) -> int:
    """Beside our own weights."""
    plan = subject.choice.sizing.plan
    return memory.host.room() - plan.weight_bytes * (plan.memory.name == memory.host.device.name)


@contextmanager
def _or_skipped() -> Iterator[None]:
    """What keeps transformers from running a model is no fault of ours."""
    try:
        yield
    except Exception as error:
        raise SkippedError(str(error)) from error
