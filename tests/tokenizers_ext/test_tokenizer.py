import json

import pytest
import tokenizers
from transformers import AutoTokenizer

from tests import tiny
from tests import vocabularies as formats
from tests.vocabularies import TRAINED, write_config
from tokenizers_ext import errors
from tokenizers_ext.token_bytes import display
from tokenizers_ext.tokenizer import Tokenizer

END, START, _ = tiny.SPECIAL


def pieces(tokenizer, text, **options):
    return [tokenizer.id_to_token(id_) for id_ in tokenizer.encode(text, **options)]


@pytest.mark.parametrize("kind", sorted(TRAINED.keys() - {"tekken", "wordpiece"}))
@pytest.mark.parametrize(("bos", "eos"), [(True, False), (False, True), (True, True)])
def test_bos_and_eos_are_added_as_the_config_says(tmp_path, kind, bos, eos):
    TRAINED[kind](tmp_path)
    stated = {"bos_token": START, "eos_token": END, "add_bos_token": bos, "add_eos_token": eos}
    ours = Tokenizer.load(tmp_path, None, stated)
    plain, framed = ours.encode("the"), ours.encode("the", add_special_tokens=True)
    assert framed == [ours.token_to_id(START)] * bos + plain + [ours.token_to_id(END)] * eos
    assert ours.decode(framed, skip_special_tokens=True) == "the"
    assert ours.decode(framed).replace(" ", "") == START * bos + "the" + END * eos


def test_without_a_config_the_file_decides(tmp_path_factory):
    def framed(kind):
        TRAINED[kind](folder := tmp_path_factory.mktemp("bare"))
        ours = Tokenizer.load(folder)
        return pieces(ours, "", add_special_tokens=True), ours.id_to_token(ours.unknown_id)

    assert framed("wordpiece") == (["[CLS]", "[SEP]"], "[UNK]")
    assert framed("tekken") == (["<s>"], "<unk>")
    assert framed("sentencepiece-bpe") == ([], "<unk>")


@pytest.mark.parametrize("kind", ["bpe", "sentencepiece-bpe", "tiktoken"])
@pytest.mark.parametrize(("side", "text"), [("lstrip", "a<x>\t b"), ("rstrip", "a \t<x>b")])
def test_added_tokens_strip_the_spaces_beside_them(tmp_path, kind, side, text):
    TRAINED[kind](tmp_path)
    added = {700: {"content": "<x>", side: True}}
    write_config(tmp_path, added_tokens_decoder=added, pattern=formats.CL100K_PATTERN)
    ours = Tokenizer.load(tmp_path)
    assert ours.encode("a \t<x>\t b") == ours.encode(text) != ours.encode("a<x>b")
    assert (ours.encode("<x>"), ours.token_bytes[699:]) == ([700], [b"", b"<x>"])


@pytest.mark.parametrize("legacy", [True, False])
@pytest.mark.parametrize(
    "kind", formats.marked(["llama2.model", "llama2.json", "sentencepiece-bpe"])
)
def test_legacy_puts_a_space_after_special_tokens(tmp_path, kind, legacy):
    formats.FORMATS[kind](tmp_path)
    write_config(tmp_path, legacy=legacy, tokenizer_class="LlamaTokenizer")
    ours, text = Tokenizer.load(tmp_path), "the</s>the"
    assert "".join(pieces(ours, text)) == "▁the</s>" + "▁" * legacy + "the"
    assert ours.encode(text) == AutoTokenizer.from_pretrained(tmp_path).encode(
        text, add_special_tokens=False
    )


@pytest.mark.parametrize("legacy", [True, False, None])
def test_only_a_text_that_starts_with_a_space_gets_a_second_one(tmp_path, legacy):
    library = TRAINED["sentencepiece-bpe"](tmp_path)
    ours = Tokenizer.load(tmp_path, None, {"legacy": legacy})
    assert ours.encode("  the") == library.encode("  the")
    assert "".join(pieces(ours, " the</s> the")) == "▁▁the</s>▁the"


def test_text_is_never_cleaned_up(tmp_path):
    formats.bpe(tmp_path)
    write_config(tmp_path, clean_up_tokenization_spaces=True)
    ours = Tokenizer.load(tmp_path)
    assert ours.decode(ours.encode("a , b . do n't")) == "a , b . do n't"


def test_half_a_character_is_displayed_escaped():
    assert display("a水".encode()[:-1]) == r"a\xe6\xb0"


def test_a_tiktoken_pattern_is_read_from_the_models_code_without_running_it(tmp_path):
    library = formats.tiktoken_file(tmp_path)
    (tmp_path / "vocab.tiktoken").rename(tmp_path / "tokenizer.model")
    write_config(tmp_path)
    code = f"raise SystemExit\nPAT_STR = {formats.CL100K_PATTERN!r}"
    (tmp_path / "tokenization_mill.py").write_text(code)
    assert Tokenizer.load(tmp_path).encode(formats.TEXTS[0]) == library.encode(formats.TEXTS[0])


WORD_LEVEL = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0}, "a")).to_str()


def config(**content):
    return {"tokenizer_config.json": json.dumps(content)}


@pytest.mark.parametrize(
    ("kind", "files", "error", "words"),
    [
        (None, {}, errors.MissingVocabularyError, "no tokenizer.json"),
        (None, {"a.model": "", "b.model": ""}, errors.MissingVocabularyError, "both a.model and"),
        (None, {"tokenizer.json": "{"}, errors.MalformedVocabularyError, "as a tokenizer.json"),
        (None, {"tokenizer.model": "oops"}, errors.MalformedVocabularyError, "SentencePiece"),
        (None, {"a.tiktoken": "YQ== x"}, errors.MalformedVocabularyError, "tiktoken"),
        (None, {"tekken.json": "{}"}, errors.MalformedVocabularyError, "Tekken"),
        (None, {"tokenizer.json": WORD_LEVEL}, errors.UnsupportedTokenizerError, "WordLevel"),
        (None, {"vocab.txt": "a"}, errors.UnsupportedTokenizerError, "only a vocab.txt"),
        ("tiktoken", config(), errors.MissingConfigError, "tokenizer.pattern"),
        ("tiktoken", config(pattern="("), errors.MalformedConfigError, "pattern"),
        ("tiktoken", config(pattern="cl100k_base"), errors.MalformedConfigError, "skips"),
        ("bpe", config(add_bos_token=True), errors.MissingConfigError, "no bos_token"),
        ("bpe", {"tokenizer_config.json": "["}, errors.MalformedConfigError, "tokenizer_config"),
        ("bpe", config(eos_token="</s>"), errors.MismatchedConfigError, "no such token"),
        (
            "bpe",
            config(added_tokens_decoder={"9": {"content": END}}),
            errors.MismatchedConfigError,
            "the id 9, but the vocabulary has it at 0",
        ),
    ],
)
def test_each_fault_has_its_own_error(tmp_path, kind, files, error, words):
    if kind:
        TRAINED[kind](tmp_path)
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    with pytest.raises(error, match=words):
        Tokenizer.load(tmp_path)
