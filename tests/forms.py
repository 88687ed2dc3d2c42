"""Constraints driven by hand, or by random logits, with no model."""

from types import SimpleNamespace

import numpy as np

from constraints.compiler import Compiler
from engines.generation.sampling import answer
from engines.generation.sequence import Sequence
from engines.generation.vocabulary import Vocabulary
from engines.sampling_params import Sampling
from engines.types import GenerationRequest, Span
from tests import tiny
from tokenizers_ext.tokenizer import Tokenizer


class Bench:
    def __init__(self, backend, end=tiny.SPECIAL[tiny.END]):
        self.end = backend.token_to_id(end)
        self.tokenizer = Tokenizer.of(backend)
        self.vocabulary = Vocabulary(self.tokenizer, tiny.VOCAB_SIZE, [self.end])
        self.compiler = Compiler(self.tokenizer, tiny.VOCAB_SIZE, [self.end])

    def accepts(self, form, text):
        constraint, rest, pieces = form.constraint.fork(), text.encode(), self.compiler.pieces.bytes
        while rest:
            fitting = [i for i in np.flatnonzero(constraint.mask()) if rest.startswith(pieces[i])]
            token = max(fitting, key=lambda id_: len(pieces[id_]), default=self.end)
            if token == self.end or constraint.advance(token):
                return False
            rest = rest[len(pieces[token]) :]
        return constraint.mask()[self.end] and not constraint.advance(self.end)

    def deltas(self, form, logits_after, **options):
        """What a reply shows. `logits_after` gets the tokens so far."""
        request = GenerationRequest((5,), form=form, **options)
        stream, deltas = SimpleNamespace(watcher=None), []
        sequence = Sequence(request, 0, stream, self.vocabulary, 4000)
        while not (deltas and deltas[-1].finish):
            span = Span(0, len(sequence.tokens) - 1, sequence.tokens[-1:], 1)
            [query] = sequence.queries(span, 0)
            sequence.take(span, [answer(query, logits_after(sequence.tokens[1:]))])
            deltas.append(sequence.delta())
        return deltas

    def replay(self, form, text, **options):
        """A model that means to write a text and end, in whatever tokens it is allowed."""
        pieces, wanted = self.tokenizer.token_bytes, text.encode()

        def logits_after(tokens):
            rest = wanted[len(b"".join(pieces[token] for token in tokens)) :]
            logits = np.full(tiny.VOCAB_SIZE, -9, np.float32)
            logits[: len(pieces)] = [len(p) if rest.startswith(p) else -5 for p in pieces]
            logits[self.end] = -1 if rest else 9
            return logits

        return self.deltas(form, logits_after, sampling=Sampling(temperature=0), **options)

    def ramble(self, form, seed, temperature=1):
        """A model with fixed whims, and a liking for closing things."""
        closers = [
            id_ for id_, p in enumerate(self.tokenizer.token_bytes) if p in (b'"', b"]", b"}")
        ]

        def logits_after(tokens):
            rng = np.random.default_rng([seed, len(tokens) // 50, *tokens[-2:]])
            logits = rng.normal(size=tiny.VOCAB_SIZE).astype(np.float32)
            logits[closers] += np.float32(
                [3 if self.tokenizer.token_bytes[i] == b'"' else 1 for i in closers]
            )
            return logits

        return self.deltas(form, logits_after, sampling=Sampling(temperature, seed=seed))


def folded(deltas):
    """Content, reasoning, calls and the finish reason."""
    calls = []
    for call in (call for delta in deltas for call in delta.calls):
        calls += [[call.name, ""]] * bool(call.name)
        calls[call.number][1] += call.arguments
    texts = ("".join(getattr(delta, key) for delta in deltas) for key in ("text", "reasoning"))
    return *texts, calls, deltas[-1].finish.reason
