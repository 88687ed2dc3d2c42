import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import tiny
from tokenizers_ext.errors import TokenizerError
from tokenizers_ext.token_bytes import display
from tokenizers_ext.tokenizer import Tokenizer


@pytest.fixture(scope="module", params=[tiny.byte_level_tokenizer, tiny.sentencepiece_tokenizer])
def tokenizer(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    tiny.save_tokenizer(folder, request.param)
    return Tokenizer.load(folder)


@given(st.text() | st.text(" the\n水🌾\xa0\xad"))
def test_token_bytes_join_to_the_librarys_decode(tokenizer, text):
    ids = tokenizer.encode(text)
    joined = b"".join(tokenizer.token_bytes[id_] for id_ in ids).decode()
    if tokenizer.drops_leading_space:
        joined = joined.removeprefix(" ")
    assert joined == tokenizer.pretrained.backend_tokenizer.decode(ids, skip_special_tokens=False)


def test_every_byte_has_a_token(tokenizer):
    assert {bytes([byte]) for byte in range(256)} <= set(tokenizer.token_bytes)


def test_half_a_character_is_displayed_escaped():
    assert display("a水".encode()[:-1]) == r"a\xe6\xb0"


def test_missing_and_broken_files_are_named(tmp_path):
    with pytest.raises(TokenizerError, match=r"no tokenizer\.json"):
        Tokenizer.load(tmp_path)
    (tmp_path / "tokenizer.json").write_text("{")
    with pytest.raises(TokenizerError, match="cannot be read"):
        Tokenizer.load(tmp_path)
