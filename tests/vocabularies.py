"""A tokenizer in every format, each beside that format's own library."""

import base64
import inspect
import io
import json
import os
import shutil
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from string import punctuation

import pytest
import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors, trainers

from tests import tiny

PUBLIC_DATA = Path(os.environ.get("PUBLIC_DATA", "unset"))
"""Other people's files, for the tests that are marked `public`."""
TEXTS = [
    "The mill, they'd say, grinds 1234567 sacks a year. It's TRUE: we've counted.",
    'def grind(x):\n\tif x["a"] <= 0:  # why?\r\n        return {}\n\n\n',
    *(" " * n + "a" + " " * n + "b" + " " * n for n in (1, 2, 3, 7, 17, 40)),
    "\n \n\t\t  \n",
    "水車が回る。小麦を挽く 방앗간 มิลล์",
    "🌾 👩‍🌾👨‍👩‍👧 🇳🇱 e\u0301 é ﬁ ½",
    "<0x41> ## ##ing Ġthe \\x41",
    "",
]
_CORPUS = [*inspect.getsource(textwrap).splitlines(), *TEXTS[:-2] * 3]
CL100K_PATTERN = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+"
    r"| ?[^\s\p{L}\p{N}]++[\r\n]*+|\s++$|\s*[\r\n]|\s+(?!\S)|\s"
)


@dataclass
class Library:
    encode: Callable
    decode: Callable


def write_config(folder, **config):
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def _native(folder, tokenizer):
    tokenizer.save(str(folder / "tokenizer.json"))
    return Library(
        lambda text: tokenizer.encode(text, add_special_tokens=False).ids,
        partial(tokenizer.decode, skip_special_tokens=False),
    )


def bpe(folder):
    return _native(folder, tiny.byte_level_tokenizer())


def unigram(folder):
    tokenizer = tokenizers.Tokenizer(models.Unigram())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    special = [*tiny.SPECIAL, "<unk>"]
    trainer = trainers.UnigramTrainer(
        vocab_size=400, special_tokens=special, unk_token="<unk>", show_progress=False
    )
    tokenizer.train_from_iterator(_CORPUS, trainer)
    return _native(folder, tokenizer)


def wordpiece(folder):
    tokenizer = tokenizers.Tokenizer(models.WordPiece(unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece(cleanup=False)
    special = [*tiny.SPECIAL, "[UNK]", "[CLS]", "[SEP]"]
    trainer = trainers.WordPieceTrainer(vocab_size=400, special_tokens=special, show_progress=False)
    tokenizer.train_from_iterator(_CORPUS, trainer)
    # As in BERT's, punctuation too can go on from a word.
    entries = dict.fromkeys(
        [*special, *sorted(tokenizer.get_vocab()), *(f"##{c}" for c in punctuation)]
    )
    tokenizer.model = models.WordPiece({e: id_ for id_, e in enumerate(entries)}, unk_token="[UNK]")
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 5), ("[CLS]", 4))
    return _native(folder, tokenizer)


def public_native(folder):
    return _native(
        folder, tokenizers.Tokenizer.from_file(str(PUBLIC_DATA / "tokenizers/llama2.json"))
    )


def _sentencepiece(folder, model):
    from sentencepiece import SentencePieceProcessor

    (folder / "tokenizer.model").write_bytes(model)
    processor = SentencePieceProcessor(model_proto=model)
    return Library(processor.encode, processor.decode)


def trained_sentencepiece(folder, model_type, **options):
    from sentencepiece import SentencePieceTrainer

    model = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=iter(_CORPUS),
        model_writer=model,
        model_type=model_type,
        vocab_size=600,
        control_symbols=tiny.SPECIAL,
        byte_fallback=True,
        minloglevel=2,
        **options,
    )
    return _sentencepiece(folder, model.getvalue())


def public_sentencepiece(folder, name):
    return _sentencepiece(folder, (PUBLIC_DATA / "tokenizers" / name).read_bytes())


def _trained_ranks():
    from tiktoken._educational import bpe_train

    return bpe_train("\n".join(_CORPUS[-120:]), 330, CL100K_PATTERN, visualise=None)


def tiktoken_file(folder, name=None):
    import tiktoken

    file = folder / "vocab.tiktoken"
    if name:
        shutil.copy(PUBLIC_DATA / "tokenizers" / name, file)
    else:
        ranked = _trained_ranks().items()
        file.write_bytes(b"".join(b"%s %d\n" % (base64.b64encode(t), n) for t, n in ranked))
    lines = map(bytes.split, file.read_bytes().splitlines())
    ranks = {base64.b64decode(token): int(rank) for token, rank in lines}
    special = {text: len(ranks) + 1 + 2 * n for n, text in enumerate(tiny.SPECIAL)}  # With gaps.
    added = {id_: {"content": text, "special": True} for text, id_ in special.items()}
    write_config(folder, pattern=CL100K_PATTERN, added_tokens_decoder=added)
    encoding = tiktoken.Encoding(
        "test", pat_str=CL100K_PATTERN, mergeable_ranks=ranks, special_tokens=special
    )
    return Library(partial(encoding.encode, allowed_special="all"), encoding.decode)


def tekken(folder, trained):
    import mistral_common
    from mistral_common.tokens.tokenizers.tekken import Tekkenizer

    content = json.loads(
        Path(mistral_common.__file__).with_name("data").joinpath("tekken_240911.json").read_bytes()
    )
    if trained:
        content["vocab"] = [
            {"rank": rank, "token_bytes": base64.b64encode(token).decode(), "token_str": None}
            for token, rank in _trained_ranks().items()
        ]
        # Smaller than the list, which the format allows.
        content["config"] |= {"default_vocab_size": 350, "default_num_special_tokens": 30}
    (folder / "tekken.json").write_text(json.dumps(content))
    library = Tekkenizer.from_file(folder / "tekken.json")
    return Library(partial(library.encode, bos=False, eos=False), library.decode)


_AS_LLAMA = {
    "normalization_rule_name": "identity",
    "remove_extra_whitespaces": False,
    "allow_whitespace_only_pieces": True,
}
TRAINED = {
    "bpe": bpe,
    "unigram": unigram,
    "wordpiece": wordpiece,
    "sentencepiece-bpe": partial(trained_sentencepiece, model_type="bpe", **_AS_LLAMA),
    "sentencepiece-unigram": partial(trained_sentencepiece, model_type="unigram"),
    "sentencepiece-no-prefix": partial(
        trained_sentencepiece,
        model_type="bpe",
        add_dummy_prefix=False,
        user_defined_symbols=["mill", "\n\n"],
        **_AS_LLAMA,
    ),
    "tiktoken": tiktoken_file,
    "tekken": partial(tekken, trained=True),
}
PUBLIC = {
    "llama2.json": public_native,
    "llama2.model": partial(public_sentencepiece, name="llama2.model"),
    "mistral03.model": partial(public_sentencepiece, name="mistral03.model"),
    "cl100k_base": partial(tiktoken_file, name="cl100k_base.tiktoken"),
}
FORMATS = TRAINED | PUBLIC | {"tekken_240911": partial(tekken, trained=False)}


def marked(kinds):
    marks = dict.fromkeys(PUBLIC, pytest.mark.public) | {"tekken_240911": pytest.mark.slow}
    return [pytest.param(kind, marks=marks.get(kind, ())) for kind in kinds]
