"""Our tokens and prompts, against those of transformers. These need no torch."""

from collections.abc import Iterator, Sequence
from typing import Any

from engines.embedding.pairs import Pairs
from engines.gguf.files import GgufFiles
from server.check.search import QUERY
from server.check.subject import Subject
from server.check.template import CONVERSATION
from server.check.texts import Texts
from server.report import FaultError, Row, SkippedError, checked, or_skipped


def token_rows(subject: Subject, sample: Texts) -> Iterator[Row]:
    yield checked("Tokens", _tokens, subject, sample)
    if subject.choice.tasks[0] == "generation":
        yield checked("Prompt", _prompt, subject)


def _tokens(subject: Subject, sample: Texts) -> str:
    tokenizer, recipe = _their_tokenizer(subject), subject.choice.recipe
    count = 0
    for text in sample.each:
        count += _same(subject.tokens(prompt=text), tokenizer.encode(text))
    if recipe and recipe.scores:
        pairs, answer = Pairs(subject.text, QUERY), "Sand and silt."
        if len(pairs.query) + len(document := pairs.document(answer)) <= pairs.room:
            count += _same(pairs.joined(document).ids, tokenizer.encode(QUERY, answer))
    return f"All {count:,} equal transformers'"


def _prompt(subject: Subject) -> str:
    subject.need_template()
    system, own = subject.text.system, subject.text.tokenizer
    if not own.added.keys().isdisjoint(own.encode(system)):
        raise SkippedError("its system message spells a token, which we keep as text")
    tokenizer, ours = _their_tokenizer(subject), subject.tokens(messages=CONVERSATION)
    chat = [*[{"role": "system", "content": system}] * bool(system), *CONVERSATION]
    # A model that sees keeps its template with its processor, which needs torchvision.
    is_elsewhere = subject.text.spec.chat_template or subject.abilities.sees
    options = {"chat_template": subject.abilities.template} if is_elsewhere else {}
    as_parts = [m | {"content": [{"type": "text", "text": m["content"]}]} for m in chat]
    for messages in (chat, as_parts):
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
    with or_skipped():
        from transformers import AutoTokenizer

        folder, trust = subject.text.tokenizer.folder, spec.trust_remote_code
        return AutoTokenizer.from_pretrained(folder, trust_remote_code=trust)
