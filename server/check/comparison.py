"""Our results, against those of transformers."""

from importlib.util import find_spec

from engines.files.progress import unreported
from engines.loading.memory import Memory
from engines.types import STEP_TOKENS, Encoder
from server.check import measures
from server.check.search import encoder_summary, pooled, served_results
from server.check.subject import Subject
from server.check.texts import Texts
from server.report import SkippedError, or_skipped

# transformers' logits, their copies under a softcap, and its activations.
_COPIES_OF_LOGITS = 3


def against_transformers(subject: Subject, sample: Texts, memory: Memory) -> str:
    """For a decoder, close the app first: no route gives whole rows of logits, so it loads anew."""
    choice = subject.choice
    if choice.files.only_native:
        raise SkippedError(f"transformers is not given {choice.files.only_native}")
    if not find_spec("torch"):
        raise SkippedError("torch is not installed")
    bounds = measures.bounds_of(*choice.outcome[:2])
    compare = _encoder if choice.recipe else _decoder
    return compare(subject, sample, memory, bounds)


def _decoder(subject: Subject, sample: Texts, memory: Memory, bounds: measures.Bounds) -> str:
    from engines.torch import reference

    choice, texts = subject.choice, sample.tokens(subject.text)
    plan, rows = choice.sizing.plan, _COPIES_OF_LOGITS * max(map(len, texts)) + STEP_TOKENS
    room = _room(subject, memory) - 4 * rows * len(subject.text.tokenizer.token_bytes)
    with or_skipped():
        exact_logits = reference.decoder(choice.files, choice.spec, room)
    runner = plan.prepare(unreported)(choice.sizing.context)
    assert not isinstance(runner, Encoder)
    by_text = []
    for tokens in texts:
        with or_skipped():
            exact = exact_logits(tokens)
        by_text.append(measures.divergences(exact, measures.logits_of(runner, tokens)))
        del exact  # Before the next text's are made.
    return measures.kl_summary(by_text, bounds.kl)


def _encoder(subject: Subject, sample: Texts, memory: Memory, bounds: measures.Bounds) -> str:
    from engines.torch import reference

    choice, passages = subject.choice, sample.passages()
    assert choice.recipe
    with or_skipped():
        encoder = reference.encoder(
            choice.files, choice.spec, choice.recipe, _room(subject, memory)
        )
        exact = pooled(subject, encoder, passages)
    return encoder_summary(subject, exact, served_results(subject, passages), bounds)


def _room(subject: Subject, memory: Memory) -> int:
    """Beside our own weights."""
    plan = subject.choice.sizing.plan
    return memory.host.room() - plan.weight_bytes * (plan.memory.name == memory.host.device.name)
