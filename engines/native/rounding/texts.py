"""What a calibration reads: short exchanges of many kinds, in the model's own chat format."""

import json
from contextlib import suppress
from pathlib import Path

from engines.files.model_files import ModelFiles
from engines.loading.text import load_text
from engines.models.description import Decoder
from engines.options import ModelSpec
from engines.types import STEP_TOKENS
from tokenizers_ext.chat.types import Conversation
from tokenizers_ext.errors import ChatTemplateError

TEXTS = Path(__file__).with_name("texts.json")


def calibration_tokens(files: ModelFiles, spec: ModelSpec, decoder: Decoder) -> list[list[int]]:
    """Every other answer stands alone, as a completion's text does."""
    text, sequences = load_text(files, spec, decoder.context), []
    for index, (question, answer) in enumerate(json.loads(TEXTS.read_bytes())):
        opening = list(text.tokenizer.opening)
        if index % 2 == 0:
            with suppress(ChatTemplateError):
                asked = Conversation([{"role": "user", "content": question}])
                opening = text.prompter.encode(asked)[: STEP_TOKENS // 3]
        tokens = [t for t in opening + text.tokenizer.encode(answer) if t < decoder.head.vocab_size]
        sequences.append(tokens[: min(STEP_TOKENS, decoder.context)])
    return list(filter(None, sequences))
