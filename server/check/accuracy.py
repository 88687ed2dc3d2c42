"""Our results against transformers', and what the native engine loses by arithmetic and dtype."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib.util import find_spec

from engines.files.progress import unreported
from engines.loading.candidates import NATIVE
from engines.memory import Memory
from engines.types import STEP_TOKENS, Encoder, Logits, ModelRunner
from server.check import measures
from server.check.search import encoder_summary, pooled, served_results
from server.check.subject import Subject, Texts
from server.report import Row, SkippedError, checked, or_skipped

# Whatever the dtype. The trial at a first load keeps a sound model well below these.
_ARITHMETIC = measures.Bounds(kl=0.02, cosine=0.998, logit=0.3)
_MOST_STAGES = 64  # Each further one may add its share of noise.
# transformers' logits, their copies under a softcap, and its activations.
_COPIES_OF_LOGITS = 3

Measure = Callable[[measures.Bounds], str]


def loss_rows(subject: Subject, sample: Texts) -> Iterator[Row]:
    """They need no torch. For a decoder, close the client first."""
    engine, dtype, _ = subject.choice.outcome
    measured = _of_encoder if subject.choice.recipe else _of_decoder
    arithmetic, weights = measured(subject, sample) if engine == NATIVE.name else (_skip, _skip)
    yield checked("Loss from arithmetic", arithmetic, _ARITHMETIC)
    row = checked("Loss from the dtype", weights, measures.bounds_of(engine, dtype))
    if dtype == "stored":
        row = row._replace(text=f"{row.text}, beyond what was lost in making the file")
    yield row


def _skip(_bounds: measures.Bounds) -> str:
    raise SkippedError("only the native engine can tell the two apart")


def _need_source(subject: Subject) -> None:
    if not all(map(subject.choice.files.has_fetched, subject.choice.sizing.plan.files)):
        raise SkippedError("the weights that it was converted from are no longer here")


def _of_decoder(subject: Subject, sample: Texts) -> tuple[Measure, Measure]:
    from engines.native import reference
    from engines.native.runner import NativeRunner

    choice, texts = subject.choice, sample.tokens(subject.text)
    careful = cache(partial(reference.decoder, choice, texts, is_unrounded=False))

    def summary(
        exact: Callable[[int], Iterator[Logits]],
        own: Callable[[int], Iterator[Logits]],
        bounds: measures.Bounds,
    ) -> str:
        by_text = [measures.divergences(exact(n), own(n)) for n in range(len(texts))]
        return measures.kl_summary(by_text, bounds.kl)

    def arithmetic(bounds: measures.Bounds) -> str:
        runner = choice.sizing.plan.prepare(unreported)(choice.sizing.context)
        assert isinstance(runner, NativeRunner)
        kl = bounds.kl * max(1, len(runner.program.stages) / _MOST_STAGES)
        if runner.program.read_share < 1:  # The least noise can change which experts are chosen.
            kl *= 2
        ours = partial(measures.logits_of, runner)
        return summary(careful(), lambda n: ours(texts[n]), bounds._replace(kl=kl))

    def weights(bounds: measures.Bounds) -> str:
        _need_source(subject)
        return summary(reference.decoder(choice, texts, is_unrounded=True), careful(), bounds)

    return arithmetic, weights


def _of_encoder(subject: Subject, sample: Texts) -> tuple[Measure, Measure]:
    from engines.native import reference

    passages = sample.passages()

    @cache
    def results(*, is_unrounded: bool) -> measures.Floats:
        run = partial(reference.encoder, subject.choice, is_unrounded=is_unrounded)
        return pooled(subject, Encoder(run, batch_tokens=0), passages)

    def arithmetic(bounds: measures.Bounds) -> str:
        ours = served_results(subject, passages)
        return encoder_summary(subject, results(is_unrounded=False), ours, bounds)

    def weights(bounds: measures.Bounds) -> str:
        _need_source(subject)
        exact, careful = (results(is_unrounded=own) for own in (True, False))
        return encoder_summary(subject, exact, careful, bounds)

    return arithmetic, weights


def against_transformers(subject: Subject, sample: Texts, memory: Memory) -> str:
    """For a decoder, close the client first: it gives no rows of logits, so this loads anew."""
    choice = subject.choice
    if choice.files.only_native:
        raise SkippedError(f"transformers is not given {choice.files.only_native}")
    if not find_spec("torch"):
        raise SkippedError("torch is not installed")
    _need_source(subject)
    bounds = measures.bounds_of(*choice.outcome[:2])
    compare = _compare_encoder if choice.recipe else _compare_decoder
    return compare(subject, sample, memory, bounds)


def _compare_decoder(
    subject: Subject, sample: Texts, memory: Memory, bounds: measures.Bounds
) -> str:
    from engines.torch import reference

    choice, texts = subject.choice, sample.tokens(subject.text)
    plan, rows = choice.sizing.plan, _COPIES_OF_LOGITS * max(map(len, texts)) + STEP_TOKENS
    room = _room(subject, memory) - 4 * rows * len(subject.text.tokenizer.token_bytes)
    with or_skipped():
        exact_logits = reference.decoder(choice.files, choice.spec, room)
    runner = plan.prepare(unreported)(choice.sizing.context)
    assert isinstance(runner, ModelRunner)
    by_text = []
    for tokens in texts:
        with or_skipped():
            exact = exact_logits(tokens)
        by_text.append(measures.divergences(exact, measures.logits_of(runner, tokens)))
        del exact  # Before the next text's are made.
    return measures.kl_summary(by_text, bounds.kl)


def _compare_encoder(
    subject: Subject, sample: Texts, memory: Memory, bounds: measures.Bounds
) -> str:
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
