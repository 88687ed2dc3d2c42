"""A prompt's tokens, and what of a conversation reaches it, by words that are looked for."""

from collections.abc import Iterator, Sequence
from typing import Any

from constraints.tools.formats import FORMATS
from engines.embedding.pairs import Pairs
from engines.gguf.files import GgufFiles
from server.apis.openai.tokens import detokenize
from server.check.search import QUERY
from server.check.subject import Subject, Texts
from server.client.bodies import system_messages, user_message
from server.core.validation import Json
from server.report import FaultError, Row, SkippedError, checked, or_skipped

_CONVERSATION = [
    user_message("Tell me of the heron."),
    {"role": "assistant", "content": "It nests in a willow."},
    user_message("And the otter?"),
]
_PARAMETERS = {"type": "object", "properties": {"riverbank": {"type": "string"}}}
_TOOL = {
    "type": "function",
    "function": {"name": "survey", "description": "Counts birds.", "parameters": _PARAMETERS},
}
_CALL = {
    "id": "call00001",
    "type": "function",
    "function": {"name": "survey", "arguments": '{"riverbank": "meadow"}'},
}
_TOOL_LOOP = [
    _CONVERSATION[0],
    {"role": "assistant", "content": "", "reasoning_content": "Ponder.", "tool_calls": [_CALL]},
    {"role": "tool", "tool_call_id": _CALL["id"], "content": "One kingfisher."},
]


def template_rows(subject: Subject) -> Iterator[Row]:
    if not subject.abilities.template:
        yield Row("Template", "None, as in a base model: it completes texts, and cannot chat")
        return
    yield checked("Template", _turns, subject)
    yield checked("System message", _system, subject)
    yield checked("Tools", _tools, subject)
    yield checked("Tool results", _results, subject)
    yield checked("Thoughts", _thoughts, subject)


def _turns(subject: Subject) -> str:
    prompt = _prompt(subject, _CONVERSATION)
    if not ("heron" in _prompt(subject, _CONVERSATION[:1]) and "otter" in prompt):
        raise FaultError("it loses the user's text")
    if "heron" not in prompt:
        raise FaultError("it loses the user's earlier messages")
    whose = "Set by chat_template" if subject.text.spec.chat_template else "The model's own"
    return f"{whose}; earlier replies are {_shown('willow' in prompt)}"


def _system(subject: Subject) -> str:
    if "lantern" not in _prompt(subject, [*system_messages("Carry a lantern."), _CONVERSATION[0]]):
        return "Not shown"
    has_role = subject.text.templates.select().has_system_role
    return "Shown" if has_role else "Shown in the user's turn"


def _tools(subject: Subject) -> str:
    prompt, text = _prompt(subject, _CONVERSATION[:1], tools=[_TOOL]), subject.text
    if "heron" not in prompt:
        raise FaultError("with tools, the template loses the user's text")
    template = text.templates.select(has_tools=True)
    used = text.call_format(template)
    name = next((name for name, known in FORMATS.items() if known == used), "an adapted")
    return f"{_shown('survey' in prompt and 'riverbank' in prompt).capitalize()}; {name} format"


def _results(subject: Subject) -> str:
    prompt = _prompt(subject, _TOOL_LOOP, tools=[_TOOL])
    return f"{_shown('kingfisher' in prompt).capitalize()}; calls are {_shown('meadow' in prompt)}"


def _thoughts(subject: Subject) -> str:
    if not subject.abilities.thinks:
        return "It does not think, by its template"
    is_shown = "ponder" in _prompt(subject, _TOOL_LOOP, tools=[_TOOL])
    return f"It thinks; in a tool loop, earlier thoughts are {_shown(is_shown)}"


def _prompt(subject: Subject, messages: list[Json], **fields: Any) -> str:
    tokens = subject.tokens(messages=messages, **fields)
    return str(subject.ask(detokenize, tokens=tokens)["prompt"]).lower()


def _shown(is_shown: bool) -> str:
    return "shown" if is_shown else "not shown"


def token_rows(subject: Subject, sample: Texts) -> Iterator[Row]:
    """Against those of transformers. They need no torch."""
    yield checked("Tokens", _tokens, subject, sample)
    if subject.choice.tasks[0] == "generation":
        yield checked("Prompt", _chat_tokens, subject)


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


def _chat_tokens(subject: Subject) -> str:
    subject.need_template()
    system, own = subject.text.system, subject.text.tokenizer
    if not own.added.keys().isdisjoint(own.encode(system)):
        raise SkippedError("its system message spells a token, which we keep as text")
    tokenizer, ours = _their_tokenizer(subject), subject.tokens(messages=_CONVERSATION)
    chat = [*[{"role": "system", "content": system}] * bool(system), *_CONVERSATION]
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
        if _CONVERSATION[-1]["content"] in theirs:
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
