"""Each family's prompt for a gap."""

import shutil
from pathlib import Path

import mistral_common
import pytest
from mistral_common.protocol.fim.request import FIMRequest
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer

from engines.prompts.text import ChatTemplates
from tests import tiny
from tokenizers_ext.infill import Infill
from tokenizers_ext.tokenizer import Tokenizer


def infill_of(tokenizer):
    return Infill.of(tokenizer, ChatTemplates.load(tokenizer).controls.encode)


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [
        (
            "<|fim_prefix|> <|fim_suffix|> <|fim_middle|> <|repo_name|> <|file_sep|>",
            "<|repo_name|>project\n<|file_sep|>a.py\nA\n<|file_sep|>file\n"
            "<|fim_prefix|>P<|fim_suffix|>S<|fim_middle|>",
        ),
        (
            "<|fim_prefix|> <|fim_suffix|> <|fim_middle|> <|file_separator|>",
            "<|file_separator|>a.py\nA\n<|file_separator|>file\n"
            "<|fim_prefix|>P<|fim_suffix|>S<|fim_middle|>",
        ),
        (
            "<fim_prefix> <fim_suffix> <fim_middle>",
            "a.py\nA\n<fim_prefix>P<fim_suffix>S<fim_middle>",
        ),
        (
            "<｜fim▁begin｜> <｜fim▁hole｜> <｜fim▁end｜>",  # noqa: RUF001
            "a.py\nA\n<｜fim▁begin｜>P<｜fim▁hole｜>S<｜fim▁end｜>",  # noqa: RUF001
        ),
        ("▁<PRE> ▁<SUF> ▁<MID> ▁<EOT>", "a.py\nA\n▁<PRE>P▁<SUF>S▁<MID>"),
        ("[PREFIX] [SUFFIX] [MIDDLE]", "a.py\nA\n[SUFFIX]S[PREFIX]P"),
        ("<|fim_prefix|> <|fim_suffix|>", None),
    ],
)
def test_a_family_is_known_by_its_tokens(tokens, expected):
    backend = tiny.byte_level_tokenizer()
    backend.add_special_tokens(tokens.split())
    infill = infill_of(tokenizer := Tokenizer.of(backend))
    if expected is None:
        assert infill is None
        return
    files, _ = infill.files([("a.py", "A")], 99)
    assert files + infill.around(infill.prefix_ids("P"), "S") == tokenizer.encode(expected)
    assert infill.end_ids == set(map(tokenizer.token_to_id, tokens.split()))


def test_codestrals_prompt_is_mistrals_own(tmp_path):
    file = (
        Path(mistral_common.__file__).with_name("data")
        / "mistral_instruct_tokenizer_241114.model.v7"
    )
    shutil.copy(file, tmp_path / "tokenizer.model")
    infill = infill_of(Tokenizer.load(tmp_path))
    theirs = MistralTokenizer.from_file(str(file))
    for prefix, suffix in [("def f(", "):\n    pass"), ("x = '[PREFIX]'\n", " + 1"), ("a", "")]:
        _, *expected = theirs.encode_fim(FIMRequest(prompt=prefix, suffix=suffix)).tokens
        assert infill.around(infill.prefix_ids(prefix), suffix) == expected
