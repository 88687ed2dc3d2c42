"""A query and a document as one input, in the form that each kind of reranker was trained on."""

from collections.abc import Sequence
from typing import NamedTuple

from engines.errors import UnsupportedModelError
from engines.prompts.text import ModelText
from engines.types import EncoderText
from tokenizers_ext.long_text import enough_of

# The prompt that Qwen3-Reranker was trained with.
_JUDGE_OPENING = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and "
    'the Instruct provided. Note that the answer can only be "yes" or "no".<|im_end|>\n'
    "<|im_start|>user\n"
)
_JUDGE_CLOSING = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
_USUAL_INSTRUCTION = "Given a web search query, retrieve relevant passages that answer the query"


class Frame(NamedTuple):
    """The special tokens around the two texts."""

    opening: Sequence[int]
    between: Sequence[int]
    closing: Sequence[int]
    has_segments: bool = False


class Pairs:
    """For a cross-encoder. Control tokens in either text stay text."""

    def __init__(self, text: ModelText, query: str, frame: Frame | None = None) -> None:
        self._text, self._frame = text, frame or _own_frame(text)
        self.query = self._encode(query)
        self.room = text.context - sum(map(len, self._frame[:3]))
        """For both texts."""

    def document(self, document: str, *, whole: bool = False) -> list[int]:
        """Unless `whole`, one that is far too long is read only until that is plain."""
        return self._text.encode_text(document) if whole else self._encode(document)

    @property
    def has_room_for_windows(self) -> bool:
        """With less, a window would say little, and each would repeat the long query."""
        return self.room - len(self.query) >= max(1, self.room // 4)

    def windows(self, document: list[int]) -> list[list[int]]:
        """They overlap by a quarter or more, so that no short passage is only seen in halves."""
        size = self.room - len(self.query)
        steps = -(-(last := len(document) - size) // (size - size // 4))
        starts = (last * number // steps for number in range(steps + 1))
        return [document[start : start + size] for start in starts]

    def _encode(self, own: str) -> list[int]:
        encode = self._text.encode_text
        return encode(enough_of(own, self._text.context, encode))

    def joined(self, document: list[int]) -> EncoderText:
        """If they lack room, the longer of the two gives way."""
        frame = self._frame
        query = self.query[: max(self.room - len(document), self.room // 2)]
        first = [*frame.opening, *query, *frame.between]
        ids = [*first, *document[: self.room - len(query)], *frame.closing]
        return EncoderText(ids, len(first) if frame.has_segments else None)


class YesNoPairs(Pairs):
    """For a decoder that answers yes or no."""

    def __init__(self, text: ModelText, query: str, instruction: str | None) -> None:
        encode = text.tokenizer.encode
        super().__init__(
            text,
            f"<Instruct>: {instruction or _USUAL_INSTRUCTION}\n<Query>: {query}\n",
            Frame(encode(_JUDGE_OPENING), encode("<Document>:"), encode(_JUDGE_CLOSING)),
        )
        yes, no = map(text.tokenizer.token_to_id, ("yes", "no"))
        if yes is None or no is None:
            raise UnsupportedModelError(
                "The model has no tokens for yes and no, so it cannot rank."
            )
        self.answers = yes, no

    def document(self, document: str, *, whole: bool = False) -> list[int]:
        return super().document(f" {document}", whole=whole)


def _own_frame(text: ModelText) -> Frame:
    sample, parts = text.tokenizer.backend.encode("a", "b"), [list[int]() for _ in range(3)]
    part = parts[0]
    for sequence, id_ in zip(sample.sequence_ids, sample.ids, strict=True):
        if sequence is None:
            part.append(id_)
        else:
            part = parts[sequence + 1]
    return Frame(parts[0], parts[1], parts[2], has_segments=any(sample.type_ids))
