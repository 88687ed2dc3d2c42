"""Fill in the middle: how each family marks the text before a gap, and the text after it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Self

from tokenizers_ext.tokenizer import Tokenizer

# Each has the prefix's, the suffix's and the middle's. With no third, the suffix comes first.
_MARKERS = (
    ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"),  # Qwen, CodeGemma, Granite 4
    ("<fim_prefix>", "<fim_suffix>", "<fim_middle>"),  # StarCoder, Granite Code
    ("<fim-prefix>", "<fim-suffix>", "<fim-middle>"),  # SantaCoder
    ("<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"),  # DeepSeek  # noqa: RUF001
    ("▁<PRE>", "▁<SUF>", "▁<MID>"),  # Code Llama
    ("[PREFIX]", "[SUFFIX]"),  # Codestral
)
_PROJECT = ("<|repo_name|>", "<repo_name>")
_FILE = ("<|file_sep|>", "<file_sep>", "<|file_separator|>")
_OTHER_ENDS = ("<|endoftext|>", "<|fim_pad|>", "<fim_pad>", "<fim-pad>", "▁<EOT>", "[MIDDLE]")
# Encoded before a text and dropped again, to absorb SentencePiece's leading space.
_LEAD = "\x02"


@dataclass(frozen=True)
class Infill:
    _tokenizer: Tokenizer
    _markers: Sequence[int]
    prefix_ids: Callable[[str], list[int]]
    """A control token in the text stays text: source code may well mention one."""

    @classmethod
    def of(cls, tokenizer: Tokenizer, encode_text: Callable[[str], list[int]]) -> Self | None:
        for names in _MARKERS:
            if len(ids := _ids_of(names, tokenizer)) == len(names):
                return cls(tokenizer, ids, encode_text)
        return None

    @property
    def end_ids(self) -> frozenset[int]:
        """With any of these, the model has left the gap."""
        others = _ids_of((*_PROJECT, *_FILE, *_OTHER_ENDS), self._tokenizer)
        return frozenset([*self._markers, *others])

    def around(self, prefix: Sequence[int], suffix: str) -> list[int]:
        before, after, *middle = self._markers
        first, second = [before, *prefix], [after, *self._going_on(suffix)]
        return [*first, *second, *middle] if middle else [*second, *first]

    def files(self, files: Sequence[tuple[str, str]], room: int) -> tuple[list[int], int]:
        """As many of the last of these names and texts as fit in `room` tokens, and how many."""
        project, file = _ids_of(_PROJECT, self._tokenizer)[:1], _ids_of(_FILE, self._tokenizer)[:1]
        head = [*project, *self._going_on("project\n")] if project and file else []
        last = [*file, *self._going_on("file\n")] if file else []
        kept, left = [], room - len(head) - len(last)
        for name, text in reversed(files):
            if len(name) + len(text) > left * self._tokenizer.longest_token:
                break
            ending = "" if text.endswith("\n") else "\n"
            ids = [*file, *self._going_on(f"{name}\n{text}{ending}")]
            if (left := left - len(ids)) < 0:
                break
            kept.append(ids)
        return ([*head, *chain(*reversed(kept)), *last] if kept else []), len(kept)

    def _going_on(self, text: str) -> list[int]:
        if not self._tokenizer.drops_leading_space:
            return self.prefix_ids(text)
        return self.prefix_ids(_LEAD + text)[len(self.prefix_ids(_LEAD)) :]


def _ids_of(names: Sequence[str], tokenizer: Tokenizer) -> list[int]:
    return [id_ for id_ in map(tokenizer.token_to_id, names) if id_ is not None]
