"""A model's templates: which one a conversation gets, and the ids that come of it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Self

from tokenizers_ext.chat import builtin
from tokenizers_ext.chat.control import ControlTokens
from tokenizers_ext.chat.template import Template
from tokenizers_ext.chat.types import Conversation, Message
from tokenizers_ext.errors import ChatTemplateError, MalformedConfigError
from tokenizers_ext.files import NAMED_TEMPLATES, PROCESSOR_TEMPLATE, TEMPLATE
from tokenizers_ext.settings import Settings, read_json
from tokenizers_ext.tokenizer import Tokenizer

LACKS_TEMPLATE = (
    "has no chat template. Serve its instruct variant, set chat_template in its entry in "
    "config.yaml, or pass --chat-template"
)


class Prompter:
    def __init__(
        self,
        tokenizer: Tokenizer,
        sources: Mapping[str, str],
        literal: str | None = None,
        image_markup: str = "",
    ) -> None:
        """`sources` are the model's templates by name. The operator's `literal` beats them all.

        `image_markup` has the tokens around an image, for a model that sees.
        """
        self._tokenizer = tokenizer
        self._named = {name: Template(source, tokenizer.named) for name, source in sources.items()}
        self._literal = Template(literal, tokenizer.named) if literal else None
        if self._literal and (problem := self._literal.syntax_error()):
            raise MalformedConfigError(
                f"the chat_template that is set for it is wrong at {problem}"
            )
        self._control = ControlTokens(tokenizer, [*sources.values(), literal or "", image_markup])

    @classmethod
    def load(cls, tokenizer: Tokenizer, literal: str | None = None, image_markup: str = "") -> Self:
        folder = tokenizer.folder
        files = {file.stem: file for file in sorted(folder.glob(f"{NAMED_TEMPLATES}/*.jinja"))}
        if (default := folder / TEMPLATE).is_file():
            files["default"] = default
        own = tokenizer.settings.chat_template
        sources = own | {name: file.read_text("utf-8-sig") for name, file in files.items()}
        # The tokenizer's own may know nothing of images.
        if "default" not in files and (image_markup or not own):
            sources |= read_json(folder / PROCESSOR_TEMPLATE, Settings).chat_template
        return cls(tokenizer, _builtin(tokenizer, sources) | sources, literal, image_markup)

    @property
    def can_chat(self) -> bool:
        return bool(self._in_use)

    def template(self, *, has_tools: bool = False) -> Template:
        return self.template_for(Conversation((), [{}] * has_tools))

    def template_for(self, conversation: Conversation) -> Template:
        name, names = conversation.chat_template, ", ".join(self._named)
        if name is not None and name not in self._named:
            remedy = f"Use one of: {names}." if names else "This model has none, so remove it."
            raise ChatTemplateError(
                f"'chat_template' takes the name of one of the model's templates. {remedy}",
                "chat_template",
            )
        if name is None:
            name = "tool_use" if conversation.tools and "tool_use" in self._named else "default"
        if template := self._literal or self._named.get(name):
            return template
        if names:
            raise ChatTemplateError(
                f"This model has no default chat template. Set 'chat_template' to one of: {names}.",
                "chat_template",
            )
        raise ChatTemplateError(f"This model {LACKS_TEMPLATE}.")

    def encode(self, conversation: Conversation) -> list[int]:
        """Control tokens in messages, tools and variables stay text."""
        return self.encode_with_images(conversation)[0]

    def encode_with_images(self, conversation: Conversation) -> tuple[list[int], list[int]]:
        """The ids, and the numbers of the images that they show."""
        template, shown = self.template_for(conversation), list[int]()

        def render(marked: Conversation) -> str:
            text = template.render(marked)
            if marked.images:
                text, shown[:] = marked.images.spelled_out(text)
            return text

        ids = self._control.encode(conversation, render)
        if not ids:
            raise ChatTemplateError("The model's chat template made nothing of these messages.")
        if conversation.add_special_tokens:
            ids = [*self._tokenizer.opening, *ids, *self._tokenizer.closing]
        while ids[:2] == [self._tokenizer.bos_id] * 2:
            del ids[0]
        return ids, shown

    def encode_text(self, text: str) -> list[int]:
        """With no template. Control tokens in it stay text."""
        return self._control.encode_text(text)

    def unshown(
        self, conversation: Conversation, adapt: Callable[[Conversation], Conversation]
    ) -> Iterator[Message]:
        """The messages that do not reach the prompt, once the conversation is adapted."""
        template = self.template_for(adapt(conversation))
        return (conversation.messages[n] for n in template.unshown_messages(conversation, adapt))

    def unused(self, conversation: Conversation) -> Iterator[str]:
        """The other parts that do not."""
        yield from self.template_for(conversation).unused_fields(conversation)
        if self._literal and conversation.chat_template is not None:
            yield "chat_template"

    def end_of_turn_ids(self) -> set[int]:
        """The control tokens that close an assistant's turn. Config files often leave them out."""
        return self._first_controls(template.text_after_a_reply() for template in self._in_use)

    def turn_boundary_ids(self) -> set[int]:
        """The control tokens that close anybody's turn, where others follow."""
        return self._first_controls(
            text for t in self._in_use for text in t.texts_after_each_turn()
        )

    @property
    def _in_use(self) -> list[Template]:
        return [self._literal] if self._literal else [*self._named.values()]

    def _first_controls(self, texts: Iterable[str]) -> set[int]:
        ids = set()
        for text in texts:
            for id_ in self._tokenizer.encode(text):
                if id_ in self._control.ids:
                    ids.add(id_)
                if self._tokenizer.token_bytes[id_].strip():
                    break
        return ids


def _builtin(tokenizer: Tokenizer, sources: Mapping[str, str]) -> dict[str, str]:
    """Mistral Small 3 and 3.1 can call tools, but their templates have no place for them."""
    if not sources:
        return {"default": tokenizer.implied_template} if tokenizer.implied_template else {}
    own = sources.get("default", "")
    if "[SYSTEM_PROMPT]" not in own or any("tools" in source for source in sources.values()):
        return {}
    for_tools = builtin.mistral_like(own, lambda text: tokenizer.token_to_id(text) is not None)
    return {"tool_use": for_tools} if for_tools else {}
