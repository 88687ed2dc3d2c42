"""SentencePiece's .model files, through transformers' converter."""

from typing import Any

from tokenizers_ext.errors import UnsupportedTokenizerError
from tokenizers_ext.formats.native import set_prefix_scheme
from tokenizers_ext.formats.types import Converted
from tokenizers_ext.imports import LATE_IMPORT
from tokenizers_ext.settings import Settings, StatedToken

# transformers' classes that start a text with BOS unless told not to.
_ADD_BOS = ("Llama", "CodeLlama", "Gemma")


def read_sentencepiece(data: bytes, settings: Settings) -> Converted:
    with LATE_IMPORT:
        from transformers.convert_slow_tokenizer import SpmConverter, import_protobuf

        proto = import_protobuf().ModelProto.FromString(data)
    if not proto.pieces:
        raise ValueError("it has no pieces")
    trainer, kinds = proto.trainer_spec, proto.SentencePiece
    if (
        trainer.model_type not in (trainer.BPE, trainer.UNIGRAM)
        or trainer.treat_whitespace_as_suffix
    ):
        raise UnsupportedTokenizerError(
            "its SentencePiece model splits into words or characters, or puts spaces after words. "
            "Only BPE and Unigram with spaces before words are read"
        )
    added = {}
    for id_, piece in enumerate(proto.pieces):
        if piece.type in (kinds.CONTROL, kinds.USER_DEFINED, kinds.UNUSED) and (
            stated := settings.added_tokens_decoder.get(id_)
        ):
            piece.piece = stated.content  # Fine-tunes give spare pieces their own names.
        if piece.type in (kinds.CONTROL, kinds.UNKNOWN):
            added[id_] = StatedToken(content=piece.piece, special=True)
    if settings.add_prefix_space is False:
        proto.normalizer_spec.add_dummy_prefix = False
    backend = SpmConverter.build_tokenizer_from_spm_proto(proto, _vocabulary(proto), legacy=False)
    if settings.legacy is not False:
        set_prefix_scheme(backend, "always")
    ids = {"bos_token": trainer.bos_id, "eos_token": trainer.eos_id, "unk_token": trainer.unk_id}
    named = {name: added[id_].content for name, id_ in ids.items() if id_ in added}
    adds_bos = (settings.tokenizer_class or "").startswith(_ADD_BOS)
    return Converted(backend, added, named, adds_bos, proto.normalizer_spec.add_dummy_prefix)


def _vocabulary(proto: Any) -> dict[str, int] | list[tuple[str, float]]:
    if proto.trainer_spec.model_type == proto.trainer_spec.BPE:
        return {piece.piece: id_ for id_, piece in enumerate(proto.pieces)}
    # tokenizers would match "<0x41>" in a text, where SentencePiece matches only these two kinds.
    matched = (proto.SentencePiece.NORMAL, proto.SentencePiece.USER_DEFINED)
    never = min(piece.score for piece in proto.pieces) * 100
    return [(p.piece, p.score if p.type in matched else never) for p in proto.pieces]
