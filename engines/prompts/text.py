"""A model's tokenizer and templates. They load without its weights."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

from jinja2 import TemplateSyntaxError

from constraints.tools.formats import FORMATS, GENERIC, CallFormat
from engines.options import ModelSpec
from engines.prompts import builtin
from engines.prompts.controls import ControlTokens
from engines.prompts.conversation import Conversation
from engines.prompts.template import ChatTemplateError, Template
from engines.vision.image_input import ImageInput
from tokenizers_ext.errors import MalformedConfigError
from tokenizers_ext.files import NAMED_TEMPLATES, PROCESSOR_TEMPLATE, TEMPLATE
from tokenizers_ext.settings import Settings, read_json
from tokenizers_ext.tokenizer import Tokenizer

LACKS_TEMPLATE = (
    "has no chat template. Serve its instruct variant, set chat_template in its entry in "
    "config.yaml, or pass --chat-template"
)


class ChatTemplates:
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
        try:
            _ = self._literal and self._literal.compiled
        except TemplateSyntaxError as error:
            problem = f"is wrong at line {error.lineno}: {error.message}"
            raise MalformedConfigError(f"the chat_template that is set for it {problem}") from error
        self.controls = ControlTokens(tokenizer, [*sources.values(), literal or "", image_markup])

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

    @property
    def default_source(self) -> str:
        """Empty if there is no default template."""
        with suppress(ChatTemplateError):
            return self.select().source
        return ""

    def select(self, name: str | None = None, *, has_tools: bool = False) -> Template:
        names = ", ".join(self._named)
        if name is not None and name not in self._named:
            remedy = f"Use one of: {names}." if names else "This model has none, so remove it."
            raise ChatTemplateError(
                f"'chat_template' takes the name of one of the model's templates. {remedy}",
                "chat_template",
            )
        if name is None:
            name = "tool_use" if has_tools and "tool_use" in self._named else "default"
        if template := self._literal or self._named.get(name):
            return template
        if names:
            raise ChatTemplateError(
                f"This model has no default chat template. Set 'chat_template' to one of: {names}.",
                "chat_template",
            )
        raise ChatTemplateError(f"This model {LACKS_TEMPLATE}.")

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
                if id_ in self.controls.ids:
                    ids.add(id_)
                if self._tokenizer.token_bytes[id_].strip():
                    break
        return ids


@dataclass(frozen=True)
class ModelText:
    spec: ModelSpec
    tokenizer: Tokenizer
    templates: ChatTemplates
    context: int
    """The most tokens in a prompt and its reply."""
    image_input: ImageInput | None = None
    """None unless its engine encodes images."""
    system: str = ""
    """For a conversation that has no system message."""
    stops: tuple[str, ...] = ()
    """For free text, where a request has none."""

    def served_as(self, spec: ModelSpec) -> Self:
        """From the text as its files have it, that of one of the models which share them."""
        return replace(
            self,
            spec=spec,
            context=spec.context_within(self.context),
            system=self.system if spec.system is None else spec.system,
            stops=self.stops if spec.stops is None else spec.stops,
        )

    def encode_text(self, text: str) -> list[int]:
        """With no template. Control tokens in it stay text."""
        return self.templates.controls.encode(text)

    def template_for(self, conversation: Conversation) -> Template:
        """Of a conversation that has been adapted."""
        has_tools = bool(conversation.tools.shown)
        return self.templates.select(conversation.template_options.name, has_tools=has_tools)

    def call_format(self, template: Template) -> CallFormat:
        if stated := FORMATS.get(self.spec.tool_format) or template.call_format:
            return stated
        # Distilled models have their teacher's template, but neither its tokens nor its habits.
        likely = template.partial_format or (FORMATS["lfm2"] if template.reads("tools") else None)
        is_known = likely and self.tokenizer.token_to_id(likely.opener) is not None
        return likely if likely and is_known else GENERIC


def _builtin(tokenizer: Tokenizer, sources: Mapping[str, str]) -> dict[str, str]:
    def has_token(text: str) -> bool:
        return tokenizer.token_to_id(text) is not None

    if not sources:
        default = builtin.mistral(tokenizer.tekken_version, has_token)
        return {"default": default} if default else {}
    # Mistral Small 3 and 3.1 can call tools, but their templates have no place for them.
    own = sources.get("default", "")
    if "[SYSTEM_PROMPT]" not in own or any("tools" in source for source in sources.values()):
        return {}
    for_tools = builtin.mistral_like(own, has_token)
    return {"tool_use": for_tools} if for_tools else {}
